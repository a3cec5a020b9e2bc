"""The keys of a command backend, and of its tools' `request`."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from ...config.settings import BackendSettings, Positive, Section, Text
from ..child.program import SecretArgument

Status = Annotated[int, Meta(ge=0, le=255)]


class CommandSettings(BackendSettings, kw_only=True):
    command: Annotated[list[str | int | SecretArgument], Meta(min_length=1)]
    """The program, and the words that every call begins with. No shell reads them."""
    env: dict[str, str | int | bool] = field(default_factory=dict)
    """Its variables. A value may be a secret reference, and secrets are removed from the output."""
    cwd: Text | None = None
    """Where it runs. Left out: the config's folder."""
    max_streams: Positive = 100
    """Open streams, each of which is a process."""


class Conditional(Section, kw_only=True):
    when: Text
    """A path to an argument."""
    args: list[str | int]
    """The words to add if that is `true`."""


Words = list[str | int | list[str | int] | Conditional]


class RequestSettings(Section, kw_only=True):
    args: Words = field(default_factory=list)
    """The words that follow `command`. See docs/commands.md#a-tools-request."""
    stdin: Any = None
    """Fixed text, a path such as `$.text`, a mapping of them, or `$` for all the arguments. All but text goes
    as JSON."""
    output: Literal["text", "json"] = "text"
    """How the standard output is read. Output that is not UTF-8 comes as a binary value."""
    ok_statuses: Annotated[list[Status], Meta(min_length=1)] = field(default_factory=lambda: [0])
    """The exit statuses of success."""
    refused_statuses: list[Status] = field(default_factory=list)
    """Those with which the program has changed nothing."""
