"""SQLite off the event loop: synced, committed in groups, and safe for several processes."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ..core.state import make_state_dir
from .worker import Worker

log = logging.getLogger("agent_reach")

T = TypeVar("T")
# Does one kind of write for many items at once, and gives each its result.
Batch = Callable[[sqlite3.Connection, list[Any]], Sequence[Any]]
_Queue = dict[Batch, tuple[list[Any], list[asyncio.Future[Any]]]]

_LOCK_WAIT_S = 3
_QUIET_TURNS = 6  # of the event loop: about as many as a request takes to get here
_MAX_GATHER_S = 0.003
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


class StoreUnavailable(Exception):
    """The store is locked, full or unreadable. A write that raises this may still have been committed."""


class Database:
    """`migrations[n]` holds the statements that take the file from version n to n + 1.

    It opens on first use, and again after a failure, so a store that comes back needs no restart.
    """

    def __init__(self, path: Path, migrations: Sequence[Sequence[str]], setup: Sequence[str] = ()) -> None:
        self.path = path
        self.working = True
        self._migrations = migrations
        self._setup = setup
        self._writing = Worker("store-writer")
        self._reading = Worker("store-reader")
        self._writer: sqlite3.Connection | None = None
        self._reader: sqlite3.Connection | None = None
        self._queue: _Queue = {}
        self._submitted = 0
        self._committer: asyncio.Task[None] | None = None

    def submit(self, batch: Batch, item: Any) -> asyncio.Future[Any]:
        """Done once the item is on disk. All that arrives during one commit shares the next."""
        if self._committer is None:
            self._committer = asyncio.create_task(self._commit_queued())
        if batch not in self._queue:
            self._queue[batch] = ([], [])
        items, futures = self._queue[batch]
        items.append(item)
        self._submitted += 1
        futures.append(self._committer.get_loop().create_future())
        return futures[-1]

    async def write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        result: T = await self.submit(_each, work)
        return result

    async def read(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Sees all that was committed before, and never waits for a writer."""
        return await self._reading.run(partial(self._read, work))

    async def _commit_queued(self) -> None:
        try:
            while self._queue:
                await self._gather()
                queue, self._queue = self._queue, {}
                futures = [future for _, futures in queue.values() for future in futures]
                try:
                    results = await self._writing.run(partial(self._commit, queue))
                    self.working = True
                except Exception as error:
                    if self.working:
                        log.error("The store refuses writes: %s", error)
                    self.working = False
                    for future in futures:
                        if not future.done():
                            future.set_exception(error)
                    continue
                for future, result in zip(futures, results, strict=True):
                    if not future.done():
                        future.set_result(result)
        finally:
            self._committer = None

    async def _gather(self) -> None:
        """Lets the calls that are already on their way join in. A commit costs as much as ten rows."""
        quiet_turns, size, give_up = 0, self._submitted, time.monotonic() + _MAX_GATHER_S
        while quiet_turns < _QUIET_TURNS and time.monotonic() < give_up:
            await asyncio.sleep(0)
            quiet_turns, size = quiet_turns + 1 if size == self._submitted else 0, self._submitted

    def _commit(self, queue: _Queue) -> list[Any]:
        try:
            connection = self._writer = self._writer or self._open_writer()
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                return [result for batch, (items, _) in queue.items() for result in batch(connection, items)]
        except (sqlite3.Error, OSError) as error:
            raise StoreUnavailable(f"{self.path.name}: {error}") from None

    def _read(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            self._reader = self._reader or self._open()
            return work(self._reader)
        except (sqlite3.Error, OSError) as error:
            raise StoreUnavailable(f"{self.path.name}: {error}") from None

    def _open_writer(self) -> sqlite3.Connection:
        connection = self._open()
        for statement in self._setup:
            connection.execute(statement)
        return connection

    def _open(self) -> sqlite3.Connection:
        if not self.path.exists():  # touching it later would drop this process's locks
            make_state_dir(self.path.parent)
            self.path.touch(0o600)
        connection = sqlite3.connect(self.path, _LOCK_WAIT_S, isolation_level=None, cached_statements=512)
        try:
            _configure(connection)
            if _version(connection) != len(self._migrations):
                self._migrate(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _migrate(self, connection: sqlite3.Connection) -> None:
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            version = _version(connection)  # again: another process may have just done it
            if version > len(self._migrations):
                raise StoreUnavailable(
                    f"{self.path.name} was written by a newer Agent-Reach. Upgrade this one"
                )
            for migration in self._migrations[version:]:
                for statement in migration:
                    connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {len(self._migrations)}")

    async def close(self) -> None:
        if self._committer:
            await self._committer
        for thread, connection in ((self._reading, self._reader), (self._writing, self._writer)):
            if connection:
                with suppress(sqlite3.Error):
                    await thread.run(connection.close)
            thread.stop()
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


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _each(connection: sqlite3.Connection, works: list[Callable[[sqlite3.Connection], Any]]) -> list[Any]:
    return [work(connection) for work in works]
