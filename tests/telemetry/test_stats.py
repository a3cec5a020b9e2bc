import random
from time import time
from unittest import mock

import pytest

from agent_reach.telemetry.figures import Figures, percentile

from support.backend import reply
from support.gateways import cli, embedded, tool
from support.workload import SECTIONS, TOOLS, run_workload


async def test_the_figures_match_a_scripted_workload(tmp_path, backend, store_section):
    for _ in range(2):  # two processes in turn add to the same rows
        async with embedded(
            tmp_path, backend.url, *TOOLS, caller="bot", **SECTIONS, **store_section
        ) as gateway:

            async def call(name, arguments, **options):
                await gateway.call(name, arguments, **options)

            await run_workload(backend, call)
            stats = await gateway.records.stats()
    reach, total = stats.reach, stats.total
    assert (reach.calls, reach.parsed, reach.routed, reach.completed) == (60, 50, 46, 36)
    assert (reach.rate, reach.intent_parsed, reach.route_found) == (0.6, 0.833333, 0.92)
    assert reach.action_completed == 0.782609
    assert total.statuses == {"succeeded": 32, "degraded": 4, "failed": 22, "unknown": 2, "pending": 2}
    assert (total.retries, total.fallbacks, total.breaker_trips, total.corrected) == (2, 4, 2, 12)
    assert (total.cost, total.fallback_rate, stats.breaker_trips) == (9, round(4 / 62, 6), {"api": 2})
    assert {row.name: (row.calls, row.ok) for row in stats.tools} == {
        "find": (38, 32),
        "spare": (4, 4),
        "flaky": (4, 4),
        "secret": (4, 0),
        "(unknown)": (4, 0),
        "pay": (2, 0),
        "held": (2, 0),
        "down": (8, 0),
    }
    assert {row.name: row.success_rate for row in stats.models} == {"good": 1, "poor": 0.375, "": 0.3}
    assert {row.session_id: (row.calls, row.ok) for row in stats.sessions} == {"s1": (24, 24), "s2": (16, 6)}
    assert {(c.tool, c.field, c.rule, c.repaired): c.count for c in stats.corrections} == {
        ("find", "copies", "type", True): 6,
        ("find", "isbn", "pattern", False): 6,
    }
    assert sum(step.calls for step in stats.series) == 62 and len(stats.series) in (61, 62)
    assert 0 < total.p50_ms <= total.p95_ms <= total.p99_ms


async def test_each_window_counts_its_own_calls_once(tmp_path, backend, store_section):
    ages = [40 * 86_400, 6 * 86_400, 30 * 3600, 20 * 3600, 7200, 3000, 900, 0]
    async with embedded(tmp_path, backend.url, tool(), **store_section) as gateway:
        for age in ages:
            with mock.patch("agent_reach.telemetry.journal.time", lambda age=age: time() - age):
                await gateway.call("t")
                await gateway.records.stats()
        for window_s in (300, 3600, 3 * 3600, 86_400, 2 * 86_400, 7 * 86_400, 90 * 86_400):
            stats = await gateway.records.stats(window_s=window_s)
            wanted = sum(age < window_s for age in ages)
            assert stats.total.calls == stats.tools[0].calls == sum(s.calls for s in stats.series) == wanted


@pytest.mark.parametrize("share", [0.5, 0.95, 0.99])
def test_a_percentile_is_within_seven_percent(share):
    draw, figures = random.Random(1), Figures()
    for mean in (0, 4, 8):
        durations = sorted(draw.lognormvariate(mean, 1) for _ in range(1000))
        figures.add_calls({(str(mean), "c", None, "succeeded", None, False, True): durations})
        measured = percentile(figures.tally("tools", str(mean)).latencies(), share)
        assert measured == pytest.approx(durations[round(1000 * share) - 1], rel=0.07)


async def test_names_that_callers_make_up_stay_bounded(tmp_path, backend):
    async with embedded(tmp_path, backend.url, tool(properties={"n": {"type": "integer"}})) as gateway:
        for n in range(2500):
            await gateway.call("t", {"n": "x", f"field{n}": 1}, model=f"m{n}")
        stats = await gateway.records.stats()
    assert len(stats.models) == 101 and sum(row.calls for row in stats.models) == 2500
    assert (stats.corrections[0].field, stats.corrections[0].count) == ("n", 2500)


async def test_the_stats_command(tmp_path, backend):
    backend.script("/t", reply({}, 404))
    async with embedded(tmp_path, backend.url, tool()) as gateway:
        assert "No calls since" in cli("stats", cwd=tmp_path).stdout
        for _ in range(4):
            await gateway.call("t", session_id="会话")
    assert "Reach rate 75.0% of 4 calls" in cli("stats", "--last", "2d", cwd=tmp_path).stdout
    assert cli("stats", "--by", "session", cwd=tmp_path).stdout.split()[-4:] == [
        "会话",
        "local",
        "4",
        "75.0%",
    ]
    assert "such as 24h" in cli("stats", "--last", "soon", cwd=tmp_path).stderr
