"""The verdict on a gRPC call that did not end with OK: the one place that says what a status proves."""

import re
from collections.abc import Container
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2
from grpc.aio import AioRpcError

from ...core import jsontext, verdicts
from ...core.response import InvocationResponse, failure
from ...credentials.scrubber import Scrubber
from .reading import Reader, Unreadable

_MAX_MESSAGE = 500
_MAX_DETAILS = 20
# gRPC never makes the first six itself, but for Rust's size limits, and the rest only before a handler runs.
_REFUSALS = {
    *("INVALID_ARGUMENT", "NOT_FOUND", "ALREADY_EXISTS", "FAILED_PRECONDITION", "OUT_OF_RANGE", "ABORTED"),
    *("PERMISSION_DENIED", "UNIMPLEMENTED"),
}
_REPLY_TOO_LARGE = re.compile(r"CLIENT: Received message larger than max \(\d+ vs\. (\d+)\)").search
# In the words of the C, Go, Node, Java and Rust servers, with the size of the message.
_TOO_LARGE = re.compile(
    r"(?:(?:SERVER: |grpc: )?[Rr]eceived message larger than max \(|gRPC message exceeds maximum size \d+: "
    r"|Error, (?:(?P<sending>encoded )|decoded )?message length too large: found )(?P<size>\d{1,12})"
).match


class Status(NamedTuple):
    code: str
    message: str
    details: list[Any]
    retry_after_ms: int | None
    names_quota: bool


def status_of(error: AioRpcError, reader: Reader, scrubber: Scrubber) -> Status:
    trailers = dict(tuple(error.trailing_metadata() or ()))
    pushback = str(trailers.get("grpc-retry-pushback-ms"))
    wait_ms = int(pushback[:12]) if pushback.isdecimal() else None
    details, names_quota = [], False
    try:
        rich = status_pb2.Status.FromString(trailers.get("grpc-status-details-bin", b""))
        for packed in rich.details[:_MAX_DETAILS]:
            names_quota |= packed.Is(error_details_pb2.QuotaFailure.DESCRIPTOR)
            if packed.Unpack(retry := error_details_pb2.RetryInfo()):
                wait_ms = max(retry.retry_delay.ToMilliseconds(), 0)
            details.append(jsontext.bounded(scrubber.scrub_value(reader.read(packed)), verdicts.MAX_BODY))
    except (DecodeError, Unreadable):
        details.append("The rest of the details can't be read.")
    message = scrubber.scrub_text(error.details() or "")[: verdicts.MAX_BODY]
    return Status(error.code().name, message, details, wait_ms, names_quota)


def judge_status(
    backend: str,
    status: Status,
    not_processed: Container[object],
    max_bytes: int,
    *,
    sent_bytes: int,
    first_attempt: bool,
) -> InvocationResponse:
    code, message, details, wait, names_quota = status
    facts: dict[str, Any] = {"status": code, "body": {"message": message, "details": details}}
    said = f"The call to the backend {backend!r} ended with {code}"
    said += f": {jsontext.excerpt(message, _MAX_MESSAGE)}" if message else ""
    exhausted = code == "RESOURCE_EXHAUSTED"
    if exhausted and (over := _REPLY_TOO_LARGE(message)) and int(over[1]) == max_bytes:
        said = f"The backend {backend!r} sent a message of over {max_bytes:,} bytes (limits.reply_bytes)"
        # Its status was never read, so the call may yet have failed.
        return failure("too_large", f"{said}. Ask for less.", side_effect="unknown")
    if code in ("RESOURCE_EXHAUSTED", "OUT_OF_RANGE") and (over := _TOO_LARGE(message)):
        if int(over["size"]) == sent_bytes and not over["sending"]:
            return verdicts.refused("too_large", f"{said}. Send less.", **facts)
        # Not our request, so its own reply, or what a handler at work heard from another server.
        return failure("too_large", f"{said}. Ask for less.", side_effect="unknown", details=facts)
    # Alone, this status may come after the work: a server sends it when its own reply is too large.
    if exhausted and (wait is not None or names_quota or code in not_processed):
        return verdicts.never_sent("rate_limited", f"{said}. A limit was reached.", wait, **facts)
    if code in not_processed:
        return verdicts.never_sent("backend_unavailable", f"{said}.", wait, **facts)
    if code == "UNAUTHENTICATED":
        return verdicts.credential_rejected(said, first_attempt=first_attempt, **facts)
    if code in _REFUSALS:
        return verdicts.refused("backend_error", f"{said}. Read its reply before trying again.", **facts)
    cause = "timeout" if code == "DEADLINE_EXCEEDED" else "rate_limited" if exhausted else "backend_error"
    return verdicts.in_doubt(cause, f"{said}.", wait, **facts)
