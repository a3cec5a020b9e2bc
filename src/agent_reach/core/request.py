"""A call on its way down the path."""

from typing import Annotated, Any, TypedDict

from msgspec import Meta, Struct

from .caller import NOBODY, Caller

Label = Annotated[str, Meta(min_length=1, max_length=255)]


class CallOptions(Struct, kw_only=True, omit_defaults=True):
    """What a caller may say about a call, beside the tool and its arguments."""

    user: Label | None = None
    session_id: Label | None = None
    timeout_ms: Annotated[int, Meta(gt=0, le=2**31)] | None = None
    max_tokens: Annotated[int, Meta(ge=100, le=2**31)] | None = None


class CallKeywords(TypedDict, total=False):
    """`CallOptions` as the keyword arguments of `call`."""

    user: str | None
    session_id: str | None
    timeout_ms: int | None
    max_tokens: int | None


class InvocationRequest(CallOptions):
    """A tool, its arguments and the caller's options. The stages fill in the rest as it passes."""

    tool: str
    arguments: Any = {}
    caller: Caller = NOBODY
    for_model: bool = False  # a model will read the result, so the token budget applies

    call_id: str = ""
    deadline: float = 0.0  # on the monotonic clock
    attempt: int = 0
    attempt_timeout_s: float = 0.0
    instance: str = ""  # the id of the backend instance chosen for this attempt
