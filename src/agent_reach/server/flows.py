"""The REST routes for runs of flows."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from ..calls import Decision
from ..core.calls import stamped
from ..core.jsontext import encode
from ..core.response import CallFailed, InvocationResponse
from ..flows.review import RunQuery, RunView
from ..gateway import Gateway
from ..ledger.answers import store_unavailable
from ..store.database import StoreUnavailable
from .exchange import Exchange, Reply, answer
from .rest import body_as, parsed
from .routes import Route


class RunList(msgspec.Struct):
    runs: list[RunView]


class FlowRoutes:
    def __init__(self, gateway: Gateway) -> None:
        self._runs = runs = gateway.runs
        self._limits = gateway.limits
        self.routes = [
            Route(
                "GET",
                "/v1/runs",
                "operator",
                self.newest,
                "List runs of flows, newest first.",
                reply=RunList,
                query=RunQuery,
            ),
            Route("GET", "/v1/runs/{run_id}", "operator", self.show, "A run and its steps.", reply=RunView),
            self._decision("retry", runs.retry, "Make a run's failed undo again."),
            self._decision("dismiss", runs.dismiss, "Give up a run's failed undo, and undo the rest."),
        ]

    async def newest(self, exchange: Exchange) -> Reply:
        async def listed(query: RunQuery) -> RunList:
            return RunList(await self._runs.newest(query))

        query = parsed(exchange.query(), RunQuery, strict=False)
        return answer(query) if isinstance(query, InvocationResponse) else await reply_with(listed(query))

    async def show(self, exchange: Exchange, run_id: str) -> Reply:
        return await reply_with(self._runs.show(run_id))

    def _decision(
        self, verb: str, decide: Callable[[str, Decision], Awaitable[RunView]], summary: str
    ) -> Route:
        async def handle(exchange: Exchange, run_id: str) -> Reply:
            decision = await body_as(exchange, Decision, self._limits)
            if isinstance(decision, InvocationResponse):
                return answer(decision)
            return await reply_with(decide(run_id, decision))

        path = f"/v1/runs/{{run_id}}/{verb}"
        return Route("POST", path, "operator", handle, summary, Decision, RunView, audits_itself=True)


async def reply_with(finding: Awaitable[Any]) -> Reply:
    try:
        return Reply(200, encode(await finding))
    except CallFailed as refusal:
        return answer(refusal.response)
    except StoreUnavailable as error:
        return answer(stamped(store_unavailable(error)))
