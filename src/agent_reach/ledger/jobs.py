"""What a caller is told about a call that goes on after its request."""

from typing import Any, Literal

from ..core.clock import timestamp
from ..core.response import InvocationResponse, SideEffect, failure
from .answers import checkable
from .row import Row

Phase = Literal["queued", "running", "accepted"]

_PHASES = {
    "queued": "This call is queued, and will run in the background.",
    "running": "This call is running in the background.",
    "accepted": "The backend has accepted this call, and has not finished it.",
}


def pending(row: Row, phase: Phase, **details: Any) -> InvocationResponse:
    side_effect: SideEffect = "none" if phase == "queued" or row.effect == "read" else "unknown"
    answer = failure(
        "job_pending",
        f"{_PHASES[phase]} Do not report success yet, and do not send it again.",
        status="pending",
        side_effect=side_effect,
        retry_after_ms=1000,
        details={"phase": phase, **details},
    )
    answer.call_id = row.id
    return checkable(answer, row.id)


def is_job(answer: InvocationResponse) -> bool:
    return answer.error is not None and answer.error.code == "job_pending"


def deferred(row: Row, cause: str, expires: float) -> InvocationResponse:
    answer = failure(
        "deferred",
        f"Nothing has been done yet: the backend is unavailable ({cause}). The call is saved, and is sent by "
        f"itself if the backend recovers before {timestamp(expires)}. Do not send it again. Tell the user "
        "that it is waiting.",
        status="pending",
        details={"cause": cause, "expires_at": timestamp(expires)},
    )
    answer.call_id = row.id
    return checkable(answer, row.id)


def expired(why: str) -> InvocationResponse:
    return failure("expired", f"This call was never sent, and now won't be: {why}. It may be made again.")


def cancelled(by: str) -> InvocationResponse:
    return failure("cancelled", f"This call was cancelled by {by}, and changed nothing.")
