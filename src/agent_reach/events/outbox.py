"""Stores one delivery for each subscriber of an event. Each subscriber is a kind of work of its own."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from time import monotonic

from ..work.item import Item, Outcome, later
from ..work.kind import Kind
from ..work.queue import WorkQueue
from .event import Envelope, Published, matcher
from .roster import Roster
from .subscriber import QUEUED, Delivery, Subscriber, tag_of

_PREFETCH = 256
_MAX_BATCH = 256

Deliver = Callable[[Subscriber, Item[Delivery]], Awaitable[Outcome]]


class Outbox:
    def __init__(self, work: WorkQueue, roster: Roster, deliver: Deliver) -> None:
        self.subscribers: dict[str, Subscriber] = {}  # those that this process runs
        self.before_batch: Callable[[], Awaitable[None]] | None = None
        self._work, self._roster, self._deliver = work, roster, deliver
        self._waiting: list[tuple[Envelope, asyncio.Future[Published]]] = []
        self._storing: asyncio.Task[None] | None = None
        self._last_stored = 0.0

    def add(self, subscriber: Subscriber) -> None:
        self.subscribers[subscriber.name] = subscriber
        concurrency = subscriber.width
        # What a process holds in readiness no other can take, and each may be as large as an event.
        prefetch = _PREFETCH if subscriber.kind == "handler" else min(4 * concurrency, _PREFETCH)
        run = partial(self._run, subscriber)
        self._work.register(
            f"event-{subscriber.tag}", Delivery, run, concurrency=concurrency, prefetch=prefetch
        )

    def remove(self, subscriber: Subscriber) -> None:
        """Its deliveries stay in the store."""
        del self.subscribers[subscriber.name]
        self._work.unregister(f"event-{subscriber.tag}")
        self.kind(subscriber.tag)  # for a batch that is on its way
        subscriber.close()

    def kind(self, tag: str) -> Kind[Delivery]:
        """This process can add and read the deliveries of any subscriber, and runs only those of its own."""
        name = f"event-{tag}"
        return self._work.kinds.get(name) or self._work.register(name, Delivery, _elsewhere, concurrency=0)

    async def _run(self, subscriber: Subscriber, item: Item[Delivery]) -> Outcome:
        is_here = self.subscribers.get(subscriber.name) is subscriber
        return await (self._deliver(subscriber, item) if is_here else _elsewhere(item))

    def may_be_wanted(self, type: str) -> bool:
        return any(each.wants(type) for each in self.subscribers.values()) or self._roster.exists()

    async def audience(self) -> dict[str, Callable[[str], object]]:
        """By tag. It is read afresh, so that an event reaches all who had subscribed before it."""
        elsewhere = await self._roster.entries(self._work.clock())
        return {tag_of(entry.name): matcher(entry.patterns) for entry in elsewhere} | {
            each.tag: each.wants for each in self.subscribers.values()
        }

    def publish(self, event: Envelope) -> asyncio.Future[Published]:
        """Done once it is on disk. All that arrives during one commit shares the next."""
        self._storing = self._storing or self._work.spawn(self._store_waiting())
        self._waiting.append((event, future := self._storing.get_loop().create_future()))
        return future

    async def _store_waiting(self) -> None:
        batch = []
        try:
            while batch := self._waiting[:_MAX_BATCH]:
                del self._waiting[:_MAX_BATCH]
                try:
                    results = await self._store([event for event, _ in batch])
                except Exception as error:
                    for _, future in batch:
                        if not future.done():
                            future.set_exception(error)
                else:
                    for (_, future), result in zip(batch, results, strict=True):
                        if not future.done():
                            future.set_result(result)
        finally:
            for _, future in (*batch, *self._waiting):  # at a shutdown
                future.cancel()
            self._storing, self._waiting = None, []

    async def _store(self, events: Sequence[Envelope]) -> list[Published]:
        if self.before_batch:
            await self.before_batch()
        audience, now, items, counts = await self.audience(), self._work.clock(), [], []
        senders = {each.tag: each.sender for each in self.subscribers.values()}
        for event in events:
            source, key = event.broker and tag_of(event.broker), event.key
            tags = [tag for tag, wants in audience.items() if tag != source and wants(event.type)]
            for tag in tags:
                delivery = Delivery(event, sender=senders.get(tag), unsent_at=now)
                items.append(self.kind(tag).new(key, delivery, status=QUEUED))
            counts.append(len(tags))
        added = iter(await self._work.add_all(items) if items else ())
        self._last_stored = self._work.clock()
        return [
            Published(event.event_id, count, count > 0 and not sum(next(added) for _ in range(count)))
            for event, count in zip(events, counts, strict=True)
        ]

    async def settle(self, subscribers: Collection[Subscriber], states: Sequence[str], wait_s: float) -> bool:
        """Waits until they have no earlier delivery in these states, nor any that those have led to."""
        give_up, pause_s, started = monotonic() + wait_s, 0.002, self._work.clock()
        while True:
            stored = self._last_stored
            for subscriber in subscribers:
                if await self.kind(subscriber.tag).newest(*states, before=max(started, stored), limit=1):
                    break
            else:
                if stored == self._last_stored and not self._storing:
                    return True
            if monotonic() >= give_up:
                return False
            await asyncio.sleep(pause_s := min(2 * pause_s, 0.05))


async def _elsewhere(item: Item[Delivery]) -> Outcome:
    return later(0)
