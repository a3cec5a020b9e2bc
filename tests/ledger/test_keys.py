"""Writes with a key. Every test counts effects at the backend."""

import asyncio
import socket
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from agent_reach import AsyncClient, Client

from support.backend import Backend, Gate, drop, eventually, free_port, reply, stall, wait_until
from support.fronts import FRONTS, open_front
from support.gateways import config_for, embedded, serve, tool, write_config

METHODS = ["POST", "PUT", "PATCH", "DELETE"]
PAY = tool("pay", "POST", "/pay", effect="write")


@pytest.mark.parametrize("name", FRONTS)
def test_a_backend_that_acts_and_then_fails_sees_one_effect_through_every_front(tmp_path, backend, name):
    faults = {"drop": drop, "stall": stall, "500": reply(status=500)}
    tools = [tool(m, m, "/{id}", effect="write") for m in METHODS] + [tool("warm", path="/warm")]
    config = config_for(backend.url, *tools, api={"breaker": {"min_calls": 1000}})
    cases = [(method, fault, reused) for method in METHODS for fault in faults for reused in (False, True)]
    with open_front(name, write_config(tmp_path, config)) as front:
        for method, fault, reused in cases:
            arguments = {"id": uuid.uuid4().hex}
            backend.script(path := f"/{arguments['id']}", faults[fault])
            options = {"timeout_ms": 150} if fault == "stall" else {}
            if reused:
                front.call("warm")
            while (first := front.call(method, arguments, **options))["side_effect"] == "none":
                pass  # on a busy machine the deadline can pass before the send
            again = front.call(method, arguments)
            assert (first["status"], again["status"], again["replayed"]) == ("unknown", "unknown", True)
            assert "get_call" in first["error"]["message"] and again["call_id"] == first["call_id"]
            wait_until(lambda path=path: backend.at(path))
    assert len(backend.seen) - len(backend.at("/warm")) == len(cases)


@pytest.mark.parametrize("name", FRONTS)
def test_a_key_replays_through_every_front(tmp_path, backend, name):
    with open_front(name, write_config(tmp_path, config_for(backend.url, PAY))) as front:
        first = front.call("pay", {"a": 1, "b": 2}, idempotency_key="k")
        again = front.call("pay", {"b": 2.0, "a": 1}, idempotency_key="k")
        reused = front.call("pay", {"a": 2}, idempotency_key="k")
        looked_up = front.call("get_call", {"call_id": first["call_id"]})["data"]
    assert (first["replayed"], again["replayed"], reused["error"]["code"]) == (False, True, "key_reused")
    assert again["call_id"] == first["call_id"] and again["data"] == first["data"] == looked_up["data"]
    assert [event["what"] for event in looked_up["timeline"]] == ["sent", "succeeded"]
    assert len(backend.seen) == 1


def test_either_header_carries_the_key(tmp_path, backend):
    with serve(write_config(tmp_path, config_for(backend.url, PAY))) as server:
        assert not server.invoke("pay", headers={"Idempotency-Key": "k"})["replayed"]
        assert server.invoke("pay", headers={"X-Idempotency-Key": "k"})["replayed"]
        for headers in ({"Idempotency-Key": "a", "X-Idempotency-Key": "b"}, {"Idempotency-Key": "x" * 300}):
            assert server.invoke("pay", headers=headers)["error"]["code"] == "invalid_request"
    assert len(backend.seen) == 1
    assert "idempotency-key" not in backend.seen[0].headers


def test_200_concurrent_calls_over_two_processes_give_one_effect_and_one_answer(tmp_path, backend):
    backend.default = gate = Gate()
    config = write_config(tmp_path, config_for(backend.url, PAY))

    async def flood(*servers):
        clients = [AsyncClient(server.url) for server in servers]
        calls = asyncio.gather(
            *(clients[n % 2].call("pay", {"n": 1}, idempotency_key="k") for n in range(200))
        )
        await eventually(lambda: backend.seen)
        gate.open()
        return await calls

    with serve(config) as one, serve(config) as other:
        answers = asyncio.run(flood(one, other))
    assert len(backend.seen) == 1
    assert len({(answer.call_id, str(answer.data)) for answer in answers}) == 1
    assert sum(not answer.replayed for answer in answers) == 1


async def test_a_key_belongs_to_its_caller_and_user(tmp_path, backend):
    callers = {"a": {}, "b": {}}
    for caller, user in [("a", None), ("b", None), ("a", "ann"), ("a", "bob")]:
        async with embedded(tmp_path, backend.url, PAY, callers=callers, caller=caller) as gateway:
            answer = await gateway.call("pay", idempotency_key="k", user=user)
            assert not answer.replayed
            assert (await gateway.get_call(answer.call_id, user=user)).ok
            assert (await gateway.get_call(answer.call_id, user="eve")).error.code == "not_found"
    async with embedded(tmp_path, backend.url, PAY, callers=callers, caller="b") as gateway:
        assert (await gateway.get_call(answer.call_id, user="bob")).error.code == "not_found"
    assert len(backend.seen) == 4


