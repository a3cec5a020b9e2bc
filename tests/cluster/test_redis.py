"""Calls go on without Redis, and what is shared is shared again when it is back."""

import sys
import time

import pytest
from redis import Redis

from support.backend import wait_until
from support.gateways import cli, config_for, serve, tool, write_config
from support.nodes import nodes

INSTANCE = "/v1/backends/api/instances/one"
AHEAD = """import runpy, time
time.time = lambda real=time.time: real() + 3600
runpy.run_module("agent_reach", run_name="__main__")"""


def cluster_is(status, *members):
    wait_until(
        lambda: all(
            m.request("GET", "/healthz")[1]["modules"]["cluster"]["status"] == status for m in members
        )
    )


def test_a_plain_read_asks_redis_nothing_and_a_limited_one_seldom(tmp_path, backend, redis):
    config = config_for(backend.url, tool(), tool("limited", rate_limit={"per_second": 2400}))
    with nodes(tmp_path, config, redis, 1) as [node], Redis(port=redis.port) as client:

        def commands():
            counts = client.info("commandstats")
            return sum(
                counts.get(f"cmdstat_{name}", {}).get("calls", 0) for name in ("eval", "hgetall", "publish")
            )

        before = commands()
        assert all(node.invoke("t")["ok"] for _ in range(200)) and commands() == before
        assert all(node.invoke("limited")["ok"] for _ in range(200)) and 0 < commands() - before <= 4


@pytest.mark.parametrize("outage", ["stopped", "paused"])
def test_an_outage(tmp_path, backend, redis, outage):
    tools = [
        tool(),
        tool("scarce", rate_limit={"per_second": 1e-6, "burst": 2}),
        tool("cached", path="/cached", cache={"ttl_ms": 600_000}),
        tool("change", "POST"),
        tool("bound", properties={"id": {"type": "string"}}, bind={"id": "previous_step.output.path"}),
    ]
    lease_s = 3 if outage == "stopped" else 0  # a hang takes a while to notice
    config = config_for(
        None, *tools, api={"allow_hosts": ["127.0.0.1"], "lease_ms": lease_s * 1000 or 600_000}
    )
    with nodes(tmp_path, config, redis, 2) as (first, second):

        def meanwhile():
            cluster_is("down", first, second)
            time.sleep(lease_s)
            assert first.invoke("change", session_id="s")["ok"]
            assert not second.invoke("cached")["replayed"]
            assert second.invoke("bound", session_id="s")["data"]["query"] == {}
            assert [second.invoke("scarce")["ok"] for _ in range(3)] == [True, True, False]

        first.request("PUT", INSTANCE, {"url": backend.url})
        wait_until(lambda: second.invoke("cached", session_id="s")["ok"])
        first.request("PUT", INSTANCE, {"url": backend.url})
        if outage == "paused":
            with redis.paused():
                second.invoke("cached")
                first.invoke("cached")
                meanwhile()
        else:
            redis.stop()
            meanwhile()
            redis.start()
        cluster_is("ok", first, second)
        assert second.invoke("bound", session_id="s")["data"]["query"] == {}
        assert [member.invoke("cached")["replayed"] for member in (second, first)] == [False, True]
        if lease_s:
            wait_until(lambda: not first.invoke("t")["ok"] and not second.invoke("t")["ok"])


def test_a_node_that_starts_later_knows_the_instances_whatever_its_clock(tmp_path, backend, redis):
    with nodes(tmp_path, config_for(None, tool(), api={"allow_hosts": ["127.0.0.1"]}), redis, 1) as [first]:
        first.request("PUT", INSTANCE, {"url": backend.url})
        with serve(tmp_path / "reach-config.yaml", command=[sys.executable, "-c", AHEAD]) as later:
            assert later.invoke("t")["ok"]


def test_it_starts_without_redis_and_keeps_its_password(tmp_path, backend, redis):
    redis.stop()
    config = write_config(tmp_path, config_for(backend.url, tool(), store={"redis": "env:REDIS"}))
    unusable = ("hunter2", "redis://:hunter2", f"{redis.url}?ssl=true", f"{redis.url}/hunter2@127.0.0.1")
    for url in (redis.url.replace("//", "//:hunter2@"), *unusable):
        called = cli("call", "t", "-c", config, env={"REDIS": url})
        assert called.returncode == 0 and "Redis can't be used" in called.stderr
        assert ("must give a URL like" if url in unusable else "connecting to") in called.stderr
        assert "hunter2" not in called.stderr


def test_a_snapshot_brings_back_no_cached_answer_and_no_binding(tmp_path, backend, redis):
    tools = [
        tool("cached", path="/cached", cache={"ttl_ms": 600_000}),
        tool("change", "POST"),
        tool("bound", properties={"id": {"type": "string"}}, bind={"id": "previous_step.output.path"}),
    ]
    with nodes(tmp_path, config_for(backend.url, *tools), redis, 1) as [node]:
        node.invoke("cached", session_id="s")
        with Redis(port=redis.port) as client:
            client.save()
        node.invoke("change", session_id="s")
        redis.stop()
        cluster_is("down", node)
        redis.start()
        cluster_is("ok", node)
        assert node.invoke("bound", session_id="s")["data"]["query"] == {}
        assert not node.invoke("cached")["replayed"]


def test_a_full_redis_is_named_and_its_refusal_logs_no_data(tmp_path, backend, redis):
    config = config_for(backend.url, tool(cache={"ttl_ms": 600_000}))
    with nodes(tmp_path, config, redis, 1) as [node], Redis(port=redis.port) as client:
        client.config_set("maxmemory", 1)
        assert node.invoke("t")["ok"]
        wait_until(lambda: "maxmemory-policy" in node.stderr())
        assert "HSET" not in node.stderr()
