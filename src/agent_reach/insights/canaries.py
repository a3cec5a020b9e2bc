"""Each canary beside its stable version. The figures are the roll-ups', so they hold for all processes."""

from math import sqrt
from typing import Literal

from msgspec import Struct

from ..registry.registry import Registry
from ..registry.tool import Tool
from ..telemetry.figures import Figures, percentile

_LEAST_CALLS = 30
_BEYOND_CHANCE = 1.96  # standard errors: 95%

Verdict = Literal["too_few_calls", "worse", "alike", "better"]


class Version(Struct):
    version: str | int | float | None
    calls: int
    success_rate: float | None  # a substitute's answer is no success of the version's
    p50_ms: float | None
    p95_ms: float | None
    p99_ms: float | None


class Comparison(Struct):
    tool: str
    stable: Version
    canary: Version
    verdict: Verdict  # on the canary's success rate


def compare(figures: Figures, registry: Registry) -> list[Comparison]:
    pairs = (
        (tool.name, _version(tool, figures), _version(canary, figures))
        for tool in registry.tools
        for canary in tool.canaries
    )
    return [Comparison(name, stable, canary, _verdict(stable, canary)) for name, stable, canary in pairs]


def _version(tool: Tool, figures: Figures) -> Version:
    tally = figures.tally("versions", tool.contender)
    calls = sum(tally.outcomes.values())
    rate = tally.outcomes.get("succeeded", 0) / calls if calls else None
    return Version(tool.spec.version, calls, rate, *(percentile(tally.direct, q) for q in (0.5, 0.95, 0.99)))


def _verdict(stable: Version, canary: Version) -> Verdict:
    """A z-test of two proportions."""
    if min(stable.calls, canary.calls) < _LEAST_CALLS:
        return "too_few_calls"
    old, new = stable.success_rate or 0, canary.success_rate or 0
    both = (old * stable.calls + new * canary.calls) / (stable.calls + canary.calls)
    margin = _BEYOND_CHANCE * sqrt(both * (1 - both) * (1 / stable.calls + 1 / canary.calls))
    return "alike" if abs(new - old) <= margin else "better" if new > old else "worse"
