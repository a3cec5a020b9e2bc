"""Where a backend may connect. No test here dials anything but its own servers."""

import asyncio
import base64
import socket
import ssl
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import dns.message
import dns.rdatatype
import dns.rrset
import pytest
import trustme

from agent_reach import Gateway
from agent_reach.config.source import ConfigError

from support.backend import Backend, eventually, free_port, reply
from support.gateways import ROOT, cli, config_for, embedded, tool, write_config
from support.network import FakeNetwork

PUBLIC, OTHER_PUBLIC = "93.184.216.34", "93.184.216.35"
SENSITIVE = [
    *("169.254.169.254", "100.100.100.200", "168.63.129.16", "fd00:ec2::254", "fe80::1"),
    *("::ffff:169.254.169.254", "::169.254.169.254", "64:ff9b::a9fe:a9fe", "64:ff9b:1::a9fe:a9fe"),
    *("2002:a9fe:a9fe::1", "2001:0:1:2:3:4:5601:5601"),
]
SPELLINGS = [
    "2852039166",
    "0xa9fea9fe",
    "0251.0376.0251.0376",
    "169.254.43518",
    "169.254.169.254.",
    "１６９.254.169.254",
]
WRITE = tool(method="POST")


def closing(handler, seen):
    handler.close_connection = True
    reply({}, connection="close")(handler, seen)


async def one_call(gateway, names=None, servers=None):
    network = FakeNetwork(gateway, names, servers)
    async with gateway:
        return await gateway.call("t"), network


@pytest.mark.parametrize("address", SENSITIVE)
async def test_a_name_that_leads_to_a_metadata_address_is_refused(tmp_path, address):
    gateway = embedded(tmp_path, "http://api.test", WRITE, api={"allow_hosts": ["*", "0.0.0.0/0", "::/0"]})
    answer, network = await one_call(gateway, {"api.test": [address]})
    assert (answer.error.code, answer.side_effect, answer.never_sent) == ("egress_denied", "none", True)
    assert "backends.api.allow_hosts" in answer.error.message
    assert network.dialled == []


@pytest.mark.parametrize("host", ["169.254.169.254", "[::ffff:a9fe:a9fe]", *SPELLINGS])
async def test_a_metadata_address_is_refused_in_any_spelling_until_it_is_named(tmp_path, backend, host):
    answer, network = await one_call(gateway := embedded(tmp_path, f"http://{host}", tool()))
    assert "will be refused" in str(gateway.config.report.warnings)
    assert (answer.error.code, network.dialled, network.asked) == ("egress_denied", [], [])
    named = embedded(tmp_path, f"http://{host}", tool(), api={"allow_hosts": ["169.254.169.254"]})
    answer, _ = await one_call(named, servers={"169.254.169.254": backend})
    assert answer.ok


@pytest.mark.parametrize("host", ["10.1.2.3", "[fd12::3]", "internal.test", "INTERNAL.test."])
async def test_a_private_host_that_the_operator_configured_just_works(tmp_path, backend, host):
    servers = {"10.1.2.3": backend, "fd12::3": backend}
    answer, _ = await one_call(
        embedded(tmp_path, f"http://{host}", tool()), {"internal.test": ["10.1.2.3"]}, servers
    )
    assert answer.ok


async def test_each_permitted_address_is_tried_in_turn_and_the_one_that_works_comes_first(tmp_path, backend):
    backend.default = closing
    gateway = embedded(tmp_path, "http://api.test", WRITE, api={"connect_timeout_ms": 2000})
    addresses = ["169.254.169.254", "10.0.0.1", "10.0.0.2", "10.0.0.3"]
    network = FakeNetwork(gateway, {"api.test": addresses}, {"10.0.0.3": backend})
    network.silent.add("10.0.0.1")
    async with gateway:
        assert [(await gateway.call("t")).ok for _ in range(2)] == [True, True]
    assert network.dialled == ["10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.3"]
    assert (len(backend.seen), backend.seen[0].headers["host"]) == (2, "api.test")


