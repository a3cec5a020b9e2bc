"""Each page gathers what its template shows, by the gateway's own methods. None changes anything."""

from ....gateway import Gateway
from ....store.database import StoreUnavailable
from ..visit import Handler
from . import calls, health, overview, queues, tools

PAGES: dict[str, Handler] = {
    "": overview.overview,
    "insights": overview.insights,
    "graph": overview.graph,
    "calls": calls.search,
    "call": calls.one,
    "review": queues.review,
    "flows": queues.flows,
    "run": queues.run,
    "events": queues.events,
    "audit": queues.audit,
    "tools": tools.every,
    "tool": tools.one,
    "backends": health.backends,
    "doctor": health.doctor,
}


async def waiting(gateway: Gateway) -> dict[str, int]:
    """What waits for a person, by its page. A page is worth showing even where these can't be had."""
    try:
        return {
            "review": sum((await gateway.calls.count_waiting()).values()),
            "flows": (await gateway.runs.counts()).get("review", 0),
            "events": sum(each.dead for each in await gateway.events.dead_letters.subscribers()),
        }
    except StoreUnavailable:
        return {}
