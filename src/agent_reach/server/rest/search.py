"""`POST /v1/search`."""

from typing import Any

from msgspec import Struct

from ...builtins.search_tools import SPEC
from ...core.request import InvocationRequest
from ...gateway import Gateway
from ..exchange import Exchange, Reply, answer, reply_of
from ..routes import Route
from .bodies import body_as


class SearchBody(Struct, forbid_unknown_fields=True):
    query: str
    limit: int | None = None


class SearchReply(Struct, omit_defaults=True):
    tools: list[dict[str, Any]]
    warnings: list[str] = []


class SearchRoutes:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        summary = "Find the caller's tools for a task, best first."
        self.routes = [Route("POST", "/v1/search", "caller", self.search, summary, SearchBody, SearchReply)]

    async def search(self, exchange: Exchange) -> Reply:
        body = await body_as(exchange, SearchBody, self._gateway.limits)
        arguments = {"query": body.query} | ({} if body.limit is None else {"limit": body.limit})
        response = await self._gateway.invoke(
            InvocationRequest(tool=SPEC.name, arguments=arguments, caller=exchange.caller)
        )
        if not response.ok:
            return answer(response)
        return reply_of(SearchReply(response.payload["tools"], response.warnings))
