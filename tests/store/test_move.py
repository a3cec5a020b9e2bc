"""`agent-reach store move`."""

import asyncio
import json
import sqlite3
import subprocess
from contextlib import closing

import psycopg
import pytest
from click.testing import CliRunner

from agent_reach import Gateway
from agent_reach.cli import main
from agent_reach.ledger.table import MIGRATIONS
from agent_reach.store.database import StoreUnavailable
from agent_reach.store.postgres.pool import lock_number
from agent_reach.store.store import Store

from support.backend import wait_until
from support.gateways import COMMAND, cli, config_for, serve, tool, write_config
from support.stores import node_config, section_for

TOOLS = [
    tool("pay", "POST", "/pay", effect="write", cost=1),
    tool("ask", "POST", "/ask", approval="required"),
]
LATER = [["CREATE TABLE notes (id INTEGER PRIMARY KEY, text TEXT, at REAL, body BLOB)"]]


@pytest.fixture
def url(postgres):
    return postgres.new_database()


def move(folder, url):
    config = write_config(folder, section_for(url, folder), "moving.yaml")
    return CliRunner().invoke(main, ["store", "move", "--json", "--config", str(config)])


def run(store, work, migrations=LATER, name="later"):
    async def main():
        database = store.database(name, migrations)
        try:
            return await database.write(work)
        finally:
            await database.close()

    return asyncio.run(main())


def note(*values):
    add = "INSERT INTO notes (text, at, body) VALUES (?, ?, ?) RETURNING id"
    return lambda connection: connection.execute(add, values).fetchall()


def test_a_gateway_goes_on_from_postgres_where_it_left_off(tmp_path, backend, url):
    sections = {
        "api": {"credential": {"type": "bearer", "secret": "vault:token"}},
        "callers": {"bot": {"scopes": ["*"], "budget": {"amount": 2, "period": "month"}}},
    }
    config = write_config(tmp_path, config_for(backend.url, *TOOLS, **sections))
    cli("secret", "set", "token", cwd=tmp_path, input="sesame")
    key = cli("key", "create", "bot", cwd=tmp_path).stdout.strip()
    with serve(config) as before:
        operator = (tmp_path / ".reach/operator.key").read_text().strip()
        before.request("PUT", "/v1/tools/t", tool(), operator)
        assert "Stop it first" in move(tmp_path, url).output
        paid, held = (
            before.invoke("pay", {"n": "张"}, key, idempotency_key="k"),
            before.invoke("ask", key=key),
        )
    unmoved = cli("start", "--config", tmp_path / "moving.yaml")
    assert unmoved.returncode == 1 and "agent-reach store move" in unmoved.stderr

    moved = move(tmp_path, url)
    assert {"ledger", "access", "vault", "budgets", "audit", "published"} <= {
        *json.loads(moved.stdout)["databases"]
    }
    assert "AGENT_REACH_VAULT_KEY" in moved.stderr
    env = {"AGENT_REACH_VAULT_KEY": (tmp_path / ".reach/vault.key").read_text()}
    with serve(node_config(tmp_path, "elsewhere", url, backend, *TOOLS, **sections), env=env) as after:
        again = after.invoke("pay", {"n": "张"}, key, idempotency_key="k")
        assert (again["replayed"], again["data"]) == (True, paid["data"])
        assert after.request("POST", f"/v1/calls/{held['call_id']}/approve", {}, operator)[1]["ok"]
        assert (
            after.invoke("t", key=key)["ok"] and backend.seen[-1].headers["authorization"] == "Bearer sesame"
        )
        assert after.invoke("pay", {"n": 2}, key)["ok"]
        assert set(json.loads(move(tmp_path, url).stdout)["databases"].values()) == {None}
        assert after.invoke("pay", {"n": 3}, key)["error"]["code"] == "budget_exceeded"
        entries = after.request("GET", "/v1/audit", key=operator)[1]["entries"]
        assert [entry["action"] for entry in entries[-2:]] == ["key.create", "secret.set"]
    assert "was moved into PostgreSQL" in cli("call", "pay", "--json", "--config", config).stdout
    assert len(backend.at("/pay")) == 2


