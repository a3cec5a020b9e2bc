"""The SDK's server, for all of MCP but plain calls. Importing it takes 0.4 s, so it loads on first use."""

from collections.abc import Callable
from typing import Any

import mcp_types as types
import msgspec
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server

from ...core.caller import Caller
from ...core.jsontext import encode
from ...gateway import Gateway
from . import tools
from .direct import HANDSHAKE_VERSIONS, SERVER_INFO

Context = ServerRequestContext[Any, Any]


def build_server(gateway: Gateway, caller_of: Callable[[Context], Caller]) -> Server[Any]:
    async def list_tools(
        context: Context, params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        listed = await tools.list_tools(gateway, caller_of(context))
        return types.ListToolsResult.model_validate({"tools": _plain(listed)})

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        stateless = context.protocol_version not in HANDSHAKE_VERSIONS
        result = await tools.call_tool(
            gateway, caller_of(context), dict(context.params or {}), stateless=stateless
        )
        return types.CallToolResult.model_validate(_plain(result))

    def input_schema(name: str) -> dict[str, Any] | None:
        tool = gateway.registry.find(name)
        return tool.input_schema if tool else None

    return Server(
        SERVER_INFO["name"],
        version=SERVER_INFO["version"],
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        get_tool_input_schema=input_schema,
    )


def _plain(value: Any) -> Any:
    """Built-in types only: the SDK would write a Decimal as a string."""
    return msgspec.json.decode(encode(value))
