"""Makes one step or undo of a run, at most once however often the run is taken up again."""

import asyncio
from time import monotonic

from ..core.caller import Caller
from ..core.request import InvocationRequest
from ..core.response import InvocationResponse, failure
from ..ledger import answers, jobs
from ..ledger.identity import key_digest
from ..ledger.row import RUNNING, Row
from ..pipeline import stopping
from ..pipeline.stage import Services
from ..redaction.marks import Marks
from ..store.database import StoreUnavailable
from ..work.item import Item, Lost
from .run import Call, Run

# The gateway's own refusals, which pass. Undoing a whole flow for one would cost more than waiting.
_PASSING = ("rate_limited", "overloaded", "store_unavailable")
_INTERRUPTED = ("gateway_unavailable", "store_unavailable")
_PATIENCE_S = 30


class Calling:
    def __init__(
        self,
        services: Services,
        run: Run,
        caller: Caller | None,
        headers: dict[bytes, bytes] | None,
        item: Item[Run] | None = None,
    ) -> None:
        self._services = services
        self._ledger = services.ledger
        self._run = run
        self._caller = caller
        self._headers = headers
        self._item = item
        self._is_lost = False

    def cancellation(self) -> InvocationResponse | None:
        """The answer of any step that is not yet sent, once the run has been cancelled."""
        run = self._run
        if run.rolling_back or self._item is None:
            return None
        run.cancelled_by = run.cancelled_by or stopping.canceller(self._item.note)
        return jobs.cancelled(run.cancelled_by) if run.cancelled_by else None

    async def _veto(self) -> InvocationResponse | None:
        """The fence. A process that takes the run over after this look will find the call in the ledger.
        One that did so before it may have rolled the run back, so then nothing is sent."""
        try:
            self._is_lost = self._item is not None and not await self._services.work.holds(self._item)
        except StoreUnavailable:
            return answers.lease_lost()
        return answers.lease_lost() if self._is_lost else self.cancellation()

    async def withdraw(self, call: Call, by: str, answer: InvocationResponse) -> None:
        if row := await self.row_of(call):
            await stopping.withdraw(self._services, row, by, answer)

    async def row_of(self, call: Call) -> Row | None:
        if not call.key:  # one of an agent's chain
            return await self._ledger.store.get(call.call_id)
        key = key_digest(self._run.caller, self._run.user, call.idempotency_key)
        return await self._ledger.store.by_key(key)

    async def recorded(self, call: Call) -> InvocationResponse | None:
        """What the ledger says of a call that may have been made; None if it is still to be made.

        Asking the tool again would not do. If it has since been changed or barred, its refusal would pass
        for proof that nothing was done.
        """
        row = await self.row_of(call)
        if row is None:
            return None
        if row.state in RUNNING:
            await self._ledger.recover()
            row = await self._ledger.store.get(row.id) or row
        answer = await self._ledger.present(await self._ledger.follow(row))
        interrupted = row.state == "released" and answer.error and answer.error.code in _INTERRUPTED
        if interrupted and call.key:
            call.call_id, call.began = "", self._ledger.clock()
            return None
        return answer

    def is_forgotten(self, call: Call) -> bool:
        """For a call that the ledger lacks: whether it may have been there, and have expired."""
        age_ms = (self._ledger.clock() - call.began) * 1000
        return bool(call.call_id) or age_ms >= self._ledger.settings.retention_ms

    async def make(self, call: Call) -> InvocationResponse:
        """Raises `Lost`."""
        run, give_up = self._run, monotonic() + _PATIENCE_S
        if self._caller is None:
            return failure("forbidden", f"The caller {run.caller!r} no longer exists, or has been revoked.")
        marks = Marks(run.own_marks).joined(Marks.named(call.hidden))
        while not (answer := self.cancellation()):
            answer = await self._services.invoke(
                InvocationRequest(
                    tool=call.tool,
                    arguments=call.arguments,
                    caller=self._caller,
                    user=run.user,
                    idempotency_key=call.idempotency_key,
                    keeps_key=True,
                    marks=marks or None,
                    hops=run.hops,
                    headers=self._headers,
                    veto=self._veto,
                    **run.trace,
                )
            )
            if self._is_lost:
                raise Lost
            if not (answer.error and answer.error.code in _PASSING and answer.never_sent):
                return answer
            pause_s = (answer.error.retry_after_ms or 1000) / 1000
            if monotonic() + pause_s > give_up:
                return answer
            await asyncio.sleep(pause_s)
        return answer
