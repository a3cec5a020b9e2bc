"""Who may call with the callers of the config, or with none."""

import stat

import pytest

from agent_reach import Client, Gateway
from agent_reach.access.authenticator import Authenticator

from support.backend import Backend
from support.gateways import cli, config_for, serve, tool, write_config

ROUTES = [("POST", "/v1/tools/t/invoke"), ("GET", "/v1/tools"), ("POST", "/mcp"), ("GET", "/nowhere")]


@pytest.fixture(scope="module")
def open_server(tmp_path_factory):
    with Backend() as backend:
        config = config_for(backend.url, tool(scopes=["any:scope"]))
        with serve(write_config(tmp_path_factory.mktemp("open"), config)) as server:
            yield server


@pytest.mark.parametrize(
    "headers", [{}, {"host": "localhost:1"}, {"host": "[::1]"}, {"origin": "http://localhost:3"}]
)
def test_without_callers_a_local_request_holds_every_scope(open_server, headers):
    assert open_server.invoke("t", headers=headers)["ok"]


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example"},
        {"host": "127.0.0.1.example"},
        {"origin": "https://site.example"},
        {"origin": "null"},
        {"x-forwarded-for": "127.0.0.1"},
        {"forwarded": "for=_a"},
    ],
)
@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_a_web_page_or_a_proxy_is_not_local(open_server, headers, method, path):
    status, answer = open_server.request(method, path, headers=headers)
    assert (status, answer["error"]["code"]) == (401, "unauthenticated")


def test_with_callers_every_request_needs_a_key_and_probes_show_no_detail(tmp_path, backend):
    (tmp_path / "bot.key").write_text("the-key\n")
    config = config_for(backend.url, tool(), callers={"bot": {"key": "file:bot.key"}})
    with serve(write_config(tmp_path, config)) as server:
        for method, path in ROUTES:
            assert [server.request(method, path, key=key)[0] for key in (None, "wrong")] == [401, 401]
        assert not backend.seen
        assert server.invoke("t", key="the-key")["ok"]
        assert server.request("GET", "/healthz") == (200, {"status": "ok"})
        assert server.request("GET", "/readyz") == (200, {"status": "ready"})
        assert {"registry", "backends"} <= server.request("GET", "/healthz", key="the-key")[1][
            "modules"
        ].keys()


@pytest.mark.parametrize(
    ("env", "said"), [({"A": "same"}, "B is not set"), ({"A": "same", "B": "same"}, "same key")]
)
def test_an_unset_or_shared_key_stops_the_start(tmp_path, env, said):
    write_config(tmp_path, {"callers": {"a": {"key": "env:A"}, "b": {"key": "env:B"}}})
    for command in (["start", "--port", "0"], ["check"]):
        done = cli(*command, cwd=tmp_path, env=env)
        assert done.returncode == 1 and said in done.stdout + done.stderr


async def test_any_other_listener_makes_a_key_and_requires_it(tmp_path, backend, monkeypatch):
    config = write_config(tmp_path, config_for(backend.url, tool()))
    with serve(config, "--host", "0.0.0.0") as server:
        assert "caller.key" in server.stderr()
        assert server.invoke("t")["error"]["code"] == "unauthenticated"
        monkeypatch.chdir(tmp_path)
        assert Client(server.url).call("t").ok
        assert cli("call", "t", "--url", server.url).returncode == 0
    state = tmp_path / ".reach"
    assert [stat.S_IMODE(p.stat().st_mode) for p in (state, state / "caller.key")] == [0o700, 0o600]
    key, gateway = (state / "caller.key").read_text().strip(), Gateway.from_config(config)
    restarted = Authenticator(gateway.config, gateway.callers, "0.0.0.0")
    assert (await restarted.caller({b"authorization": f"Bearer {key}".encode()})).name == "local"
