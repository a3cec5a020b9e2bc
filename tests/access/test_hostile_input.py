"""Input that is built to waste time or memory, against a gateway whose memory is capped."""

import gzip
import select
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest

from support.backend import Backend, Gate, reply, wait_until
from support.gateways import COMMAND, config_for, serve, tool, write_config

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")

MEMORY_CAP = 400 * 2**20
# Each input would take hours or gigabytes unchecked, so the limits tell a refusal from a slow machine.
CAPPED = ["prlimit", f"--data={MEMORY_CAP}", "--cpu=30", *COMMAND]
HEAD = b"POST /v1/tools/t/invoke HTTP/1.1\r\nhost: localhost\r\n"
PATTERNS = {
    "nested": "^(a+)+$",
    "lookahead": "(?=.*x)(?=.*y).{8,}",
    "backreference": r"^(a|aa)+\1$",
    "not_blank": r"^(?!\s*$)\w+$",
}


@pytest.fixture(scope="module")
def backend():
    with Backend() as server:
        yield server


@pytest.fixture(scope="module")
def server(tmp_path_factory, backend):
    fields = {name: {"items": {"pattern": pattern}} for name, pattern in PATTERNS.items()}
    fields["negated"] = {"items": {"not": {"pattern": PATTERNS["backreference"]}}}
    selected = {"data_path": "$[?match(@, '(a|aa)+b.')]"}
    tools = [tool(), tool("match", "POST", "/match", fields), tool("select", output_profile=selected)]
    config = config_for(backend.url, *tools, server={"client_timeout_ms": 500})
    with serve(write_config(tmp_path_factory.mktemp("hostile"), config), command=CAPPED) as running:
        yield running
        assert running.invoke("t")["ok"] and "Traceback" not in running.stderr()


def connect(server, first=b""):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    connection.sendall(first)
    return connection


def feed_until_closed(connection, piece, pause_s):
    """All that the gateway said before it hung up."""
    said = b""
    with connection, suppress(ConnectionError):
        for _ in range(2000):
            if select.select([connection], [], [], pause_s)[0]:
                if not (more := connection.recv(65536)):
                    return said
                said += more
            connection.sendall(piece)
        pytest.fail("The connection was never closed.")
    return said


@pytest.mark.parametrize(
    ("first", "piece", "status"),
    [
        (b"", b"", b"408"),
        (HEAD + b"x: ", b"y", b"408"),
        (HEAD + b"content-length: 99999\r\n\r\n", b" ", b"408"),
        (HEAD + b"transfer-encoding: chunked\r\n\r\n", b"1\r\n \r\n", b"408"),
        (HEAD + b"origin: null\r\ncontent-length: 99999\r\n\r\n", b" ", b"401"),
        (b"GET /readyz HTTP/1.1\r\n\r\n", b"\r\n", b"200"),
    ],
    ids=["silent", "head", "body", "chunks", "after a refusal", "between requests"],
)
def test_a_slow_sender_is_dropped(server, first, piece, status):
    assert feed_until_closed(connect(server, first), piece, 0.02)[9:12] == status


@pytest.mark.parametrize("piece", [b"a: b\r\n" * 1000, b"a" * 2**16], ids=["many", "long"])
@pytest.mark.parametrize(
    "first", [HEAD, HEAD + b"transfer-encoding: chunked\r\n\r\n0\r\n"], ids=["head", "trailer"]
)
def test_endless_headers_and_trailers_are_refused(server, first, piece):
    assert feed_until_closed(connect(server, first + b"a: "), piece, 0.001)[9:12] in (b"400", b"")


def test_slow_senders_keep_nobody_out_and_a_slow_backend_is_not_the_clients_fault(server, backend):
    backend.script("/t", gate := Gate())
    with ExitStack() as stack:
        patient = stack.enter_context(connect(server, HEAD + b"content-length: 2\r\n\r\n{}"))
        wait_until(lambda: backend.at("/t"))
        crowd = [stack.enter_context(connect(server, HEAD)) for _ in range(100)]
        assert server.invoke("t")["ok"]
        assert {connection.recv(12) for connection in crowd} == {b"HTTP/1.1 408"}
        gate.open()
        assert patient.recv(12) == b"HTTP/1.1 200"


def test_past_the_connection_limit_the_slowest_sender_gives_way(tmp_path):
    settings = {"server": {"max_connections": 5, "client_timeout_ms": 600_000}}
    with serve(write_config(tmp_path, settings)) as server, ExitStack() as stack:
        crowd = [stack.enter_context(connect(server, HEAD)) for _ in range(20)]
        assert server.request("GET", "/readyz")[0] == 200
        wait_until(lambda: len(select.select(crowd, [], [], 0)[0]) >= 15)