async def test_a_name_that_is_rebound_is_checked_again(tmp_path, backend):
    backend.default = closing
    gateway = embedded(tmp_path, "http://api.test", tool(), egress={"dns": {"cache_ms": 0}})
    network = FakeNetwork(gateway, {"api.test": [PUBLIC]}, {PUBLIC: backend})
    async with gateway:
        assert (await gateway.call("t")).ok
        network.names["api.test"] = ["169.254.169.254"]
        assert (await gateway.call("t")).error.code == "egress_denied"
    assert (network.dialled, network.asked) == ([PUBLIC], ["api.test"] * 2)


@pytest.mark.parametrize(
    ("url", "allow_hosts", "allowed", "refused"),
    [
        (None, [], ["localhost:1", "127.0.0.9", "[::1]:2"], ["10.0.0.1", "api.test", "localhost.test"]),
        (
            "http://api.test:1",
            [],
            ["API.test:2/x"],
            ["127.0.0.1", "a.api.test", "x@api.test", "api.test\\.x"],
        ),
        (
            None,
            ["*.a.test", "b.test:81"],
            ["x.y.a.test", "b.test:81"],
            ["a.test", "xa.test", "b.test", "[::1]"],
        ),
        (
            None,
            ["10.0.0.0/8", "[fd00::1]:81"],
            ["10.9.9.9", "0xa.1", "[fd00::1]:81"],
            ["11.0.0.1", "[fd00::1]"],
        ),
        (None, ["*"], [PUBLIC, "a.test"], ["10.0.0.1", "0", "[64:ff9b::a00:1]", "224.0.0.1", *SPELLINGS]),
    ],
)
def test_which_urls_a_backend_allows(tmp_path, url, allow_hosts, allowed, refused):
    guard = embedded(tmp_path, url, api={"allow_hosts": allow_hosts}).backends["api"].guard
    assert [host for host in allowed + refused if guard.refusal(f"http://{host}")] == refused
    assert guard.refusal("file:///etc/hosts")


@pytest.mark.parametrize(
    ("allow_hosts", "address", "followed"),
    [
        ([], OTHER_PUBLIC, False),
        (["*.cdn.test"], OTHER_PUBLIC, True),
        (["*.cdn.test"], "10.0.0.1", False),
        (["*.cdn.test"], "::ffff:127.0.0.2", False),
        (["*.cdn.test", "10.0.0.0/8"], "10.0.0.1", True),
        (["a.cdn.test"], "10.0.0.1", True),
        (["a.cdn.test"], "169.254.169.254", False),
    ],
)
async def test_a_redirect_is_checked_and_a_wildcard_is_for_public_addresses(
    tmp_path, backend, allow_hosts, address, followed
):
    backend.script("/t", reply(status=302, location="http://a.cdn.test/file"))
    gateway = embedded(tmp_path, backend.url, tool(), api={"allow_hosts": allow_hosts})
    answer, network = await one_call(gateway, {"a.cdn.test": [address]}, {address: backend})
    assert answer.data["path"] == "/file" if followed else answer.error.code == "egress_denied"
    assert network.dialled == ["127.0.0.1", address][: 1 + followed]


@pytest.fixture
def elsewhere():
    with Backend() as server:
        yield server


@pytest.mark.parametrize("place", [{}, {"query": "key"}, {"cookie": "key"}])
@pytest.mark.parametrize("secret", ["marker/+secret", "mark"])
async def test_no_credential_follows_a_redirect_or_returns_with_it(
    tmp_path, backend, elsewhere, monkeypatch, place, secret
):
    monkeypatch.setenv("KEY", secret)
    monkeypatch.setenv("ARGUMENT", "marker-argument")
    steps = {"request": {"secrets": {"token": "env:ARGUMENT", "sign": "env:ARGUMENT"}}}
    declared = tool(request={"headers": {"x-sign": "$.sign"}}, transform=steps)
    backend.script("/t", lambda h, seen: reply(status=307, location=elsewhere.url + seen.target)(h, seen))
    elsewhere.script("/t", reply(status=302, location=f"{backend.url}/admin"))
    credential = {"type": "api_key", "secret": "env:KEY", **place}
    api = {"credential": credential, "headers": {"x-team": "marker"}, "allow_hosts": ["127.0.0.1"]}
    async with embedded(tmp_path, backend.url, declared, api=api) as gateway:
        assert (await gateway.call("t", {"page": 2})).data["path"] == "/admin"
    assert "mark" in str(backend.seen[0]) and elsewhere.seen[0].query == {"page": ["2"]}
    assert "mark" not in str([elsewhere.seen, backend.at("/admin")])


