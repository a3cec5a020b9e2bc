import pytest

from support.backend import reply
from support.fronts import open_front
from support.gateways import config_for, embedded, serve, tool, write_config

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
PARENT = f"00-{TRACE}-00f067aa0ba902b7-01"


@pytest.mark.parametrize("name", ["rest", "mcp-2026", "stdio-2025", "client"])
def test_a_callers_trace_reaches_the_backend_and_the_answer(tmp_path, backend, name):
    with open_front(name, write_config(tmp_path, config_for(backend.url, tool()))) as front:
        assert front.call("t", traceparent=PARENT, tracestate="a=1")["trace_id"] == TRACE
    assert (backend.seen[0].headers["traceparent"], backend.seen[0].headers["tracestate"]) == (PARENT, "a=1")


async def test_the_header_is_followed_through_an_mcp_backend(tmp_path, backend):
    with serve(write_config(tmp_path / "far", config_for(backend.url, tool()))) as far:
        near = {"backends": {"far": {"type": "mcp", "url": f"{far.url}/mcp"}}}
        with serve(write_config(tmp_path, near)) as server:
            assert server.invoke("far.t", headers={"traceparent": PARENT})["trace_id"] == TRACE
    assert backend.seen[0].headers["traceparent"] == PARENT


async def test_a_substitute_stays_in_the_trace(tmp_path, backend):
    backend.script("/t", *[reply(status=503)] * 3)
    async with embedded(tmp_path, backend.url, tool(fallback=["u"]), tool("u", path="/u")) as gateway:
        answer = await gateway.call("t", traceparent=PARENT)
    assert (answer.status, answer.trace_id) == ("degraded", TRACE)
    assert [seen.headers["traceparent"] for seen in backend.seen] == [PARENT] * 4


async def test_a_malformed_context_is_ignored(tmp_path, backend):
    zeros = [f"00-{'0' * 32}-00f067aa0ba902b7-01", f"00-{TRACE}-{'0' * 16}-01"]
    async with embedded(tmp_path, backend.url, tool()) as gateway:
        for bad in [
            "",
            "x",
            PARENT.upper(),
            f"{PARENT}-more",
            f"ff{PARENT[2:]}",
            f"{PARENT}\r\na: b",
            *zeros,
        ]:
            answer = await gateway.call("t", traceparent=bad)
            assert answer.ok and answer.trace_id == answer.call_id
            assert "traceparent" not in backend.seen[-1].headers
        await gateway.call("t", traceparent=f"01{PARENT[2:]}-later-version", tracestate="a\r\nb: c")
    assert backend.seen[-1].headers["traceparent"] == PARENT
    assert "tracestate" not in backend.seen[-1].headers
