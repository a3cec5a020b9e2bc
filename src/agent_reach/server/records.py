"""The routes for records and their figures."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from ..core.jsontext import encode
from ..core.response import CallFailed
from ..doctor.finding import Diagnosis, DoctorQuery
from ..gateway import Gateway
from ..insights.report import InsightQuery, Insights
from ..telemetry.records import RecordPage
from ..telemetry.search import RecordQuery
from ..telemetry.stats import Stats, StatsQuery
from .exchange import Exchange, Reply, answer
from .routes import Route


class RecordRoutes:
    def __init__(self, gateway: Gateway) -> None:
        self.routes = [
            _query(
                "/v1/records", gateway.records.search, "Search the records of calls.", RecordPage, RecordQuery
            ),
            _query(
                "/v1/stats", gateway.records.stats, "The reach rate, and figures by tool.", Stats, StatsQuery
            ),
            _query("/v1/insights", gateway.insights, "What the records suggest.", Insights, InsightQuery),
            _query(
                "/v1/doctor",
                partial(_examine, gateway),
                "Checks, and the causes of symptoms.",
                Diagnosis,
                DoctorQuery,
            ),
        ]


async def _examine(gateway: Gateway, /, **query: object) -> Diagnosis:
    from ..doctor.examination import examine

    return await examine(gateway, query)


def _query(path: str, ask: Callable[..., Awaitable[Any]], summary: str, reply: type, query: type) -> Route:
    async def handle(exchange: Exchange) -> Reply:
        try:
            return Reply(200, encode(await ask(**exchange.query())))
        except CallFailed as refusal:
            return answer(refusal.response)

    return Route("GET", path, "operator", handle, summary, reply=reply, query=query)
