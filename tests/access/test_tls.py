"""TLS on the listener, with every client."""

import asyncio
import socket
import ssl

import pytest
import trustme

from agent_reach import AsyncClient, Client

from support.backend import wait_until
from support.gateways import cli, config_for, serve, tool, write_config


def certify(folder, name):
    """Gives the file of a new authority, which has signed the gateway's certificate."""
    authority = trustme.CA()
    issued = authority.create_child_ca().issue_cert(name)
    (folder / "cert.pem").write_bytes(b"".join(pem.bytes() for pem in issued.cert_chain_pems))
    issued.private_key_pem.write_to_path(folder / "key.pem")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    return folder / "ca.pem"


@pytest.fixture
def config(tmp_path, backend):
    server = {"tls": {"cert": "cert.pem", "key": "key.pem"}, "client_timeout_ms": 1000}
    return write_config(tmp_path, config_for(backend.url, tool(), server=server))


def test_every_client_verifies_the_gateway_and_a_renewal_needs_no_restart(tmp_path, config):
    async def call(url, ca):
        async with AsyncClient(url, ca=ca) as client:
            return await client.call("t")

    ca = certify(tmp_path, "127.0.0.1")
    with serve(config) as server:
        url, former = server.url, ssl.create_default_context(cafile=ca)
        assert url.startswith("https://")
        assert Client(url, ca=ca).call("t").ok and asyncio.run(call(url, former)).ok
        assert cli("call", "t", "--url", url, env={"AGENT_REACH_CA_FILE": str(ca)}).returncode == 0
        for answer in (Client(url).call("t"), asyncio.run(call(url, None))):
            assert answer.error.code == "gateway_unavailable" and "certificate" in answer.error.message
        with socket.create_connection(("127.0.0.1", server.port)) as plain:
            plain.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
            assert not plain.recv(100).startswith(b"HTTP")

        with former.wrap_socket(
            socket.create_connection(("127.0.0.1", server.port)), server_hostname="127.0.0.1"
        ) as slow:
            slow.sendall(b"GET /healthz HTTP/1.1\r\n")
            assert slow.recv(12) == b"HTTP/1.1 408"

        (tmp_path / "key.pem").write_text("half written")
        wait_until(lambda: "stays in use" in server.stderr())
        assert Client(url, ca=former).call("t").ok
        certify(tmp_path, "127.0.0.1")
        wait_until(lambda: Client(url, ca=ca).call("t").ok)
        assert "Traceback" not in server.stderr()


def test_commands_on_the_gateways_machine_trust_its_certificate_whatever_its_name(tmp_path, config):
    certify(tmp_path, "reach.example")
    with serve(config, "--verbose") as server:
        assert cli("call", "t", "--config", config).returncode == 0
        assert "succeeded" in server.stderr()
        assert cli("calls", "--ledger", "--config", config).stdout == "No calls.\n"


def test_a_missing_or_mismatched_key_stops_the_start_and_fails_the_check(tmp_path, config):
    def said(*command):
        done = cli(*command, "--config", config)
        assert done.returncode == 1 and "Traceback" not in done.stderr
        return done.stdout + done.stderr

    assert "No such file" in said("start", "--port", "0")
    certify(tmp_path, "127.0.0.1")
    trustme.CA().private_key_pem.write_to_path(tmp_path / "key.pem")
    assert "not a matching pair" in said("start", "--port", "0") and "not a matching pair" in said("check")
