"""Tools and their results in MCP's terms."""

from typing import Any

from msgspec import UNSET

from ...core import wording
from ...core.binary import is_binary
from ...core.caller import Caller
from ...core.calls import OPTIONS, build_request, stamped
from ...core.jsontext import as_text
from ...core.response import InvocationResponse
from ...gateway import Gateway
from ...registry.listing import each
from ...registry.tool import Tool

Json = dict[str, Any]


async def list_tools(gateway: Gateway, caller: Caller) -> list[Json]:
    return await each(gateway.registry.visible_to(caller), _definition)


def _definition(tool: Tool) -> Json:
    # No outputSchema: a strict client would reject a result that is truncated or that differs from it.
    return {
        "name": tool.wire_name,
        "title": tool.name,
        "description": tool.spec.description or tool.name,
        "inputSchema": tool.listed.for_mcp,
        "annotations": {
            "readOnlyHint": tool.effect == "read",
            "destructiveHint": tool.effect != "read",
            "idempotentHint": tool.effect in ("read", "idempotent"),
        },
    }


async def call_tool(gateway: Gateway, caller: Caller, params: Json, *, stateless: bool) -> Json:
    """The result of `tools/call`. `stateless` is true from the revision 2026-07-28 on."""
    meta = params.get("_meta")
    options = {key: meta[key] for key in OPTIONS.intersection(meta)} if meta else {}
    request = build_request(params["name"], params.get("arguments", {}), options)
    if isinstance(request, InvocationResponse):
        return _result(stamped(request, params["name"]), stateless)
    request.caller = caller
    request.for_model = True
    return _result(await gateway.invoke(request), stateless)


def _result(response: InvocationResponse, stateless: bool) -> Json:
    meta: Json = {
        "ok": response.ok,
        "status": response.status,
        "side_effect": response.side_effect,
        "tool": response.tool,
        "call_id": response.call_id,
        "trace_id": response.trace_id,
        "replayed": response.replayed,
        "duration_ms": response.duration_ms,
        "retries": response.retries,
        "warnings": response.warnings,
    }
    data, error = response.payload, response.error
    result: Json = {"isError": not response.ok, "_meta": meta}
    content = [_text(text) for text in wording.outcome(response)]
    if error:
        meta["error"] = error
    elif is_binary(data):
        content.append(_media(data, response.call_id))
    else:
        content.append(_text(as_text(data)))
        # The handshake revisions take only an object here.
        result["structuredContent"] = data if stateless or type(data) is dict else {"result": data}
    if response.summary is not UNSET:
        meta["summary"] = response.summary
    result["content"] = content + [_text(text) for text in wording.remarks(response)]
    return result


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _media(value: Json, call_id: str) -> Json:
    media_type, kind = value["content_type"], value["content_type"].partition("/")[0]
    if kind in ("image", "audio"):
        return {"type": kind, "data": value["data"], "mimeType": media_type}
    blob = {"uri": f"reach://calls/{call_id}", "mimeType": media_type, "blob": value["data"]}
    return {"type": "resource", "resource": blob}
