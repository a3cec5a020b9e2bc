"""The REST interface."""

from typing import Any, TypeVar
from urllib.parse import parse_qs

import msgspec
from msgspec import Struct

from ..access.authenticator import Authenticator
from ..config.settings import Limits
from ..core import jsontext
from ..core.caller import Caller
from ..core.calls import OPTIONS, build_request, not_json, stamped
from ..core.request import CallOptions
from ..core.response import CallFailed, InvocationResponse, failure
from ..exports.turn import Turn, TurnReply
from ..gateway import Gateway
from .exchange import Exchange, Reply, answer
from .routes import Route
from .sse import stream_call

T = TypeVar("T")

_AROUND_ARGUMENTS = 10  # the levels of a provider's response above a call's arguments


class InvokeBody(CallOptions, forbid_unknown_fields=True):
    arguments: Any = None


class ToolCallsBody(CallOptions, kw_only=True, forbid_unknown_fields=True):
    calls: Any  # a provider's response, or any part of it that holds the calls
    format: str | None = None
    messages: bool = True


class ToolQuery(Struct):
    format: str = ""
    only: list[str] = []
    group: str = ""
    mode: str = ""


class UserQuery(Struct):
    user: str | None = None


class ToolList(Struct):
    tools: list[dict[str, Any]]


class Rest:
    def __init__(self, gateway: Gateway, authenticator: Authenticator) -> None:
        self._gateway = gateway
        self._authenticator = authenticator
        self.routes = [
            Route(
                "POST",
                "/v1/tools/{name}/invoke",
                "caller",
                self.invoke,
                "Call a tool. With `Accept: text/event-stream`, its chunks come as events.",
                InvokeBody,
            ),
            Route(
                "GET",
                "/v1/tools",
                "caller",
                self.tools,
                "List the caller's tools.",
                reply=ToolList,
                query=ToolQuery,
            ),
            Route(
                "POST",
                "/v1/tool-calls",
                "caller",
                self.tool_calls,
                "Run a model's calls.",
                ToolCallsBody,
                TurnReply,
            ),
            Route("GET", "/healthz", "anyone", self.health, "Health; per module for a caller.", reply=dict),
            Route("GET", "/readyz", "anyone", self.ready, "Whether calls are being taken.", reply=dict),
        ]

    async def invoke(self, exchange: Exchange, name: str) -> Reply | None:
        limits = self._gateway.limits
        body = json_object(await exchange.body(limits.request_bytes), limits.nesting + 1)
        if isinstance(body, InvocationResponse):
            return answer(self._gateway.recorder.unread(body, name, exchange.caller, exchange.headers))
        request = exchange.add_key_to(body) or build_request(name, body.pop("arguments", {}), body)
        if isinstance(request, InvocationResponse):
            return answer(self._gateway.recorder.unread(request, name, exchange.caller, exchange.headers))
        request.caller, request.hops, request.headers = exchange.caller, exchange.hops(), exchange.headers
        if b"text/event-stream" in exchange.headers.get(b"accept", b""):
            return await stream_call(self._gateway.invoke, request, exchange)
        return answer(await self._gateway.invoke(request))

    async def tools(self, exchange: Exchange) -> Reply:
        query = parse_qs(exchange.query_string)
        try:
            listed = await self._gateway.list_tools(
                exchange.caller,
                query.get("format", [""])[-1],
                query.get("only", ()),
                query.get("group", [""])[-1],
                query.get("mode", [""])[-1],
            )
        except CallFailed as refusal:
            return answer(refusal.response)
        return Reply(200, jsontext.encode(ToolList(listed)))

    async def tool_calls(self, exchange: Exchange) -> Reply:
        limits = self._gateway.limits
        fields = json_object(await exchange.body(limits.request_bytes), limits.nesting + _AROUND_ARGUMENTS)
        if isinstance(fields, InvocationResponse):
            return answer(stamped(fields))
        if refused := exchange.add_key_to(fields):
            return answer(stamped(refused))
        if isinstance(body := parsed(fields, ToolCallsBody), InvocationResponse):
            return answer(body)
        try:
            turn = Turn(body.calls, body.format)
            options = {name: value for name, value in fields.items() if name in OPTIONS}
            answers = await self._gateway.run_turn(turn, exchange.caller, options, exchange.headers)
        except CallFailed as refusal:
            return answer(refusal.response)
        return Reply(
            200, jsontext.encode(TurnReply(answers, list(turn.results(answers)) if body.messages else None))
        )

    async def health(self, exchange: Exchange) -> Reply:
        caller = await self._authenticator.caller(exchange.headers)
        report = self._gateway.health(caller) if isinstance(caller, Caller) else {"status": "ok"}
        return Reply(200, jsontext.encode(report))

    async def ready(self, exchange: Exchange) -> Reply:
        """The listener opens only after the load. A store that is down doesn't count: reads go on."""
        if self._gateway.draining:
            return Reply(503, b'{"status":"draining"}')
        return Reply(200, b'{"status":"ready"}')


def json_object(content: bytes, max_nesting: int) -> dict[str, Any] | InvocationResponse:
    try:
        body = jsontext.decode(content.removeprefix(b"\xef\xbb\xbf"), max_nesting) if content else {}
    except jsontext.InvalidJson as error:
        return not_json(
            "The body", jsontext.TooDeep(max_nesting - 1) if type(error) is jsontext.TooDeep else error
        )
    if not isinstance(body, dict):
        return failure("invalid_request", 'The body must be a JSON object, such as {"arguments": {}}.')
    return body


def parsed(fields: dict[str, Any], shape: type[T], *, strict: bool = True) -> T | InvocationResponse:
    try:
        return msgspec.convert(fields, shape, strict=strict)
    except msgspec.ValidationError as error:
        problem = str(error).replace("$.", "")[:300]
        return stamped(failure("invalid_request", f"{problem}. /openapi.json describes the fields."))


async def body_as(exchange: Exchange, shape: type[T], limits: Limits) -> T | InvocationResponse:
    fields = json_object(await exchange.body(limits.request_bytes), limits.nesting + 1)
    return stamped(fields) if isinstance(fields, InvocationResponse) else parsed(fields, shape)
