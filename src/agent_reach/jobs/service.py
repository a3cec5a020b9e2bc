"""What callers can do with a call that is still open, beyond looking at it."""

import asyncio

from ..calls import Calls, or_refusal
from ..config.load import Config
from ..core.caller import Caller
from ..core.peer import Json
from ..core.request import InvocationRequest
from ..core.response import CallRecord, InvocationResponse
from ..ledger import answers, jobs
from ..ledger.row import Row
from ..pipeline import shape
from ..pipeline.stage import Services
from .following import Following
from .notifying import Notifying
from .peer import QUESTIONS, with_questions
from .sending import CANCEL, Sending

_INPUT_KEPT_S = 600


class Jobs:
    def __init__(self, config: Config, services: Services, calls: Calls) -> None:
        self._services, self._ledger, self._calls = services, services.ledger, calls
        self._sending, self._following = Sending(services, self._stop), Following(services)
        self.hear = or_refusal(self._following.hear)
        self.webhooks = Notifying(config, services, calls).webhooks

    @or_refusal
    async def cancel(self, call_id: str, caller: Caller, user: str | None) -> InvocationResponse:
        """The call as it then stands: `cancelled` only where that proves that it had no effect."""
        found = await self._calls.own(call_id, caller, user)
        if not isinstance(found, CallRecord):
            return found
        await self._cancel(call_id, "its caller")
        return _warned(await self._calls.own(call_id, caller, user))

    @or_refusal
    async def cancel_for_operator(self, call_id: str) -> InvocationResponse:
        found = await self._calls.show(call_id)
        if not isinstance(found, CallRecord):
            return found
        await self._cancel(call_id, "an operator")
        return _warned(await self._calls.show(call_id))

    async def _cancel(self, call_id: str, by: str) -> None:
        row = await self._ledger.store.get(call_id)
        while row and row.state == "linked":
            row = await self._ledger.store.get(answers.current(row).call_id)
        if row:
            await self._stop(row, by)

    async def _stop(self, row: Row, by: str) -> None:
        stopped = await self._ledger.stop(row, jobs.cancelled(by), f"{by} cancelled it")
        if stopped or not row.has_ended:
            kinds = (self._sending.jobs, self._sending.deferred, self._following.polls)
            await asyncio.gather(*(kind.wake(row.id, CANCEL) for kind in kinds))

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


def _warned(record: InvocationResponse) -> InvocationResponse:
    if isinstance(record, CallRecord) and not (record.error and record.error.code == "cancelled"):
        record.warnings.append(
            "This call was not cancelled: it has been sent, and may take effect."
            if record.status in ("pending", "unknown")
            else "This call was not cancelled: it had already ended."
        )
    return record
