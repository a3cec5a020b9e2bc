"""Figures by the minute, ten minutes, hour and day. Any window is a few dozen of these rows."""

import secrets
from collections import Counter
from dataclasses import dataclass, field
from typing import Annotated, Any

from msgspec import Meta, Struct, msgpack

from ..core.jsontext import decode, encode
from ..store.database import Connection
from .figures import Figures, Tally
from .record import OK

DAY_S = 86_400
# Each span, and the longest window that is drawn in it.
_SPANS_S = {60: 3 * 3600, 600: 2 * DAY_S, 3600: 14 * DAY_S, DAY_S: 90 * DAY_S}
_SESSIONS_SHOWN = 100
_ADDED_KEPT_MS = DAY_S * 1000

_figures, _tally = msgpack.Decoder(Figures).decode, msgpack.Decoder(Tally).decode

Window = Annotated[int, Meta(ge=60, le=90 * DAY_S)]
SessionCounts = Counter[tuple[str, str, str]]  # by caller, session and status


@dataclass
class Unsaved:
    """What this process has yet to add to the roll-ups."""

    minutes: dict[int, Figures] = field(default_factory=dict)
    sessions: SessionCounts = field(default_factory=Counter)
    id: str = field(default_factory=lambda: secrets.token_hex(8))  # so that saving it again adds nothing

    def save(self, connection: Connection, now_ms: int) -> None:
        """Writes to a database are serial, so adding to a row that was just read loses nothing."""
        note = "INSERT INTO added VALUES (?, ?) ON CONFLICT DO NOTHING"
        if not connection.execute(note, (self.id, now_ms)).rowcount:
            return
        connection.execute("DELETE FROM added WHERE at_ms < ?", (now_ms - _ADDED_KEPT_MS,))
        for span, longest in _SPANS_S.items():
            for start in {minute - minute % span for minute in self.minutes}:
                where = "FROM rollups WHERE span_s = ? AND start_s = ?"
                row = connection.execute(f"SELECT figures {where}", (span, start)).fetchone()
                figures = _figures(row[0]) if row else Figures()
                for minute, more in self.minutes.items():
                    if start <= minute < start + span:
                        figures.add(more)
                connection.execute(
                    "INSERT INTO rollups VALUES (?, ?, ?, ?) ON CONFLICT (span_s, start_s) "
                    "DO UPDATE SET total = excluded.total, figures = excluded.figures",
                    (span, start, msgpack.encode(figures.total), msgpack.encode(figures)),
                )
            expired = (span, now_ms // 1000 - longest - span)
            connection.execute("DELETE FROM rollups WHERE span_s = ? AND start_s < ?", expired)
        connection.executemany(
            "INSERT INTO sessions VALUES (?, ?, ?, ?, ?) ON CONFLICT (name) DO UPDATE SET "
            "last_ms = excluded.last_ms, calls = sessions.calls + excluded.calls, "
            "ok = sessions.ok + excluded.ok, pending = sessions.pending + excluded.pending",
            [
                (encode((caller, session)), now_ms, n, n * (status in OK), n * (status == "pending"))
                for (caller, session, status), n in self.sessions.items()
            ],
        )


class Rollup(Struct):
    start_s: int
    step_s: int
    figures: Figures
    series: dict[int, Tally]  # by the start of each step that has calls
    sessions: list[Any]  # the caller, id, last time, and the numbers of calls, good and pending ones


def empty(window_s: int, now_s: int) -> Rollup:
    step = next(span for span, longest in _SPANS_S.items() if window_s <= longest)
    return Rollup((now_s - window_s) // step * step, step, Figures(), {}, [])


def load(connection: Connection, window_s: int, now_s: int) -> Rollup:
    """The window starts at the beginning of a step, so it is up to one step longer than asked."""
    rollup = empty(window_s, now_s)
    start, spans = rollup.start_s, [span for span in _SPANS_S if span >= rollup.step_s]
    for span, wider in zip(spans, [*spans[1:], 2**40], strict=True):
        end = -(-start // wider) * wider
        for (figures,) in connection.execute(
            "SELECT figures FROM rollups WHERE span_s = ? AND start_s >= ? AND start_s < ?",
            (span, start, end),
        ).fetchall():
            rollup.figures.add(_figures(figures))
        start = end
    steps = connection.execute(
        "SELECT start_s, total FROM rollups WHERE span_s = ? AND start_s >= ?",
        (rollup.step_s, rollup.start_s),
    )
    rollup.series = {start: _tally(total) for start, total in steps}
    sessions = connection.execute(
        f"SELECT * FROM sessions WHERE last_ms >= ? ORDER BY last_ms DESC LIMIT {_SESSIONS_SHOWN}",
        (rollup.start_s * 1000,),
    )
    rollup.sessions = [(*decode(name), *rest) for name, *rest in sessions]
    return rollup