def test_a_client_that_never_reads_is_dropped(server, backend):
    backend.script("/t", reply("x" * 20_000_000))
    with connect(server, HEAD + b"content-length: 2\r\n\r\n{}") as connection:
        waiting = select.poll()
        waiting.register(connection, select.POLLHUP)

        def reset():
            with suppress(ConnectionError):
                connection.sendall(b"\r\n")
            return waiting.poll(0)

        wait_until(reset)


def test_compression_bombs_are_refused_both_ways(server, backend):
    member = gzip.compress(b" " * 2**24)
    bomb = member * 200  # 3 GB
    status, answer = server.request(
        "POST", "/v1/tools/t/invoke", member, headers={"content-encoding": "gzip"}
    )
    assert status == 415 and "compressed" in answer["error"]["message"]
    backend.script("/t", reply(bomb, content_encoding="gzip"))
    assert server.invoke("t")["error"]["code"] == "too_large"


@pytest.mark.parametrize("kind", ["expanding", "external", "deep"])
def test_xml_entities_are_refused(server, backend, kind):
    laughs = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    body = {
        "expanding": f'<!DOCTYPE a [<!ENTITY e0 "ha">{laughs}]><a>&e12;</a>',
        "external": f'<!DOCTYPE a [<!ENTITY e SYSTEM "{backend.url}/fetched">]><a>&e;</a>',
        "deep": "<a>" * 200_000 + "</a>" * 200_000,
    }[kind]
    backend.script("/t", reply(body.encode(), content_type="application/xml"))
    assert server.invoke("t")["error"]["code"] == ("too_large" if kind == "deep" else "unexpected_result")
    assert not backend.at("/fetched")


@pytest.mark.parametrize("file", ["reach-config.yaml", "tools/more.yaml", "spec.yaml"])
@pytest.mark.parametrize("form", ["[{}]", "{{<<: [{}]}}"], ids=["lists", "merges"])
def test_a_yaml_alias_bomb_is_refused(tmp_path, file, form):
    levels = [f"a{n + 1}: &a{n + 1} " + form.format(", ".join([f"*a{n}"] * 10)) for n in range(12)]
    write_config(tmp_path, {"backends": {"api": {"type": "openapi", "spec": "spec.yaml"}}})
    write_config(tmp_path, "\n".join(["a0: &a0 {x: y}", *levels]), file)
    done = subprocess.run([*CAPPED, "check"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "Aliases expand" in done.stdout


@pytest.mark.parametrize(
    ("field", "texts"),
    [
        ("nested", ["a" * 2**20 + "!"]),
        ("lookahead", ["a" * 2**21]),
        ("backreference", ["a" * 80 + "!"] * 40_000),
        ("backreference", ["a" * 80 + "!"] * 500),
        ("negated", ["a" * 80 + "!"] * 40_000),
    ],
)
def test_a_runaway_schema_pattern_is_refused(server, backend, field, texts):
    assert server.invoke("match", {field: texts})["error"]["code"] == "invalid_arguments"
    assert not backend.at("/match")


def test_honest_text_passes_a_backtracking_pattern_at_any_size(server):
    for arguments in (
        {"not_blank": ["a" * 2**21]},
        {"not_blank": ["a"] * 100_000, "lookahead": ["xy345678"]},
    ):
        assert server.invoke("match", arguments)["ok"]
    for text in (" ", "a\n", "é"):  # as in JavaScript, `$` is the very end and `\w` is ASCII
        assert PATTERNS["not_blank"] in server.invoke("match", {"not_blank": [text]})["error"]["message"]


def test_a_runaway_jsonpath_is_refused(server, backend):
    data = ["a" * 80 + "bcc", "title"] * 1000
    backend.script("/t", reply(data), reply(data))
    assert "none was selected" in server.invoke("select")["warnings"][0]
    handle = server.invoke("t", max_tokens=100)["data"]["handle"]

    def retrieve(path):
        return server.invoke("retrieve_result_data", {"handle": handle, "path": path})

    for path in [
        "$[?match(@, '(a|aa)+b.')]",
        "$[?search(@, '((a{999}){999}){999}')]",
        "$[?search(@, 'a{999999999}')]",
        "$..*..*..*..*",
        "$" + "[*,*]" * 90,
        "$[?$[?$[?$[?$[?@ == 1]]]]]",
    ]:
        assert retrieve(path)["error"]["code"] == "invalid_arguments", path
    assert retrieve("$[?search(@, '^ti.le')]")["data"]["total"] == 1000
