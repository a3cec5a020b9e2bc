"""The read cache, and what calls cost."""

import asyncio
from datetime import UTC, datetime

import pytest

from agent_reach.access.budgets import period_end

from support.backend import Gate, eventually, reply
from support.gateways import config_for, embedded, serve, tool, write_config

READ = tool(cache={"ttl_ms": 600_000})


async def test_one_flight_serves_equal_reads_and_each_gets_its_own_copy(tmp_path, backend):
    backend.default = gate = Gate()
    async with embedded(tmp_path, backend.url, READ) as gateway:
        calls = asyncio.gather(*(gateway.call("t", {"a": 1, "b": 2}) for _ in range(50)))
        await eventually(lambda: backend.seen)
        gate.open()
        answers = await calls
        answers[0].data.clear()
        assert (len(backend.seen), len({answer.call_id for answer in answers})) == (1, 50)
        hit = await gateway.call("t", {"b": 2, "a": 1})
        assert (hit.replayed, hit.data) == (True, answers[1].data) and hit.data
        assert not (await gateway.call("t", {"a": 2})).replayed
        assert not (await gateway.call("t", {"a": 1, "b": 2}, user="ann")).replayed


def test_a_cache_entry_is_its_callers_alone(tmp_path, backend):
    config = config_for(backend.url, READ, callers={"a": {"key": "env:A"}, "b": {"key": "env:B"}})
    with serve(write_config(tmp_path, config), env={"A": "key-a", "B": "key-b"}) as server:
        assert [server.invoke("t", key=key)["replayed"] for key in ("key-a", "key-b", "key-a")] == [
            False,
            False,
            True,
        ]


async def test_a_follower_outlives_a_cancelled_leader(tmp_path, backend):
    backend.script("/t", Gate())
    async with embedded(tmp_path, backend.url, READ) as gateway:
        leader, follower = (asyncio.create_task(gateway.call("t")) for _ in range(2))
        await eventually(lambda: backend.seen)
        leader.cancel()
        assert (await follower).ok


async def test_failures_are_not_kept_and_entries_expire(tmp_path, backend):
    backend.script("/t", reply(status=404))
    async with embedded(
        tmp_path, backend.url, READ, tool("brief", path="/b", cache={"ttl_ms": 1})
    ) as gateway:
        assert [(await gateway.call("t")).ok for _ in range(2)] == [False, True]
        await gateway.call("brief")
        await asyncio.sleep(0.01)
        assert not (await gateway.call("brief")).replayed


async def test_a_write_clears_its_group_and_its_backend_even_for_a_read_in_flight(tmp_path, backend):
    writes = [
        tool("same_backend", "POST", "/w"),
        tool("same_group", "POST", "/w", backend="other", group="books"),
        tool("unrelated", "POST", "/w", backend="other"),
    ]
    config = config_for(backend.url, READ | {"group": "books"}, *writes)
    config["backends"]["other"] = config["backends"]["api"]
    with serve(write_config(tmp_path, config)) as server:
        server.invoke("t")
        for name, still_cached in [("unrelated", True), ("same_group", False), ("same_backend", False)]:
            server.invoke(name, user="someone else")
            assert server.invoke("t")["replayed"] is still_cached
        backend.script("/t", gate := Gate())
        overlapping = asyncio.create_task(asyncio.to_thread(server.invoke, "t", {"n": 1}))
        await eventually(lambda: backend.seen[-1].query)
        server.invoke("same_backend")
        gate.open()
        await overlapping
        assert not server.invoke("t", {"n": 1})["replayed"]


async def test_a_precondition_reads_past_the_cache(tmp_path, backend):
    backend.script("/t", reply({"left": 1}), reply({"left": 0}))
    take = tool("take", "POST", "/take", precondition={"tool": "t", "condition": "left > 0"})
    async with embedded(tmp_path, backend.url, READ, take) as gateway:
        await gateway.call("t")
        assert (await gateway.call("take")).error.details["state"] == {"left": 0}


async def test_a_budget_is_exact_under_concurrency_and_survives_a_restart(tmp_path, backend, store_section):
    sections = {"callers": {"bot": {"budget": {"amount": 1, "period": "month"}}}, "caller": "bot"}
    sections |= store_section
    tools = tool(cost=0.1), tool("free")
    async with embedded(tmp_path, backend.url, *tools, **sections) as gateway:
        answers = await asyncio.gather(*(gateway.call("t") for _ in range(30)))
    assert (sum(answer.ok for answer in answers), len(backend.seen)) == (10, 10)
    async with embedded(tmp_path, backend.url, *tools, **sections) as gateway:
        error = (await gateway.call("t")).error
        assert (error.code, error.retry_after_ms > 0) == ("budget_exceeded", True)
        assert (await gateway.call("free")).ok


async def test_replays_and_calls_that_were_never_sent_cost_nothing(tmp_path, backend, store_section):
    backend.script("/t", *[reply(status=429)] * 3)
    sections = {"callers": {"bot": {"budget": {"amount": 2, "period": "month"}}}, "caller": "bot"}
    sections |= store_section
    async with embedded(tmp_path, backend.url, tool(method="POST", cost=1), **sections) as gateway:
        answers = [await gateway.call("t", idempotency_key=key) for key in "aaaabc"]
    assert [answer.error and answer.error.code for answer in answers] == [
        "rate_limited",
        *[None] * 4,
        "budget_exceeded",
    ]


@pytest.mark.parametrize(
    ("period", "end"),
    [
        ("hour", "2030-12-31T10"),
        ("day", "2031-01-01T00"),
        ("week", "2031-01-06T00"),
        ("month", "2031-01-01T00"),
    ],
)
def test_periods_follow_the_calendar(period, end):
    now = datetime(2030, 12, 31, 9, 30, tzinfo=UTC).timestamp()
    assert datetime.fromtimestamp(period_end(period, now), UTC).isoformat().startswith(end)
