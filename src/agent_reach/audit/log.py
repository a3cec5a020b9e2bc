"""The audit log. An action is entered before it is taken, so none can happen without an entry."""

import getpass
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import astuple

from ..core.clock import timestamp
from ..core.response import InvocationResponse
from ..store.database import Connection, StoreUnavailable
from ..store.store import Store

# Where the action in hand comes from, set by the interface that took it. Unset, it is this machine's user.
origin: ContextVar[str | None] = ContextVar("origin", default=None)

_MAX_TEXT = 2_000
_MIGRATIONS = [
    [
        """CREATE TABLE entries (
            id INTEGER PRIMARY KEY AUTOINCREMENT, at TEXT NOT NULL, action TEXT NOT NULL,
            target TEXT NOT NULL, actor TEXT NOT NULL, origin TEXT NOT NULL, detail TEXT NOT NULL,
            outcome TEXT NOT NULL
        )"""
    ]
]


class AuditEntry(Struct):
    id: int
    at: str
    action: str
    target: str
    by: str  # the name that the operator gave, which nothing verifies
    origin: str
    detail: str
    outcome: str  # "done", the code of a refusal, or "started" if the end is not known

    def ends_with(self, response: object) -> None:
        """A bare answer is a refusal; anything else is what the action gave."""
        if type(response) is InvocationResponse and response.error:
            self.outcome = response.error.code


class AuditQuery(Struct, kw_only=True, forbid_unknown_fields=True):
    action: str = ""  # its start: `key` finds `key.create`
    target: str | None = None
    before: Annotated[int, Meta(ge=0, le=2**62)] = 2**62
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50


class AuditLog:
    def __init__(self, store: Store) -> None:
        self._database = store.database("audit", _MIGRATIONS, serial=False)

    @asynccontextmanager
    async def action(
        self, action: str, target: str = "", *, by: str = "", detail: str = ""
    ) -> AsyncIterator[AuditEntry]:
        """Raises `StoreUnavailable`, and runs nothing, if the entry can't be stored. Never pass a secret."""
        source, at = origin.get() or _local_user(), timestamp(time.time())
        entry = AuditEntry(0, at, action, target[:_MAX_TEXT], by, source, detail[:_MAX_TEXT], "started")
        insert = """INSERT INTO entries (at, action, target, actor, origin, detail, outcome)
            VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING id"""
        entry.id = await self._database.write(
            lambda connection: connection.execute(insert, astuple(entry)[1:]).fetchall()[0][0]
        )
        entry.outcome = "done"
        try:
            yield entry
        except Exception:
            entry.outcome = "failed"
            await self._finish(entry)
            raise
        await self._finish(entry)

    async def _finish(self, entry: AuditEntry) -> None:
        update, values = "UPDATE entries SET outcome = ? WHERE id = ?", (entry.outcome, entry.id)
        with suppress(StoreUnavailable):  # the action was taken, and its entry says that it started
            await self._database.write(lambda connection: connection.execute(update, values).rowcount)

    async def newest(self, query: AuditQuery) -> list[AuditEntry]:
        def select(connection: Connection) -> list[AuditEntry]:
            found = connection.execute(
                "SELECT * FROM entries WHERE substr(action, 1, length(?1)) = ?1 "
                "AND (?2 IS NULL OR target = ?2) AND id < ?3 ORDER BY id DESC LIMIT ?4",
                astuple(query),
            )
            return [AuditEntry(*values) for values in found]

        return await self._database.read(select) if self._database.exists() else []

    async def close(self) -> None:
        await self._database.close()


@asynccontextmanager
async def audited(store: Store, action: str, target: str, detail: str = "") -> AsyncIterator[None]:
    """For a command that changes the store without opening a gateway."""
    log = AuditLog(store)
    try:
        async with log.action(action, target, detail=detail):
            yield
    finally:
        await log.close()


@cache
def _local_user() -> str:
    try:
        return f"local user {getpass.getuser()}"
    except (KeyError, OSError):  # a container's user may have no name
        return "local user"
