"""The geometry of the charts, in percent of the plot, so that they fit any width and need no script."""

from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import groupby
from math import ceil, floor, log10
from typing import NamedTuple

from ...telemetry.stats import Stats, Summary
from .visit import link
from .wording import duration, number

STATUSES = ("succeeded", "degraded", "pending", "cancelled", "unknown", "failed")  # from the bottom up
PERCENTILES = ("p99", "p95", "p50")

_MOST_LABELS = 6


class Step(NamedTuple):
    x: float
    label: str  # on the axis; most have none
    facts: str
    calls: str  # the address of its records
    pieces: list[tuple[str, float, float]]  # of its bar: status, top and height


class Chart(NamedTuple):
    width: float  # of a step
    grid: list[tuple[float, str]]
    steps: list[Step]
    lines: list[tuple[str, str]]  # a name and a path


def outcomes(stats: Stats) -> Chart:
    top, grid = _scale(max(4, *(step.calls for step in stats.series)), number)
    steps = _steps(stats, lambda step: [f"{name}: {count:,}" for name, count in step.statuses.items()])
    for step, summary in zip(steps, stats.series, strict=True):
        y = 100.0
        for status in (status for status in STATUSES if summary.statuses.get(status, 0) > 0):
            height = summary.statuses[status] / top * 100
            step.pieces.append((status, round(y := y - height, 2), round(height, 2)))
    return Chart(100 / len(steps), grid, steps, [])


def latency(stats: Stats) -> Chart:
    top, grid = _scale(max(1, *(step.p99_ms or 0 for step in stats.series)), duration)
    steps = _steps(stats, lambda s: [f"{p.upper()}: {duration(getattr(s, f'{p}_ms'))}" for p in PERCENTILES])
    width, lines = 100 / len(steps), []
    for name in PERCENTILES:
        points = [
            (step.x + width / 2, getattr(s, f"{name}_ms"))
            for step, s in zip(steps, stats.series, strict=True)
        ]
        runs = [  # a step without calls is a gap
            [f"{x:.2f} {100 - ms / top * 100:.2f}" for x, ms in run]
            for is_gap, run in groupby(points, lambda point: point[1] is None)
            if not is_gap
        ]
        lines.append((name, "".join("M" + "L".join(run) for run in runs)))
        lines.append((f"{name} dots", "".join(f"M{run[-1]}h0" for run in runs)))  # or a lone point is lost
    return Chart(width, grid, steps, lines)


def _scale(highest: float, spell: Callable[[float], str]) -> tuple[float, list[tuple[float, str]]]:
    """A round top, and up to five lines above the floor."""
    unit = 10 ** floor(log10(highest / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 5 >= highest)
    count = ceil(highest / step)
    return step * count, [
        (round(100 - n / count * 100, 2), spell(n * step) if n else "0") for n in range(count + 1)
    ]


def _steps(stats: Stats, describe: Callable[[Summary], list[str]]) -> list[Step]:
    span_s, steps = stats.step_s * len(stats.series), []
    every_s = next(
        s
        for s in (300, 900, 3600, 6 * 3600, 2 * 86_400, 7 * 86_400, 30 * 86_400)
        if span_s / s <= _MOST_LABELS
    )
    for index, summary in enumerate(stats.series):
        start = datetime.fromisoformat(summary.name)
        end = start + timedelta(seconds=stats.step_s)
        label = (
            ""
            if start.timestamp() % every_s
            else f"{start:%b} {start.day}"
            if every_s >= 86_400
            else f"{start:%H:%M}"
        )
        facts = [
            f"{start:%b} {start.day}, {start:%H:%M} UTC",
            *(describe(summary) if summary.calls else ["No calls"]),
        ]
        calls = link("calls", since=f"{start:%Y-%m-%dT%H:%M}", until=f"{end:%Y-%m-%dT%H:%M}")
        steps.append(Step(round(index / len(stats.series) * 100, 3), label, "\n".join(facts), calls, []))
    return steps
