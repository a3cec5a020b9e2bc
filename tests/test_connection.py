"""HTTP/1.1 as real clients speak it, and as it is misspoken."""

import http.client
import json
import select
import socket
import ssl
import subprocess
from contextlib import ExitStack, closing
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest
import trustme

from agent_reach.adapters.reach.exports import TOOLS_PATH

from support.backend import Gate, reply, wait_until
from support.gateways import COMMAND, config_for, program, serve, tool, write_config

CALL = b"POST /v1/tools/t/invoke HTTP/1.1\r\nhost: localhost\r\n"


@pytest.fixture
def server(tmp_path, backend):
    with serve(write_config(tmp_path, config_for(backend.url, tool(method="POST")))) as running:
        yield running
        assert "Traceback" not in running.stderr()


@pytest.fixture
def wire(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        yield connection


def call(number, headers=b""):
    body = b'{"arguments": {"n": %d}}' % number
    return CALL + headers + b"content-length: %d\r\n\r\n%b" % (len(body), body)


def replies(wire):
    """Each reply's status and body, until the connection closes."""
    with wire.makefile("rb") as stream:
        while line := stream.readline():
            headers = http.client.parse_headers(stream)
            yield int(line.split()[1]), stream.read(int(headers.get("content-length", 0)))


def echoed(reply):
    return json.loads(reply[1])["data"]["body"]["n"]


def test_pipelined_requests_are_answered_in_order(wire, backend):
    backend.script("/t", gate := Gate())
    wire.sendall(b"".join(map(call, range(50))) + call(50, b"connection: close\r\n") + call(51))
    wait_until(lambda: backend.seen)
    gate.open()
    assert [echoed(reply) for reply in replies(wire)] == list(range(51)) and len(backend.seen) == 51


def test_a_request_may_come_a_byte_at_a_time(wire):
    wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in call(7):
        wire.sendall(bytes([byte]))
    assert echoed(next(replies(wire))) == 7


def test_a_trailer_is_no_header_of_either_request(wire, backend):
    chunked = CALL + b'transfer-encoding: chunked\r\n\r\n1\r\n{\r\n16\r\n"arguments": {"n": 1}}\r\n0\r\n'
    wire.sendall(chunked + b"idempotency-key: k\r\norigin: http://elsewhere\r\n\r\n" + call(2))
    answers = replies(wire)
    assert [echoed(next(answers)) for _ in range(2)] == [1, 2]


def test_an_offer_of_http2_is_declined_and_the_body_is_kept(wire, server, tmp_path):
    wire.sendall(call(1, b"connection: upgrade, http2-settings\r\nupgrade: h2c\r\n") + call(2))
    answers = replies(wire)
    assert [echoed(next(answers)) for _ in range(2)] == [1, 2]
    url = f"{server.url}/v1/tools/t/invoke"
    (tmp_path / "body").write_text(
        json.dumps({"arguments": {"n": "x" * 2_000_000}})
    )  # it asks before sending
    said = subprocess.check_output([program("curl"), "-s", "--http2", "--json", f"@{tmp_path / 'body'}", url])
    assert len(json.loads(said)["data"]["body"]["n"]) == 2_000_000


def test_a_body_is_asked_for_only_if_it_is_wanted(wire, server):
    head, _, body = call(1, b"expect: 100-continue\r\n").partition(b"\r\n\r\n")
    wire.sendall(head + b"\r\n\r\n")
    answers = replies(wire)
    assert next(answers)[0] == 100
    wire.sendall(body)
    assert echoed(next(answers)) == 1
    wire.sendall(CALL + b"expect: 100-continue\r\ncontent-length: 99999999\r\n\r\n")
    assert [status for status, _ in answers] == [413]


def test_a_refused_body_is_skipped_and_the_next_request_is_served(wire, backend):
    smuggled = call(1) * 5000
    wire.sendall(CALL + b"origin: null\r\ncontent-length: %d\r\n\r\n%b" % (len(smuggled), smuggled) + call(2))
    answers = replies(wire)
    assert (next(answers)[0], echoed(next(answers)), len(backend.seen)) == (401, 2, 1)


@pytest.mark.parametrize(
    "headers",
    [
        b"content-length: 2\r\ncontent-length: 3\r\n",
        b"content-length: 2\r\ntransfer-encoding: chunked\r\n",
        b"content-length: -2\r\n",
        b"content-length : 2\r\n",
        b"transfer-encoding: chunked\r\n",
        b"".join(b"x%d: y\r\n" % n for n in range(300)),
    ],
)
def test_doubtful_framing_calls_nothing(wire, backend, headers):
    wire.sendall(CALL + headers + b"\r\n{}")
    assert [status for status, _ in replies(wire)] == [400] and not backend.seen


def test_junk_is_never_answered_in_place_of_a_call(wire, backend):
    backend.script("/t", gate := Gate())
    wire.sendall(call(1) + call(2) + CALL + b"transfer-encoding: chunked\r\n\r\njunk\r\n\r\n")
    wait_until(lambda: backend.seen)
    gate.open()
    assert [echoed(reply) for reply in replies(wire)] == [1, 2]


def test_old_and_roundabout_requests(wire):
    wire.sendall(
        b"HEAD /nothing HTTP/1.1\r\nhost: localhost\r\n\r\nGET http://localhost/ready%7a?x HTTP/1.0\r\n\r\n"
    )
    with wire.makefile("rb") as stream:
        first, second, body = stream.read().split(b"\r\n\r\n")
    assert (first[9:12], second[9:12], body) == (b"404", b"200", b'{"status":"ready"}')
    assert b"connection: close" in second and b"date: " in second


def test_a_low_limit_on_descriptors_is_raised(tmp_path):
    lowered = ["sh", "-c", 'ulimit -Sn 100; exec "$@"', "sh", *COMMAND]
    with serve(write_config(tmp_path, {}), command=lowered) as server, ExitStack() as stack:
        for _ in range(200):
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        assert server.request("GET", "/readyz")[0] == 200


def test_a_client_that_sends_all_before_it_reads_gets_its_refusal(server):
    for headers, status in (({}, 413), ({"origin": "null"}, 401)):
        request = Request(f"{server.url}/v1/tools/t/invoke", b" " * 20_000_000, headers)
        with pytest.raises(HTTPError) as refusal:
            build_opener(ProxyHandler({})).open(request)  # which says `connection: close`
        with refusal.value as reply:
            assert (reply.status, json.load(reply)["ok"]) == (status, False)


def test_junk_after_a_skipped_body_is_ignored(wire):
    wire.sendall(CALL + b"origin: null\r\nexpect: 100-continue\r\ncontent-length: 2\r\n\r\n")
    assert [status for status, _ in replies(wire)] == [401]
    wire.sendall(b"{}junk\r\n\r\n")
    with pytest.raises(ConnectionError):
        wait_until(lambda: wire.sendall(b"junk"))


@pytest.mark.parametrize("codings", [b"gzip, chunked", b"identity\r\ntransfer-encoding: chunked"])
def test_no_coding_but_chunked_is_taken(wire, backend, codings):
    wire.sendall(CALL + b"transfer-encoding: %b\r\n\r\n2\r\n{}\r\n0\r\n\r\n" % codings)
    assert next(replies(wire))[0] == 400 and not backend.seen


def test_a_length_counted_in_characters_is_answered(wire, backend):
    body = '{"arguments": {"n": "查书查书"}}'
    wire.sendall(CALL + b"content-length: %d\r\n\r\n%b" % (len(body), body.encode()))
    assert [status for status, _ in replies(wire)] == [400] and not backend.seen


def test_many_offers_of_http2_at_once(wire):
    offer = b"GET /readyz HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: h2c\r\n\r\n"
    wire.sendall(offer * 900 + call(1, b"connection: close\r\n"))
    assert [status for status, _ in replies(wire)] == [200] * 901


def test_head_is_get_without_the_body(server, wire):
    wire.sendall(b"HEAD /readyz HTTP/1.0\r\n\r\n")
    with wire.makefile("rb") as stream:
        head, body = stream.read().split(b"\r\n\r\n")
    assert (head[9:12], body) == (b"200", b"") and b"content-length: 18" in head
    assert server.request("HEAD", "/mcp")[0] == 405


def test_a_list_may_come_in_several_lines(wire):
    wire.sendall(call(1, b"accept: text/event-stream\r\naccept: application/json\r\nconnection: close\r\n"))
    with wire.makefile("rb") as stream:
        head = stream.read().partition(b"\r\n\r\n")[0]
    assert b"text/event-stream" in head and b"connection: close" in head


def test_the_last_of_two_hosts_or_origins_is_not_believed(wire, backend):
    wire.sendall(call(1, b"origin: http://elsewhere\r\norigin: http://localhost\r\n"))
    assert next(answers := replies(wire))[0] == 401
    wire.sendall(call(2).replace(b"host: ", b"host: elsewhere\r\nhost: "))
    assert next(answers)[0] == 400 and not backend.seen


def test_an_old_client_is_never_told_to_continue(wire, backend):
    head, _, body = call(1, b"expect: 100-continue\r\n").replace(b"1.1", b"1.0").partition(b"\r\n\r\n")
    wire.sendall(head + b"\r\n\r\n")
    assert select.select([wire], [], [], 0.2)[0] == []
    wire.sendall(body)
    assert [status for status, _ in replies(wire)] == [200]


def test_not_modified_states_no_length(server):
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as client:
        client.request("GET", TOOLS_PATH)
        (first := client.getresponse()).read()
        client.request("GET", TOOLS_PATH, headers={"if-none-match": first.getheader("etag")})
        second = client.getresponse()
        assert (second.status, second.getheader("content-length")) == (304, None)


def test_a_query_that_curl_leaves_unescaped_is_told_so(wire):
    wire.sendall("GET /v1/tools?format=查书 HTTP/1.1\r\nhost: localhost\r\n\r\n".encode())
    assert b"Percent-encode" in next(replies(wire))[1]


def test_tls_loses_no_byte_at_a_close_and_an_idle_client_holds_up_no_shutdown(tmp_path, backend):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "tls.pem")
    authority.configure_trust(context)
    settings = {"tls": {"cert": "tls.pem"}, "shutdown_timeout_ms": 600_000}
    with (
        serve(write_config(tmp_path, config_for(backend.url, tool(), server=settings))) as server,
        closing(http.client.HTTPSConnection("127.0.0.1", server.port, context=context)) as client,
    ):
        backend.script("/t", reply("x" * 8_000_000, content_type="text/plain"))
        client.request("POST", "/v1/tools/t/invoke", headers={"connection": "close"})
        assert len(json.load(client.getresponse())["data"]) >= 8_000_000
        client.request("GET", "/readyz")
        client.getresponse().read()
        server.process.terminate()
        assert server.process.wait(20) == 0  # the event loop itself would wait 30 s for the client's goodbye
