"""Pipelined requests, some damaged. What the gateway runs must be what h11 reads in the same bytes."""

import json
import socket
from contextlib import suppress
from time import monotonic, sleep

import h11
import psutil
from harness import KEY, gateway

_EXTRA = [
    "connection: keep-alive\r\n",
    "connection: upgrade\r\nupgrade: h2c\r\n",
    "expect: 100-continue\r\n",
    "x-empty:\r\n",
    "accept: a/b\r\naccept:\tc/d \r\n",
]
_DOUBTFUL = [
    "connection: close\r\n",
    "content-length: 0\r\n",
    "transfer-encoding: chunked\r\n",
    "transfer-encoding: identity\r\n",
    " folded\r\n",
]
_LAST = b"GET /readyz HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n"
_PATIENCE_S = 0.2  # a damaged length leaves the gateway waiting, and rightly so


def fuzz(run):
    with gateway(run) as server:
        process = psutil.Process(server.process.pid)
        for _ in run.rounds():
            is_damaged = run.random.random() < 0.6
            requests = [_request(run.random, n, is_damaged) for n in range(run.random.randint(1, 4))]
            if is_damaged and run.random.random() < 0.8:
                at = run.random.randrange(len(requests))
                requests[at] = run.text([requests[at]])
            sent = "".join(requests).encode() + _LAST
            with run.case("damaged" if is_damaged else "valid", sent):
                received = _exchange(server.port, run.pieces(sent), _PATIENCE_S if is_damaged else 30)
                answered = _compare(run, list(_requests_in(sent)), received)
                assert is_damaged or answered == len(requests) + 1, received
        with run.case("descriptors", ""):
            end = monotonic() + 10
            while left := [c for c in process.net_connections() if c.raddr and c.laddr.port == server.port]:
                assert monotonic() < end, left
                sleep(0.1)


def _request(random, number, is_damaged):
    extra = "".join(random.sample(_EXTRA + _DOUBTFUL * is_damaged, random.randint(0, 2)))
    line = random.choice(["POST /v1/tools/library.find/invoke"] * 4 + ["POST /none", "HEAD /readyz"])
    if "find" not in line:  # a body that is announced, and not wanted, ends the connection
        extra = extra.replace("expect: 100-continue\r\n", "")
    head = f"{line} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {KEY}\r\n{extra}"
    body = json.dumps({"arguments": {"isbn": f"n{number}"}}) + " " * random.choice((0, 0, 0, 0, 0, 70_000))
    if random.random() < 0.5:
        return f"{head}content-length: {len(body)}\r\n\r\n{body}"
    cut, extension = random.randrange(1, len(body)), random.choice(("", ";a=b", ';a="b"'))
    chunks = "".join(f"{len(part):x}{extension}\r\n{part}\r\n" for part in (body[:cut], body[cut:]))
    trailer = random.choice(("", "x-sum: 1\r\n", "x-empty:\r\n"))
    return f"{head}transfer-encoding: chunked\r\n\r\n{chunks}0\r\n{trailer}\r\n"


def _exchange(port, pieces, patience_s):
    received = b""
    with socket.create_connection(("127.0.0.1", port), timeout=patience_s) as wire:
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            for piece in pieces:
                wire.sendall(piece)
                sleep(0.0005)
        with suppress(OSError):
            while more := wire.recv(2**16):
                received += more
    return received


def _requests_in(rest):
    """Each one's method and body, up to one that h11 can't read."""
    while rest := rest.lstrip(b"\r\n"):  # which a server should skip, and h11 does not
        reader, body = h11.Connection(h11.SERVER, 2**20), b""
        reader.receive_data(rest)
        try:
            if not isinstance(request := reader.next_event(), h11.Request):
                return
            while isinstance(event := reader.next_event(), h11.Data):
                body += event.data
        except h11.RemoteProtocolError as error:
            if "Missing mandatory Host" not in str(error):
                return
            rest = rest.replace(b"\n", b"\nhost: a\r\n", 1)  # the gateway asks for one only where it matters
            continue
        if not isinstance(event, h11.EndOfMessage):
            return
        yield request.method, body
        rest = reader.trailing_data[0]


def _compare(run, requests, rest):
    """Gives the number of replies."""
    answered = 0
    while rest:
        method, body = requests[answered] if answered < len(requests) else (b"GET", None)
        reader, content = h11.Connection(h11.CLIENT), b""
        reader.send(h11.Request(method=method, target="/", headers=[("host", "a")]))
        reader.receive_data(rest)
        while isinstance(head := reader.next_event(), h11.InformationalResponse):
            pass
        if not isinstance(head, h11.Response):
            break
        assert head.status_code != 500, rest
        if (b"content-type", b"text/plain") in head.headers:  # the last word: it is not HTTP
            break
        while isinstance(event := reader.next_event(), h11.Data):
            content += event.data
        ran = head.status_code == 200 and b'"tool":"library.find"' in content
        if body is None:  # it may be answered before its body is seen to be damaged, but must not run
            assert not ran, rest
            run.counts["h11 stopped first"] += 1
            break
        if ran and (isbn := json.loads(body or "{}").get("arguments", {}).get("isbn", "")).isalnum():
            assert isbn in json.dumps(json.loads(content)["data"], ensure_ascii=False), rest
        answered, rest = answered + 1, reader.trailing_data[0]
    return answered
