"""The REST route that finds the calls in a model's text."""

from functools import cached_property
from typing import TYPE_CHECKING

from ...core.parsing import ParseRequest
from ...gateway import Gateway
from ..exchange import Exchange, Reply, answer
from ..routes import Route
from .bodies import fields_of

if TYPE_CHECKING:
    from ...intent.parser import IntentParser


class ParsingRoutes:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        summary = "Find the tool calls in a model's text, and run none."
        self.routes = [Route("POST", "/v1/parse", "caller", self.parse, summary, ParseRequest)]

    @cached_property
    def _parser(self) -> "IntentParser":
        from ...intent.parser import IntentParser

        return IntentParser(self._gateway)

    async def parse(self, exchange: Exchange) -> Reply:
        fields = await fields_of(exchange, self._gateway.limits, 0)
        return answer(await self._parser.answer(fields, exchange.caller))
