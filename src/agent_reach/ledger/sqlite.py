"""The ledger's rows in SQLite."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

from ..store.database import Connection, StoreUnavailable
from ..store.presence import Presence
from ..store.store import Store
from .row import NEVER, Row, State

# Not `NOT IN`, for which SQLite would build a table at every row.
_UNFINISHED = "state != 'succeeded' AND state != 'failed' AND state != 'released'"

# Never edit a migration that has been released: add one.
MIGRATIONS = [
    [
        """CREATE TABLE calls (
            seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, caller TEXT NOT NULL, user TEXT,
            tool TEXT NOT NULL, backend TEXT NOT NULL, effect TEXT NOT NULL, declared INTEGER NOT NULL,
            on_repeat TEXT NOT NULL, revision TEXT NOT NULL, fingerprint BLOB NOT NULL, twin BLOB NOT NULL,
            looks_for_twin INTEGER NOT NULL, created REAL NOT NULL, state TEXT NOT NULL,
            version INTEGER NOT NULL, epoch INTEGER NOT NULL, owner TEXT NOT NULL, key BLOB,
            due REAL NOT NULL, undelivered INTEGER NOT NULL, approved INTEGER NOT NULL,
            side_effect TEXT NOT NULL, guards_until REAL NOT NULL, updated REAL NOT NULL,
            events BLOB NOT NULL, arguments BLOB NOT NULL, answer BLOB,
            caller_grant TEXT NOT NULL, sealed BLOB
        )""",
        "CREATE UNIQUE INDEX calls_by_key ON calls (key) WHERE key IS NOT NULL",
        # Nearly every `confirm` row guards, so that index needn't change with a row's state.
        "CREATE INDEX confirm_twins ON calls (twin) WHERE on_repeat = 'confirm'",
        "CREATE INDEX other_twins ON calls (twin) WHERE on_repeat != 'confirm' AND guards_until > 0",
        "CREATE INDEX unfinished_calls ON calls (state, due) "
        "WHERE state != 'succeeded' AND state != 'failed' AND state != 'released'",
        "CREATE TABLE owners (id TEXT PRIMARY KEY, replied_until REAL NOT NULL)",
    ],
]
_TWIN_INDEXES = ("on_repeat = 'confirm'", "on_repeat != 'confirm' AND guards_until > 0")
_GUARDED = " OR ".join(
    f"EXISTS (SELECT 1 FROM calls WHERE twin = NEW.twin AND {index} AND guards_until > NEW.created)"
    for index in _TWIN_INDEXES
)
# A trigger sees the rows that the same statement has just inserted, which a WHERE clause would not.
_TWIN_GUARD = f"""CREATE TEMP TRIGGER twin_guard BEFORE INSERT ON calls
    WHEN NEW.looks_for_twin AND ({_GUARDED}) BEGIN SELECT RAISE(IGNORE); END"""

_FIELDS = Row.__struct_fields__
_CHANGING = _FIELDS[_FIELDS.index("state") :]
_all_values, _changed_values = attrgetter(*_FIELDS), attrgetter("id", *_CHANGING)
_ROWS_PER_STATEMENT = 64
_ROWS_PER_SWEEP = 500
_LAST_ROWS_OF_AN_OWNER = 20_000


class SqliteLedger:
    def __init__(self, state_dir: Path) -> None:
        self._database = Store(state_dir).database("ledger", MIGRATIONS, setup=[_TWIN_GUARD])
        self._presence = Presence(state_dir.absolute() / "owners")
        self.owner = self._presence.id
        self._joined = False

    @property
    def working(self) -> bool:
        return self._database.working

    def exists(self) -> bool:
        return self._database.exists()

    def insert(self, row: Row) -> Awaitable[bool]:
        return self._database.submit(self._insert_all, row)

    def swap(self, row: Row) -> Awaitable[bool]:
        return self._database.submit(self._swap_all, row)

    def _insert_all(self, connection: Connection, rows: list[Row]) -> list[bool]:
        others = self._join(connection, rows[0].created)
        if (
            others
            and any(row.looks_for_twin for row in rows)
            and not all(map(self._presence.is_alive, others))
        ):
            return [
                not row.looks_for_twin and _apply(connection, _insert, _all_values, [row])[0] for row in rows
            ]
        return _apply(connection, _insert, _all_values, rows)

    def _swap_all(self, connection: Connection, rows: list[Row]) -> list[bool]:
        if any(row.state == "claimed" for row in rows):
            self._join(connection, rows[0].updated)
        return _apply(connection, _update, _changed_values, rows)

    def _join(self, connection: Connection, now: float) -> list[str]:
        """Registers this process in the transaction that gives it a row. Gives the other owners."""
        owners: list[str] = (
            connection.execute("SELECT group_concat(id) FROM owners").fetchone()[0] or ""
        ).split(",")
        if self.owner not in owners:
            self._presence.hold()
            connection.execute("INSERT INTO owners VALUES (?, ?)", (self.owner, now))
            self._joined = True
        return [owner for owner in owners if owner and owner != self.owner]

    async def _rows(self, condition: str, *parameters: Any) -> list[Row]:
        return await self._database.read(lambda connection: _select(connection, condition, *parameters))

    async def get(self, id: str) -> Row | None:
        return next(iter(await self._rows("id = ?", id)), None)

    async def by_key(self, key: bytes) -> Row | None:
        return next(iter(await self._rows("key = ?", key)), None)

    async def free_key(self, row: Row) -> None:
        free = "UPDATE calls SET key = NULL WHERE id = ?"
        await self._database.write(lambda connection: connection.execute(free, (row.id,)).rowcount)

    async def twins(self, twin: bytes, now: float) -> list[Row]:
        guarding = " UNION ".join(
            f"SELECT seq FROM calls WHERE twin = ?1 AND {index} AND guards_until > ?2"
            for index in _TWIN_INDEXES
        )
        return await self._rows(f"seq IN ({guarding}) ORDER BY guards_until DESC LIMIT 50", twin, now)

    async def wrote_since(self, row: Row) -> bool:
        later = "seq > (SELECT seq FROM calls WHERE id = ?) AND caller = ? AND user IS ? AND backend = ?"
        sent = "effect != 'read' AND (state = 'sent' OR side_effect != 'none')"
        return bool(
            await self._rows(f"{later} AND {sent} LIMIT 1", row.id, row.caller, row.user, row.backend)
        )

    async def overdue(self, states: Sequence[State], now: float) -> list[Row]:
        return await self._rows(f"{_in(states)} AND due <= ? LIMIT {_ROWS_PER_SWEEP}", *states, now)

    async def newest(
        self, states: Sequence[State], tool: str | None, before: str | None, limit: int
    ) -> list[Row]:
        conditions = f"{_in(states) if states else 1} AND id < ? AND (? IS NULL OR tool = ?)"
        order = "ORDER BY +id DESC" if _UNFINISHED in conditions else "ORDER BY id DESC"
        return await self._rows(f"{conditions} {order} LIMIT ?", *states, before or "~", tool, tool, limit)

    async def mark_replied(self, until: float) -> None:
        update = "UPDATE owners SET replied_until = ? WHERE id = ?"
        await self._database.write(
            lambda connection: connection.execute(update, (until, self.owner)).rowcount
        )

    async def orphans(self) -> dict[str, list[Row]]:
        running = f"{_UNFINISHED} AND state IN ('claimed', 'sent') AND owner = ?"
        unreplied = (
            f"seq > (SELECT max(seq) FROM calls) - {_LAST_ROWS_OF_AN_OWNER} AND owner = ? AND updated >= ? "
            "AND state IN ('succeeded', 'failed') AND NOT undelivered"
        )

        def find(connection: Connection) -> dict[str, list[Row]]:
            return {
                owner: _select(connection, running, owner)
                + _select(connection, unreplied, owner, replied_until)
                for owner, replied_until in connection.execute("SELECT * FROM owners").fetchall()
                if not self._presence.is_alive(owner)
            }

        return await self._database.read(find)

    async def forget_owner(self, owner: str) -> None:
        def forget(connection: Connection) -> None:
            connection.execute("DELETE FROM owners WHERE id = ?", (owner,))
            if owner != self.owner:
                self._presence.forget(owner)

        await self._database.write(forget)

    async def expire(self, before: float) -> bool:
        # Ids start with the time, so their index finds the old rows.
        old = f"""SELECT seq FROM calls WHERE id < :id AND updated < :before AND guards_until < {NEVER} AND (
            state IN ('succeeded', 'failed', 'released')
            OR state = 'unknown' AND (NOT declared OR effect = 'idempotent')
        ) LIMIT {_ROWS_PER_SWEEP}"""
        bounds = {"id": f"{max(int(before * 1000), 0):012x}", "before": before}
        if not await self._database.read(lambda connection: connection.execute(old, bounds).fetchone()):
            return False
        delete = f"DELETE FROM calls WHERE seq IN ({old})"
        deleted = await self._database.write(lambda connection: connection.execute(delete, bounds).rowcount)
        return deleted == _ROWS_PER_SWEEP

    async def close(self, *, idle: bool) -> None:
        if self._joined and idle:
            with suppress(StoreUnavailable):
                await self.forget_owner(self.owner)
        await self._database.close()
        self._presence.release()


def _in(states: Sequence[State]) -> str:
    """SQLite uses a partial index only if the query repeats its condition."""
    unfinished = not any(repr(state) in _UNFINISHED for state in states)
    return f"{_UNFINISHED if unfinished else 1} AND state IN ({', '.join('?' * len(states))})"


def _select(connection: Connection, condition: str, *parameters: Any) -> list[Row]:
    found = connection.execute(f"SELECT {', '.join(_FIELDS)} FROM calls WHERE {condition}", parameters)
    return [Row(**dict(zip(_FIELDS, values, strict=True))) for values in found]


def _apply(
    connection: Connection,
    statement: Callable[[int], str],
    values: Callable[[Row], Any],
    rows: list[Row],
) -> list[bool]:
    """Which rows took effect. Many go in one statement, since each costs a turn at the interpreter lock."""
    results = []
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        part = rows[start : start + _ROWS_PER_STATEMENT]
        if len(part) > 1:
            connection.execute("SAVEPOINT together")
            together = connection.execute(statement(len(part)), list(chain.from_iterable(map(values, part))))
            if together.rowcount == len(part):
                results += [True] * len(part)
                continue
            connection.execute("ROLLBACK TO together")  # the count doesn't say which rows failed
        results += [connection.execute(statement(1), values(row)).rowcount == 1 for row in part]
    return results


def _placeholders(rows: int, columns: int) -> str:
    return ", ".join([f"({', '.join('?' * columns)})"] * rows)


@cache
def _insert(rows: int) -> str:
    values = _placeholders(rows, len(_FIELDS))
    return f"INSERT INTO calls ({', '.join(_FIELDS)}) VALUES {values} ON CONFLICT DO NOTHING"


@cache
def _update(rows: int) -> str:
    column = {name: f"new.column{number}" for number, name in enumerate(_CHANGING, 2)}
    return (
        f"UPDATE calls SET {', '.join(f'{name} = {value}' for name, value in column.items())} "
        f"FROM (VALUES {_placeholders(rows, 1 + len(_CHANGING))}) AS new "
        f"WHERE calls.id = new.column1 AND calls.version = {column['version']} - 1"
    )
