"""A call as OpenTelemetry spans, in OTLP's JSON form, named by the GenAI and MCP conventions.

A span holds no argument, result or message. What is the same from call to call is encoded once.
"""

from functools import lru_cache
from time import time_ns
from typing import Any
from urllib.parse import urlsplit

from ..core.jsontext import encode
from ..core.request import InvocationRequest
from ..core.trace import NO_SPAN, attempt_span
from ..registry.tool import Tool
from .record import Attempt, Record

Json = dict[str, Any]

_INTERNAL, _SERVER, _CLIENT = 1, 2, 3
_TYPES = {str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}
_PORTS = {"http": 80, "https": 443}
_SPAN = (
    '{"traceId":"%s","spanId":"%s","parentSpanId":"%s","startTimeUnixNano":"%d","endTimeUnixNano":"%d",%s%s]}'
)
_TEXT = ',{"key":"%s","value":{"stringValue":%s}}'


def spans_of(record: Record, request: InvocationRequest, tool: Tool | None) -> list[str]:
    """One for the call, and beneath it one for each attempt."""
    end = time_ns()
    start = end - int(record.duration_ms * 1e6)
    rpc = request.peer.rpc() if request.peer and not record.parent_id else None
    error = None if record.status in ("succeeded", "degraded", "pending") else record.code or record.status
    state = f'"traceState":{_json(request.tracestate)},' if request.tracestate else ""
    shared = _of_call(
        (record.tool, tool and record.effect, record.caller, record.model, record.policy, record.served_by),
        (record.status, record.side_effect, record.replayed, error),
        record.parent_id != "",
        rpc and rpc[1],
    )
    own = _TEXT % ("gen_ai.tool.call.id", f'"{record.call_id or record.id}"')
    if record.session_id:
        own += _TEXT % ("gen_ai.conversation.id", _json(record.session_id))
    if record.correlation_id:
        own += _TEXT % ("agent_reach.correlation_id", _json(record.correlation_id))
    if rpc:
        own += _TEXT % ("jsonrpc.request.id", _json(str(rpc[0])[:255]))
    trace_id, span_id = request.trace_id, request.span_id
    parent = (request.traceparent or "")[36:52].replace(NO_SPAN, "")
    spans = [_SPAN % (trace_id, span_id, parent, start, end, state + shared, own)]
    if tool is None:
        return spans
    for attempt in _attempts(record, request):
        began, id = start + int(attempt.after_ms * 1e6), attempt_span(span_id, attempt.number)
        ended = began + int(attempt.duration_ms * 1e6)
        backend = tool.adapter
        shared = _of_attempt(
            (backend.name, (backend.source.value or {}).get("type"), attempt.instance),
            (attempt.number, attempt.outcome, attempt.backend_status, attempt.breaker),
            str((tool.spec.request or {}).get("tool")),
        )
        spans.append(_SPAN % (trace_id, id, span_id, began, ended, state + shared, ""))
    return spans


def _attempts(record: Record, request: InvocationRequest) -> tuple[Attempt, ...]:
    attempts = record.attempts
    if record.status == "cancelled" and request.instance and len(attempts) == request.attempt:
        # The attempt in flight, which the backend's own span names as its parent.
        after = attempts[-1].after_ms + attempts[-1].duration_ms if attempts else 0
        left = record.duration_ms - after
        attempts += (Attempt(request.attempt, after, left, "cancelled", request.instance.id, None, None),)
    return attempts


@lru_cache(4096)
def _of_call(asked: tuple[Any, ...], ending: tuple[Any, ...], nested: bool, mcp_version: str | None) -> str:
    tool, effect, caller, model, policy, served_by = asked
    status, side_effect, replayed, code = ending
    operation = "tools/call" if mcp_version else "execute_tool"
    facts = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
        "gen_ai.request.model": model,
        "gen_ai.agent.name": caller,
        "mcp.method.name": mcp_version and operation,
        "mcp.protocol.version": mcp_version,
        "agent_reach.status": status,
        "agent_reach.code": code,
        "agent_reach.effect": effect,
        "agent_reach.side_effect": side_effect,
        "agent_reach.replayed": replayed,
        "agent_reach.served_by": served_by,
        "agent_reach.policy": policy,
    }
    name = f"{operation} {tool}" if effect else operation  # a guessed name would be unbounded
    error = "tool_error" if mcp_version and code and status != "cancelled" else code  # a result with isError
    return _unclosed(name, _INTERNAL if nested else _SERVER, facts, error)


@lru_cache(4096)
def _of_attempt(target: tuple[Any, ...], ending: tuple[Any, ...], mcp_tool: str) -> str:
    (backend, kind, instance), (number, outcome, status, breaker) = target, ending
    name, facts = (
        f"call {backend}",
        {
            "agent_reach.backend": backend,
            "agent_reach.attempt": number + 1,
            "agent_reach.breaker": breaker,
            "http.response.status_code": kind in ("http", "openapi") and status,
        },
    )
    if (instance or "").startswith(("http://", "https://")):
        url = urlsplit(instance.partition(" ")[0])
        facts |= {"server.address": url.hostname, "server.port": url.port or _PORTS[url.scheme]}
    if kind == "mcp":
        name = f"tools/call {mcp_tool}"
        facts |= {"mcp.method.name": "tools/call", "gen_ai.operation.name": "execute_tool"}
        facts["gen_ai.tool.name"] = mcp_tool
    return _unclosed(name, _CLIENT, facts, None if outcome in ("succeeded", "pending") else outcome)


def _unclosed(name: str, kind: int, facts: Json, error: str | None) -> str:
    """Fields of a span, the last of which is its list of attributes, still open."""
    fields = {"name": name, "kind": kind} | ({"status": {"code": 2}} if error else {})
    return _json(fields | {"attributes": attributes(facts | {"error.type": error})})[1:-2]


def _json(value: Any) -> str:
    return encode(value).decode()


def attributes(facts: Json) -> list[Json]:
    return [{"key": key, "value": {_TYPES[type(value)]: value}} for key, value in facts.items() if value]
