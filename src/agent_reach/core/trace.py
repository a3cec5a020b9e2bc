"""W3C trace context: taken from a caller, handed to the calls made on its behalf, and sent to backends."""

import re
import sys
from typing import Any

from .request import InvocationRequest

NO_SPAN = "0" * 16

_TRACEPARENT = re.compile(
    r"(?:00(?=.{53}$)|(?!00|ff)[0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?:-.*)?"
).fullmatch
_TRACESTATE = re.compile(r"[ -~]{1,512}").fullmatch


def join(request: InvocationRequest) -> None:
    """Puts a call in its caller's trace. A malformed context is ignored, as the standard asks."""
    parent, state = request.traceparent, request.tracestate
    if not parent and request.headers and not request.parent_id:
        parent = request.headers.get(b"traceparent", b"").decode("latin-1")
        state = request.headers.get(b"tracestate", b"").decode("latin-1")
    request.traceparent = request.tracestate = None
    if parent and (found := _TRACEPARENT(parent.strip())):
        request.trace_id, request.traceparent = found[1], f"00-{found[1]}-{found[2]}-{found[3]}"
        request.tracestate = state if state and _TRACESTATE(state) else None


def outgoing(request: InvocationRequest) -> dict[str, str]:
    """The headers for this attempt. There are none unless `request.traceparent` is set."""
    return _context(request, request.span_id and attempt_span(request.span_id, request.attempt))


def inherited(request: InvocationRequest) -> dict[str, Any]:
    """The fields of an `InvocationRequest` that is made on behalf of this one. They can be stored as JSON."""
    return _context(request, request.span_id) | {
        "trace_id": request.trace_id,
        "parent_id": request.call_id,
        "model": request.model,
        "private": request.private or request.sensitive or bool(request.marks),
    }


def in_ambient(options: dict[str, Any]) -> dict[str, Any]:
    """A call's options, in the span that this program is in, if it uses OpenTelemetry."""
    if (api := sys.modules.get("opentelemetry.trace")) and not options.get("traceparent"):
        span = api.get_current_span().get_span_context()
        if span.is_valid:
            parent = f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"
            return options | {"traceparent": parent, "tracestate": span.trace_state.to_header() or None}
    return options


def attempt_span(span_id: str, attempt: int) -> str:
    return f"{(int(span_id, 16) + attempt + 1) % 2**64:016x}"


def _context(request: InvocationRequest, span_id: str) -> dict[str, str]:
    """Without a span of our own the caller's stays the parent, or its trace would have a hole."""
    if not (parent := request.traceparent):
        return {}
    context = {"traceparent": f"{parent[:36]}{span_id}{parent[52:]}" if span_id else parent}
    return context | {"tracestate": request.tracestate} if request.tracestate else context
