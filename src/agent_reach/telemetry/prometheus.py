"""Figures in Prometheus's text format. Each label has a bounded number of values."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Any

from .figures import EDGES_MS, Figures, Tally
from .stats import counted, funnel

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"

# A family, its sample's suffix, the labels and the value. It crosses to other workers as JSON.
Sample = tuple[str, str, dict[str, Any], float]

FAMILIES = {
    "calls_total": ("counter", "Calls of each tool, with those made for a flow, a policy or a fallback."),
    "call_duration_seconds": ("histogram", "Time to the answer, of calls that were not refused."),
    "reach_total": ("counter", "Agents' calls that ended, by how far they got."),
    "model_calls_total": ("counter", "Agents' calls by the model that they named."),
    "retries_total": ("counter", "Attempts after a call's first."),
    "fallbacks_total": ("counter", "Calls that were passed on after their first target failed."),
    "fallback_steps_total": ("counter", "How each target of a fallback or a policy ended."),
    "corrected_calls_total": ("counter", "Calls whose arguments were repaired or refused."),
    "cost_total": ("counter", "The declared cost of the calls that a tool served."),
    "breaker_trips_total": ("counter", "Times that a closed breaker opened."),
    "shed_total": ("counter", "Records and spans that were dropped under overload."),
    "dns_requests_total": ("counter", "Host names that were asked for, cached or not."),
    "dns_lookups_total": ("counter", "Host names that a resolver was asked for."),
    "dns_failures_total": ("counter", "Lookups that failed."),
    "dns_backup_answers_total": ("counter", "Lookups that a backup server answered."),
    "dns_lookup_seconds_total": ("counter", "Time spent in lookups."),
    "backend_up": ("gauge", "Whether a backend can take calls."),
    "backend_instances": ("gauge", "A backend's instances by state."),
    "module_up": ("gauge", "Whether a part of the gateway is healthy, as in /healthz."),
    "calls_awaiting_review": ("gauge", "Calls that are held for approval, or whose outcome is unknown."),
    "tools": ("gauge", "Tools that are served."),
    "start_time_seconds": ("gauge", "When the process started."),
    "cpu_seconds_total": ("counter", "CPU time of the process."),
    "build_info": ("gauge", "The version."),
}

_BUCKETS_MS = (1, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 100_000)
_LAST_BINS = [(f"{ms / 1000:g}", bisect_left(EDGES_MS, ms)) for ms in _BUCKETS_MS] + [("+Inf", len(EDGES_MS))]
_SUMS = {
    "retries_total": "retries",
    "fallbacks_total": "fallbacks",
    "corrected_calls_total": "corrected",
    "cost_total": "cost",
}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def samples(figures: Figures) -> Iterator[Sample]:
    for stage, count in zip(("asked", "parsed", "routed", "completed"), funnel(figures.total), strict=True):
        yield "reach_total", "", {"stage": stage}, count
    for tool, tally in figures.tallies.get("tools", {}).items():
        label = {"tool": tool}
        for status, code, count in _outcomes(tally):
            yield "calls_total", "", label | {"status": status, "code": code}, count
        yield from (
            (family, "", label, tally.sums[name]) for family, name in _SUMS.items() if tally.sums.get(name)
        )
        if bins := tally.latencies():
            for edge, last in _LAST_BINS:
                within = sum(count for index, count in bins.items() if index <= last)
                yield "call_duration_seconds", "_bucket", label | {"le": edge}, within
            yield "call_duration_seconds", "_sum", label, tally.sums["duration_ms"] / 1000
            yield "call_duration_seconds", "_count", label, sum(bins.values())
    for model, tally in figures.tallies.get("models", {}).items():
        statuses: dict[str, int] = {}
        for status, _, count in _outcomes(tally):
            statuses[status] = statuses.get(status, 0) + count
        yield from (("model_calls_total", "", {"model": model, "status": s}, n) for s, n in statuses.items())
    for tool, target, outcome, count in counted(figures, "steps"):
        yield "fallback_steps_total", "", {"tool": tool, "target": target, "outcome": outcome}, count
    shed = {"records": 0, "spans": 0} | dict(counted(figures, "shed"))
    yield from (("shed_total", "", {"what": what}, count) for what, count in shed.items())


def _outcomes(tally: Tally) -> Iterator[tuple[str, str, int]]:
    """A counter never falls, so a call that ends late is in two of these."""
    for outcome, count in tally.outcomes.items():
        if count > 0:
            status, _, code = outcome.partition(" ")
            yield status, code, count


def exposition(found: Iterable[Sample]) -> bytes:
    lines: dict[str, list[str]] = {}
    for family, suffix, labels, value in found:
        pairs = ",".join([f'{name}="{str(text).translate(_ESCAPES)}"' for name, text in labels.items()])
        lines.setdefault(family, []).append(
            f"agent_reach_{family}{suffix}{pairs and f'{{{pairs}}}'} {value}\n"
        )
    return "".join(
        f"# HELP agent_reach_{family} {meaning}\n# TYPE agent_reach_{family} {kind}\n{''.join(lines[family])}"
        for family, (kind, meaning) in FAMILIES.items()
        if family in lines
    ).encode()
