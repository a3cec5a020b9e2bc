"""MCP over streamable HTTP."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import lru_cache
from importlib import import_module
from typing import Any

from ...core.calls import too_large
from ...core.codes import CODES
from ...core.jsontext import encode
from ...core.response import InvocationResponse
from ...gateway import Gateway
from ...registry.tool import Tool
from ..exchange import BodyTooLarge, Exchange, Message, Receive, Reply, Scope, Send
from ..routes import Route
from . import direct

_AsgiApp = Callable[[Scope, Receive, Send], Awaitable[None]]
_STATELESS = direct.STATELESS_VERSION.encode()
_HANDSHAKE = {None, *(version.encode() for version in direct.HANDSHAKE_VERSIONS)}
_ROUTING_HEADERS = (b"mcp-protocol-version", b"mcp-method", b"mcp-name")


class McpEndpoint:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._sdk: asyncio.Future[_AsgiApp] | None = None
        self._sdk_task: asyncio.Task[None] | None = None
        self.routes = [
            Route(method, path, "caller", self.post if method == "POST" else self._through_sdk, "MCP.")
            for method in ("POST", "GET", "DELETE")
            for path in ("/mcp", "/mcp/")
        ]

    async def post(self, exchange: Exchange) -> Reply | None:
        limits = self._gateway.limits
        try:
            body = await exchange.body(limits.request_bytes)
            message = direct.parse(body, limits.nesting)
        except BodyTooLarge:
            message = too_large(limits.request_bytes)
        if isinstance(message, InvocationResponse) and message.error:
            return Reply(CODES[message.error.code].http_status, direct.protocol_error(message))
        version = exchange.headers.get(b"mcp-protocol-version")
        stateless = version == _STATELESS
        if (
            direct.is_plain_call(message, stateless=stateless)
            and _speaks_json(exchange.headers.get(b"content-type"), exchange.headers.get(b"accept"))
            and (
                self._headers_agree(exchange, message["params"]["name"])
                if stateless
                else version in _HANDSHAKE
            )
        ):
            return Reply(
                200, await direct.answer_call(self._gateway, exchange.caller, message, stateless=stateless)
            )
        await self._through_sdk(exchange, body)
        return None

    def _headers_agree(self, exchange: Exchange, name: str) -> bool:
        """The stateless revision repeats parts of the body in headers, and they must match."""
        tool = self._gateway.registry.find(name)
        return (
            exchange.headers.get(b"mcp-method") == b"tools/call"
            and exchange.headers.get(b"mcp-name") == name.encode()
            and not (tool and _mirrors_arguments(tool))
            and not exchange.repeats(_ROUTING_HEADERS)
        )

    async def _through_sdk(self, exchange: Exchange, body: bytes = b"") -> None:
        if self._sdk is None:
            self._sdk = asyncio.get_running_loop().create_future()
            self._sdk_task = asyncio.create_task(self._run_sdk(self._sdk))
        handle = await asyncio.shield(self._sdk)
        unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

        async def receive() -> Message:
            return unread.pop() if unread else await exchange.receive()

        exchange.scope["caller"] = exchange.caller
        await handle(exchange.scope, receive, exchange.send)

    async def _run_sdk(self, started: "asyncio.Future[_AsgiApp]") -> None:
        try:
            sdk = await asyncio.to_thread(import_module, ".sdk", __package__)
            from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

            def caller_of(context: Any) -> Any:
                return context.request.scope["caller"]

            manager = StreamableHTTPSessionManager(
                sdk.build_server(self._gateway, caller_of),
                stateless=True,
                json_response=True,
                max_request_body_size=self._gateway.limits.request_bytes,
            )
        except Exception as error:
            started.set_exception(error)
            return
        async with manager.run():
            started.set_result(manager.handle_request)
            await asyncio.Event().wait()

    async def close(self) -> None:
        if self._sdk_task:
            self._sdk_task.cancel()
            await asyncio.wait([self._sdk_task])


@lru_cache(64)
def _speaks_json(content_type: bytes | None, accept: bytes | None) -> bool:
    accepted = accept is not None and (b"application/json" in accept or b"*/*" in accept)
    return accepted and (content_type or b"").partition(b";")[0].strip().lower() == b"application/json"


@lru_cache(16_384)
def _mirrors_arguments(tool: Tool) -> bool:
    return b'"x-mcp-header"' in encode(tool.input_schema)
