"""One connection to PostgreSQL, which takes and gives the values that SQLite does, and never hangs."""

import re
from collections.abc import Callable, Generator, Iterable
from time import monotonic
from typing import Any, TypeVar

import psycopg
from psycopg.abc import Buffer, PQGen
from psycopg.adapt import AdaptersMap, Dumper, Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import TupleRow

from ..database import Cursor, StoreUnavailable, Unfit
from .dialect import escaped, translate, unescaped

T = TypeVar("T")

APPLICATION = "agent-reach"
SILENCE_S = 1  # after each such time without a word from the server, the pool looks into why

_DEFAULTS = {
    "connect_timeout": 2,
    "target_session_attrs": "read-write",
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "keepalives_count": 3,
}
# Plans are kept, and one that was made while a table was empty must not scan it once it is full.
_SETTINGS = """SET default_transaction_isolation = 'read committed'; SET lock_timeout = '8s';
    SET idle_in_transaction_session_timeout = '30s'; SET extra_float_digits = 3; SET jit = off;
    SET enable_seqscan = off; SET idle_session_timeout = 0;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'"""
# A pooler makes up the number that a client is told at the start. One in session mode resets the mark.
_IDENTIFY = "SELECT pg_backend_pid(), current_setting('agent_reach.taken', true)"
_MARK = "SET agent_reach.taken = yes"
_ADDRESS = re.compile(r"^.*(connection to server .*? failed|connection failed): (FATAL: +)?")


class _TextDumper(Dumper):
    oid = psycopg.postgres.types["text"].oid

    def dump(self, obj: str) -> bytes:
        return escaped(obj).encode()


class _FlagDumper(Dumper):
    oid = psycopg.postgres.types["int8"].oid

    def dump(self, obj: bool) -> bytes:
        return b"%d" % obj


class _TextLoader(Loader):
    def load(self, data: Buffer) -> str:
        return unescaped(str(data, "utf-8"))


class _NumberLoader(Loader):
    """A sum or an average of integers."""

    def load(self, data: Buffer) -> float:
        text = bytes(data)
        return float(text) if b"." in text else int(text)


_ADAPTERS = AdaptersMap(psycopg.adapters)
_ADAPTERS.register_dumper(str, _TextDumper)
_ADAPTERS.register_dumper(bool, _FlagDumper)
_ADAPTERS.register_dumper(int, psycopg.adapters.get_dumper_by_oid(_FlagDumper.oid, psycopg.pq.Format.BINARY))
_ADAPTERS.register_loader("text", _TextLoader)
_ADAPTERS.register_loader("numeric", _NumberLoader)


class Wire(psycopg.Connection[TupleRow]):
    on_silence: Callable[[float], None]  # is told for how long, and raises to give up

    def wait(self, gen: PQGen[T], *arguments: Any, **keywords: Any) -> T:
        return super().wait(self._watched(gen), *arguments, **keywords)

    def _watched(self, steps: PQGen[T]) -> Generator[Any, Any, T]:
        try:
            wanted, heard = next(steps), monotonic()
            looked = heard
            while True:
                if ready := (yield wanted):
                    heard = looked = monotonic()
                elif monotonic() - looked > SILENCE_S:
                    self.on_silence(monotonic() - heard)
                    looked = monotonic()
                wanted = steps.send(ready)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]


def schema_of(name: str) -> str:
    return f'"reach_{name}"'


class Session:
    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url) if url.startswith(("postgresql://", "postgres://")) else None
        except psycopg.Error:  # its message would quote the password
            given = None
        # What follows an @ or a / in a password is taken for these, and errors would quote it.
        if given is None or any("@" in str(given.get(part)) for part in ("host", "port", "dbname")):
            raise StoreUnavailable(
                "store.database must give a URL like postgresql://USER:PASSWORD@HOST/DATABASE, "
                "with any @ : / % or space in the password percent-encoded"
            )
        parameters: dict[str, Any] = _DEFAULTS | given
        parameters |= {"application_name": APPLICATION, "client_encoding": "UTF8"}
        self.wire = Wire.connect(
            autocommit=True, context=_ADAPTERS, cursor_factory=psycopg.RawCursor, **parameters
        )
        self.wire.on_silence = give_up
        self.schema = ""  # the one in which its statements look for tables
        self.prepared: set[str] = set()  # the schemas whose setup it has run
        self.used = monotonic()
        try:
            if self.wire.info.parameter_status("server_encoding") != "UTF8":
                raise Unfit("store.database can't hold every text. Create it with ENCODING 'UTF8'")
            [(number, is_taken)] = self.wire.execute(_IDENTIFY, prepare=False)
            if is_taken:
                raise Unfit(
                    "store.database names a pooler that shares a connection among its clients. "
                    "Put it in session mode, with DISCARD ALL as its reset, or connect directly"
                )
            self.number: int = number  # of its process on the server
            self.is_pooled = number != self.wire.info.backend_pid
            self.wire.execute(f"{_MARK}; {_SETTINGS}")
        except BaseException as error:
            self.close()
            if isinstance(error, Silent):
                raise Silent(
                    "it lets us in, and doesn't answer. If it is a pooler, enlarge its pool"
                ) from None
            raise

    def execute(self, sql: str, parameters: Any = (), /) -> Cursor:
        text, keys = translate(sql)
        return self.wire.execute(self._named(text), [parameters[key] for key in keys])

    def executemany(self, sql: str, rows: Iterable[Any], /) -> Cursor:
        (text, keys), cursor = translate(sql), self.wire.cursor()
        cursor.executemany(self._named(text), ([row[key] for key in keys] for row in rows))
        return cursor

    def enter(self, name: str) -> None:
        if self.schema != name:
            self.wire.execute(f"SET search_path = {schema_of(name)}", prepare=False)
            self.schema = name

    def _named(self, text: str) -> str:
        """Statements are prepared by their text, and the same text means other tables in another schema."""
        return f"/*{self.schema}*/{text}"

    def is_open(self) -> bool:
        """Sees, with no round trip, that the server has closed it: first its notice, then the end."""
        try:
            self.wire.pgconn.consume_input()
            self.wire.pgconn.consume_input()
        except psycopg.Error:
            return False
        return True

    def close(self) -> None:
        self.wire.close()


class Silent(psycopg.OperationalError):
    """The server has not answered in time."""


def give_up(silent_s: float) -> None:
    if silent_s > 1.5 * SILENCE_S:
        raise Silent("it doesn't answer")


def describe(error: psycopg.Error) -> str:
    """Callers may read this, so it holds no address and no stored value."""
    first_line = (error.diag.message_primary or str(error)).partition("\n")[0]
    advice = ". Grant its user CREATE and TEMPORARY on the database" if error.sqlstate == "42501" else ""
    return f"PostgreSQL: {_ADDRESS.sub('', first_line)}{advice}"
