"""Enters a write in the ledger before it is sent, and its answer before that is given."""

import asyncio
import copy
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from msgspec import UNSET

from ..config.source import SpecError, under
from ..core.handler import Handler
from ..core.jsontext import encode
from ..core.request import InvocationRequest
from ..core.response import InvocationResponse
from ..core.verdicts import is_followed
from ..ledger import answers
from ..ledger.admission import Answered, admit
from ..ledger.identity import chain_of, digest, key_digest
from ..ledger.ledger import state_for
from ..ledger.row import RESUMED, Row
from ..mapping.projection import Fields
from ..mapping.template import check_names
from ..redaction.marks import Marks
from ..registry.tool import Tool
from ..store.database import InDoubt, StoreUnavailable
from .lookups import Reconciler
from .stage import LARGE_BYTES, Services, Stage

log = logging.getLogger("agent_reach")

LEASE_GRACE_S = 10  # past the deadline, for the answer to be stored


class Entry:
    """A call's place in the ledger, shared by the stages that move it."""

    __slots__ = ("delivers", "link", "needs_approval", "queues", "repeats", "retry_after_ms", "row", "stop")

    def __init__(self, row: Row | None = None) -> None:
        self.row = row
        self.needs_approval = False
        self.repeats: str | None = None  # the target whose own call `repeat_of` names
        self.link = ""  # the id of the call that it was passed on to
        self.queues = False  # its answer leaves it, unsent, to the work queue
        self.delivers = False  # it was deferred, and this is a try at delivering it
        self.retry_after_ms: int | None = None  # what the backend said to that try
        self.stop: Callable[[], None] | None = None  # cuts a job short that only reads


def stage(tool: Tool, services: Services) -> Stage | None:
    if not tool.ledgered:
        if key := next(
            (k for k in ("on_repeat", "identity_fields", "reconcile") if getattr(tool.spec, k)), None
        ):
            raise SpecError(
                f"`{key}` is for writes, and this tool is a read. Remove it, or set `effect`.", key
            )
        return None
    recorder = _Recorder(tool, services)
    twins = {
        "confirm": "a repeat without a key needs repeat_of",
        "allow": "a repeat without a key runs, unless the last one's outcome is unknown",
        "free": "a repeat without a key runs",
    }
    return Stage("ledger", f"once for each key; {twins[tool.on_repeat]}", recorder.wrap)


def sent_stage(tool: Tool, services: Services) -> Stage | None:
    """Where nothing lies between the claim and the send, the ledger stage stores both in one commit."""
    if not tool.ledgered:
        return None

    def wrap(inner: Handler) -> Handler:
        async def mark_sent(request: InvocationRequest) -> InvocationResponse:
            entry: Entry = request.entry
            assert entry.row is not None
            if entry.row.state in ("claimed", "queued"):
                try:
                    sent = await services.ledger.mark_sent(entry.row)
                except StoreUnavailable as error:
                    return answers.store_unavailable(error)
                if sent is None:
                    return answers.interrupted(entry.row)
                entry.row = sent
            return await inner(request)

        return mark_sent

    return Stage("mark_sent", "stored before the first byte leaves", wrap)


def lease_stage(tool: Tool, services: Services) -> Stage | None:
    """Once other nodes may have given this one up, an operator may have settled its calls."""
    if not tool.ledgered or not tool.adapter.outbound.store.shared:
        return None

    def wrap(send: Handler) -> Handler:
        async def lease(request: InvocationRequest) -> InvocationResponse:
            row = request.entry and request.entry.row
            if row and row.state == "sent" and not services.ledger.store.may_send(row):
                return answers.lease_lost()
            return await send(request)

        return lease

    return Stage("lease", "nothing is sent once this node's lease has lapsed", wrap)


async def sealed(services: Services, draft: Row, marks: Marks, arguments: dict[str, Any]) -> Row:
    """The row as it may be stored. Raises `StoreUnavailable`."""
    taken: list[Any] = []
    mask = partial(marks.mask_arguments, arguments, taken)
    masked = await asyncio.to_thread(mask) if len(draft.arguments) > LARGE_BYTES else mask()
    # With identity_fields, a call that gives a sensitive field can be the twin of one that doesn't.
    needs_sealing = taken or draft.twin != draft.fingerprint
    return await services.sealer.seal(draft, encode(masked)) if needs_sealing else draft


