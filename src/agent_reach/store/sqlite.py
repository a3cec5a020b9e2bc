"""A named database as a SQLite file."""

import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ..core.state import MOVED_FILE, make_state_dir
from .database import Connection, Migrations, StoreUnavailable, pending

T = TypeVar("T")

_LOCK_WAIT_S = 3
_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",  # without it, macOS only hands the data to the drive
    "temp_store = MEMORY",
    "cache_size = -16000",
    "wal_autocheckpoint = 8000",
    "journal_size_limit = 67108864",
)

# sqlite3 raises and discards two errors for each value of these types that has no adapter, which
# was a fifth of a commit's cost. These adapters bind what it would have bound anyway.
for _kind, _same in ((bytes, bytearray), (bool, int), (type(None), lambda _: None)):
    sqlite3.adapters.setdefault((_kind, sqlite3.PrepareProtocol), _same)


class SqliteFile:
    def __init__(self, path: Path, migrations: Migrations, setup: Sequence[str]) -> None:
        self._path = path
        self._migrations = migrations
        self._setup = setup
        self._writer: sqlite3.Connection | None = None
        self._reader: sqlite3.Connection | None = None

    def exists(self) -> bool:
        return self._path.exists()

    def write(self, work: Callable[[Connection], T]) -> T:
        try:
            connection = self._writer = self._writer or self._open(self._setup)
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                return work(connection)
        except (sqlite3.Error, OSError) as error:
            raise StoreUnavailable(f"{self._path.name}: {error}") from None

    def read(self, work: Callable[[Connection], T]) -> T:
        try:
            self._reader = self._reader or self._open(())
            return work(self._reader)
        except (sqlite3.Error, OSError) as error:
            raise StoreUnavailable(f"{self._path.name}: {error}") from None

    def _open(self, setup: Sequence[str]) -> sqlite3.Connection:
        if (self._path.parent / MOVED_FILE).exists():
            raise StoreUnavailable("the state folder was moved into PostgreSQL. Name that in store.database")
        if not self._path.exists():  # touching it later would drop this process's locks
            make_state_dir(self._path.parent)
            self._path.touch(0o600)
        connection = sqlite3.connect(
            self._path,
            timeout=_LOCK_WAIT_S,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )
        try:
            _configure(connection)
            if version_of(connection) != len(self._migrations):
                self._migrate(connection)
            for statement in setup:
                connection.execute(statement)
        except BaseException:
            connection.close()
            raise
        return connection

    def _migrate(self, connection: sqlite3.Connection) -> None:
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            version = version_of(connection)  # again: another process may have just done it
            for statement in pending(self._path.name, self._migrations, version):
                connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {len(self._migrations)}")

    def close(self) -> None:
        for connection in filter(None, (self._reader, self._writer)):
            with suppress(sqlite3.Error):
                connection.close()
        self._reader = self._writer = None


def _configure(connection: sqlite3.Connection) -> None:
    """Switching to WAL doesn't wait for a lock, so processes that start together must try again."""
    give_up = time.monotonic() + _LOCK_WAIT_S
    while True:
        try:
            for pragma in _PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                raise
            time.sleep(0.01)


def version_of(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])
