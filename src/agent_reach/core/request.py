"""A call on its way down the path."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, TypedDict

from msgspec import Meta, Struct

from .acceptance import Acceptance
from .caller import NOBODY, Caller
from .chunks import Emitter, Sink
from .peer import Peer
from .response import InvocationResponse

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


class InvocationRequest(CallOptions):
    """A tool, its arguments and the caller's options. The stages fill in the rest as it passes."""

    tool: str
    arguments: Any = {}
    caller: Caller = NOBODY
    for_model: bool = False  # a model will read the result, so the token budget applies
    peer: Peer | None = None  # an MCP client, which hears of progress and can be asked for input
    sink: Sink | None = None  # a caller that takes the result in chunks
    fresh: bool = False  # no stored answer will do
    resumed: bool = False  # it has waited in the ledger, so it has been through the path before
    approved: bool = False  # and an operator has released it
    derives_key: bool = False  # an action's key derives from its `correlation_id`
    hops: tuple[str, ...] = ()  # the gateways and the tools that have passed it on
    asked: tuple[tuple[str, Any], ...] = ()  # the name and arguments of each call that it stands in for
    policy_timeout_ms: int | None = None  # unlike the caller's own, a backend that misses it is at fault
    # Asked once the call is in the ledger, and before anything is sent. What it gives is the call's answer.
    veto: Callable[[], Awaitable[InvocationResponse | None]] | None = None
    route: Any = None  # of an action that policies serve

    # Of the caller's HTTP request. None where the gateway acts for it later, when they are gone.
    headers: dict[bytes, bytes] | None = {}

    call_id: str = ""
    trace_id: str = ""
    span_id: str = ""  # only while spans are exported
    parent_id: str = ""  # of the call on whose behalf it is made
    record: Any = None  # to which the stages add their notes; None if nothing is recorded
    judge: Any = None  # of an action's `expected_result`, which has the last word on the answer
    sensitive: bool = False  # its tool has sensitive fields, or wants no payload recorded
    private: bool = False  # it may hold its parent's sensitive values under any name, so none is recorded
    started: float = 0.0
    marks: Any = None  # the sensitive fields of the call that this one stands in for
    redaction: Any = None  # of this call's sensitive values, for its chunks
    entry: Any = None  # its place in the ledger
    late_attempts: list[Any] | None = None  # tasks that timed out and still listen for an answer
    etags: dict[str, str] | None = None  # by URL: noted by a precondition's read, for its write
    acceptance: Acceptance | None = None  # for a tool whose backend may finish later
    deadline: float = 0.0  # on the monotonic clock
    attempt: int = 0
    attempt_timeout_s: float = 0.0
    listen_s: float = 0.0  # the part of that time after the caller has been answered
    emitter: Emitter | None = None  # takes this attempt's chunks, if the tool streams
    instance: Any = None  # the backend instance chosen for this attempt
    last_check: Callable[[], None] | None = None  # call it once connected; let what it raises pass

    @property
    def credential_wait_s(self) -> float:
        """Less than the timeout, so that a credential that comes late is known to have sent nothing."""
        return (self.attempt_timeout_s - self.listen_s) * 0.8

    @property
    def shared_key(self) -> str:
        """The key for a backend that has a ledger of its own."""
        return self.entry.row.shared_key if self.entry and self.entry.row else self.call_id

    @property
    def has_own_key(self) -> bool:
        """Whether the caller has said which calls are the same. Otherwise a write looks for a twin."""
        return bool(self.repeat_of or self.derives_key or (self.idempotency_key and not self.key_generated))


HOPS_HEADER = "agent-reach-hops"
FRESH_HEADER = b"agent-reach-fresh"  # carries `fresh` between gateways
MAX_HOPS = 3
