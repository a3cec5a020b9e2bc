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
        self._outbox.before_batch = self._catch_up
        if self._renewing is None:
            self._started = self._work.clock()
            self._renewing = asyncio.create_task(self._renew_forever())
            self._work.start()

    def enrol(self, subscriber: HandlerSubscriber) -> asyncio.Task[str]:
        async def enrol() -> str:
            await subscriber.start()
            await self._catch_up()
            return subscriber.name

        self.start()
        return self._work.spawn(enrol())

    async def _catch_up(self) -> None:
        """What an earlier run has left goes before anything new."""
        present = list(self._outbox.subscribers.values())
        await self.renew()
        await self._work.survey()
        if present == list(self._outbox.subscribers.values()):
            self._outbox.before_batch = None

    async def renew(self) -> None:
        present = [each for each in self._outbox.subscribers.values() if not isinstance(each, Absent)]
        await self._roster.enter([entry for each in present for entry in self._entries(each)])

    async def since(self, subscriber: Subscriber) -> float:
        """When any process first ran it."""
        await self.renew()
        return min(entry.since for entry in await self._roster.entries() if entry.name == subscriber.name)

    async def leave(self, subscribers: Sequence[HandlerSubscriber], *, for_good: bool) -> int:
        entries = [entry for each in subscribers for entry in self._entries(each) if entry.owner or for_good]
        if entries:
            await self._roster.enter([entry._replace(listens_until=0.0) for entry in entries])
        return len(subscribers)

    def _entries(self, subscriber: Subscriber) -> list[Entry]:
        """Every process has the config's subscribers itself, so only a handler listens through the roster.
        A named one has an entry for this process too, which stays when another process unsubscribes."""
        now, spans = self._work.clock(), {"": 0.0}
        if isinstance(subscriber, HandlerSubscriber):
            spans = {self._work.table.owner: now + _LEASE_S}
            if subscriber.lasts:
                spans[""] = now + self._kept_s
        return [
            Entry(subscriber.name, owner, subscriber.kind, subscriber.patterns, until, now, self._started)
            for owner, until in spans.items()
        ]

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
                self._outbox.add(Absent(name, was_tool=entry.kind == "tool"))

    async def stop(self) -> None:
        if renewing := self._renewing:
            renewing.cancel()
            await asyncio.wait([renewing])
            self._renewing = None
