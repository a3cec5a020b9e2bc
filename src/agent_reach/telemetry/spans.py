"""A call as OpenTelemetry spans, in OTLP's JSON form, named by the GenAI and MCP conventions.

A span holds no argument, result or message.
"""

from time import time_ns
from typing import Any
from urllib.parse import urlsplit

from ..core.request import InvocationRequest
from ..core.trace import NO_SPAN, attempt_span
from ..registry.tool import Tool
from .record import Attempt, Record

Json = dict[str, Any]

_INTERNAL, _SERVER, _CLIENT = 1, 2, 3
_ERROR = {"code": 2}
_TYPES = {str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}


def spans_of(record: Record, request: InvocationRequest, tool: Tool | None) -> list[Json]:
    """One for the call, and beneath it one for each attempt."""
    end = time_ns()
    start = end - int(record.duration_ms * 1e6)
    over_mcp = request.peer is not None and not record.parent_id
    operation = "tools/call" if over_mcp else "execute_tool"
    facts = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": record.tool,
        "gen_ai.tool.call.id": record.call_id or record.id,
        "gen_ai.conversation.id": record.session_id,
        "gen_ai.request.model": record.model,
        "gen_ai.agent.name": record.caller,
        "mcp.method.name": over_mcp and operation,
        "agent_reach.status": record.status,
        "agent_reach.effect": tool and record.effect,
        "agent_reach.side_effect": record.side_effect,
        "agent_reach.replayed": record.replayed,
        "agent_reach.served_by": record.served_by,
        "agent_reach.policy": record.policy,
        "agent_reach.correlation_id": record.correlation_id,
    }
    error = None if record.status in ("succeeded", "degraded", "pending") else record.code or record.status
    name = f"{operation} {record.tool}" if tool else operation  # a guessed name would be unbounded
    span = _span(request, request.span_id, name, start, end, facts, error)
    span["kind"] = _INTERNAL if record.parent_id else _SERVER
    if (parent := (request.traceparent or "")[36:52]) != NO_SPAN:
        span["parentSpanId"] = parent
    attempts = record.attempts
    if record.status == "cancelled" and request.instance and len(attempts) == request.attempt:
        # The attempt in flight, which the backend's own span names as its parent.
        after = attempts[-1].after_ms + attempts[-1].duration_ms if attempts else 0
        left = record.duration_ms - after
        attempts += (Attempt(request.attempt, after, left, "cancelled", request.instance.id, None, None),)
    return [span, *(_attempt(attempt, request, tool, start) for attempt in attempts if tool)]


def _attempt(attempt: Attempt, request: InvocationRequest, tool: Tool, call_start: int) -> Json:
    backend, start = tool.adapter, call_start + int(attempt.after_ms * 1e6)
    kind = (backend.source.value or {}).get("type")
    facts = {
        "agent_reach.backend": backend.name,
        "agent_reach.attempt": attempt.number + 1,
        "agent_reach.breaker": attempt.breaker,
        "http.response.status_code": kind in ("http", "openapi") and attempt.backend_status,
    }
    if (instance := attempt.instance or "").startswith(("http://", "https://")):
        url = urlsplit(instance.partition(" ")[0])
        facts |= {"server.address": url.hostname, "server.port": url.port}
    name = f"call {backend.name}"
    if kind == "mcp":
        served = (tool.spec.request or {}).get("tool")
        name = f"tools/call {served}"
        facts |= {"mcp.method.name": "tools/call", "gen_ai.tool.name": served}
    error = None if attempt.outcome in ("succeeded", "pending") else attempt.outcome
    id, end = attempt_span(request.span_id, attempt.number), start + int(attempt.duration_ms * 1e6)
    return _span(request, id, name, start, end, facts, error) | {
        "kind": _CLIENT,
        "parentSpanId": request.span_id,
    }


def _span(
    request: InvocationRequest, id: str, name: str, start: int, end: int, facts: Json, error: str | None
) -> Json:
    span: Json = {
        "traceId": request.trace_id,
        "spanId": id,
        "name": name,
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(end),
        "attributes": attributes(facts | {"error.type": error}),
    }
    if request.tracestate:
        span["traceState"] = request.tracestate
    if error:
        span["status"] = _ERROR
    return span


def attributes(facts: Json) -> list[Json]:
    return [{"key": key, "value": {_TYPES[type(value)]: value}} for key, value in facts.items() if value]
