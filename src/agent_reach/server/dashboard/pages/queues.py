"""What waits for a person: held and unknown calls, runs and dead letters. And what was decided."""

from ....audit.log import AuditQuery
from ....calls import CallQuery
from ....core.response import CallFailed, CallRecord
from ....events.letters import LetterQuery
from ....flows.review import RunQuery
from ....telemetry.records import query_of
from ..visit import Page, Visit

_PAGE = 25


async def review(visit: Visit) -> Page:
    calls, decided = visit.gateway.calls, visit.query.get("decided")
    found = await calls.newest(CallQuery(status="review", before=visit.query.get("before"), limit=_PAGE + 1))
    if not isinstance(found, list):
        raise CallFailed(found)
    shown = await calls.show(decided) if decided else None
    values = {"calls": found[:_PAGE], "next": found[_PAGE - 1].call_id if found[_PAGE:] else None}
    return Page(
        "review", values | {"decided": shown if isinstance(shown, CallRecord) else None, "is_revealed": False}
    )


async def flows(visit: Visit) -> Page:
    gateway, asked = visit.gateway, {name: visit.query.get(name) for name in ("state", "flow", "before")}
    runs = await gateway.runs.newest(query_of(asked | {"limit": _PAGE + 1}, RunQuery))
    values = {"runs": runs[:_PAGE], "next": runs[_PAGE - 1].id if runs[_PAGE:] else None}
    return Page(
        "flows", values | {"counts": await gateway.runs.counts(), "declared": len(gateway.config.flows)}
    )


async def run(visit: Visit) -> Page:
    return Page("run", {"run": await visit.gateway.runs.show(visit.query.get("id", ""))})


async def events(visit: Visit) -> Page:
    store, asked = (
        visit.gateway.events.dead_letters,
        {n: visit.query.get(n) for n in ("subscriber", "before")},
    )
    letters = await store.newest(query_of(asked | {"limit": _PAGE + 1}, LetterQuery))
    values = {"letters": letters[:_PAGE], "next": letters[_PAGE - 1].id if letters[_PAGE:] else None}
    return Page("events", values | {"subscribers": await store.subscribers()})


async def audit(visit: Visit) -> Page:
    query = query_of({"before": visit.query.get("before"), "limit": 2 * _PAGE + 1}, AuditQuery)
    entries = await visit.gateway.audit.newest(query)
    shown = entries[: 2 * _PAGE]
    return Page("audit", {"entries": shown, "next": shown[-1].id if entries != shown else None})
