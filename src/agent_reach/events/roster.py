"""The subscribers of all processes that share the store."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import json

from ..store.database import Connection
from ..store.store import Store

MIGRATIONS = [
    [
        """CREATE TABLE subscribers (
            name TEXT NOT NULL, owner TEXT NOT NULL, kind TEXT NOT NULL, patterns TEXT NOT NULL,
            listens_until REAL NOT NULL, seen REAL NOT NULL, since REAL NOT NULL, PRIMARY KEY (name, owner)
        )"""
    ]
]

_patterns = json.Decoder(tuple[str, ...]).decode


class Entry(NamedTuple):
    name: str
    owner: str  # the process, for a subscription that ends with it
    kind: str
    patterns: tuple[str, ...]
    listens_until: float  # other processes add deliveries for it until then
    seen: float
    since: float


class Roster:
    """Any method that waits may raise `StoreUnavailable`."""

    def __init__(self, store: Store) -> None:
        self._database = store.database("events", MIGRATIONS)
        self.exists = self._database.exists
        self.close = self._database.close

    async def enter(self, entries: Sequence[Entry]) -> None:
        """One that is already there keeps its `since`."""

        def enter(connection: Connection) -> None:
            connection.executemany(
                "DELETE FROM subscribers WHERE name = ? AND owner != ? AND listens_until < ?",
                [(entry.name, entry.owner, entry.seen) for entry in entries],
            )
            connection.executemany(
                """INSERT INTO subscribers VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (name, owner) DO UPDATE
                SET kind = excluded.kind, patterns = excluded.patterns,
                    listens_until = excluded.listens_until, seen = excluded.seen""",
                [(*entry[:3], json.encode(entry.patterns).decode(), *entry[4:]) for entry in entries],
            )

        await self._database.write(enter)

    async def entries(self, listening_at: float = -1.0) -> list[Entry]:
        """By default, also those that no longer listen."""
        if not self.exists():
            return []
        query = f"SELECT {', '.join(Entry._fields)} FROM subscribers WHERE listens_until > ? ORDER BY seen"
        rows = await self._database.read(lambda db: db.execute(query, (listening_at,)).fetchall())
        return [Entry(*row)._replace(patterns=_patterns(row[3])) for row in rows]

    async def forget(self, entry: Entry) -> None:
        delete = "DELETE FROM subscribers WHERE name = ? AND seen <= ?"
        await self._database.write(lambda db: db.execute(delete, (entry.name, entry.seen)).rowcount)
