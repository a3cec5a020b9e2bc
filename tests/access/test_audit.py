"""The audit log."""

import asyncio
import json
import stat

import pytest

from agent_reach import CallFailed, Client, Gateway
from agent_reach.server.listener import listen
from agent_reach.store.database import StoreUnavailable

from support.backend import drop
from support.gateways import cli, config_for, serve, tool, write_config

OPERATOR = "the-operator-key"
ENV = {"AGENT_REACH_OPERATOR_KEY": OPERATOR}


@pytest.fixture
def tools():
    return [tool("pay", "POST", "/pay", approval="required"), tool("note", "POST", "/note", effect="write")]


@pytest.fixture
def config(tmp_path, backend, tools):
    return write_config(tmp_path, config_for(backend.url, *tools))


def test_every_way_of_acting_is_entered_and_can_be_read(tmp_path, backend, tools, store_section):
    config = write_config(tmp_path, config_for(backend.url, *tools, **store_section))

    def run(*arguments):
        return cli(*arguments, "--config", config, env=ENV).stdout

    assert run("audit") == "No entries.\n"
    key = run("key", "create", "bot", "--scope", "a").strip()
    with serve(config, env=ENV) as server:
        first, second = (server.invoke("pay", {"n": n}, key)["call_id"] for n in (1, 2))
        backend.script("/note", drop)
        unknown = server.invoke("note", key=key)["call_id"]
        for credential, body in [
            (None, {}),
            (key, {}),
            (OPERATOR, {"by": "ann", "note": "ok"}),
            (OPERATOR, {}),
        ]:
            server.request("POST", f"/v1/calls/{first}/approve", body, credential)
        run("review", unknown, "--not-applied")
        page = server.request("GET", "/v1/audit?action=call&limit=1&before=5", key=OPERATOR)[1]["entries"]
        assert [entry["id"] for entry in page] == [4]
        assert (
            json.loads(run("audit", "--url", server.url, "--target", "bot", "--json"))["entries"][0]["id"]
            == 1
        )
    run("review", second, "--deny")
    run("key", "rotate", "nobody")

    entries = json.loads(run("audit", "--json"))["entries"][::-1]
    assert [(e["action"], e["target"], e["by"], e["outcome"], e["origin"].split()[0]) for e in entries] == [
        ("key.create", "bot", "", "done", "local"),
        ("POST /v1/calls/{call_id}/approve", first, "bot", "forbidden", "caller's"),
        ("call.approve", first, "ann", "done", "operator"),
        ("call.approve", first, "an operator", "conflict", "operator"),
        ("call.resolve", unknown, "an operator", "done", "operator"),
        ("call.deny", second, "an operator", "done", "local"),
        ("key.rotate", "nobody", "", "failed", "local"),
    ]
    assert [entry["detail"] for entry in entries[2:5]] == ["ok", "", "not_applied"]
    assert key not in run("audit")
    assert store_section or stat.S_IMODE((config.parent / ".reach/audit.db").stat().st_mode) == 0o600


def test_other_operator_routes_and_secrets_are_entered_too(config):
    with serve(config, env=ENV) as server:
        for name in ("note", "missing"):
            server.request("DELETE", f"/v1/tools/{name}", key=OPERATOR)
        assert cli("secret", "set", "prod/token", "--config", config, input="its-value").returncode == 0
        entries = server.request("GET", "/v1/audit", key=OPERATOR)[1]["entries"]
    assert [(entry["action"], entry["target"], entry["outcome"]) for entry in entries] == [
        ("secret.set", "prod/token", "done"),
        ("DELETE /v1/tools/{name}", "missing", "HTTP 404"),
        ("DELETE /v1/tools/{name}", "note", "done"),
    ]
    assert "its-value" not in str(entries)


def test_an_action_that_cannot_be_entered_is_not_taken(config, backend):
    (config.parent / ".reach/audit.db").mkdir(parents=True)
    with serve(config, env=ENV) as server:
        held = server.invoke("pay")["call_id"]
        status, answer = server.request("POST", f"/v1/calls/{held}/approve", {}, OPERATOR)
        assert status == 503 and "audit.db" in answer["error"]["message"]
        done = cli("key", "create", "bot", "--config", config)
        assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (1, "", False)
        assert server.invoke("pay")["status"] == "pending" and not backend.seen


async def test_another_store_that_is_down_is_not_taken_for_the_audit_log(config, monkeypatch):
    def unreachable():
        raise StoreUnavailable("PostgreSQL: it doesn't answer")

    monkeypatch.setenv("AGENT_REACH_OPERATOR_KEY", OPERATOR)
    async with Gateway.from_config(config) as gateway, listen(gateway, port=0) as (url, *_):
        monkeypatch.setattr(gateway.reloader, "history", unreachable)
        with Client(url, OPERATOR) as operator, pytest.raises(CallFailed, match="PostgreSQL") as failed:
            await asyncio.to_thread(operator.fetch, "/v1/revisions")
    assert "audit" not in str(failed.value)
