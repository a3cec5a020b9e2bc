"""Nodes that reach PostgreSQL through PgBouncer."""

import asyncio
from contextlib import suppress

import psycopg
import pytest

from agent_reach import Gateway
from agent_reach.store.database import StoreUnavailable
from agent_reach.store.store import Store

from support.backend import Gate, eventually
from support.gateways import tool
from support.servers import Pooler
from support.stores import node_config

PAY = tool("pay", "POST", "/pay", effect="write")


async def test_in_session_mode_no_node_takes_another_for_dead(tmp_path, backend, postgres):
    backend.script("/pay", gate := Gate())
    with Pooler(postgres.new_database()) as pooler:
        a, b = (Gateway.from_config(node_config(tmp_path, n, pooler.url, backend, PAY)) for n in "ab")
        async with a, b:
            running = asyncio.create_task(a.call("pay"))
            await eventually(lambda: backend.seen)
            twin = await b.call("pay")
            gate.open()
            assert (await running).ok and "is still running" in twin.error.message


async def test_transaction_mode_is_refused(tmp_path, backend, postgres):
    with Pooler(postgres.new_database(), "transaction") as pooler:
        gateway = Gateway.from_config(node_config(tmp_path, "a", pooler.url, backend, PAY))
        with pytest.raises(StoreUnavailable, match="session mode"):
            async with gateway:
                pass


async def test_a_full_pool_is_named_and_outlasted(tmp_path, postgres):
    with Pooler(postgres.new_database(), size=1) as pooler:
        database = Store(tmp_path, lambda: pooler.url).database("things", [["CREATE TABLE t (a INTEGER)"]])
        with psycopg.connect(pooler.url) as other:
            other.execute("SELECT 1")
            with pytest.raises(StoreUnavailable, match="enlarge its pool"):
                await database.read(lambda connection: None)
        while True:
            with suppress(StoreUnavailable):
                assert await database.write(lambda c: c.execute("INSERT INTO t VALUES (1)").rowcount) == 1
                break
        await database.close()
