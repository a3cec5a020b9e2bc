"""Each call counts once, under its model and session, with the outcome that it had in the end."""

import asyncio
from time import time
from unittest import mock

from agent_reach.calls import Decision, Resolution
from agent_reach.telemetry.prometheus import samples

from support.backend import Gate, drop, eventually, reply
from support.gateways import config_for, embedded, serve, tool, write_config

WHO = {"model": "m", "session_id": "s"}
ONCE = {"retry_policy": {"max_retries": 0}}


async def check(gateway, name, **statuses):
    stats = await gateway.records.stats()
    [model], [session], [row] = stats.models, stats.sessions, [t for t in stats.tools if t.name == name]
    assert stats.total.statuses == model.statuses == row.statuses == statuses and model.name == "m"
    ok, calls = statuses.get("succeeded", 0) + statuses.get("degraded", 0), sum(statuses.values())
    assert (stats.reach.calls, stats.reach.completed) == (calls - statuses.get("pending", 0), ok)
    assert sum(stats.total.codes.values()) == stats.reach.calls - ok
    assert (session.calls, session.ok, session.success_rate) == (calls, ok, stats.reach.rate)
    return stats


async def test_held_calls(tmp_path, backend, store_section):
    held = tool(method="POST", approval="required", cost=2)
    async with embedded(tmp_path, backend.url, held, **store_section) as gateway:
        calls = [await gateway.call("t", {"n": n}, correlation_id="c", **WHO) for n in range(4)]
        await check(gateway, "t", pending=4)
    async with embedded(tmp_path, backend.url, held, **store_section) as gateway:
        await gateway.calls.approve(calls[0].call_id, Decision())
        await gateway.calls.deny(calls[1].call_id, Decision())
        await gateway.calls.resolve(calls[2].call_id, Resolution(outcome="applied"))
        stats = await check(gateway, "t", succeeded=2, failed=1, pending=1)
        [run] = (await gateway.records.search(status="succeeded", correlation_id="c", **WHO)).records
    assert (stats.models[0].cost, run.trace_id, run.arguments) == (2, calls[0].trace_id, {"n": 0})


async def test_unknown_writes_and_no_counter_falls(tmp_path, backend, store_section):
    def counters():
        gateway.recorder.journal.count()
        return {str(sample[:3]): sample[3] for sample in samples(gateway.recorder.journal.since_start)}

    backend.default = drop
    async with embedded(tmp_path, backend.url, tool(method="POST"), **store_section) as gateway:
        calls = [await gateway.call("t", {"n": n}, **WHO) for n in range(3)]
        before = counters()
        await gateway.calls.resolve(calls[0].call_id, Resolution(outcome="applied"))
        await gateway.calls.resolve(calls[1].call_id, Resolution(outcome="not_applied"))
        await check(gateway, "t", succeeded=1, failed=1, unknown=1)
        after = counters()
    assert all(after[name] >= value for name, value in before.items()) and min(after.values()) >= 0
    assert [value for name, value in after.items() if "reach_total" in name] == [3, 3, 3, 1]


async def test_an_end_counts_in_the_window_of_its_call(tmp_path, backend):
    backend.default = drop
    async with embedded(tmp_path, backend.url, tool(method="POST", effect="write")) as gateway:
        with (
            mock.patch("agent_reach.telemetry.journal.time", lambda: time() - 7200),
            mock.patch.object(gateway.services.ledger, "clock", lambda: time() - 7200),
        ):
            old = await gateway.call("t", {"n": 1})
            await gateway.records.stats()
        await gateway.call("t", {"n": 2})
        await gateway.calls.resolve(old.call_id, Resolution(outcome="applied"))
        hour, day = [await gateway.records.stats(window_s=seconds) for seconds in (3600, 86_400)]
    assert (hour.total.statuses, day.total.statuses) == ({"unknown": 1}, {"unknown": 1, "succeeded": 1})


async def test_jobs_whether_or_not_they_are_answered_directly(tmp_path, backend):
    async with embedded(tmp_path, backend.url, tool(background={"after_ms": 60_000})) as gateway:
        assert (await gateway.call("t", **WHO)).ok
        backend.script("/t", gate := Gate())
        job = await gateway.call("t", timeout_ms=50, **WHO)
        assert await gateway.calls.count_waiting() == {"pending": 0, "unknown": 0}  # it needs nobody
        gate.open()
        assert job.status == "pending" and (await gateway.wait(job.call_id)).ok
        await gateway.call("get_call", {"call_id": job.call_id}, model="m")  # a poll reaches nothing
    async with embedded(tmp_path, backend.url, tool()) as gateway:
        await check(gateway, "t", succeeded=2)


async def test_a_long_flow_with_a_step_that_is_held(tmp_path, backend):
    flows = [{"name": "flow", "steps": [{"id": "a", "tool": "t"}]}]
    async with embedded(
        tmp_path, backend.url, tool(method="POST", approval="required"), flows=flows
    ) as gateway:
        run = await gateway.call("flow", **WHO)
        [step] = (await gateway.records.search(tool="t")).records
        await gateway.calls.approve(step.call_id, Decision())
        assert (await gateway.wait(run.call_id)).ok
    async with embedded(tmp_path, backend.url, tool()) as gateway:
        stats = await check(gateway, "flow", succeeded=1)
    assert [row.statuses for row in stats.tools] == [{"succeeded": 1}] * 2


async def test_a_deferred_write_is_one_call_however_often_it_is_tried(tmp_path, backend):
    backend.script("/t", *[reply({}, 429)] * 2)
    async with embedded(
        tmp_path, backend.url, tool(method="POST", fallback=["deferred_sync"], **ONCE)
    ) as gateway:
        assert (await gateway.wait((await gateway.call("t", **WHO)).call_id)).ok
    async with embedded(tmp_path, backend.url, tool()) as gateway:
        assert (await check(gateway, "t", succeeded=1)).total.fallback_rate == 1


async def test_a_read_that_is_left_to_a_person(tmp_path, backend):
    backend.script("/t", reply({}, 503))
    async with embedded(tmp_path, backend.url, tool(fallback=["manual_review"], **ONCE)) as gateway:
        held = await gateway.call("t", **WHO)
        await gateway.calls.resolve(held.call_id, Resolution(outcome="applied", data=1))
        await check(gateway, "t", succeeded=1)


async def test_a_write_whose_gateway_was_killed(tmp_path, backend):
    backend.script("/t", Gate())
    write = tool(method="POST", effect="write")
    with serve(write_config(tmp_path, config_for(backend.url, write))) as server:
        call = asyncio.create_task(asyncio.to_thread(server.invoke, "t", **WHO))
        await eventually(lambda: backend.seen)
        server.process.kill()
        await asyncio.gather(call, return_exceptions=True)
    async with embedded(tmp_path, backend.url, write) as gateway:
        await gateway.services.ledger.recover()
        await check(gateway, "t", unknown=1)