async def test_a_redirect_that_would_carry_a_body_or_a_secret_path_is_refused(
    tmp_path, backend, elsewhere, monkeypatch
):
    monkeypatch.setenv("KEY", "marker-secret")
    backend.script(
        "/t",
        reply(status=307, location=elsewhere.url),
        reply(status=303, location=f"{elsewhere.url}/marker-secret"),
    )
    api = {"credential": {"type": "bearer", "secret": "env:KEY"}, "allow_hosts": ["127.0.0.1"]}
    async with embedded(tmp_path, backend.url, tool(method="POST", effect="read"), api=api) as gateway:
        answers = [await gateway.call("t", {"a": 1}) for _ in range(2)]
    assert [answer.error.code for answer in answers] == ["egress_denied"] * 2
    assert not elsewhere.seen and "marker" not in str(answers)


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_a_write_is_never_sent_on_by_a_redirect(tmp_path, backend, status):
    backend.script("/t", reply(status=status, location="/moved"))
    answer, _ = await one_call(embedded(tmp_path, backend.url, WRITE))
    assert (answer.ok, len(backend.seen)) == (False, 1)


async def test_one_guard_serves_documents_mcp_tokens_and_notices(tmp_path, backend, monkeypatch, caplog):
    monkeypatch.setenv("SECRET", "a-secret")
    monkeypatch.setattr("agent_reach.ledger.announce._PAUSES_S", (None,))
    oauth = {
        "type": "oauth2",
        "token_url": "http://bad.test/t",
        "client_id": "c",
        "client_secret": "env:SECRET",
    }
    backends = {
        "api": {"type": "http", "url": backend.url, "credential": oauth},
        "doc": {"type": "openapi", "spec": "http://bad.test/openapi.json"},
        "up": {"type": "mcp", "url": "http://bad.test/mcp"},
    }
    tools = [
        tool(),
        tool("held", "POST", approval="required"),
        {"name": "m", "backend": "up", "request": {"tool": "x"}},
    ]
    notify = {"webhook": "http://bad.test/hook", "email": {"to": "a@b.test", "smtp_host": "bad.test"}}
    gateway = Gateway.from_config(
        write_config(tmp_path, {"backends": backends, "tools": tools, "notify": notify})
    )
    network = FakeNetwork(gateway, {"bad.test": ["169.254.169.254"]})
    async with gateway:
        assert [(await gateway.call(name)).error.code for name in "tm"] == ["egress_denied"] * 2
        await gateway.call("held")
        await eventually(lambda: "notify.webhook" in caplog.text and "notify.email" in caplog.text)
    assert caplog.text.count("egress.allow_hosts") == 2
    assert "backends.doc.allow_hosts" in str(gateway.config.report.warnings)
    assert network.dialled == []


async def test_a_fetched_document_cannot_point_the_gateway_at_a_private_address(tmp_path, backend):
    paths = {"/t": {"get": {"operationId": "t", "responses": {}}}}
    backend.script(
        "/spec", reply({"openapi": "3.1.0", "servers": [{"url": "http://10.0.0.1"}], "paths": paths})
    )
    api = {"type": "openapi", "spec": "http://docs.test/spec", "prefix": False}
    gateway = Gateway.from_config(write_config(tmp_path, {"backends": {"api": api}}))
    answer, network = await one_call(gateway, {"docs.test": [PUBLIC]}, {PUBLIC: backend})
    assert (answer.error.code, network.dialled) == ("egress_denied", [PUBLIC])