async def test_a_key_that_sent_nothing_is_free_and_a_refusal_is_replayed(tmp_path):
    port = free_port()
    async with embedded(tmp_path, f"http://127.0.0.1:{port}", PAY) as gateway:
        assert (await gateway.call("pay", idempotency_key="k")).error.code == "backend_unavailable"
        with Backend(port) as backend:
            backend.script("/pay", reply(status=402))
            first, again = [await gateway.call("pay", idempotency_key="k") for _ in range(2)]
            assert (first.error.details["status"], again.replayed, len(backend.seen)) == (402, True, 1)
            assert (await gateway.call("pay")).ok  # a refusal blocks no later call


async def test_a_repeat_that_runs_out_of_time_is_told_that_the_call_is_in_progress(tmp_path, backend):
    backend.default = gate = Gate()
    async with embedded(tmp_path, backend.url, PAY) as gateway:
        first = asyncio.create_task(gateway.call("pay", idempotency_key="k"))
        await eventually(lambda: backend.seen)
        waiting = await gateway.call("pay", idempotency_key="k", timeout_ms=30)
        gate.open()
        assert (waiting.ok, waiting.error.code, waiting.call_id) == (
            False,
            "in_progress",
            (await first).call_id,
        )


async def test_a_keyed_backend_gets_the_rows_id_under_its_own_header(tmp_path, backend):
    backend.script("/t", drop)
    keyed = tool(method="POST", effect="keyed")
    async with embedded(tmp_path, backend.url, keyed, api={"idempotency_header": "X-Request-Id"}) as gateway:
        answer = await gateway.call("t", idempotency_key="mine")
    assert [seen.headers["x-request-id"] for seen in backend.seen] == [answer.call_id] * 2


async def test_a_replay_and_a_lookup_are_shaped_like_the_answer(tmp_path, backend):
    backend.default = reply({"id": 1, "card": "4242"})
    async with embedded(tmp_path, backend.url, PAY | {"output_profile": {"fields": ["id"]}}) as gateway:
        first = await gateway.call("pay", idempotency_key="k")
        assert (await gateway.call("pay", idempotency_key="k")).data == {"id": 1}
        assert (await gateway.get_call(first.call_id)).data == {"id": 1}
        assert (await gateway.call("pay")).error.details["result"] == {"id": 1}


@contextmanager
def losing_proxy(port, losses):
    """Forwards requests, and swallows the first replies."""
    left = [losses]

    def relay(client):
        with client, socket.create_connection(("127.0.0.1", port)) as upstream:
            request = b""
            while not request.endswith(b"}"):
                request += client.recv(65536)
            upstream.sendall(request)
            answer = upstream.recv(65536)
            left[0] -= 1
            if left[0] < 0:
                client.sendall(answer.replace(b"\r\n\r\n", b"\r\nconnection: close\r\n\r\n", 1))

    def accept():
        try:
            while True:
                relay(listener.accept()[0])
        except OSError:
            return

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


def test_the_clients_own_resend_acts_once_and_leaves_the_twin_guard_on(tmp_path, backend):
    with (
        serve(write_config(tmp_path, config_for(backend.url, PAY))) as server,
        losing_proxy(server.port, 2) as url,
    ):
        answer = Client(url).call("pay")
        assert (answer.ok, answer.replayed) == (True, True)
        assert Client(url).call("pay").error.code == "possible_duplicate"
    assert len(backend.seen) == 1


def test_a_resend_that_is_refused_above_the_ledger_stays_unknown(tmp_path, backend):
    limited = PAY | {"rate_limit": {"per_second": 0.001, "burst": 1}}
    with (
        serve(write_config(tmp_path, config_for(backend.url, limited))) as server,
        losing_proxy(server.port, 1) as url,
    ):
        assert Client(url).call("pay").status == "unknown"
    assert len(backend.seen) == 1


def test_shutdown_records_a_write_in_flight(tmp_path, backend):
    backend.default = gate = Gate()
    config = write_config(tmp_path, config_for(backend.url, PAY))
    with serve(config) as server, ThreadPoolExecutor() as pool:
        answer = pool.submit(server.invoke, "pay", idempotency_key="k")
        wait_until(lambda: backend.seen)
        server.process.terminate()
        gate.open()
        assert answer.result()["ok"]
    with serve(config) as server:
        assert server.invoke("pay", idempotency_key="k")["replayed"]
        assert server.invoke("pay")["error"]["code"] == "possible_duplicate"
