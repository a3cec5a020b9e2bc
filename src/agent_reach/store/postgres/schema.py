"""A named database as a schema in PostgreSQL."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import inf
from typing import TypeVar

import psycopg

from ..database import Connection, InDoubt, Migrations, pending
from .pool import Pool, lock_number
from .session import Session, describe, schema_of

T = TypeVar("T")

_WRITE_PATIENCE_S = 10
_READ_PATIENCE_S = 60


def begin(session: Session, name: str) -> None:
    """Each later statement sees all that the lock's earlier holders have committed."""
    session.wire.execute(f"BEGIN; SELECT pg_advisory_xact_lock({lock_number(f'write {name}')})")


def version_in(session: Session, name: str) -> int:
    """Not `to_regclass`, whose cache may not yet know what another node has just made."""
    exists = "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = '_version'"
    if not session.execute(exists, [f"reach_{name}"]).fetchone():
        return 0
    return int(session.execute(f"SELECT number FROM {schema_of(name)}._version").fetchone()[0])


def create(session: Session, name: str) -> None:
    """`IF NOT EXISTS` would need the right to create a schema, even if an administrator has made it."""
    if not session.execute("SELECT 1 FROM pg_namespace WHERE nspname = ?", [f"reach_{name}"]).fetchone():
        session.execute(f"CREATE SCHEMA {schema_of(name)}")
    session.execute(f"CREATE TABLE {schema_of(name)}._version AS SELECT 0 AS number, NULL::text AS moved")


class Schema:
    def __init__(
        self, pool: Pool, name: str, migrations: Migrations, serial: bool, setup: Sequence[str]
    ) -> None:
        self._pool = pool
        self._name = name
        self._migrations = migrations
        self._serial = serial
        self._setup = setup

    def exists(self) -> bool:
        return True

    def write(self, work: Callable[[Connection], T]) -> T:
        with self._session(_WRITE_PATIENCE_S) as session:
            if self._name not in session.prepared:
                for statement in self._setup:
                    session.wire.execute(statement)
                session.prepared.add(self._name)
            if not self._serial:
                with committing():
                    return work(session)
            begin(session, self._name)
            result = work(session)
            with committing():
                session.wire.commit()
            return result

    def read(self, work: Callable[[Connection], T]) -> T:
        with self._session(_READ_PATIENCE_S) as session:
            return work(session)

    def open(self) -> None:
        """Once for a process, which so goes on beside a newer version that migrates the schema later."""
        if (version := (self._name, len(self._migrations))) not in self._pool.current:
            with self._pool.session(self._name, inf) as session:
                self._migrate(session)
            self._pool.current.add(version)

    @contextmanager
    def _session(self, patience_s: float) -> Iterator[Session]:
        self.open()
        with self._pool.session(self._name, patience_s) as session:
            session.enter(self._name)
            yield session

    def _migrate(self, session: Session) -> None:
        if version_in(session, self._name) == len(self._migrations):
            return
        session.enter(self._name)
        begin(session, self._name)
        if not (version := version_in(session, self._name)):  # again: another node may have just done it
            create(session, self._name)
        for statement in pending(f"The schema reach_{self._name}", self._migrations, version):
            session.execute(statement)
        session.execute("UPDATE _version SET number = ?", [len(self._migrations)])
        session.wire.commit()

    def close(self) -> None:
        self._pool.close()


@contextmanager
def committing() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        if error.diag.severity_nonlocalized == "ERROR":  # the server's own refusal
            raise
        raise InDoubt(f"{describe(error)}; the change may have been stored") from None
