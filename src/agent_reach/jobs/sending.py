"""Sends the calls that are queued in the ledger: background jobs, and deferred writes in their order."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic

from msgspec.structs import replace

from ..core.chunks import Sink
from ..core.peer import Json
from ..core.request import InvocationRequest
from ..core.response import InvocationResponse
from ..ledger import answers, jobs
from ..ledger.row import RUNNING, Row
from ..pipeline.deferral import FIRST_TRY_S
from ..pipeline.enrolment import DEFERRED, JOB, Job
from ..pipeline.entry import LEASE_GRACE_S, Entry
from ..pipeline.resuming import resumed
from ..pipeline.stage import Services
from ..registry.tool import Tool
from ..work.item import Item, Outcome, backoff, done, later, park, retry
from .peer import JobPeer

CANCEL = "cancel"  # the note with which an item is woken

_LONGEST_PAUSE_S = 15
_PREDECESSORS = 8
_UNDELIVERED = ("queued", "sent")


class Sending:
    def __init__(self, services: Services, cancel: Callable[[Row, str], Awaitable[object]]) -> None:
        self._services, self._ledger, self._cancel = services, services.ledger, cancel
        work, concurrency = services.work, services.enrolment.settings.concurrency
        # Their arguments stay in the ledger, so they hold nothing to seal.
        self.jobs = work.register(JOB, Job, self._run_job, concurrency=concurrency, sealed=False)
        self.deferred = work.register(DEFERRED, Job, self._deliver, concurrency=concurrency, sealed=False)
        self.inputs = work.register("job-input", Json, _never_run)

    async def _run_job(self, item: Item[Job]) -> Outcome:
        self._services.keeper.start()  # it recovers the row, if a process has died with it
        row = await self._ledger.wait(item.id, lambda row: row.state != "claimed", 1)
        if row and row.state == "queued" and not row.is_deferred:
            if row.approved:  # the time that a person took doesn't count
                item.state.expires = row.updated + self._services.enrolment.settings.queue_ms / 1000
            await self._try(item, row, "it waited too long for its turn (jobs.queue_ms)")
            row = await self._ledger.store.get(item.id)
        if row and item.note == CANCEL:  # it may have been saved for later, or accepted, since
            await self._cancel(row, "its caller")
        if row is None or row.state not in ("claimed", "held", "queued") or row.is_deferred:
            return done()
        return (
            retry(backoff(item.attempts, 1, _LONGEST_PAUSE_S))
            if row.state == "queued"
            else park(awaits=row.id)
        )

    async def _deliver(self, item: Item[Job]) -> Outcome:
        self._services.keeper.start()
        row, left_s = await self._ledger.store.get(item.id), item.state.expires - self._ledger.clock()
        if row and row.state in RUNNING:
            return park(awaits=row.id)
        if row is None or not row.is_deferred:
            return later(FIRST_TRY_S) if row and row.state == "queued" else done()
        if left_s > 0 and item.note != CANCEL and (waiting := await self._behind_an_older(item, left_s)):
            return waiting
        entry = await self._try(item, row, "its backend did not recover in time")
        if not (row := await self._ledger.store.get(item.id)) or not row.is_deferred:
            return done()
        asked_s = ((entry and entry.retry_after_ms) or 0) / 1000
        return retry(min(max(backoff(item.attempts, FIRST_TRY_S, _LONGEST_PAUSE_S), asked_s), left_s))

    async def _behind_an_older(self, item: Item[Job], left_s: float) -> Outcome | None:
        """Each waits for the one before it, so that they keep their order and only the first one probes."""
        older = await self.deferred.newest("", lane=item.lane, before=item.row.created, limit=_PREDECESSORS)
        for other in older:
            row = await self._ledger.store.get(other.id)
            if row and row.state in _UNDELIVERED:
                return park(awaits=row.id, at_most_s=left_s)._replace(while_in=_UNDELIVERED)
        return later(FIRST_TRY_S) if len(older) == _PREDECESSORS else None

    async def _try(self, item: Item[Job], row: Row, why_expired: str) -> Entry | None:
        """One pass down the call's path, unless it must end unsent or wait on."""
        job, tool = item.state, self._services.registry().revision_of(row.tool, row.revision)
        if item.note == CANCEL:
            await self._cancel(row, "its caller")
        elif self._ledger.clock() >= job.expires:
            await self._ledger.record(row, jobs.expired(why_expired))
        elif tool and (not row.is_deferred or tool.adapter.is_live(monotonic())):
            tool = tool.in_background if job.fields["background"] else tool
            request = await resumed(self._services, row, tool, job.fields, approved=row.approved)
            if not isinstance(request, str):
                return await self._invoke(item, row, tool, request)
            await self._ledger.stop(row, answers.denied(request), request)
        return None

    async def _invoke(self, item: Item[Job], row: Row, tool: Tool, request: InvocationRequest) -> Entry:
        request.entry = entry = Entry(
            replace(row, due=self._ledger.clock() + tool.deadline_ms / 1000 + LEASE_GRACE_S)
        )
        entry.delivers = row.is_deferred
        peer = JobPeer(self._services, self.inputs, row, item.state, request)
        request.peer, request.sink = peer, Sink(peer.take, collects=True)
        listening = asyncio.create_task(self._listen(item, entry, peer))
        try:
            answer = await self._services.invoke_tool(tool, request)
        finally:
            listening.cancel()
            peer.close()
        if _is_unrecorded(answer):
            await self._ledger.record(row, answer)  # nothing happens if the ledger's own stage has
        return entry

    async def _listen(self, item: Item[Job], entry: Entry, peer: JobPeer) -> None:
        while True:
            await item.woken.wait()
            item.woken.clear()
            peer.poke(abandon=item.note == CANCEL)
            if item.note == CANCEL and entry.stop:
                entry.stop()
                return


def _is_unrecorded(answer: InvocationResponse) -> bool:
    """Whether it may be a refusal from above the ledger, which another try would only meet again."""
    return (
        answer.status != "pending" and answer.error is not None and answer.error.code != "store_unavailable"
    )


async def _never_run(item: Item[Json]) -> Outcome:
    return done()
