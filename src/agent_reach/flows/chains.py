"""Undoes the calls that an agent made under one `correlation_id`: on request, or when an action fails."""

from collections.abc import Awaitable
from contextlib import suppress

from msgspec import Struct

from ..config.load import Config
from ..config.tool import ToolSpec
from ..core.caller import Caller
from ..core.request import InvocationRequest
from ..core.response import InvocationResponse, failure
from ..ledger import answers
from ..ledger.identity import chain_of
from ..ledger.row import ENDED, Row
from ..pipeline.stage import Services
from ..registry.tool import Tool
from ..store.database import StoreUnavailable
from ..work.item import Item, Outcome, done, park, retry
from .run import Step
from .runner import Runner
from .tool import WAIT_MS, Engine

SPEC = ToolSpec(
    name="compensate",
    description="Undo the writes that were made under one correlation_id, the last one first.",
    effect="write",
    deadline_ms=WAIT_MS,
    input_schema={
        "type": "object",
        "required": ["correlation_id"],
        "properties": {"correlation_id": {"type": "string", "minLength": 1, "maxLength": 255}},
    },
)
_MAX_CALLS = 1000
# Beside a backend's failures. Other refusals are an agent's to mend, and its chain goes on.
_FINAL = ("denied", "precondition_failed", "budget_exceeded")


class _Action(Struct):
    """One whose failure undoes its chain."""

    call_id: str
    correlation_id: str
    caller: str
    user: str | None
    grant: str


class Chains:
    def __init__(self, services: Services, runner: Runner) -> None:
        self._services = services
        self._ledger = services.ledger
        self._runner = runner
        self._watched = services.work.register("chain", _Action, self._watch)

    def tool(self, config: Config) -> Tool:
        """Unlisted: it is for the program around a model, which knows the id."""
        engine = Engine(config, "undoes each call by its tool's `compensation`", self._start)
        tool = Tool(SPEC, config.source, engine, built_in=True)
        tool.unlisted, tool.on_repeat = True, "free"  # each undo has a key of its own
        return tool

    async def _start(self, request: InvocationRequest) -> InvocationResponse:
        name, caller = request.arguments["correlation_id"], request.caller
        try:
            rows = await self._ledger.store.chained(chain_of(caller.name, request.user, name), _MAX_CALLS + 1)
            writes = list(filter(_may_have_acted, rows))
            refusal = await self._refusal(writes, caller)
        except StoreUnavailable as error:
            return answers.store_unavailable(error)
        if not rows:
            message = "No write of this caller and user is on record under that correlation_id. They expire."
            return failure("not_found", message)
        if len(rows) > _MAX_CALLS:
            return failure(
                "too_large", f"A chain of over {_MAX_CALLS} writes is not undone. Nothing was sent."
            )
        if refusal:
            return failure("forbidden", f"Nothing was undone: {refusal}. Do not retry.")
        steps = [
            Step(id=f"{row.tool}#{number}", tool=row.tool, call_id=row.id, began=row.created, state="running")
            for number, row in enumerate(rows, 1)
            if _may_have_acted(row)
        ]
        run = self._runner.new_run(request, steps)
        run.chain, run.rolling_back, run.state = name, True, "compensating"
        return await self._runner.start(run, request)

    async def _refusal(self, rows: list[Row], caller: Caller) -> str | None:
        for row in rows:
            for name in await self._runner.undos.tools_for(row):
                tool = self._services.registry().find(name)
                if tool and (reason := tool.refusal(caller)):
                    return f"{row.tool} is undone by {name}, and {reason}"
        return None

    async def compensating(
        self, request: InvocationRequest, answer: Awaitable[InvocationResponse]
    ) -> InvocationResponse:
        """For an action whose policy says `on_failure: compensate`. Its answer gains what came of that."""
        await self._after(request, response := await answer)
        return response

    async def _after(self, request: InvocationRequest, response: InvocationResponse) -> None:
        caller, error = request.caller, response.error
        if not (request.correlation_id and error):
            return
        action = _Action(response.call_id, request.correlation_id, caller.name, request.user, caller.grant)
        if response.status != "failed":
            with suppress(StoreUnavailable):
                await self._watched.add(response.call_id, action)
                return
            response.warnings.append("The store is down. Should this call fail, call `compensate` yourself.")
        elif _ends_chain(response):
            undone = await self._compensate(action, caller)
            if undone.error and undone.error.code == "not_found":
                return
            said = undone.error.message if undone.error else undone.summary
            error.message += f" By policy, the earlier calls with this correlation_id are compensated. {said}"
            error.retryable, error.retry_after_ms = False, None  # alone, it would build on what is gone
            report = undone.error.details if undone.error else undone.payload
            error.details["compensation"] = {"call_id": undone.call_id, "status": undone.status} | report

    async def _watch(self, item: Item[_Action]) -> Outcome:
        """An action that was held or unknown may fail long after it was answered."""
        action = item.state
        row = await self._ledger.store.get(action.call_id)
        if row is None:
            return done()
        answer = answers.current(await self._ledger.follow(row))
        if answer.status in ("pending", "unknown"):
            return park(awaits=answer.call_id, at_most_s=self._ledger.settings.retention_ms / 1000)
        caller = await self._services.callers.restore(action.caller, action.user, action.grant)
        if caller and _ends_chain(answer):
            error = (await self._compensate(action, caller)).error
            if error and error.retryable:
                return retry(1)
        return done()

    async def _compensate(self, action: _Action, caller: Caller) -> InvocationResponse:
        return await self._services.invoke(
            InvocationRequest(
                tool=SPEC.name,
                arguments={"correlation_id": action.correlation_id},
                caller=caller,
                user=action.user,
                idempotency_key=f"after {action.call_id}",
                headers=None,
            )
        )


def _may_have_acted(row: Row) -> bool:
    if row.effect == "read" or row.tool == SPEC.name:
        return False
    return row.state not in ENDED or row.side_effect != "none"


def _ends_chain(answer: InvocationResponse) -> bool:
    error = answer.error
    return bool(
        error and error.code != "store_unavailable" and (error.layer == "dispatch" or error.code in _FINAL)
    )
