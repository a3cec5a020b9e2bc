"""Timeouts that fit what a tool's backend really takes."""

from collections.abc import Iterator
from math import ceil, floor, log10

from msgspec import Struct

from ..registry.registry import Registry
from ..telemetry.figures import Figures, percentile
from .snippets import as_yaml

_LEAST_CALLS = 100  # with fewer there is no P99
_SHORTEST_MS = 100  # a pause of the gateway's own could pass a shorter one


class TimeoutAdvice(Struct):
    tool: str
    calls: int
    p99_ms: float | None  # None if over 1% of its attempts were cut off, so that nobody knows
    timeout_ms: int
    suggested_ms: int
    advice: str
    yaml: str


def timeouts(figures: Figures, registry: Registry) -> Iterator[TimeoutAdvice]:
    """From first attempts that succeeded: a cached answer or a refusal says nothing of the backend."""
    for name, tally in sorted(figures.tallies.get("tools", {}).items()):
        tool, answered, cut_off = (
            registry.find(name),
            sum(tally.direct.values()),
            int(tally.sums.get("timeouts", 0)),
        )
        calls = answered + cut_off
        if tool is None or tool.built_in or tool.streams or calls < _LEAST_CALLS or not answered:
            continue
        p99 = percentile(tally.direct, min(0.99 * calls / answered, 1)) or 0
        is_known, now = cut_off <= calls / 100, tool.timeout_ms
        if not is_known and 3 * p99 < now:  # what timed out was stuck, not slow: more time would not help it
            continue
        suggested = max(_rounded(2.5 * p99), _SHORTEST_MS) if is_known else 2 * now
        if suggested == now or (is_known and 2 * p99 <= now <= 3 * p99):
            continue
        if not is_known:
            advice = f"{cut_off} of {calls} attempts were cut off at {now} ms, and others came close to that."
        elif suggested > now:
            advice = f"Its P99 is {p99:g} ms, which leaves little room below {now} ms."
        else:
            advice = f"Its P99 is {p99:g} ms, yet a stuck attempt is waited on for {now} ms."
        advice += f" Set timeout_ms to {suggested}."
        if tool.effect != "read" and suggested < now:
            advice += " A write that times out ends as unknown, so err on the long side."
        yield TimeoutAdvice(
            name, calls, p99 if is_known else None, now, suggested, advice, as_yaml({"timeout_ms": suggested})
        )


def _rounded(ms: float) -> int:
    """Up, to two digits."""
    unit: int = 10 ** max(floor(log10(max(ms, 1))) - 1, 0)
    return ceil(ms / unit) * unit
