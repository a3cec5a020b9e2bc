"""Gathers finished calls in memory, and stores them in batches, off the call path."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress
from time import monotonic, time

from ..config.load import Config
from ..core.waiting import within
from ..store.database import Connection, InDoubt, StoreUnavailable
from . import tables
from .blocks import BLOCK_BYTES, Block, Row
from .figures import Figures, Kind
from .record import Record
from .rollups import SessionCounts, Unsaved

log = logging.getLogger("agent_reach")

_FLUSH_S = 1
_PRUNE_S = 60
_BLOCK_OPEN_S = 600
# In bytes of full blocks that wait for the store.
_HURRY_AT, _SHED_READS_AT, _SHED_ALL_AT = 4 * 2**20, 32 * 2**20, 64 * 2**20
_MAX_UNSAVED_SESSIONS = 100_000
_MAX_UNSAVED_MINUTES = 1440


class Journal:
    def __init__(self, config: Config) -> None:
        self.database = config.store.database("records", tables.MIGRATIONS)
        self.since_start = Figures()
        self._records, self._metrics = config.settings.records, config.settings.metrics
        # Of the calls since the last flush.
        self.noted = Figures()
        self._durations: dict[Kind, list[float]] = {}
        self._sessions: SessionCounts = Counter()
        self._block, self._saved_lines = Block(), 0
        self._full: list[Row] = []
        self._full_bytes = 0
        self._unsaved = Unsaved()
        self._in_doubt: list[Unsaved] = []  # each may have been saved, so it is tried again as it was
        self._now = config.store.now  # or a node whose clock is ahead would prune the records of all
        self._rolled = self._pruned = monotonic()
        self._unpruned_bytes = 0
        self._lock = asyncio.Lock()
        self._busy, self._hurry = asyncio.Event(), asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def add(self, record: Record, kind: Kind, line: bytes | None) -> None:
        """Every call pays for this, so all that can wait for the batch does."""
        if (durations := self._durations.get(kind)) is None:
            durations = self._durations[kind] = []
            self._busy.set()
        durations.append(record.duration_ms)
        session = record.session_id
        if session and not record.parent_id:
            self._sessions[record.caller, session, record.status] += 1
        if line is None:
            return
        if self._full_bytes >= _SHED_READS_AT and (
            record.effect == "read" or self._full_bytes >= _SHED_ALL_AT
        ):
            self.noted.count("shed", "records")
            return
        block = self._block
        block.lines.append(line)
        block.kinds.add(kind)
        if session:
            block.labels.add(("session_id", session))
        if record.user:
            block.labels.add(("user", record.user))
        if record.trace_id or record.call_id or record.correlation_id:
            ids = (record.trace_id, record.call_id, record.correlation_id, record.parent_id)
            block.labels.update([("id", id) for id in ids if id])
        if kind[0] != record.tool:  # its figures are kept under another name
            block.kinds.add((record.tool, *kind[1:]))
        block.size += len(line)
        if block.size > BLOCK_BYTES:
            self._close_block()

    def _close_block(self) -> None:
        if len(self._block.lines) > self._saved_lines:
            self._full.append(row := self._block.row())
            self._full_bytes += row[3]
        self._block, self._saved_lines = Block(), 0
        if self._full_bytes >= _HURRY_AT and self.database.working:
            self._hurry.set()

    def start(self) -> None:
        self._task = asyncio.create_task(self._keep_flushing())

    async def _keep_flushing(self) -> None:
        while True:
            unsaved = self._unsaved.minutes or self._full or len(self._block.lines) > self._saved_lines
            if unsaved or await within(_PRUNE_S, self._busy):
                await within(min(_FLUSH_S, self._metrics.interval_s), self._hurry)
            await self.flush(roll_up=monotonic() - self._rolled >= self._metrics.interval_s)

    async def flush(self, *, roll_up: bool) -> None:
        """What the store refuses is kept for the next time."""
        await asyncio.shield(self._flush(roll_up))

    async def _flush(self, roll_up: bool) -> None:
        async with self._lock:
            try:
                self.count()
                with suppress(StoreUnavailable):  # which the store has logged
                    await self._save(roll_up or len(self._unsaved.sessions) > _MAX_UNSAVED_SESSIONS // 10)
            except Exception:
                log.exception("Records could not be stored")

    def count(self) -> None:
        """Brings `since_start` up to date."""
        self._busy.clear()
        figures, durations, sessions = self.noted, self._durations, self._sessions
        if not durations and not figures.counts:
            return
        self.noted, self._durations, self._sessions = Figures(), {}, Counter()
        if self._metrics.enabled:
            figures.add_calls(durations)
            self.since_start.add(figures)
            self._hold(Unsaved({int(time()) // 60 * 60: figures}, sessions))

    def recount(self, record: Record, tool: str, change: dict[str, int]) -> None:
        """Changes how the call that was just added counts."""
        self.noted.amend(change, tool, None if record.parent_id else (record.caller, record.model))
        if record.session_id and not record.parent_id:
            for outcome, count in change.items():
                self._sessions[record.caller, record.session_id, outcome.partition(" ")[0]] += count

    def amend(self, correction: Unsaved) -> None:
        if self._metrics.enabled:
            for figures in correction.minutes.values():
                self.since_start.add(figures)
            self._hold(correction)
            self._busy.set()

    def _hold(self, more: Unsaved) -> None:
        minutes = self._unsaved.minutes
        for minute, figures in more.minutes.items():
            if minute in minutes:
                minutes[minute].add(figures)
            elif len(minutes) < _MAX_UNSAVED_MINUTES:
                minutes[minute] = figures
        if len(self._unsaved.sessions) < _MAX_UNSAVED_SESSIONS:
            self._unsaved.sessions.update(more.sessions)

    async def _save(self, roll_up: bool) -> None:
        self._hurry.clear()
        now, now_ms = monotonic(), int(self._now() * 1000)
        if now - self._block.opened > _BLOCK_OPEN_S:
            self._close_block()
        filling, lines, full, full_bytes = (
            self._block,
            len(self._block.lines),
            len(self._full),
            self._full_bytes,
        )
        blocks = self._full + ([filling.row()] if lines > self._saved_lines else [])
        unsaved = Unsaved()
        if roll_up:
            unsaved, self._unsaved, self._rolled = self._unsaved, unsaved, now
        self._unpruned_bytes += full_bytes
        prunes = now - self._pruned >= _PRUNE_S or self._unpruned_bytes > self._records.stored_bytes // 10
        sums = [*self._in_doubt, unsaved] if unsaved.minutes else self._in_doubt
        if not blocks and not sums and not (prunes and self.database.exists()):
            return

        def save(connection: Connection) -> None:
            connection.executemany(tables.SAVE_BLOCK, blocks)
            for each in sums:
                each.save(connection, now_ms)
            if prunes or roll_up:
                tables.prune(connection, self._records, now_ms)

        if prunes:
            self._pruned, self._unpruned_bytes = now, 0
        try:
            await self.database.write(save)
        except InDoubt:
            self._in_doubt = sums
            raise
        except StoreUnavailable:
            self._hold(unsaved)
            raise
        self._in_doubt = []
        del self._full[:full]
        self._full_bytes -= full_bytes
        if filling is self._block:
            self._saved_lines = lines

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
        if self._durations or self._unsaved.minutes or self._in_doubt or self._block.lines or self._full:
            await self.flush(roll_up=True)
        await self.database.close()
