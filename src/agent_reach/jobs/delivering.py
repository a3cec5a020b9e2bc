"""Delivers a backend's deferred writes one at a time, in the order in which they were saved.

Each write has an item, which holds its place and ends it when it expires. One more item for each backend, its
line, walks through them. So only the first one probes, and a delivery waits for no commit but the ledger's.
"""

import asyncio

from msgspec import Struct

from ..ledger.row import RUNNING
from ..pipeline.enrolment import DEFERRED, Job
from ..pipeline.stage import Services
from ..pipeline.stages.deferral import FIRST_TRY_S
from ..pipeline.stopping import canceller
from ..work.item import Item, Outcome, backoff, done, later, park
from .sending import LONGEST_PAUSE_S, Sending

_AT_A_TIME = 100
_EXPIRED = "its backend did not recover in time"


class Line(Struct):
    first: str = ""  # the write that was last tried in vain
    tries: int = 0
    next_try: float = 0


class Delivering:
    def __init__(self, services: Services, sending: Sending) -> None:
        self._services, self._ledger, self._sending = services, services.ledger, sending
        self._writes = services.work.register(DEFERRED, Job, self._keep_place, sealed=False)
        self._lines = services.work.register("deferred-line", Line, self._walk, sealed=False)

    async def _keep_place(self, item: Item[Job]) -> Outcome:
        self._services.keeper.start()  # it recovers the row, if a process has died with it
        row, left_s = await self._ledger.store.get(item.id), item.state.expires - self._ledger.clock()
        if row and row.state in RUNNING:
            return park(awaits=row.id)
        if row and row.is_deferred and (left_s <= 0 or canceller(item.note)):
            await self._sending.try_once(item, row, _EXPIRED)
            return later(0)
        if not await self._lines.wake(item.lane):
            await self._lines.add(item.lane, Line(), lane=item.lane)
        return later(max(left_s, FIRST_TRY_S)) if row and row.state == "queued" else done()

    async def _walk(self, line: Item[Line]) -> Outcome:
        self._services.keeper.start()
        while items := await self._writes.oldest(line.lane, _AT_A_TIME):
            passed: list[str] = []
            try:
                for item in items:
                    if pause := await self._deliver(item, line.state):
                        return pause
                    passed.append(item.id)
            finally:
                await asyncio.gather(*map(self._writes.remove, passed))
        return park()

    async def _deliver(self, item: Item[Job], line: Line) -> Outcome | None:
        """None once the write holds up no other. Only its row says so, so two walks can't break the order."""
        if self._services.work.closing:
            return later(0)
        row = await self._ledger.store.get(item.id)
        if row and row.is_deferred:
            if line.first == row.id and (wait_s := line.next_try - self._ledger.clock()) > 0:
                return later(wait_s)
            entry = await self._sending.try_once(item, row, _EXPIRED)
            if (row := await self._ledger.store.get(item.id)) and row.is_deferred:
                line.first, line.tries = row.id, line.tries + 1 if line.first == row.id else 0
                asked_s = ((entry and entry.retry_after_ms) or 0) / 1000
                wait_s = max(backoff(line.tries, FIRST_TRY_S, LONGEST_PAUSE_S), asked_s)
                line.next_try = self._ledger.clock() + wait_s
                return later(wait_s)
        return later(FIRST_TRY_S) if row and row.state in ("queued", *RUNNING) else None
