"""A roll-up as an operator reads it. A rate is None where there was nothing to divide by."""

from collections import Counter
from typing import Any

from msgspec import Struct

from ..core.clock import timestamp
from ..core.codes import CODES
from ..core.jsontext import decode
from .figures import Figures, Tally, percentile
from .record import OK
from .rollups import Rollup, Window

_MOST_LISTED = 100


class StatsQuery(Struct, kw_only=True, forbid_unknown_fields=True):
    window_s: Window = 3600


class Summary(Struct, kw_only=True):
    name: str  # of the tool, model or caller; or the start of a step in time
    calls: int
    ok: int
    statuses: dict[str, int]
    codes: dict[str, int]
    success_rate: float | None
    p50_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    retries: int
    fallbacks: int
    fallback_rate: float | None
    breaker_trips: int
    corrected: int  # calls whose arguments were repaired or refused
    cost: float


class Funnel(Struct):
    """Each number is those of the last that got one stage further. Pending calls count once they end."""

    calls: int
    parsed: int
    routed: int
    completed: int


class Reach(Funnel):
    rate: float | None  # the product of the next three
    intent_parsed: float | None
    route_found: float | None
    action_completed: float | None


class SessionSummary(Struct):
    caller: str
    session_id: str
    last_at: str
    calls: int
    ok: int
    success_rate: float | None


class Corrections(Struct):
    tool: str
    field: str
    rule: str
    repaired: bool
    count: int


class Stats(Struct, kw_only=True):
    since: str
    step_s: int
    reach: Reach
    total: Summary
    series: list[Summary]
    tools: list[Summary]
    models: list[Summary]
    callers: list[Summary]
    sessions: list[SessionSummary]
    corrections: list[Corrections]
    breaker_trips: dict[str, int]  # by backend
    records_shed: int


def stats(rollup: Rollup, now_s: int) -> Stats:
    figures = rollup.figures
    calls, parsed, routed, completed = passed = funnel(figures.total)

    def table(name: str) -> list[Summary]:
        rows = [_summary(*row) for row in figures.tallies.get(name, {}).items()]
        return sorted(rows, key=lambda row: (-row.calls, row.name))

    return Stats(
        since=timestamp(rollup.start_s),
        step_s=rollup.step_s,
        reach=Reach(
            *passed,
            _rate(completed, calls),
            _rate(parsed, calls),
            _rate(routed, parsed),
            _rate(completed, routed),
        ),
        total=_summary("", figures.total),
        series=[
            _summary(timestamp(start), rollup.series.get(start) or Tally())
            for start in range(rollup.start_s, now_s + 1, rollup.step_s)
        ],
        tools=table("tools"),
        models=table("models"),
        callers=table("callers"),
        sessions=[
            SessionSummary(caller, id, timestamp(last_ms / 1000), made, ok, _rate(ok, made - pending))
            for caller, id, last_ms, made, ok, pending in rollup.sessions
        ],
        corrections=[Corrections(*row) for row in counted(figures, "corrections")[:_MOST_LISTED]],
        breaker_trips=dict(counted(figures, "trips")),
        records_shed=dict(counted(figures, "shed")).get("records", 0),
    )


def counted(figures: Figures, topic: str) -> list[Any]:
    """The labels and then the count of each entry, the commonest first."""
    entries = Counter(figures.counts.get(topic, {})).most_common()
    return [(*decode(labels.encode()), count) for labels, count in entries]


def funnel(tally: Tally) -> tuple[int, int, int, int]:
    """The layer of a call's error says how far it got."""
    ended: Counter[str] = Counter()
    for outcome, count in tally.outcomes.items():
        status, _, code = outcome.partition(" ")
        if status != "pending":
            ended["ok" if status in OK else CODES[code].layer if code in CODES else "dispatch"] += count
    parsed = ended.total() - ended["intent"]
    return ended.total(), parsed, parsed - ended["policy"], ended["ok"]


def _summary(name: str, tally: Tally) -> Summary:
    statuses: Counter[str] = Counter()
    codes: Counter[str] = Counter()
    for outcome, count in tally.outcomes.items():
        status, _, code = outcome.partition(" ")
        statuses[status] += count
        if status != "pending" and status not in OK and (code or count < 0):
            codes[code or "outcome_unknown"] += count
    statuses, codes = +statuses, +codes  # the first count of a call that ended late may have been lost
    calls, ok, bins = statuses.total(), sum(statuses[status] for status in OK), tally.latencies()
    sums = Counter(tally.sums)
    return Summary(
        name=name,
        calls=calls,
        ok=ok,
        statuses=dict(statuses),
        codes=dict(codes.most_common()),
        success_rate=_rate(ok, calls - statuses["pending"]),
        p50_ms=percentile(bins, 0.5),
        p95_ms=percentile(bins, 0.95),
        p99_ms=percentile(bins, 0.99),
        retries=int(sums["retries"]),
        fallbacks=int(sums["fallbacks"]),
        fallback_rate=_rate(sums["fallbacks"], calls),
        breaker_trips=int(sums["trips"]),
        corrected=int(sums["corrected"]),
        cost=round(sums["cost"], 9),
    )


def _rate(part: float, whole: float) -> float | None:
    return min(round(part / whole, 6), 1) if whole > 0 else None
