"""What a caller may say about a text that a gateway is to parse."""

from typing import Any, Literal, TypedDict

from msgspec import Struct, field

from .options import Label

OnFailure = Literal["ask", "review", "fail"]


class ParseRequest(Struct, kw_only=True, forbid_unknown_fields=True):
    text: str
    tools: list[dict[str, Any]] | None = None  # left out: the caller's own
    actions: bool = False  # give ActionSpecs
    required: bool = False  # a text with no call is a failure
    messages: list[dict[str, str]] = field(default_factory=list)  # what the model was answering
    on_failure: OnFailure = "ask"
    user: Label | None = None


class ParseKeywords(TypedDict, total=False):
    tools: list[dict[str, Any]] | None
    actions: bool
    required: bool
    messages: list[dict[str, str]]
    on_failure: OnFailure
    user: str | None
