"""Deadlines, retry budgets, breakers, bulkheads and rate limits."""

import asyncio

import pytest

from agent_reach.config.settings import BreakerSettings, RateLimit
from agent_reach.resilience.breaker import Breaker
from agent_reach.resilience.bucket import TokenBucket

from support.backend import Backend, Gate, echo, eventually, free_port, reply, stall
from support.gateways import embedded, tool

NO_RETRY = {"max_retries": 0}


async def codes(gateway, count, name="t", **options):
    answers = [await gateway.call(name, **options) for _ in range(count)]
    return [answer.error.code if answer.error else "ok" for answer in answers]


async def test_the_timeout_covers_a_body_that_trickles(tmp_path, backend):
    def trickle(handler, seen):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 100000\r\n\r\n")
        while not seen.abandoned.wait(0.01):
            handler.wfile.write(b"x")

    backend.default = trickle
    async with embedded(tmp_path, backend.url, tool(timeout_ms=100, retry_policy=NO_RETRY)) as gateway:
        assert await codes(gateway, 1) == ["timeout"]


async def test_a_caller_can_shorten_the_deadline_but_not_lengthen_it(tmp_path, backend):
    backend.default = stall
    tools = tool("patient", timeout_ms=600_000), tool("brief", timeout_ms=600_000, deadline_ms=50)
    async with embedded(tmp_path, backend.url, *tools) as gateway:
        assert await codes(gateway, 1, "patient", timeout_ms=50) == ["timeout"]
        assert await codes(gateway, 1, "brief", timeout_ms=600_000) == ["timeout"]


async def test_an_impatient_caller_does_not_open_the_breaker(tmp_path, backend):
    backend.default = stall
    async with embedded(tmp_path, backend.url, tool(), api={"breaker": {"min_calls": 2}}) as gateway:
        assert await codes(gateway, 5, timeout_ms=20) == ["timeout"] * 5


@pytest.mark.parametrize("retry_after", ["3600", "Fri, 31 Dec 2100 23:59:59 GMT"])
async def test_a_retry_after_past_the_deadline_is_passed_on(tmp_path, backend, retry_after):
    backend.default = reply(status=429, retry_after=retry_after)
    async with embedded(tmp_path, backend.url, tool()) as gateway:
        error = (await gateway.call("t")).error
    assert (error.code, len(backend.seen)) == ("rate_limited", 1)
    assert error.retry_after_ms >= 3_600_000


async def test_retries_stop_at_the_budget(tmp_path, backend):
    backend.default = reply(status=503)
    async with embedded(tmp_path, backend.url, tool(), api={"breaker": {"min_calls": 1000}}) as gateway:
        await asyncio.gather(*(gateway.call("t") for _ in range(100)))
    assert len(backend.seen) == 120


async def test_the_breaker_opens_on_failures_and_closes_after_a_good_probe(tmp_path, backend):
    backend.default = reply(status=500)
    api = {"breaker": {"open_ms": 1000}}
    async with embedded(tmp_path, backend.url, tool(retry_policy=NO_RETRY), api=api) as gateway:
        assert await codes(gateway, 11) == ["backend_error"] * 10 + ["circuit_open"]
        assert len(backend.seen) == 10
        assert gateway.health(gateway.caller)["modules"]["backends"]["each"]["api"]["status"] == "down"
        backend.default = echo
        await asyncio.sleep((await gateway.call("t")).error.retry_after_ms / 1000 + 0.01)
        assert await codes(gateway, 3) == ["ok"] * 3


async def test_business_errors_do_not_open_the_breaker(tmp_path, backend):
    backend.script("/t", *[reply(status=404), reply({"code": 1})] * 15)
    async with embedded(
        tmp_path, backend.url, tool(output_profile={"success_indicator": "code == 0"})
    ) as gateway:
        assert await codes(gateway, 30) == ["backend_error"] * 30


