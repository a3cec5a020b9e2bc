"""Where a gateway keeps its state: SQLite files in the state folder, or one PostgreSQL for many nodes."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from .database import Database, Engine, Migrations, StoreUnavailable, Unfit
from .lock import exclusively, take_file
from .sqlite import SqliteFile

if TYPE_CHECKING:
    from .postgres.pool import Pool
    from .postgres.schema import Schema


class Store:
    """`config.store` is the one to use. Making it, or a database of it, does no I/O.

    `url` is asked for each new connection, so a password can change without a restart.
    """

    def __init__(self, folder: Path, url: Callable[[], str] | None = None) -> None:
        self.folder = folder
        self.shared = url is not None  # with other machines, so files and their locks say nothing
        self.pool: Pool | None = None
        self._schemas: dict[str, Schema] = {}
        # The time that all nodes agree on. Leases and due times are read from it.
        self.now: Callable[[], float] = time.time
        if url:
            from .postgres import pool

            self.pool = pool.Pool(url)
            self.now = self.pool.now

    def database(
        self, name: str, migrations: Migrations, *, serial: bool = True, setup: Sequence[str] = ()
    ) -> Database:
        """Its writes are transactions that run one at a time, across all processes and nodes.

        Without `serial`, PostgreSQL commits each statement alone and no node waits for another.
        `setup` runs on each connection that writes, and is in the SQL of this store's engine.
        """
        return Database(self.engine(name, migrations, serial=serial, setup=setup))

    def engine(
        self, name: str, migrations: Migrations, *, serial: bool = True, setup: Sequence[str] = ()
    ) -> Engine:
        """A database for code that may block."""
        if self.pool is None:
            return SqliteFile(self.folder / f"{name}.db", migrations, setup)
        from .postgres.schema import Schema

        self._schemas[name] = schema = Schema(self.pool, name, migrations, serial, setup)
        return schema

    def open_all(self) -> None:
        """Migrates now, so that a node which could never write doesn't start. It blocks. Raises `Unfit`."""
        try:
            for schema in list(self._schemas.values()):
                schema.open()
        except Unfit:
            raise
        except StoreUnavailable:  # each is opened when it is first used
            pass

    def locked(self, name: str, wait_s: float) -> AbstractAsyncContextManager[None]:
        """A lock among all processes and nodes, for under a minute's work. Raises `StoreUnavailable`."""
        take = partial(self.pool.take_lock, name) if self.pool else partial(take_file, self.folder, name)
        return exclusively(take, name, wait_s)
