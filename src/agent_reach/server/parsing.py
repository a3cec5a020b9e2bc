"""The REST route that finds the calls in a model's text."""

from functools import cached_property
from typing import TYPE_CHECKING

from ..core.calls import stamped
from ..core.parsing import ParseRequest
from ..core.response import InvocationResponse
from ..gateway import Gateway
from .exchange import Exchange, Reply, answer
from .rest import json_object
from .routes import Route

if TYPE_CHECKING:
    from ..intent.parser import IntentParser


class ParsingRoutes:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        summary = "Find the tool calls in a model's text, and run none."
        self.routes = [Route("POST", "/v1/parse", "caller", self.parse, summary, ParseRequest)]

    @cached_property
    def _parser(self) -> "IntentParser":
        from ..intent.parser import IntentParser

        return IntentParser(self._gateway)

    async def parse(self, exchange: Exchange) -> Reply:
        limits = self._gateway.limits
        fields = json_object(await exchange.body(limits.request_bytes), limits.nesting)
        if isinstance(fields, InvocationResponse):
            return answer(stamped(fields))
        return answer(await self._parser.answer(fields, exchange.caller))
