"""What callers can do with a call that is still open, beyond looking at it."""

from ..calls import Calls, or_refusal
from ..config.load import Config
from ..core.caller import Caller
from ..core.peer import Json
from ..core.request import InvocationRequest
from ..core.response import CallRecord, InvocationResponse
from ..ledger import answers
from ..ledger.row import RESUMED, Row
from ..pipeline import stopping
from ..pipeline.stage import Services
from ..pipeline.stages import shape
from .delivering import Delivering
from .following import Following
from .notifying import Notifying
from .peer import QUESTIONS, with_questions
from .sending import Sending

_INPUT_KEPT_S = 600
_ROLLBACK_S = 3


class Jobs:
    def __init__(self, config: Config, services: Services, calls: Calls) -> None:
        self._services, self._ledger, self._calls = services, services.ledger, calls
        self._sending, self._following = Sending(services), Following(services)
        Delivering(services, self._sending)
        self.hear = or_refusal(self._following.hear)
        self.webhooks = Notifying(config, services, calls).webhooks

    @or_refusal
    async def cancel(self, call_id: str, caller: Caller, user: str | None) -> InvocationResponse:
        """The call as it then stands: `cancelled` only where that proves that it had no effect."""
        found = await self._calls.own(call_id, caller, user)
        if not isinstance(found, CallRecord):
            return found
        is_run = await self._cancel(call_id, "its caller")
        return _warned(await self._calls.own(call_id, caller, user), is_run)

    @or_refusal
    async def cancel_for_operator(self, call_id: str) -> InvocationResponse:
        found = await self._calls.show(call_id)
        if not isinstance(found, CallRecord):
            return found
        is_run = await self._cancel(call_id, "an operator")
        return _warned(await self._calls.show(call_id), is_run)

    async def _cancel(self, call_id: str, by: str) -> bool:
        """Whether it is the run of a flow, which is given a moment to roll back."""
        row = await self._ledger.store.get(call_id)
        if row is None or (row := await stopping.cancel(self._services, row, by)).backend != RESUMED:
            return False
        await self._ledger.wait(row.id, _has_stopped, _ROLLBACK_S)
        return True

    @or_refusal
    async def give_input(self, call_id: str, given: dict[str, Json]) -> None:
        """Answers to a job's questions, from a caller whose call this is. Other keys are ignored."""
        row = await self._ledger.store.get(call_id)
        error = answers.current(row).error if row else None
        if row and error and (keys := given.keys() & error.details.get(QUESTIONS, {}).keys()):
            inputs = self._sending.inputs
            await self._services.work.add_all(
                [inputs.new(f"{row.id} {key}", given[key], keep_s=_INPUT_KEPT_S) for key in keys]
            )
            await self._sending.jobs.wake(row.id)
            await self._ledger.annotate(row, lambda details: with_questions(details, {}, keys))

    @or_refusal
    async def for_model(self, record: CallRecord, caller: Caller, user: str | None) -> InvocationResponse:
        """A call's own record as its answer would have reached a model: bounded, and with its MCP blocks."""
        row = await self._ledger.store.get(record.call_id)
        if row is None or (tool := self._services.registry().revision_of(row.tool, row.revision)) is None:
            return record

        async def stored(request: InvocationRequest) -> InvocationResponse:
            return answers.current(row)

        request = InvocationRequest(tool=tool.name, caller=caller, user=user, for_model=True)
        return await shape.stage(tool, self._services).wrap(stored)(request)


def _has_stopped(row: Row) -> bool:
    error = answers.current(row).error
    if row.has_ended or error is None:
        return row.has_ended
    awaits_undo = error.code == "approval_pending" and "failed" in error.details
    return awaits_undo or error.code in ("outcome_unknown", "needs_review")


def _warned(record: InvocationResponse, is_run: bool) -> InvocationResponse:
    error = record.error
    if not isinstance(record, CallRecord) or (error and error.code == "cancelled"):
        return record
    if record.status not in ("pending", "unknown"):
        was_stopped = error and "cancelled_by" in error.details
        said = (
            "was stopped, but not undone in full"
            if was_stopped
            else "was not cancelled: it had already ended"
        )
    elif is_run and error and "failed" in error.details:
        said = "is not undone yet. It is rolling back"
    elif is_run:
        said = "is not undone yet. It takes no further step, and rolls back unless its last step succeeds"
    else:
        said = "was not cancelled: it has been sent, and may take effect"
    record.warnings.append(f"This call {said}.")
    return record
