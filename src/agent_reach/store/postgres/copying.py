"""Copies SQLite databases into PostgreSQL: all of them or none, each checked against its source."""

import sqlite3
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from math import inf
from typing import Any

from ..database import StoreUnavailable
from ..sqlite import version_of
from .pool import Pool
from .schema import begin, committing, create, version_in
from .session import Session

_OBJECTS = "SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL AND name NOT LIKE 'sqlite_%'"
_COUNTERS = """SELECT column_name::text FROM information_schema.columns
    WHERE table_schema = ? AND table_name = ? AND is_identity = 'YES'"""


def copy_all(pool: Pool, sources: dict[str, sqlite3.Connection], move_id: str) -> dict[str, int | None]:
    """The rows copied of each, or None for one that this same move has brought before.

    A source's own definitions make its tables, so any named database moves, at the version that it has.
    """
    with pool.session("", inf) as session:
        for name in sorted(sources):
            begin(session, name)
        counts = {name: _copy(session, name, source, move_id) for name, source in sources.items()}
        with committing():
            session.wire.commit()
        return counts


def _copy(session: Session, name: str, source: sqlite3.Connection, move_id: str) -> int | None:
    session.enter(name)
    if version_in(session, name):
        if session.execute("SELECT moved FROM _version").fetchone()[0] == move_id:
            return None
        _drop_if_empty(session, name)
    create(session, name)
    session.execute("UPDATE _version SET number = ?, moved = ?", (version_of(source), move_id))
    count = 0
    for kind, table, definition in source.execute(f"{_OBJECTS} ORDER BY type != 'table', rowid").fetchall():
        session.execute(definition)
        if kind == "table":
            count += _copy_table(session, name, source, table)
    return count


def _drop_if_empty(session: Session, name: str) -> None:
    """Any command that has seen the new config may have made the tables."""
    listed = session.execute("SELECT tablename::text FROM pg_tables WHERE schemaname = ?", [f"reach_{name}"])
    for (table,) in listed.fetchall():
        session.execute(f'LOCK TABLE "{table}"')
        if table != "_version" and session.execute(f'SELECT 1 FROM "{table}" LIMIT 1').fetchone():
            raise StoreUnavailable(
                f"The table reach_{name}.{table} holds rows already, and two histories can't be merged. "
                "Name an empty database in store.database"
            )
        session.execute(f'DROP TABLE "{table}"')


def _copy_table(session: Session, name: str, source: sqlite3.Connection, table: str) -> int:
    everything = f'SELECT * FROM "{table}"'
    with session.wire.cursor().copy(f'COPY "{table}" FROM STDIN') as copy:

        def sent() -> Iterator[Any]:
            for row in source.execute(everything):
                copy.write_row(row)
                yield row

        expected = _summary(sent())
    if _summary(_rows(session, everything)) != expected:
        raise StoreUnavailable(f"The table {table} of {name}.db did not arrive as it is")
    for (column,) in session.execute(_COUNTERS, (f"reach_{name}", table)).fetchall():
        go_on = f'SELECT setval(pg_get_serial_sequence(?, ?), max("{column}")) FROM "{table}"'
        session.execute(go_on, (f'"{table}"', column))
    session.execute(f'ANALYZE "{table}"')
    return expected[0]


def _rows(session: Session, query: str) -> Iterator[Any]:
    session.wire.execute(f"DECLARE arrived NO SCROLL CURSOR FOR {query}", prepare=False)
    while rows := session.wire.execute("FETCH 1000 FROM arrived", prepare=False).fetchall():
        yield from rows
    session.wire.execute("CLOSE arrived", prepare=False)


def _summary(rows: Iterable[Any]) -> tuple[int, int]:
    """Their number, and a hash of their values that doesn't depend on their order."""
    count = total = 0
    for row in rows:
        count += 1
        total += int.from_bytes(blake2b(repr(row).encode(), digest_size=16).digest())
    return count, total
