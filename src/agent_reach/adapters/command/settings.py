"""The keys of a command backend, and of its tools' `request`."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from ...config.settings import BackendSettings, Positive, Section, Text
from ..programs import SecretArgument

Status = Annotated[int, Meta(ge=0, le=255)]


class CommandSettings(BackendSettings, kw_only=True):
    command: Annotated[list[str | int | SecretArgument], Meta(min_length=1)]
    env: dict[str, str | int | bool] = field(default_factory=dict)
    cwd: Text | None = None
    max_streams: Positive = 100  # each is a process


class Conditional(Section, kw_only=True):
    when: Text
    args: list[str | int]


Words = list[str | int | list[str | int] | Conditional]


class RequestSettings(Section, kw_only=True):
    args: Words = field(default_factory=list)
    stdin: Any = None  # a template; `$` is all the arguments
    output: Literal["text", "json"] = "text"
    ok_statuses: Annotated[list[Status], Meta(min_length=1)] = field(default_factory=lambda: [0])
    refused_statuses: list[Status] = field(default_factory=list)  # with these, it has done nothing
