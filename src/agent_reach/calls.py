"""Calls in the ledger after their request: looking at them, and deciding on them."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Annotated, Any, Literal, ParamSpec, TypeVar

from msgspec import UNSET, Meta, Struct

from .config.policy import MANUAL_REVIEW
from .config.source import SpecError
from .core import verdicts
from .core.caller import Caller
from .core.calls import stamped
from .core.request import Label
from .core.response import CallRecord, Event, InvocationResponse, failure
from .ledger import answers
from .ledger.identity import key_digest
from .ledger.row import RUNNING, Row, State
from .pipeline import shape
from .pipeline.enrolment import JOB
from .pipeline.following import followed
from .pipeline.ledger import LEASE_GRACE_S, Entry
from .pipeline.resuming import resumed
from .pipeline.settling import settle
from .pipeline.stage import Services
from .store.database import StoreUnavailable

P = ParamSpec("P")
T = TypeVar("T")

_STATES: dict[str, tuple[State, ...]] = {
    "pending": ("held", "queued", "working"),
    "unknown": ("unknown",),
    "review": ("held", "unknown"),
    "running": ("claimed", "sent"),
    "succeeded": ("succeeded",),
    "failed": ("failed", "released"),
}


class Decision(Struct, kw_only=True, forbid_unknown_fields=True):
    by: Label = "an operator"
    note: Annotated[str, Meta(max_length=2000)] = ""

    def says(self, verb: str) -> str:
        return f"{self.by} {verb} it" + (f" ({self.note})" if self.note else "")


class Resolution(Decision, kw_only=True):
    outcome: Literal["applied", "not_applied"]
    data: Any = None


D = TypeVar("D", bound=Decision)
_Decides = Callable[["Calls", str, D], Awaitable[InvocationResponse]]


class CallQuery(Struct, kw_only=True, forbid_unknown_fields=True):
    status: Literal["pending", "unknown", "review", "running", "succeeded", "failed"] | None = None
    tool: str | None = None
    before: str | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50


def or_refusal(method: Callable[P, Awaitable[T]]) -> Callable[P, Awaitable[T | InvocationResponse]]:
    @wraps(method)
    async def guarded(*args: P.args, **kwargs: P.kwargs) -> T | InvocationResponse:
        try:
            return await method(*args, **kwargs)
        except StoreUnavailable as error:
            return stamped(answers.store_unavailable(error))

    return guarded


def _audited(method: _Decides[D]) -> _Decides[D]:
    @wraps(method)
    async def entered(calls: "Calls", call_id: str, decision: D, /) -> InvocationResponse:
        detail = " ".join(filter(None, (getattr(decision, "outcome", ""), decision.note)))
        action = calls.audit.action(f"call.{method.__name__}", call_id, by=decision.by, detail=detail)
        async with action as entry:
            response = await method(calls, call_id, decision)
            entry.ends_with(response)
        return response

    return entered


class Calls:
    """All but `own` and `wait` are an operator's: whoever calls them has checked that."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._ledger = services.ledger
        self.audit = services.audit
        self._ledger.present, self._ledger.is_served = self._answer, self._is_served
        self._ledger.ask_backend = partial(followed, services)

    @or_refusal
    async def own(self, call_id: str, caller: Caller, user: str | None) -> InvocationResponse:
        row = await self._row(call_id) if caller.acts_for(user) else None
        if row is None and caller.acts_for(user):
            return await self._services.records.answer(call_id, caller, user) or _not_found()
        user = caller.user or user
        tool = row and self._services.registry().find(row.tool)
        if row is None or (row.caller, row.user) != (caller.name, user) or (tool and tool.refusal(caller)):
            return _not_found()
        record = await self._record(row)
        if (
            tool is None and not record.served_by
        ):  # without the tool, nothing says which fields its caller may see
            record.payload = None
        if row.undelivered and row.state not in RUNNING:
            await self._ledger.set_delivered(row, True)
        return record

    @or_refusal
    async def wait(
        self, look: Callable[[], Awaitable[InvocationResponse]], wait_s: float
    ) -> InvocationResponse:
        """What `look` gives, which is `own` or `show`, once the call is no longer pending or time is up."""
        record = await look()
        if not wait_s or record.status != "pending":
            return record
        self._services.keeper.start()  # its process may die meanwhile
        await self._ledger.wait(record.call_id, lambda row: answers.current(row).status != "pending", wait_s)
        return await look()

    @or_refusal
    async def by_key(self, key: str, caller: Caller, user: str | None) -> InvocationResponse:
        """`own`, for a caller whose answer was lost with the call's id."""
        store, digest = self._ledger.store, key_digest(caller.name, caller.user or user, key)
        row = await store.by_key(digest) if store.exists() else None
        return await self.own(row.id, caller, user) if row else _not_found()

    @or_refusal
    async def show(self, call_id: str) -> InvocationResponse:
        if row := await self._row(call_id):
            return await self._record(row, for_operator=True)
        return await self._services.records.answer(call_id) or _not_found()

    async def count_waiting(self) -> dict[str, int]:
        """The calls that wait for a person, counted up to 1,000. Raises `StoreUnavailable`."""
        store = self._ledger.store
        return {
            status: len(await store.newest(_STATES[status], None, None, 1000)) if store.exists() else 0
            for status in ("pending", "unknown")
        }

    async def status(self, call_id: str) -> str | None:
        """As the ledger has it. It asks no backend."""
        with suppress(StoreUnavailable):
            if self._ledger.store.exists() and (row := await self._ledger.store.get(call_id)):
                return answers.current(row).status
        return None

    @or_refusal
    async def newest(self, query: CallQuery) -> list[CallRecord]:
        if not self._ledger.store.exists():
            return []
        await self._ledger.recover()
        rows = await self._ledger.store.newest(
            _STATES.get(query.status or "", ()), query.tool, query.before, query.limit
        )
        return [await self._record(row, for_operator=True) for row in rows]

    @or_refusal
    @_audited
    async def approve(self, call_id: str, decision: Decision) -> InvocationResponse:
        """Runs the held call, and gives its answer."""
        row = await self._row(call_id)
        if row is None or row.state != "held":
            return _cannot("approved", row)
        if decision.by in (row.caller, row.user):
            return stamped(
                failure("forbidden", f"{decision.by!r} asked for this call. Someone else must approve it.")
            )
        # Shielded: an operator who hangs up must not strand a call between its approval and its run.
        return await asyncio.shield(self._services.keeper.finish(self._run_approved(row, decision)))

    async def _run_approved(self, row: Row, decision: Decision) -> InvocationResponse:
        tool = self._services.registry().revision_of(row.tool, row.revision)
        if tool is None:
            message = f"No tool {row.tool} is here to run it. Resolve the call or deny it."
            return stamped(failure("tool_not_found", message))
        job = await self._services.work.kinds[JOB].get(row.id)
        request = await resumed(self._services, row, tool, job.state.fields if job else {}, approved=True)
        if isinstance(request, str):
            await self._ledger.deny(row, request)
        elif claim := await self._ledger.approve(
            row, decision.says("approved"), tool.deadline_ms / 1000 + LEASE_GRACE_S
        ):
            request.entry = Entry(claim) if tool.ledgered else None
            answer = await self._services.invoke_tool(tool, request)
            if not tool.ledgered or (answer.status == "failed" and answer.never_sent and not answer.replayed):
                answer.served_by = answer.served_by or tool.name
                await self._conclude(claim, answer)
        else:
            return _cannot("approved", await self._row(row.id))
        return await self.show(row.id)

    @or_refusal
    @_audited
    async def deny(self, call_id: str, decision: Decision) -> InvocationResponse:
        row = await self._row(call_id)
        denied = row and await self._ledger.deny(row, decision.says("denied"))
        return (
            await self._record(denied, for_operator=True)
            if denied
            else _cannot("denied", await self._row(call_id))
        )

    @or_refusal
    @_audited
    async def resolve(self, call_id: str, resolution: Resolution) -> InvocationResponse:
        """Ends an unknown outcome with what a person found in the backend."""
        why = resolution.says("resolved")
        if resolution.outcome == "applied":
            answer = verdicts.applied(resolution.data)
            answer.warnings.append(f"The backend's reply was lost; {why} as applied.")
        else:
            answer = verdicts.never_sent(
                "backend_unavailable", f"The call had no effect: {why}. It may be made again."
            )
        row = await self._row(call_id)
        if row and row.state == "held" and answer.ok:  # a person has done it by hand
            answer.warnings, answer.served_by = [f"It was done by hand; {why}."], MANUAL_REVIEW
            claim = await self._ledger.approve(row, why, LEASE_GRACE_S)
            settled = claim and await self._conclude(claim, answer)
        else:
            settled = row and await settle(self._services, row, answer, why)
        return (
            await self._record(settled, for_operator=True)
            if settled
            else _cannot("resolved", await self._row(call_id))
        )

    async def _conclude(self, claim: Row, answer: InvocationResponse) -> Row | None:
        """Records an answer that no ledger stage has seen. Nothing happens if one has."""
        answer.call_id = claim.id
        sent = claim if answer.never_sent else await self._ledger.mark_sent(claim)
        return sent and await self._ledger.record(sent, answer)

    @or_refusal
    @_audited
    async def reveal(self, call_id: str, decision: Decision) -> InvocationResponse:
        """The call with its sensitive arguments, for an operator who can't decide without them."""
        if (row := await self._row(call_id)) is None:
            return _not_found()
        if row.state not in _STATES["review"]:
            return _cannot("revealed", row)
        record = await self._record(row, for_operator=True)
        record.arguments = await self._services.sealer.real_arguments(row) or record.arguments
        return record

    async def _row(self, call_id: str) -> Row | None:
        if not self._ledger.store.exists():
            return None
        await self._ledger.recover()
        row = await self._ledger.store.get(call_id)
        return row and await self._ledger.follow(row)

    def _is_served(self, row: Row) -> bool:
        tool = self._services.registry().revision_of(row.tool, row.revision)
        return tool is not None and tool.revision == row.revision

    async def _answer(self, row: Row) -> InvocationResponse:
        answer = answers.current(row)
        tool = self._services.registry().revision_of(row.tool, row.revision)
        if answer.ok and tool and not answer.served_by:
            try:
                await shape.Projection(tool).apply(answer)
            except SpecError:
                answer.payload = None
        answer.original = UNSET
        return answer

    async def _record(self, row: Row, *, for_operator: bool = False) -> CallRecord:
        answer = await self._answer(row)
        record = CallRecord(
            **{name: getattr(answer, name) for name in InvocationResponse.__struct_fields__},
            timeline=[Event(answers.timestamp(at), what) for at, what in row.timeline()],
        )
        if for_operator:
            record.call_id, record.caller, record.user = row.id, row.caller, row.user
            record.arguments = row.given_arguments()
        return record


def _not_found() -> InvocationResponse:
    message = "No such call is on record for this caller and user. It may have expired."
    return stamped(failure("not_found", message))


def _cannot(verb: str, row: Row | None) -> InvocationResponse:
    if row is None:
        return _not_found()
    return stamped(
        failure(
            "conflict", f"This call can't be {verb}: its state is {row.state}.", details={"state": row.state}
        )
    )
