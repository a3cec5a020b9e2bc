"""MCP, A2A and REST bodies with odd members. None may fail inside the gateway."""

import json

from harness import KEY, gateway

_TASKS = {"io.modelcontextprotocol/tasks": {}}
_META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}, "extensions": _TASKS},
    "io.modelcontextprotocol/clientInfo": {"name": "a", "version": "1"},
}
_ARGUMENTS = {"isbn": "1", "limit": 2}
_CALL = {"name": "library.find", "arguments": _ARGUMENTS}
_OPTIONS = {"user": "u", "idempotency_key": "k", "timeout_ms": 900, "session_id": "s", "traceparent": "0"}
_MCP = [
    ("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a"}}),
    ("server/discover", {}),
    ("tools/list", {"cursor": "1"}),
    ("tools/call", _CALL | {"_meta": {"progressToken": 1, **_OPTIONS}}),
    ("tools/call", _CALL | {"name": "library.reserve", "task": {"ttl": 1000}}),
    ("tools/call", _CALL | {"requestState": "a", "inputResponses": {"a": {"action": "accept"}}}),
    ("tasks/get", {"taskId": "a"}),
    ("tasks/cancel", {"taskId": "a"}),
]
_NEW = {
    "role": "ROLE_USER",
    "contextId": "c",
    "parts": [{"data": _ARGUMENTS}],
    "metadata": {"skill": "library.find"},
}
_OLD = _NEW | {"role": "user", "kind": "message", "parts": [{"kind": "data", "data": _ARGUMENTS}]}
_A2A = [
    ("SendMessage", {"message": _NEW, "configuration": {"historyLength": 1}, "metadata": _OPTIONS}),
    ("SendStreamingMessage", {"message": _NEW | {"parts": [{"text": '{"isbn": "1"}'}]}}),
    ("message/send", {"message": _OLD, "configuration": {"blocking": True}}),
    ("message/stream", {"message": _OLD | {"metadata": {"skill": "library.reserve"}}}),
    ("GetTask", {"id": "a", "historyLength": 1}),
    ("CancelTask", {"id": "a"}),
    ("tasks/resubscribe", {"id": "a"}),
]
_FUNCTION = {"id": "c", "type": "function", "function": {"name": "library_find", "arguments": "{}"}}
_TURNS = [
    {"choices": [{"finish_reason": "length", "message": {"role": "assistant", "tool_calls": [_FUNCTION]}}]},
    {"stop_reason": "max_tokens", "content": [{"type": "tool_use", "id": "c", "name": "查书", "input": {}}]},
    {"candidates": [{"content": {"parts": [{"functionCall": {"name": "查书", "args": _ARGUMENTS}}]}}]},
    {"output": [{"type": "function_call", "call_id": "c", "name": "查书", "arguments": "{}", "caller": {}}]},
]
_ACTION = {"action_type": "read_data", "params": _ARGUMENTS, "expected_result": {"has_path": True}}
_REST = [
    *(("/v1/tool-calls", {"calls": turn, "messages": True, "user": "u"}) for turn in _TURNS),
    *((f"/v1/tools/library.{n}/invoke", {"arguments": _ARGUMENTS, **_OPTIONS}) for n in ("find", "lend")),
    ("/v1/tools/library.announce/invoke", {"arguments": {"event_id": "e", "a": 1}}),
    ("/v1/execute", _ACTION | {"correlation_id": "c"}),
]


def fuzz(run):
    with gateway(run) as server:
        for _ in run.rounds():
            name, (path, body, headers) = (make := run.random.choice((_mcp, _a2a, _rest))).__name__, make(run)
            with run.case(name.strip("_"), body):
                status, said = server.request("POST", path, json.dumps(body).encode(), KEY, headers)
                assert status != 500 and "-32603" not in str(said) and "internal_error" not in str(said), said
                run.counts[f"{name.strip('_')} taken"] += status == 200 and "error': {" not in str(said)


def _rpc(run, method, params):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return run.value(message) if run.random.random() < 0.2 else message | {"params": run.value(params)}


def _mcp(run):
    method, params = run.random.choice(_MCP)
    headers = {"accept": "application/json, text/event-stream", "mcp-protocol-version": "2025-11-25"}
    if run.random.random() < 0.5:
        params = params | {"_meta": params.get("_meta", {}) | _META}
        name = params.get("name") or params.get("uri") or "a"
        headers |= {"mcp-protocol-version": "2026-07-28", "mcp-method": method, "mcp-name": name}
    return "/mcp", _rpc(run, method, params), headers


def _a2a(run):
    method, params = run.random.choice(_A2A)
    if "message" in params:
        params = params | {"message": params["message"] | {"messageId": str(run.random.random())}}
    return "/a2a", _rpc(run, method, params), {}


def _rest(run):
    path, body = run.random.choice(_REST)
    return path, run.value(body), {}
