"""The ASGI application: route, authenticate, answer."""

import asyncio

from ..access.authenticator import Authenticator
from ..core.calls import stamped, too_large
from ..core.jsontext import encode
from ..core.response import InvocationResponse, failure
from ..gateway import Gateway
from .calls import CallRoutes
from .connection import Connection
from .exchange import BodyTooLarge, Exchange, Receive, Reply, Scope, Send, answer
from .mcp.http import McpEndpoint
from .openapi import describe_api
from .rest import Rest
from .routes import Route, Router

_JSON = (b"content-type", b"application/json")


class App:
    def __init__(self, gateway: Gateway, authenticator: Authenticator) -> None:
        self._gateway = gateway
        self._authenticator = authenticator
        self._rest = [*Rest(gateway, authenticator).routes, *CallRoutes(gateway).routes]
        self._mcp = McpEndpoint(gateway)
        description = Route("GET", "/openapi.json", "caller", self._describe, "This description.", reply=dict)
        self._rest.append(description)
        self.router = Router([*self._rest, *self._mcp.routes])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection: Connection = scope["state"]["connection"]
        connection.task = task = asyncio.current_task(connection.loop)
        try:
            reply = await self._serve(Exchange(scope, receive, send))
        except BodyTooLarge:
            reply = answer(stamped(too_large(self._gateway.limits.request_bytes)))
        except (asyncio.CancelledError, ConnectionResetError):
            if not connection.lost:
                raise
            return
        finally:
            if connection.task is task:  # else a pipelined request has begun
                connection.task = None
        if reply is not None:
            headers = [_JSON, (b"content-length", b"%d" % len(reply.body)), *reply.headers]
            connection.hold_next_write = scope["method"] != "HEAD"  # the head leaves with the body
            await send({"type": "http.response.start", "status": reply.status, "headers": headers})
            await send({"type": "http.response.body", "body": reply.body})

    async def _serve(self, exchange: Exchange) -> Reply | None:
        matched = self.router.match(exchange)
        access = matched[0].access if matched else "caller or operator"
        if "operator" in access and self._authenticator.is_operator(exchange.headers):
            exchange.is_operator = True
        elif access == "operator":
            return answer(stamped(self._authenticator.operator_refusal(exchange.headers)))
        elif access != "anyone":
            caller = self._authenticator.caller(exchange.headers)
            if isinstance(caller, InvocationResponse):
                return answer(stamped(caller))
            exchange.caller = caller
        if matched is None:
            return self._no_route(exchange)
        route, parameters = matched
        return await route.handler(exchange, *parameters)

    def _no_route(self, exchange: Exchange) -> Reply:
        if allowed := ", ".join(self.router.methods_at(exchange.scope["path"])):
            refusal = stamped(failure("invalid_request", f"This route takes {allowed}."))
            return Reply(405, encode(refusal), ((b"allow", allowed.encode()),))
        message = "No such route. Call a tool with POST /v1/tools/NAME/invoke, or see /openapi.json."
        return answer(stamped(failure("not_found", message)))

    async def _describe(self, exchange: Exchange) -> Reply:
        return Reply(200, encode(describe_api(self._rest)))

    def close(self) -> None:
        """Ends the streams that would never end by themselves."""
        self._mcp.close()
