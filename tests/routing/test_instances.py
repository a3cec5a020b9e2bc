"""Instances that register, fail and return."""

import asyncio
import os
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack

import pytest

from agent_reach import AsyncClient, CallFailed, Heartbeat

from support.backend import Backend, echo, eventually, free_port, reply, stall, wait_until
from support.gateways import ROOT, config_for, embedded, serve, tool, write_config

KEYS = {"AGENT": "agent-key", "SERVICE": "service-key", "TOKEN": "backend-token"}
CALLERS = {
    "agent": {"key": "env:AGENT", "scopes": ["api:*"]},
    "service": {"key": "env:SERVICE", "scopes": ["register:api"]},
}


def states(gateway):
    return gateway.health(gateway.caller)["modules"]["backends"]["each"]["api"]["instances"]


def test_an_instance_registers_under_its_scope_at_an_allowed_address(tmp_path, backend):
    api = {"credential": {"type": "bearer", "secret": "env:TOKEN"}}
    with serve(
        write_config(tmp_path, config_for(None, tool(), api=api, callers=CALLERS)), env=KEYS
    ) as server:

        def put(key, url=backend.url, name="api"):
            return server.request("PUT", f"/v1/backends/{name}/instances/one", {"url": url}, key)

        assert server.invoke("t", key="agent-key")["error"]["code"] == "backend_unavailable"
        assert [put("agent-key")[0], put("service-key", name="other")[0]] == [403, 403]
        assert put("service-key", "http://elsewhere.invalid")[1]["error"]["code"] == "egress_denied"
        assert put("service-key", "file:///etc")[1]["error"]["code"] == "invalid_request"
        assert put("service-key") == (200, {"lease_ms": 30_000, "renew_ms": 10_000})
        assert server.invoke("t", key="agent-key")["ok"]
        assert server.request("DELETE", "/v1/backends/api/instances/one", key="agent-key")[0] == 403
        assert server.request("DELETE", "/v1/backends/api/instances/one", key="service-key")[0] == 200
        assert not server.invoke("t", key="agent-key")["ok"]
    assert [seen.headers["authorization"] for seen in backend.seen] == ["Bearer backend-token"]


def test_a_lease_lapses_and_a_heartbeat_keeps_it_even_over_a_restart(tmp_path, backend):
    write_config(tmp_path, "capability: shelf.count\neffect: read\n", "tools/shelf.yaml")
    config = write_config(tmp_path, {"backends": {"shelf.count": {"type": "http", "lease_ms": 600}}})
    port = free_port()
    with ExitStack() as beating:
        with serve(config, port=port) as server:
            server.request("PUT", "/v1/backends/shelf.count/instances/a", {"url": backend.url})
            wait_until(lambda: not server.invoke("shelf.count")["ok"])
            with (
                pytest.raises(CallFailed, match="not_found"),
                Heartbeat("typo", backend.url, gateway=server.url),
            ):
                pass
            beating.enter_context(Heartbeat("shelf.count", backend.url, gateway=server.url))
            wait_until(lambda: server.invoke("shelf.count")["ok"])
        with serve(config, port=port) as server:
            wait_until(lambda: server.invoke("shelf.count")["ok"])
            beating.close()
            assert not server.invoke("shelf.count")["ok"]


async def test_probes_degrade_eject_and_restore(tmp_path, backend):
    with Backend() as sick:
        sick.script("/healthz", *[reply(status=503)] * 3, stall)
        check = {"path": "/healthz", "interval_ms": 5, "timeout_ms": 60_000}
        api = {"instances": [{"url": backend.url}, {"url": sick.url}], "health_check": check}
        async with embedded(tmp_path, None, tool(), api=api) as gateway:
            await eventually(lambda: len(sick.at("/healthz")) == 4)
            assert states(gateway) == ["ok", "degraded"]
            await asyncio.gather(*(gateway.call("t") for _ in range(50)))
            assert len(sick.at("/t")) == 10
        sick.default, check["timeout_ms"] = reply(status=503), 5000
        async with embedded(tmp_path, None, tool(), api=api) as gateway:
            await eventually(lambda: states(gateway) == ["ok", "ejected"])
            assert all([(await gateway.call("t")).retries == 0 for _ in range(20)])
            sick.default = echo
            await eventually(lambda: states(gateway) == ["ok", "ok"])
            await asyncio.gather(*(gateway.call("t") for _ in range(20)))
    assert len(sick.at("/t")) == 20


def instance(port):
    code = f"from support.backend import *; b = Backend({port}); b.default = reply({port})\n"
    code += "print(); b.serve_forever()"
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    process = subprocess.Popen([sys.executable, "-uc", code], env=env, stdout=subprocess.PIPE)
    process.stdout.readline()
    return process


async def test_killing_one_of_three_under_load_loses_no_read_and_it_gets_traffic_on_return(tmp_path):
    ports = [free_port() for _ in range(3)]
    processes, served, done = [instance(port) for port in ports], Counter(), asyncio.Event()
    config = config_for(
        None, tool(retry_policy={}), api={"instances": [{"url": f"http://127.0.0.1:{p}"} for p in ports]}
    )

    async def keep_calling(client):
        while not done.is_set():
            answer = await client.call("t")
            served[answer.payload if answer.ok else answer.error.code] += 1

    try:
        with serve(write_config(tmp_path, config)) as server:
            client = AsyncClient(server.url)
            load = asyncio.gather(*(keep_calling(client) for _ in range(16)))
            await eventually(lambda: served.total() > 600)
            processes[0].kill()
            await eventually(lambda: served.total() > 1800)
            before = served[ports[0]]
            processes.append(await asyncio.to_thread(instance, ports[0]))
            await eventually(lambda: served[ports[0]] > before + 50)
            done.set()
            await load
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert served.keys() == set(ports)


async def test_a_backend_that_fails_slowly_is_not_flooded_and_then_rests(tmp_path, backend):
    backend.default = stall
    slow = tool(timeout_ms=400, deadline_ms=60_000)
    async with embedded(tmp_path, backend.url, slow, api={"breaker": {"min_calls": 70}}) as gateway:
        await asyncio.gather(*(gateway.call("t") for _ in range(60)))
        for _ in range(10):
            last = await gateway.call("t")
    assert last.error.code == "circuit_open"
    assert len(backend.seen) <= 1.2 * 70 + 10


def test_affinity_keeps_a_session_and_removing_one_of_five_moves_only_its_share(tmp_path, backend):
    with serve(write_config(tmp_path, config_for(None, tool(), api={"balance": "affinity"}))) as server:
        for name in "abcde":
            server.request("PUT", f"/v1/backends/api/instances/{name}", {"url": f"{backend.url}/{name}"})

        def places(**arguments):
            return [server.invoke("t", arguments, session_id=f"s{n}")["data"]["path"][1] for n in range(300)]

        before = places()
        assert places(other="arguments") == before
        server.request("DELETE", "/v1/backends/api/instances/c")
        moved = [old for old, new in zip(before, places(), strict=True) if old != new]
    assert moved == ["c"] * before.count("c")
    assert 0.15 < len(moved) / 300 < 0.25
