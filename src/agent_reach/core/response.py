"""The answer to a call, the same through every interface."""

from functools import partial
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType, field
from msgspec.json import Decoder

from .codes import CODES, Layer
from .jsontext import exact_number, uncollected

Status = Literal["succeeded", "degraded", "pending", "failed", "unknown"]
SideEffect = Literal["none", "applied", "unknown"]


class CallError(Struct, kw_only=True):
    """Why a call did not succeed, and what to do next."""

    code: str
    layer: Layer
    retryable: bool = False
    retry_after_ms: int | None = None
    message: str
    details: dict[str, Any] = {}


class InvocationResponse(Struct, kw_only=True):
    """What happened to a call. `side_effect` says whether the backend changed anything."""

    ok: bool
    status: Status
    side_effect: SideEffect
    tool: str = ""
    call_id: str = ""
    trace_id: str = ""
    payload: Any = field(default=None, name="data")
    summary: str | UnsetType = UNSET
    # An MCP server's result as it was sent. It is stored with the answer, and given only for a model.
    original: dict[str, Any] | UnsetType = UNSET
    served_by: str | UnsetType = UNSET  # the target that a fallback or a policy passed the call to
    chunks: int | UnsetType = UNSET  # how many the data was streamed in
    replayed: bool = False
    error: CallError | None = None
    duration_ms: float = 0.0
    retries: int = 0
    warnings: list[str] = []

    @property
    def data(self) -> Any:
        """The result. Raises `CallFailed` unless `ok`, so that a failure can't pass for an empty result."""
        if not self.ok:
            raise CallFailed(self)
        return self.payload

    @property
    def was_cut(self) -> bool:
        """Whether it failed after its first chunk. No other attempt or target can take over then."""
        return self.error is not None and "chunks" in self.error.details

    @property
    def never_sent(self) -> bool:
        """Whether no backend took the request up: neither acted on it, nor considered and refused it."""
        if self.error is None or self.side_effect != "none" or self.was_cut:
            return False
        return self.error.retryable or self.error.code not in ("backend_error", "flow_failed", "undone")


class Event(Struct):
    at: str
    what: str


class CallRecord(InvocationResponse, kw_only=True):
    """An answer as it stands now, with its history. Only an operator gets the last three fields."""

    timeline: list[Event]
    caller: str | UnsetType = UNSET
    user: str | UnsetType | None = UNSET
    arguments: Any = UNSET


decode_answer = partial(uncollected, Decoder(InvocationResponse, float_hook=exact_number).decode)


class CallFailed(Exception):
    """A call gave no result. `response` is the whole answer."""

    def __init__(self, response: InvocationResponse) -> None:
        super().__init__(response)
        self.response = response

    def __str__(self) -> str:
        error = self.response.error
        return f"{error.code}: {error.message}" if error else self.response.status


def failure(
    code: str,
    message: str,
    *,
    status: Status = "failed",
    side_effect: SideEffect = "none",
    retryable: bool = False,
    retry_after_ms: int | None = None,
    details: dict[str, Any] | None = None,
) -> InvocationResponse:
    error = CallError(
        code=code,
        layer=CODES[code].layer,
        retryable=retryable,
        retry_after_ms=retry_after_ms,
        message=message,
        details=details or {},
    )
    return InvocationResponse(ok=False, status=status, side_effect=side_effect, error=error)
