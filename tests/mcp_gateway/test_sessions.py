"""The gateway's own sessions and streams."""

import http.client
import json

import psutil
import pytest

from .servers import CALLERS, KEYS, Raw, child, messages, seen
from support.backend import wait_until
from support.gateways import serve, write_config

ANN, BOB = KEYS.values()


@pytest.fixture
def server(tmp_path):
    with serve(
        write_config(tmp_path, {"backends": {"up": child(tmp_path)}, "callers": CALLERS}), env=KEYS
    ) as running:
        yield running
        assert "Traceback" not in running.stderr()


def test_sessions_never_closed_level_off_and_push_out_no_other_callers(server):
    bob, first = Raw(server, BOB).initialize(), Raw(server, ANN).initialize()
    connection, process = (
        http.client.HTTPConnection("127.0.0.1", server.port),
        psutil.Process(server.process.pid),
    )
    bulky = {"elicitation": {"form": {"x": "x" * 2000}}}
    hello = {"protocolVersion": "2025-11-25", "capabilities": bulky}
    body = json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}).encode()
    sizes = [process.memory_info().rss]
    for _ in range(2):
        for _ in range(5_000):
            connection.request("POST", "/mcp", body, Raw(server, ANN).headers)
            assert connection.getresponse().read()
        sizes.append(process.memory_info().rss)
    assert sizes[2] - sizes[1] < (sizes[1] - sizes[0]) / 3 and sizes[2] - sizes[0] < 10 * 2**20
    assert first.begin("ping").getresponse().status == 404
    assert bob.begin("ping").getresponse().status == 200


def test_a_cancelled_call_is_cancelled_upstream_and_a_closed_session_is_gone(server, tmp_path):
    client = Raw(server, ANN).initialize()
    call = client.begin("tools/call", id="slow", name="up_hang")
    wait_until(lambda: seen(tmp_path, "tools/call"))
    client.send({"method": "notifications/cancelled", "params": {"requestId": "slow"}}).getresponse()
    assert list(messages(call)) == []
    wait_until(lambda: seen(tmp_path, "notifications/cancelled"))
    assert client.send(None, verb="DELETE").getresponse().status == 200
    assert client.begin("ping").getresponse().status == 404


def test_shutdown_ends_open_streams_and_waiting_rounds(server):
    standing = Raw(server, ANN).initialize().send(None, verb="GET").getresponse()
    listening = messages(Raw(server, ANN).begin("subscriptions/listen", notifications={}))
    next(listening)
    assert Raw(server, ANN, {"elicitation": {}}).call("up_confirm")["requestState"]
    server.process.terminate()
    assert next(listening)["result"]["resultType"] == "complete"
    standing.read()  # which raises if the stream was cut, not ended
    assert server.process.wait(20) == 0
