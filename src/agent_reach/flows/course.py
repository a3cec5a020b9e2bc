"""Takes a run as far as it can go: forward through its steps and, once one has failed, back."""

from collections.abc import Awaitable, Callable

from ..core.response import InvocationResponse, failure
from ..ledger import answers
from ..pipeline.stage import Services
from .binding import Unbound, bind
from .calling import Calling
from .run import OPEN, Call, Run, RunState, Step
from .undos import Undos, kept


class _Stop(Exception):
    def __init__(self, state: RunState, reason: str, awaits: str = "") -> None:
        self.state, self.reason, self.awaits = state, reason, awaits


class Course:
    """It may be cut short anywhere, and begun again from the run as `save` last stored it."""

    def __init__(
        self,
        services: Services,
        run: Run,
        calling: Calling,
        undos: Undos,
        save: Callable[[], Awaitable[None]],
    ) -> None:
        self._ledger = services.ledger
        self._run = run
        self._calling = calling
        self._undos = undos
        self._save = save

    async def advance(self) -> None:
        run = self._run
        was = run.state, run.reason
        run.state, run.reason, run.awaits = "compensating" if run.rolling_back else "running", "", ""
        try:
            if not run.rolling_back:
                await self._forward()
            if run.rolling_back:
                await self._back()
            run.state = "compensated" if run.rolling_back else "completed"
        except _Stop as stop:
            run.state, run.reason, run.awaits = stop.state, stop.reason, stop.awaits
        if (run.state, run.reason) != was:
            self.note(f"{run.state}: {run.reason}" if run.reason else run.state)

    def note(self, what: str) -> None:
        self._run.timeline.append((self._ledger.clock(), what))

    async def _forward(self) -> None:
        run = self._run
        for step in run.steps:
            if step.state in OPEN:
                await self._take(step)
            if step.state != "succeeded":
                run.rolling_back, run.state = True, "compensating"
                await self._save()  # or a step that was never sent could be sent after the undos
                return

    async def _back(self) -> None:
        for step in reversed(self._run.steps):
            if step.state in OPEN and step.spec is None:
                await self._withdraw(step.call_id)
                await self._take(step)
            if step.state == "succeeded":
                await self._undo(step)

    async def _withdraw(self, call_id: str) -> None:
        """A call of the chain that is not yet sent must not run after the rest is undone."""
        why = "its chain of calls was compensated"
        for row in await self._undos.passed_along(call_id):
            await self._ledger.stop(row, answers.denied(why), why)
            error = answers.current(row).error if row.is_open_run else None
            if error and not error.details.get("failed"):  # a flow that is rolling back needs its undos
                await self._withdraw(error.details.get("awaits", ""))

    async def _take(self, step: Step) -> None:
        run = self._run
        try:
            if step.spec:
                scope = {"input": run.input, "steps": run.results}
                step.arguments, step.hidden = bind(step.spec, scope, run.shown_input)
        except Unbound as error:
            answer = failure("invalid_arguments", f"{error} So {step.tool} was not called.")
        else:
            answer = await self._outcome(
                step, f"the step {step.id}" if step.spec else step.tool, step.ledgered
            )
        self._end(step, answer, step.id)
        if answer.ok:
            step.data, step.warnings = answer.payload, answer.warnings
            step.substitute = answer.served_by or "" if answer.status == "degraded" else ""
            if answer.side_effect != "none":
                await self._undos.prepare(run, step, answer.served_by or "")
        elif answer.side_effect != "none":
            step.undos = [kept("It failed partway, so it may have left an effect.")]
        # The run is stored whole at every step, so it keeps only what it may yet need.
        step.arguments, step.data = None, step.data if step.spec else None

    async def _undo(self, step: Step) -> None:
        for undo in step.undos:
            what = f"the undo of {step.id} by {undo.tool}"
            if undo.state in OPEN:
                self._end(undo, await self._outcome(undo, what, True), what)
            if undo.state == "failed" and undo.error:
                raise _Stop("review", f"{what} failed ({undo.error.code}: {undo.error.message})")
        remaining = {call_id for undo in step.undos if undo.state == "kept" for call_id in undo.undoes}
        for call_id in {call_id for undo in step.undos for call_id in undo.undoes} - remaining:
            await self._mark_undone(call_id)
        if remaining:
            step.state = "kept"
        elif step.undos:
            step.state, step.side_effect = "undone", "none"

    async def _mark_undone(self, call_id: str) -> None:
        """Or `get_call`, and a repeat under its key, would go on reporting an effect that is gone."""
        ledger, why = self._ledger, f"undone by {self._run.id}"
        if row := await ledger.store.get(call_id):
            answer = answers.undone(self._run.id)
            await ledger.change(
                await ledger.follow(row),
                lambda r: (
                    ledger.steps.move(r, "failed", ledger.clock(), answer, why, undelivered=False)
                    if r.state == "succeeded"
                    else None
                ),
            )

    async def _outcome(self, call: Call, what: str, ledgered: bool) -> InvocationResponse:
        """How the call ended. Raises `_Stop` if it has not."""
        answer = None
        if call.began:
            answer = await self._calling.recorded(call)
            if answer is None and self._calling.is_forgotten(call):
                call.state, call.side_effect = "unknown", "unknown"
                raise _Stop("review", f"the ledger no longer knows what became of {what}")
        if answer is None:
            call.state = "running"
            if ledgered and not call.began:
                call.began = self._ledger.clock()
                await self._save()
            answer = await self._calling.make(call)
        if answer.status not in ("pending", "unknown"):
            return answer
        call.state = "pending" if answer.status == "pending" else "unknown"
        held = answer.error and answer.error.code == "approval_pending"
        # A job may be sent at any moment, and nothing tells the run until it has ended.
        call.side_effect, call.error = answer.side_effect if held else "unknown", answer.error
        call.call_id, call.began = call.call_id or answer.call_id, call.began or self._ledger.clock()
        if answer.status == "unknown":
            raise _Stop("parked", f"the outcome of {what} is unknown", answer.call_id)
        raise _Stop("parked", f"{what} {'awaits approval' if held else 'has not ended'}", answer.call_id)

    def _end(self, call: Call, answer: InvocationResponse, what: str) -> None:
        call.state = "succeeded" if answer.ok else "failed"
        call.side_effect, call.error, call.call_id = answer.side_effect, answer.error, answer.call_id
        self.note(f"{what} failed: {answer.error.code}" if answer.error else f"{what} succeeded")
