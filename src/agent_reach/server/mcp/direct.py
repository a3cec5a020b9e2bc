"""Recognises a plain `tools/call`, and answers it without the SDK."""

from typing import Any

from ...core import jsontext
from ...core.caller import Caller
from ...core.calls import not_json
from ...core.response import InvocationResponse
from ...core.version import __version__
from ...gateway import Gateway
from .tools import Json, call_tool

STATELESS_VERSION = "2026-07-28"
HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
SERVER_INFO = {"name": "agent-reach", "version": __version__}

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
_CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
_CLIENT_KEY = "io.modelcontextprotocol/clientInfo"
_SERVER_KEY = "io.modelcontextprotocol/serverInfo"
_PLAIN_PARAMS = frozenset({"name", "arguments", "_meta"})
_PARSE_ERROR, _INVALID_REQUEST = -32700, -32600


def parse(content: bytes, max_nesting: int) -> Any:
    """A message, or the `InvocationResponse` that refuses it."""
    try:
        return jsontext.decode(content, max_nesting + 2)  # the limit is for the arguments, two levels down
    except jsontext.TooDeep:
        return not_json("The message", jsontext.TooDeep(max_nesting))
    except jsontext.InvalidJson as error:
        return not_json("The message", error)


def protocol_error(refusal: InvocationResponse, id: str | int | None = None) -> bytes:
    assert refusal.error is not None
    code, message = refusal.error.code, refusal.error.message
    error = {
        "code": _INVALID_REQUEST if code == "too_large" else _PARSE_ERROR,
        "message": f"{code}: {message}",
    }
    return jsontext.encode({"jsonrpc": "2.0", "id": id, "error": error})


def is_plain_call(message: Any, *, stateless: bool) -> bool:
    if type(message) is not dict or message.get("method") != "tools/call" or message.get("jsonrpc") != "2.0":
        return False
    params = message.get("params")
    if type(message.get("id")) not in (str, int) or type(params) is not dict:
        return False
    meta = params.get("_meta", {})
    if type(params.get("name")) is not str or type(meta) is not dict or not _PLAIN_PARAMS.issuperset(params):
        return False
    if not stateless:
        return VERSION_KEY not in meta
    client = meta.get(_CLIENT_KEY, SERVER_INFO)
    return (
        meta.get(VERSION_KEY) == STATELESS_VERSION
        and type(meta.get(_CAPABILITIES_KEY)) is dict
        and type(client) is dict
        and type(client.get("name")) is type(client.get("version")) is str
    )


async def answer_call(gateway: Gateway, caller: Caller, message: Json, *, stateless: bool) -> bytes:
    result = await call_tool(gateway, caller, message["params"], stateless=stateless)
    if stateless:
        result["resultType"] = "complete"
        result["_meta"][_SERVER_KEY] = SERVER_INFO
    return jsontext.encode({"jsonrpc": "2.0", "id": message["id"], "result": result})
