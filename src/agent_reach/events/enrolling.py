"""Keeps this process's subscribers on the roster, and clears away those that nobody runs any more."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from ..config.settings import EventSettings
from ..store.database import StoreUnavailable
from ..work.queue import WorkQueue
from .handlers import HandlerSubscriber
from .outbox import Outbox
from .roster import Entry, Roster
from .subscriber import Absent, Subscriber, tag_of

_LEASE_S = 60


class Enrolling:
    def __init__(self, settings: EventSettings, work: WorkQueue, outbox: Outbox, roster: Roster) -> None:
        self._work, self._outbox, self._roster = work, outbox, roster
        self._kept_s = settings.dead_letter_ms / 1000
        self._renewing: asyncio.Task[None] | None = None
        self._started = 0.0

    def start(self) -> None:
        """It writes only once it must, so that a look at the config leaves no trace."""
        if self._renewing is None:
            self._started, self._outbox.before_batch = self._work.clock(), self.renew
            self._renewing = asyncio.create_task(self._renew_forever())
            self._work.start()

    async def renew(self) -> None:
        present = [each for each in self._outbox.subscribers.values() if not isinstance(each, Absent)]
        await self._roster.enter([self._entry(each) for each in present])
        self._outbox.before_batch = None

    async def since(self, subscriber: Subscriber) -> float:
        """When any process first ran it."""
        await self.renew()
        return min(entry.since for entry in await self._roster.entries() if entry.name == subscriber.name)

    async def leave(self, subscribers: Sequence[Subscriber]) -> None:
        if subscribers:
            await self._roster.enter([self._entry(each)._replace(listens_until=0.0) for each in subscribers])

    def _entry(self, subscriber: Subscriber) -> Entry:
        """Every process has the config's subscribers itself, so only a handler listens through the roster."""
        now, owner, until = self._work.clock(), "", 0.0
        if isinstance(subscriber, HandlerSubscriber):
            owner, until = (
                ("", now + self._kept_s) if subscriber.lasts else (self._work.table.owner, now + _LEASE_S)
            )
        return Entry(subscriber.name, owner, subscriber.kind, subscriber.patterns, until, now, self._started)

    async def _renew_forever(self) -> None:
        while True:
            await asyncio.sleep(min(_LEASE_S, self._kept_s) / 3)
            with suppress(StoreUnavailable):
                await self.renew()
                await self._clear_away()

    async def _clear_away(self) -> None:
        latest = {entry.name: entry for entry in await self._roster.entries()}
        for name, entry in latest.items():
            standing_in = self._outbox.subscribers.get(name)
            if entry.seen + self._kept_s > self._work.clock():
                if isinstance(standing_in, Absent):
                    self._outbox.remove(standing_in)
            elif not await self._outbox.kind(tag_of(name)).counts():
                await self._roster.forget(entry)
                if isinstance(standing_in, Absent):
                    self._outbox.remove(standing_in)
            elif standing_in is None:
                self._outbox.add(Absent(name))

    async def stop(self) -> None:
        if renewing := self._renewing:
            renewing.cancel()
            await asyncio.wait([renewing])
            self._renewing = None