def test_the_breakers_rest_doubles_to_its_cap_and_one_probe_goes_at_a_time():
    breaker, now, rests = Breaker(BreakerSettings(min_calls=1)), 0.0, []
    for _ in range(6):
        assert breaker.admits(now)
        probe = breaker.begin()
        assert breaker.admits(now) is not probe
        breaker.end(now, probe=probe, failed=True)
        assert not breaker.admits(breaker.open_until - 0.01)
        rests.append(breaker.open_until - now)
        now = breaker.open_until
    assert rests == [5, 10, 20, 40, 60, 60]
    breaker.end(now, probe=breaker.begin(), failed=None)  # a cancelled probe frees the place
    assert breaker.admits(now)


def test_old_failures_leave_the_breakers_window():
    breaker = Breaker(BreakerSettings())
    for now in [0] * 9 + [70] * 9:
        breaker.end(now, probe=False, failed=True)
    assert breaker.admits(70)
    breaker.end(71, probe=False, failed=True)
    assert not breaker.admits(71)


async def test_the_bulkhead_queues_then_sheds(tmp_path, backend):
    backend.default = gate = Gate()
    api = {"max_concurrency": 2, "max_queue": 3}
    async with embedded(tmp_path, backend.url, tool(timeout_ms=60_000), api=api) as gateway:
        admitted = [asyncio.create_task(gateway.call("t")) for _ in range(5)]
        await eventually(lambda: len(backend.seen) == 2)
        shed = await gateway.call("t")
        assert (shed.error.code, shed.side_effect, len(backend.seen)) == ("overloaded", "none", 2)
        gate.open()
        assert all(answer.ok for answer in await asyncio.gather(*admitted))


async def test_a_cancelled_read_ends_upstream_and_frees_its_slot(tmp_path, backend):
    backend.script("/t", stall)
    async with embedded(
        tmp_path, backend.url, tool(timeout_ms=600_000), api={"max_concurrency": 1}
    ) as gateway:
        running, queued = asyncio.create_task(gateway.call("t")), asyncio.create_task(gateway.call("t"))
        await eventually(lambda: backend.seen)
        assert await codes(gateway, 1, timeout_ms=20) == ["overloaded"]
        queued.cancel()
        running.cancel()
        await eventually(backend.seen[0].abandoned.is_set)
        assert await codes(gateway, 1) == ["ok"]


async def test_instances_share_calls_by_weight_and_a_retry_takes_another(tmp_path, backend):
    with Backend() as heavy:
        instances = [{"url": backend.url}, {"url": heavy.url, "weight": 2}]
        async with embedded(tmp_path, None, tool(), api={"instances": instances}) as gateway:
            await codes(gateway, 30)
    assert (len(backend.seen), len(heavy.seen)) == (10, 20)
    instances = [{"url": f"http://127.0.0.1:{free_port()}", "weight": 9}, {"url": backend.url}]
    async with embedded(tmp_path, None, tool(), api={"instances": instances}) as gateway:
        assert await codes(gateway, 30) == ["ok"] * 30


async def test_a_callers_limit_spans_its_tools(tmp_path, backend):
    callers = {"bot": {"rate_limit": {"per_second": 0.001, "burst": 3}}}
    async with embedded(
        tmp_path, backend.url, tool("a"), tool("b"), callers=callers, caller="bot"
    ) as gateway:
        assert await codes(gateway, 2, "a") + await codes(gateway, 2, "b") == ["ok"] * 3 + ["rate_limited"]


def test_a_bucket_refills_at_its_rate_up_to_its_burst():
    bucket = TokenBucket(RateLimit(per_second=2, burst=3))

    def drain(now):
        taken = 0
        while not bucket.wait(now):
            bucket.take()
            taken += 1
        return taken

    assert [drain(100), drain(100.25), drain(101), drain(999)] == [3, 0, 2, 3]
    assert bucket.wait(999) == 0.5