def test_any_named_database_moves_and_numbers_on(tmp_path, url):
    values = ("张\0\t\\N\n", 0.1 + 0.2, b"\0\xff")
    for row in (values, (None, 1, None)):
        run(Store(tmp_path / ".reach"), note(*row))
    with closing(sqlite3.connect(tmp_path / ".reach/cache.db")) as cache:
        cache.execute("CREATE TABLE without_a_version (a)")
    shared = Store(tmp_path, lambda: url)
    run(shared, lambda _: None)  # a command has seen the new config, and made the empty tables
    assert json.loads(move(tmp_path, url).stdout) == {"databases": {"later": 2}}
    assert run(shared, note(*values)) == [(3,)]
    assert run(shared, lambda c: c.execute("SELECT * FROM notes WHERE id = 1").fetchall()) == [(1, *values)]


@pytest.mark.parametrize(
    ("trouble", "said"),
    [("taken", "can't be merged"), ("altered", "did not arrive as it is"), ("junk", "can't be read")],
)
def test_a_move_that_fails_changes_nothing_on_either_side(tmp_path, url, trouble, said):
    folder = Store(tmp_path / ".reach")
    run(folder, note("a", 1, b""), name="first")
    run(folder, note("a", 1, "text, not bytes" if trouble == "altered" else b""))
    if trouble == "taken":
        run(Store(tmp_path, lambda: url), note("theirs", 1, b""))
    if trouble == "junk":
        (folder.folder / "other.db").write_bytes(b"junk" * 1000)
    done = move(tmp_path, url)
    assert done.exit_code == 1 and said in done.output and "Nothing was moved" in done.output
    assert run(folder, note("b", 2, b"")) == [(2,)]
    with psycopg.connect(url) as connection:
        assert not connection.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'reach_first'").fetchall()


def test_after_a_move_that_was_killed_nothing_runs_until_it_is_finished(tmp_path, backend, url):
    embedded = write_config(tmp_path, config_for(backend.url, *TOOLS))
    assert cli("call", "pay", "-c", embedded).returncode == 0
    shared = write_config(tmp_path, config_for(backend.url, *TOOLS, **section_for(url, tmp_path)), "new.yaml")
    with psycopg.connect(url) as obstacle:
        obstacle.execute("SELECT pg_advisory_lock(%s)", [lock_number("write ledger")])
        with subprocess.Popen([*COMMAND, "store", "move", "-c", shared]) as mover:
            wait_until((tmp_path / ".reach/moved-to-postgresql").exists)
            mover.kill()
    assert all(cli("call", "pay", '{"n": 2}', "-c", config).returncode for config in (embedded, shared))
    assert move(tmp_path, url).exit_code == 0
    assert "possible_duplicate" in cli("call", "pay", "--json", "-c", shared).stdout
    assert len(backend.seen) == 1


async def test_a_gateway_without_a_listener_stops_the_move_too(tmp_path, backend, url):
    async with Gateway.from_config(write_config(tmp_path, config_for(backend.url, *TOOLS))) as gateway:
        await gateway.call("pay")
        config = write_config(tmp_path, section_for(url, tmp_path), "moving.yaml")
        assert "A gateway is using" in (await asyncio.to_thread(cli, "store", "move", "-c", config)).stderr
        assert (await gateway.call("pay", {"n": 2})).ok


def test_a_ledger_of_the_first_version_moves_and_is_then_migrated(tmp_path, url):
    first = [[statement.replace('"user"', "user") for statement in MIGRATIONS[0]]]
    run(
        Store(tmp_path / ".reach"), lambda c: c.execute("INSERT INTO owners VALUES ('a', 1)"), first, "ledger"
    )
    assert move(tmp_path, url).exit_code == 0
    query = "SELECT id, session, (SELECT count(user) FROM calls) FROM owners"
    shared = Store(tmp_path, lambda: url)
    assert run(shared, lambda c: c.execute(query).fetchall(), MIGRATIONS, "ledger") == [("a", 0, 0)]
    with pytest.raises(StoreUnavailable, match="was moved"):
        run(Store(tmp_path / ".reach"), note("a", 1, b""))