class _Recorder:
    def __init__(self, tool: Tool, services: Services) -> None:
        self._tool = tool
        self._services = services
        self._ledger = services.ledger
        self._keeper = services.keeper
        spec = tool.spec
        self._gated = bool(spec.approval or spec.precondition or spec.background or not tool.adapter.sends)
        self._reconciler = Reconciler(tool, services) if tool.spec.reconcile else None
        known = tool.argument_names  # a fault in the schema is not one of identity_fields
        with under("identity_fields"):
            check_names({name.partition(".")[0] for name in tool.spec.identity_fields}, known)
            Fields(tool.spec.identity_fields)  # a bad name is then a fault of the load

    def wrap(self, inner: Handler) -> Handler:
        has_marks = bool(self._tool.marks)

        async def run(
            request: InvocationRequest, draft: Row, answer: asyncio.Future[InvocationResponse]
        ) -> None:
            try:
                response = await self._run(request, draft, inner)
            except StoreUnavailable as error:
                response = answers.store_unavailable(error)
            except BaseException as error:
                if not answer.done():
                    answer.set_exception(error if isinstance(error, Exception) else RuntimeError("shut down"))
                raise
            if not answer.done():
                answer.set_result(response)

        async def ledger(request: InvocationRequest) -> InvocationResponse:
            request.entry = request.entry or Entry()
            draft = request.entry.row or self._draft(request)
            if (has_marks or request.marks) and not request.entry.row:
                try:
                    marks = self._tool.marks_for(request)
                    draft = await sealed(self._services, draft, marks, request.arguments)
                except StoreUnavailable as error:
                    return answers.store_unavailable(error)
            # In a task of its own, so that a caller who goes away can't cut a write short.
            answer: asyncio.Future[InvocationResponse] = self._keeper.loop.create_future()
            task = self._keeper.finish(run(request, draft, answer))
            try:
                return await answer
            except asyncio.CancelledError:
                if not request.resumed:
                    self._keeper.hang_ups[draft.twin] = self._keeper.finish(
                        self._hang_up(request.entry, task, draft)
                    )
                raise

        return ledger

    def _draft(self, request: InvocationRequest) -> Row:
        tool, caller, user, now = self._tool, request.caller.name, request.user, self._ledger.clock()
        fingerprint, twin = tool.identify(request.caller, user, request.arguments)
        key: bytes | None
        if request.repeat_of:
            key = digest((caller, user, "repeat", request.repeat_of), twin)
        elif request.derives_key:
            key = digest((caller, user, "correlation", request.correlation_id), fingerprint)
        else:
            key = key_digest(caller, user, request.idempotency_key) if request.idempotency_key else None
        chain = not request.asked and request.correlation_id  # a substitute is found through the first call
        return Row(
            id=request.call_id,
            caller=caller,
            user=user,
            caller_grant=request.caller.grant,
            tool=tool.name,
            backend=tool.adapter.name,
            effect=tool.effect,
            declared=not tool.effect_assumed,
            on_repeat=tool.on_repeat,
            revision=tool.revision,
            fingerprint=fingerprint,
            twin=twin,
            looks_for_twin=not request.has_own_key,
            arguments=encode(request.arguments),
            chain=chain_of(caller, user, chain) if chain else None,
            created=now,
            state="claimed" if self._gated else "sent",
            owner=self._ledger.store.owner,
            key=key,
            due=now + request.deadline - monotonic() + LEASE_GRACE_S,
        )

    async def _run(self, request: InvocationRequest, draft: Row, inner: Handler) -> InvocationResponse:
        entry: Entry = request.entry
        if entry.row is None:
            if hang_up := self._keeper.hang_ups.get(draft.twin):
                await asyncio.wait([hang_up], timeout=request.deadline - monotonic())
            if request.repeat_of and (refusal := await self._check_repeat(request, draft)):
                return refusal
            admitted = await admit(self._ledger, self._ledger.steps.begin(draft), request.deadline)
            if isinstance(admitted, Answered):
                entry.row = admitted.row if admitted.delivers else None
                return await self._as_first_given(admitted)
            entry.row = admitted
        request.call_id, request.late_attempts = entry.row.id, []
        try:
            response = await inner(request)
        except Exception:
            with suppress(StoreUnavailable):
                await self._ledger.interrupt(entry.row)
            raise
        if entry.row.backend == RESUMED and entry.row.state not in (
            "claimed",
            "queued",
        ):  # its run keeps the row from here on
            self._keeper.answered()
            return response
        return await self._record(request, entry.row, response)

    async def _as_first_given(self, answered: Answered) -> InvocationResponse:
        """Another version of the tool may hide other fields than the one that made the call."""
        response, row = answered.response, answered.row
        if response.payload is not None and not response.served_by and row.revision != self._tool.revision:
            shaped = await self._ledger.present(row)
            response.payload, response.summary, response.original = shaped.payload, shaped.summary, UNSET
            response.served_by = row.tool
        return response

    async def _check_repeat(self, request: InvocationRequest, draft: Row) -> InvocationResponse | None:
        entry, call_id = request.entry, request.repeat_of or ""
        await self._ledger.recover()
        earlier = await self._ledger.store.get(call_id)
        if earlier is None or (earlier.twin != draft.twin and not self._was_passed_to(earlier, request)):
            return answers.bad_repeat(call_id)
        entry.repeats = earlier.tool if earlier.twin != draft.twin else None
        earlier = await self._ledger.follow(earlier)
        if (
            earlier.state == "held"
            or earlier.is_deferred
            or (earlier.state == "linked" and earlier.side_effect == "none")
        ):
            return answers.replayed(earlier)
        if draft.on_repeat == "confirm":
            twins = await self._ledger.store.twins(draft.twin, self._ledger.clock())
            twins = [await self._ledger.follow(twin) for twin in twins]
            if any(twin.state in ("unknown", "linked") for twin in twins):
                entry.needs_approval, draft.state = True, "claimed"
        return None

    def _was_passed_to(self, row: Row, request: InvocationRequest) -> bool:
        """Whether it is this caller's call of a tool that this one passes calls on to."""
        substitutes = (entry if isinstance(entry, str) else entry.tool for entry in self._tool.spec.fallback)
        targets = request.route.tools if request.route else map(self._services.registry().find, substitutes)
        owned = (row.caller, row.user) == (request.caller.name, request.user)
        return owned and any(target and target.name == row.tool for target in targets)

    async def _record(
        self, request: InvocationRequest, row: Row, response: InvocationResponse
    ) -> InvocationResponse:
        link = request.entry.link
        linked = bool(link) and response.status in ("pending", "unknown")  # its own row will tell
        if response.status == "unknown" and not linked:
            found = self._reconciler and await self._reconciler.look_up(
                row, request.caller, request.timeout_ms
            )
            response = found or answers.checkable(response, row.id)
        if response.status == "pending" and not linked and is_followed(response):
            answers.checkable(response, row.id)
        response.call_id = link if linked else row.id
        store = self._ledger.enqueue if request.entry.queues else partial(self._ledger.record, link=link)
        holds = not linked and state_for(response) == "held"
        try:
            stored = await store(row, response)
        except StoreUnavailable as error:
            if holds and not isinstance(error, InDoubt):  # in doubt, a person may yet see it and approve
                return answers.store_unavailable(error)
            self._keeper.keep_trying(partial(self._hold if holds else store, row, copy.deepcopy(response)))
            response.warnings.append(f"This answer is true, but the ledger could not store it yet ({error}).")
            return response
        self._keeper.answered()
        if response.status == "pending" and not linked and (not stored or stored.has_ended):
            # The claim was lost, the call was cancelled, or the backend's callback came first.
            with suppress(StoreUnavailable):
                return answers.current(stored or await self._ledger.store.get(row.id) or row)
        if stored and stored.state == "held":
            self._keeper.finish(self._services.announcer.held(stored))
        elif stored and stored.state == "unknown":
            for attempt in request.late_attempts or ():
                self._keeper.watch(self._listen(stored, attempt))
        return response

    async def _hold(self, row: Row, response: InvocationResponse) -> None:
        stored = await self._ledger.record(row, response) or await self._ledger.store.get(row.id)
        if stored and stored.state == "held":
            self._keeper.finish(self._services.announcer.held(stored))

    async def _listen(self, row: Row, attempt: "asyncio.Task[InvocationResponse]") -> None:
        verdict = await attempt
        # A refusal settles a write's only attempt. Other effects may have had several in doubt.
        if verdict.ok or verdict.status in ("pending", "failed" if self._tool.effect == "write" else None):
            answers.checkable(verdict, row.id).call_id = row.id
            try:
                if not await self._ledger.record(row, verdict) and verdict.ok:
                    log.warning(
                        "Call %s succeeded late, after it had been settled otherwise or already", row.id
                    )
            except StoreUnavailable:
                self._keeper.keep_trying(partial(self._ledger.record, row, verdict))

    async def _hang_up(self, entry: Entry, task: "asyncio.Task[None]", draft: Row) -> None:
        """Notes that the answer has nowhere to go, so that the caller's next try is given it."""
        try:
            while entry.row is None and not task.done():
                await asyncio.wait([task], timeout=0.005)
            if entry.row and (row := await self._ledger.store.get(entry.row.id)):
                await self._ledger.set_delivered(row, False)
        except StoreUnavailable as error:
            log.error("Could not note that the caller of %s has gone: %s", draft.id, error)
        finally:
            if self._keeper.hang_ups.get(draft.twin) is asyncio.current_task():
                del self._keeper.hang_ups[draft.twin]
