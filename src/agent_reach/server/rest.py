"""The REST interface."""

from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from ..access.authenticator import Authenticator
from ..core import jsontext
from ..core.caller import Caller
from ..core.calls import build_request, not_json, stamped
from ..core.request import CallOptions
from ..core.response import InvocationResponse, failure
from ..gateway import Gateway
from .exchange import Exchange, Reply, answer
from .routes import Route

T = TypeVar("T")


class InvokeBody(CallOptions, forbid_unknown_fields=True):
    arguments: Any = None


class ToolList(Struct):
    tools: list[dict[str, Any]]


class Rest:
    def __init__(self, gateway: Gateway, authenticator: Authenticator) -> None:
        self._gateway = gateway
        self._authenticator = authenticator
        self.routes = [
            Route("POST", "/v1/tools/{name}/invoke", "caller", self.invoke, "Call a tool.", InvokeBody),
            Route("GET", "/v1/tools", "caller", self.tools, "List the caller's tools.", reply=ToolList),
            Route("GET", "/healthz", "anyone", self.health, "Health; per module for a caller.", reply=dict),
            Route("GET", "/readyz", "anyone", self.ready, "Whether calls are being taken.", reply=dict),
        ]

    async def invoke(self, exchange: Exchange, name: str) -> Reply:
        limits = self._gateway.limits
        body = json_object(await exchange.body(limits.request_bytes), limits.nesting + 1)
        if isinstance(body, InvocationResponse):
            return answer(stamped(body, name))
        request = exchange.add_key_to(body) or build_request(name, body.pop("arguments", {}), body)
        if isinstance(request, InvocationResponse):
            return answer(stamped(request, name))
        request.caller = exchange.caller
        return answer(await self._gateway.invoke(request))

    async def tools(self, exchange: Exchange) -> Reply:
        if exchange.query().get("format"):
            return answer(stamped(failure("invalid_request", "This version has no `format`. Leave it out.")))
        return Reply(200, jsontext.encode(ToolList(self._gateway.list_tools(exchange.caller))))

    async def health(self, exchange: Exchange) -> Reply:
        caller = self._authenticator.caller(exchange.headers)
        report = self._gateway.health(caller) if isinstance(caller, Caller) else {"status": "ok"}
        return Reply(200, jsontext.encode(report))

    async def ready(self, exchange: Exchange) -> Reply:
        """The listener opens after the load and closes first at shutdown, so an answer means yes."""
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
