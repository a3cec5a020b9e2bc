"""MCP's vocabulary, for both sides of the gateway."""

import re
from typing import Any

from msgspec import Struct

from ...core.jsontext import encode
from ...core.peer import Json
from ...core.version import __version__

STATELESS_VERSION = "2026-07-28"
HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
IDENTITY = {"name": "agent-reach", "version": __version__}

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
CLIENT_KEY = "io.modelcontextprotocol/clientInfo"
SERVER_KEY = "io.modelcontextprotocol/serverInfo"
LOG_LEVEL_KEY = "io.modelcontextprotocol/logLevel"
SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId"
TASKS = "io.modelcontextprotocol/tasks"  # an extension
NEEDS_TASKS: Json = {"requiredCapabilities": {"extensions": {TASKS: {}}}}

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND = -32700, -32600, -32601
INVALID_PARAMS, INTERNAL_ERROR, RESOURCE_NOT_FOUND = -32602, -32603, -32002
HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION, URL_REQUIRED = -32020, -32021, -32022, -32042

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
# What a server may ask, and the capability that a client needs to be asked it.
QUESTIONS = {"elicitation/create": "elicitation", "sampling/createMessage": "sampling", "roots/list": "roots"}
# The notice that a list has changed, and the flag that subscribes to it.
LIST_CHANGES = {
    f"notifications/{kind}/list_changed": f"{kind}ListChanged" for kind in ("tools", "prompts", "resources")
}
TOOLS_CHANGED = "notifications/tools/list_changed"
RESOURCE_UPDATED = "notifications/resources/updated"
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
CANCELLED = "notifications/cancelled"

Id = str | int

_ID = re.compile(rb'^\s*\{(?:\s*"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*,)*\s*"id"\s*:\s*(\d{1,15}|"[\w.:-]*")')
_LAST_ID = re.compile(rb'"id"\s*:\s*(\d{1,15}|"[\w.:-]*")\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*$')


class RpcError(Exception):
    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.data = data


class _Result(Struct):
    """Quicker to build and to encode than a dict, and every call has one."""

    id: Id | None
    result: Json
    jsonrpc: str = "2.0"


def request(id: Id, method: str, params: Json) -> bytes:
    return encode({"jsonrpc": "2.0", "id": id, "method": method, "params": params})


def notification(method: str, params: Json) -> bytes:
    return encode({"jsonrpc": "2.0", "method": method, "params": params})


def response(id: Id | None, outcome: Json | RpcError) -> bytes:
    if not isinstance(outcome, RpcError):
        return encode(_Result(id, outcome))
    data = {} if outcome.data is None else {"data": outcome.data}
    return encode(
        {"jsonrpc": "2.0", "id": id, "error": {"code": outcome.code, "message": str(outcome), **data}}
    )


def result_of(response: Json) -> Json:
    """Raises the `RpcError` that a response holds instead."""
    result = response.get("result")
    if type(result) is dict:
        return result
    error = part(response, "error")
    code = error["code"] if type(error.get("code")) is int else INTERNAL_ERROR
    raise RpcError(code, str(error.get("message", "The reply has no result.")), error.get("data"))


def objects(value: Any) -> list[Json]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def part(message: Json, key: str) -> Json:
    """The object under a key; an empty one where the other side sent none."""
    value = message.get(key)
    return value if type(value) is dict else {}


def is_id(value: Any) -> bool:
    return type(value) is int or type(value) is str


def id_in(text: bytes) -> Id | None:
    """The id of a message that can't be parsed, if it stands first or last. Its wait can then end."""
    found = _ID.match(text[:200]) or _LAST_ID.search(text[-200:])
    if found is None:
        return None
    return int(found[1]) if found[1].isdigit() else found[1][1:-1].decode()


def lacking(capabilities: Json, question: Json) -> Json | None:
    """The capability that a client would need to be asked this; None if it has it."""
    name, params = QUESTIONS.get(str(question.get("method")), "experimental"), part(question, "params")
    if name == "experimental" or name not in capabilities:
        return {name: {}}
    has, needs = part(capabilities, name), None
    if name == "elicitation":
        has, needs = has or {"form": {}}, str(params.get("mode") or "form")
    elif params.get("tools"):
        needs = "tools"
    return {name: {needs: {}}} if needs and needs not in has else None
