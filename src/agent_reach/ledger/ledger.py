"""Changes rows by compare-and-set, and recovers those whose holder has gone."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from ..config.settings import LedgerSettings
from ..core.jsontext import encode
from ..core.response import InvocationResponse
from ..core.verdicts import is_followed
from ..store.database import InDoubt
from . import answers
from .row import NEVER, RESUMED, RUNNING, Row, State, Steps, ends_wait
from .store import LedgerStore

# Gives a row's next version, or None to leave it.
Step = Callable[[Row], Row | None]

_FIRST_LOOKUP_S = 1
_RECORDABLE = ("claimed", "queued", "sent", "working", "unknown")


class Ledger:
    def __init__(
        self, store: LedgerStore, settings: LedgerSettings, clock: Callable[[], float] = time.time
    ) -> None:
        self.store = store
        self.settings = settings
        self.clock = clock
        self.steps = Steps(settings)
        self.is_served: Callable[[Row], bool] = lambda row: True  # whether its tool's revision still is
        self.present: Callable[[Row], Awaitable[InvocationResponse]] = (
            _unshaped  # a row's answer, for its caller
        )
        self.ask_backend: Callable[[Row], Awaitable[Row]] | None = None  # how an open row stands
        # Each hears a row before and after a change that this process has stored. None may raise.
        self.listeners: list[Callable[[Row, Row], None]] = []
        self.keep_trying: Callable[[Callable[[], Awaitable[object]]], None] = lambda write: None
        self.before_wait_ends: Callable[[Row], Awaitable[None]] | None = None

    async def enter(self, draft: Row) -> bool:
        """Inserts a call. If the store's answer is lost, the call is not sent, and its row must say so."""
        try:
            return await self.store.insert(draft)
        except InDoubt as error:
            self.keep_trying(partial(self._withdraw, draft, answers.store_unavailable(error)))
            raise

    async def _withdraw(self, draft: Row, answer: InvocationResponse) -> None:
        """Taking the row's id first shuts out an insert that is still on its way."""
        unsent = replace(draft, state="claimed", key=None, looks_for_twin=False)
        if not await self.store.insert(self.steps.move(unsent, "released", self.clock(), answer)):
            await self.record(draft, answer)

    async def change(self, row: Row, step: Step) -> Row | None:
        """Applies the step to the row as it now stands. None if the step no longer applies."""
        latest: Row | None = row
        while latest and (changed := step(latest)):
            if self.before_wait_ends and ends_wait(latest, changed):
                await self.before_wait_ends(latest)
            if await self.store.swap(changed):
                for listener in self.listeners:
                    listener(latest, changed)
                return changed
            latest = await self.store.get(row.id)
        return None

    async def mark_sent(self, claim: Row) -> Row | None:
        """None if the claim was lost, and then nothing may be sent."""

        def step(row: Row) -> Row | None:
            if row.state != "claimed" or row.epoch != claim.epoch:
                return None
            return self.steps.move(row, "sent", self.clock(), None)

        return await self.change(claim, step)

    async def record(self, claim: Row, answer: InvocationResponse, link: str = "") -> Row | None:
        """Stores what the holder of a claim has learned, even after its lease has lapsed.

        `link` is the call that it was passed on to. While that is pending or unknown, this row follows it.
        """
        state, why = _state_for(answer), link and f"passed on to {answer.served_by} as {link}"

        def step(row: Row) -> Row | None:
            if row.epoch != claim.epoch or row.state not in _RECORDABLE:
                return None
            if link and answer.status in ("pending", "unknown"):
                return self.steps.move(
                    row, "linked", self.clock(), answer, why, due=self.clock() + _FIRST_LOOKUP_S
                )
            if state in ("queued", "working"):
                if row.state == state:
                    return self.steps.amend(row, answer=encode(answer), side_effect=answer.side_effect)
                if row.state == "unknown" and state == "queued":  # it overran its lease
                    return self._settle(
                        row, answers.interrupted(replace(row, state="claimed")), "a late answer"
                    )
                due = self.clock() + _FIRST_LOOKUP_S if is_followed(answer) else NEVER
                return self.steps.move(row, state, self.clock(), answer, owner="", due=due)
            if row.state == "unknown":
                return None if state == "unknown" else self._settle(row, answer, why or "a late answer")
            now = self.clock()
            if state == "held":
                return self.steps.move(row, state, now, answer, due=claim.due)
            if state == "unknown" and row.state in ("sent", "working"):
                return self.steps.move(row, state, now, answer, due=now + _FIRST_LOOKUP_S)
            return self.steps.move(row, "released" if state == "unknown" else state, now, answer, why)

        return await self.change(claim, step)

    async def follow(self, row: Row) -> Row:
        """A linked row with the present answer of the call that it follows. It ends when that does."""
        if row.state != "linked":
            return await self._as_backend_tells(row)
        first = answers.current(row)
        target = await self.store.get(first.call_id)
        target = target and await self._as_backend_tells(target)
        answer = await self.present(target) if target else answers.forgotten()
        answer.served_by = first.served_by
        if answer.status in ("pending", "unknown"):
            return replace(row, answer=encode(answer), side_effect=answer.side_effect)
        if answer.ok and first.error and first.error.details.get("after"):
            answer.status, answer.warnings = "degraded", [*first.warnings[:1], *answer.warnings]
        answer.call_id, why = row.id, f"as {first.call_id} ended"
        ended = await self.change(
            row, lambda r: self._settle(r, answer, why) if r.state == "linked" else None
        )
        return ended or await self.store.get(row.id) or row

    async def _as_backend_tells(self, row: Row) -> Row:
        is_open = row.state == "unknown" or (row.state == "working" and row.due < NEVER)
        return await self.ask_backend(row) if is_open and self.ask_backend else row

    async def settle(self, row: Row, answer: InvocationResponse, why: str) -> Row | None:
        """Ends an unknown outcome."""
        return await self.change(
            row, lambda row: self._settle(row, answer, why) if row.state == "unknown" else None
        )

    def _settle(self, row: Row, answer: InvocationResponse, why: str) -> Row:
        # Its caller was told "unknown". Where twins may run, the next one gets this answer instead.
        undelivered = row.undelivered or row.on_repeat == "allow"
        return self.steps.move(row, _state_for(answer), self.clock(), answer, why, undelivered=undelivered)

    async def set_delivered(self, row: Row, delivered: bool) -> Row | None:
        def step(row: Row) -> Row | None:
            return self.steps.amend(row, undelivered=not delivered) if row.undelivered == delivered else None

        return await self.change(row, step)

    async def approve(self, row: Row, why: str, lease_s: float) -> Row | None:
        def step(row: Row) -> Row | None:
            now = self.clock()
            if row.state != "held" or row.due <= now:
                return None
            claim = {"epoch": row.epoch + 1, "owner": self.store.owner, "due": now + lease_s}
            return self.steps.move(row, "claimed", now, None, why, approved=True, undelivered=False, **claim)

        return await self.change(row, step)

    async def deny(self, row: Row, why: str) -> Row | None:
        def step(row: Row) -> Row | None:
            if row.state != "held":
                return None
            return self.steps.move(row, "failed", self.clock(), answers.denied(why), why)

        return await self.change(row, step)

    async def recover(self) -> None:
        """Ends what can't go on: the calls of processes that died, lapsed leases and stale approvals."""
        for owner, rows in (await self.store.orphans()).items():
            await asyncio.gather(*(self._orphan(row, owner) for row in rows))
            await self.store.forget_owner(owner)
        while rows := await self.store.overdue(("claimed", "sent", "held"), self.clock()):
            await asyncio.gather(*(self.change(row, self._lapse_if_due) for row in rows))

    async def _orphan(self, row: Row, owner: str) -> None:
        if row.state in RUNNING:
            await self.change(row, lambda row: self._lapse(row) if row.owner == owner else None)
        else:  # one try: if the row has changed, another process has recovered it
            await self.store.swap(self.steps.amend(row, undelivered=not row.approved, owner=""))

    async def interrupt(self, claim: Row) -> Row | None:
        """Gives up a claim whose holder can't say what happened."""
        return await self.change(claim, lambda row: self._lapse(row) if row.epoch == claim.epoch else None)

    def _lapse_if_due(self, row: Row) -> Row | None:
        now = self.clock()
        if row.due > now:
            return None
        if row.state == "held":
            why = "nobody approved it in time"
            return self.steps.move(row, "failed", now, answers.denied(why), why)
        return self._lapse(row)

    def _lapse(self, row: Row) -> Row | None:
        if row.state not in RUNNING:
            return None
        now, why = self.clock(), "its gateway stopped"
        if row.state == "claimed" and row.approved:  # never sent, and no caller is there to ask again
            due = now + self.settings.approval_ms / 1000
            answer = answers.awaiting_approval(row.id, "it must be approved again after a restart", due)
            return self.steps.move(row, "held", now, answer, why, owner="", approved=False, due=due)
        if row.state == "sent" and row.backend == RESUMED:
            return self.steps.move(row, "working", now, answers.current(row), why, owner="", due=NEVER)
        answer = answers.interrupted(row)
        due = now if answer.status == "unknown" else NEVER
        return self.steps.move(row, _state_for(answer), now, answer, why, owner="", due=due)


async def _unshaped(row: Row) -> InvocationResponse:
    return answers.current(row)


def _state_for(answer: InvocationResponse) -> State:
    if answer.ok:
        return "succeeded"
    if answer.status == "unknown":
        return "unknown"
    if answer.status == "pending":
        if is_followed(answer):
            return "working"
        if answer.error and answer.error.code == "approval_pending":
            return "held"
        return "queued" if answer.side_effect == "none" else "working"
    return "released" if answer.never_sent else "failed"