async def test_names_are_cached_outlast_an_outage_and_are_counted(tmp_path, backend):
    backend.default = closing
    gateway = embedded(tmp_path, "http://api.test", tool())
    network = FakeNetwork(gateway, {"api.test": [PUBLIC]}, {PUBLIC: backend})
    async with gateway:
        assert all(answer.ok for answer in await asyncio.gather(*(gateway.call("t") for _ in range(20))))
        assert network.asked == ["api.test"]
        network.names["api.test"], network.servers = [OTHER_PUBLIC], {OTHER_PUBLIC: backend}
        assert (await gateway.call("t")).ok  # a host that has moved is looked up again at once
        figures = gateway.health(gateway.caller)["modules"]["dns"]
    assert (figures["requests"], figures["lookups"], figures["failures"]) == (22, 2, 0)
    assert figures["total_ms"] >= figures["max_ms"] > 0

    gateway = embedded(tmp_path, "http://api.test", tool(), egress={"dns": {"cache_ms": 0}})
    network = FakeNetwork(gateway, {"api.test": [PUBLIC]}, {PUBLIC: backend})
    async with gateway:
        await gateway.call("t")
        network.names.clear()
        assert (await gateway.call("t")).ok
        assert gateway.health(gateway.caller)["modules"]["dns"]["failures"] == 1


async def test_a_mapped_name_asks_no_resolver_and_an_unknown_one_is_never_sent(tmp_path, backend):
    egress = {"dns": {"hosts": {"API.test": ["10.0.0.1", "10.0.0.2"]}}}
    answer, network = await one_call(
        embedded(tmp_path, "http://api.test", WRITE, egress=egress), {}, {"10.0.0.2": backend}
    )
    assert (answer.ok, network.asked) == (True, [])
    answer, _ = await one_call(embedded(tmp_path, "http://api.test", WRITE))
    assert (answer.error.code, answer.never_sent) == ("backend_unavailable", True)
    assert "api.test can't be resolved" in answer.error.message


@contextmanager
def name_server(address):
    def serve():
        while (received := server.recvfrom(4096))[0]:
            response = dns.message.make_response(dns.message.from_wire(received[0]))
            if (question := response.question[0]).rdtype == dns.rdatatype.A:
                response.answer.append(dns.rrset.from_text(question.name, 60, "IN", "A", address))
            server.sendto(response.to_wire(), received[1])

    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        (thread := threading.Thread(target=serve, daemon=True)).start()
        yield f"127.0.0.1:{server.getsockname()[1]}"
        server.sendto(b"", server.getsockname())
        thread.join()


@pytest.mark.parametrize("system_hangs", [False, True])
async def test_the_backup_resolver_answers_when_the_systems_does_not(tmp_path, backend, system_hangs):
    with name_server("10.0.0.7") as backup:
        egress = {"dns": {"backup": [backup], "backup_after_ms": 10}}
        gateway = embedded(tmp_path, "http://api.test", tool(), egress=egress)
        FakeNetwork(gateway, servers={"10.0.0.7": backend})
        if system_hangs:
            gateway.outbound.network.resolver.ask_system = lambda host: asyncio.Event().wait()
        async with gateway:
            assert (await gateway.call("t")).ok
            assert gateway.health(gateway.caller)["modules"]["dns"]["backup_answers"] == 1


@pytest.fixture
async def proxy(backend):
    """It leads to the test's backend, whatever it is asked for."""

    async def pipe(reader, writer):
        while data := await reader.read(2**16):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        server.heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(server.answer)
        if b" 200" not in server.answer:
            return writer.close()
        back_reader, back_writer = await asyncio.open_connection("127.0.0.1", server.port)
        return await asyncio.gather(
            pipe(reader, back_writer), pipe(back_reader, writer), return_exceptions=True
        )

    listener = await asyncio.start_server(tunnel, "127.0.0.1")
    server = SimpleNamespace(heads=[], port=backend.server_port, answer=b"HTTP/1.1 200 OK\r\n\r\n")
    server.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    yield server
    listener.close()


