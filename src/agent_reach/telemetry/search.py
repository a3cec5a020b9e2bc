"""Finds records in their blocks, newest first."""

from collections.abc import Iterator
from datetime import UTC, datetime
from time import monotonic
from typing import Annotated, Any

from msgspec import Meta, Struct

from ..core.jsontext import encode
from ..core.options import Label
from ..store.database import Connection
from .blocks import ID, key, kinds_with, lines_in
from .record import Record, Status, decode_record, started_ms

_PATIENCE_S = 0.2
_PAGE = 256  # of blocks
_FOREVER_MS = 2**48 - 1


class RecordQuery(Struct, kw_only=True, forbid_unknown_fields=True):
    id: Label | None = None  # a call, trace or correlation id
    trace_id: Label | None = None
    correlation_id: Label | None = None
    tool: Label | None = None
    caller: Label | None = None
    user: Label | None = None
    session_id: Label | None = None
    model: Label | None = None
    status: Status | None = None
    code: Label | None = None
    since: datetime | None = None  # UTC, unless it has a zone
    until: datetime | None = None
    before: Annotated[str, Meta(pattern="^[0-9a-f]{32}$")] | None = None  # the `next` of the last page
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50


class Search:
    def __init__(self, query: RecordQuery, oldest_ms: int) -> None:
        self._limit, self._any_id = query.limit, query.id
        fields = ("correlation_id", "tool", "caller", "user", "session_id", "model", "status", "code")
        self._equal = {name: value for name in fields if (value := getattr(query, name))}
        self._trace_id = query.trace_id
        self._ids = [id for id in (query.id, query.trace_id, query.correlation_id) if id]
        self._needles = [encode({name: value})[1:-1] for name, value in self._equal.items()]
        self._needles += map(encode, self._ids)
        self._hashes = [
            key(name, self._equal[name]) for name in ("user", "session_id") if name in self._equal
        ]
        self._has_kind = kinds_with(self._equal).search
        self._from_ms = max(oldest_ms, _ms(query.since, 0))
        self._before = min((query.before or "g").encode(), _first_id(_ms(query.until, _FOREVER_MS)))

    def run(self, connection: Connection) -> tuple[list[Record], str | None]:
        """The page, and where the next begins. A search that takes too long gives a short page."""
        found: list[Record] = []
        give_up, lowest = monotonic() + _PATIENCE_S, _first_id(self._from_ms)
        for block_id, last_ms in self._blocks(connection):
            seen_to = _first_id(last_ms + 1).decode()  # no later record is in the blocks that remain
            if len(found) > self._limit and found[self._limit].id >= seen_to:
                break
            if monotonic() > give_up and seen_to.encode() < self._before:
                found = [record for record in found if record.id >= seen_to]
                if len(found) <= self._limit:
                    return found, seen_to
                break
            if block_id is None:
                continue
            wanted = self._limit + 1
            for line in sorted(lines_in(body_of(connection, block_id), self._needles), reverse=True):
                if lowest <= line[ID] < self._before and self._fits(record := decode_record(line)):
                    found.append(record)
                    if not (wanted := wanted - 1):
                        break
            found.sort(key=lambda record: record.id, reverse=True)
        return found[: self._limit], found[self._limit - 1].id if len(found) > self._limit else None

    def _blocks(self, connection: Connection) -> Iterator[tuple[str | None, int]]:
        """The id is None for a block that can hold no match."""
        ids = [(key("id", id), started_ms(id) or -1) for id in self._ids]
        for id, first_ms, last_ms, hashes in newest_blocks(
            connection, self._from_ms, int(self._before[:12], 16)
        ):
            # A call's own id has no hash, since it carries its time.
            fits = all(hash in hashes for hash in self._hashes) and all(
                hash in hashes or first_ms <= ms <= last_ms for hash, ms in ids
            )
            yield id if fits and self._has_kind(hashes) else None, last_ms

    def _fits(self, record: Record) -> bool:
        ids = (record.id, record.call_id, record.trace_id, record.correlation_id, record.parent_id)
        return (
            all(getattr(record, name) == value for name, value in self._equal.items())
            and (not self._any_id or self._any_id in ids)
            and self._trace_id in (None, record.trace_id or record.id)
        )


def newest_blocks(connection: Connection, from_ms: int, to_ms: int = _FOREVER_MS) -> Iterator[Any]:
    """The id, first and last time, and hashes of each block with records in that time."""
    below = (_FOREVER_MS, "")
    while True:
        page = connection.execute(
            "SELECT id, first_ms, last_ms, hashes FROM blocks WHERE last_ms >= ? AND first_ms <= ? "
            f"AND (last_ms, id) < (?, ?) ORDER BY last_ms DESC, id DESC LIMIT {_PAGE}",
            (from_ms, to_ms, *below),
        ).fetchall()
        yield from page
        if len(page) < _PAGE:
            return
        below = page[-1][2], page[-1][0]


def body_of(connection: Connection, block_id: str) -> bytes | None:
    """None if it has just expired."""
    row = connection.execute("SELECT body FROM blocks WHERE id = ?", (block_id,)).fetchone()
    return row[0] if row else None


def by_id(connection: Connection, id: str, ms: int) -> Record | None:
    holding = connection.execute("SELECT body FROM blocks WHERE last_ms >= ? AND first_ms <= ?", (ms, ms))
    start = b'{"id":"%s"' % id.encode()
    lines = (line for (body,) in holding.fetchall() for line in lines_in(body) if line.startswith(start))
    return next(map(decode_record, lines), None)


def _first_id(ms: int) -> bytes:
    return b"%012x%020x" % (ms, 0)


def _ms(moment: datetime | None, default: int) -> int:
    if moment is None:
        return default
    return max(int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000), 0)
