"""What a caller may say about a call."""

from typing import Annotated, TypedDict

from msgspec import Meta, Struct

Label = Annotated[str, Meta(min_length=1, max_length=255)]


class CallOptions(Struct, kw_only=True, omit_defaults=True):
    """What a caller may say about a call, beside the tool and its arguments."""

    user: Label | None = None
    session_id: Label | None = None
    timeout_ms: Annotated[int, Meta(gt=0, le=2**31)] | None = None
    max_tokens: Annotated[int, Meta(ge=100, le=2**31)] | None = None
    idempotency_key: Label | None = None
    key_generated: bool = False  # by a client, for its own re-sends: the call still looks for a twin
    repeat_of: Label | None = None
    step: Label | None = None  # names this call in its session, for later arguments to bind
    background: bool | None = None  # left out: as the tool declares
    correlation_id: Label | None = None  # names the chain of calls that it is part of
    model: Label | None = None  # the model that chose this call, for the records
    intent: Annotated[str, Meta(max_length=2000)] | None = None  # and why, in a sentence
    traceparent: str | None = None  # W3C trace context; left out, it is taken from the headers
    tracestate: str | None = None


class CallKeywords(TypedDict, total=False):
    """`CallOptions` as the keyword arguments of `call`."""

    user: str | None
    session_id: str | None
    timeout_ms: int | None
    max_tokens: int | None
    idempotency_key: str | None
    key_generated: bool
    repeat_of: str | None
    step: str | None
    background: bool | None
    correlation_id: str | None
    model: str | None
    intent: str | None
    traceparent: str | None
    tracestate: str | None