@pytest.mark.parametrize(
    ("keys", "target"),
    [({}, f"{PUBLIC}:80"), ({"resolves_names": True}, "api.test:80"), ({"bypass": ["*.test"]}, None)],
)
async def test_a_proxy_tunnels_to_the_checked_address(tmp_path, backend, proxy, monkeypatch, keys, target):
    monkeypatch.setenv("PASSWORD", "open sesame")
    egress = {"proxy": {"url": proxy.url, "username": "ann", "password": "env:PASSWORD", **keys}}
    gateway = embedded(tmp_path, "http://api.test", WRITE, egress=egress)
    answer, _ = await one_call(gateway, {"api.test": [PUBLIC]}, {PUBLIC: backend})
    assert answer.ok and "proxy-authorization" not in backend.seen[0].headers
    assert [head.split()[1] for head in proxy.heads] == ([target] if target else [])
    assert all(base64.b64encode(b"ann:open sesame").decode() in head for head in proxy.heads)


async def test_tls_runs_through_the_proxy_to_the_backend(tmp_path, proxy):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("api.test").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    egress = {"proxy": {"url": proxy.url, "resolves_names": True}, "ca": "ca.pem"}
    with Backend(tls=tls) as secure:
        proxy.port = secure.server_port
        write_config(tmp_path, config_for("https://api.test", WRITE, egress=egress))
        done = await asyncio.to_thread(cli, "call", "t", cwd=tmp_path)
    assert (done.returncode, len(secure.seen), proxy.heads[0].split()[1]) == (0, 1, "api.test:443")


@pytest.mark.parametrize("answer", [b"HTTP/1.1 407 Who\r\n\r\n", b"HTTP/1.1 502 No\r\n\r\n", b"", None])
async def test_a_proxy_that_fails_has_sent_nothing(tmp_path, backend, proxy, answer):
    proxy.answer = answer
    url = proxy.url if answer is not None else f"http://127.0.0.1:{free_port()}"
    gateway = embedded(tmp_path, f"http://{PUBLIC}", WRITE, egress={"proxy": {"url": url}})
    result, network = await one_call(gateway, servers={PUBLIC: backend})
    assert (result.error.code, result.never_sent, backend.seen) == ("backend_unavailable", True, [])
    assert "proxy" in result.error.message and PUBLIC not in network.dialled


async def test_a_proxy_is_never_taken_from_the_environment_or_used_for_what_is_refused(
    tmp_path, backend, proxy, monkeypatch
):
    monkeypatch.setenv("http_proxy", proxy.url)
    assert (await one_call(embedded(tmp_path, f"http://{PUBLIC}", tool()), servers={PUBLIC: backend}))[0].ok
    egress = {"proxy": {"url": proxy.url, "resolves_names": True}}
    answer, _ = await one_call(embedded(tmp_path, "http://169.254.169.254", tool(), egress=egress))
    assert (answer.error.code, proxy.heads) == ("egress_denied", [])


@pytest.mark.parametrize(
    ("sections", "said"),
    [
        ({"api": {"allow_hosts": ["https://a.test/x"]}}, "is not a host"),
        ({"api": {"allow_hosts": ["a*.test"]}}, "is not a host"),
        ({"api": {"tls": {"ca": "missing.pem"}}}, "no such file"),
        ({"api": {"tls": {"key": "env:KEY"}}}, "needs its certificate"),
        ({"api": {"forward_headers": ["Authorization"]}}, "own token never is"),
        ({"egress": {"proxy": {"url": "http://ann:hunter2@proxy.test"}}}, "without a password"),
        ({"egress": {"dns": {"hosts": {"a.test": "b.test"}}}}, "IP addresses"),
        ({"egress": {"dns": {"backup": ["dns.test"]}}}, "is an IP address"),
    ],
)
def test_faulty_settings_fail_the_load(tmp_path, sections, said):
    with pytest.raises(ConfigError, match=said) as raised:
        embedded(tmp_path, "http://api.test", **sections)
    assert "hunter2" not in str(raised.value)


def test_only_the_python_client_goes_unguarded():
    source = ROOT / "src/agent_reach"
    using = {
        path.relative_to(source).as_posix()
        for path in source.rglob("*.py")
        if '"unguarded"' in path.read_text("utf-8")
    }
    assert using == {"net/client.py", "client/asynchronous.py"}
