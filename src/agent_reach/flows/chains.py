"""Undoes the calls that an agent made under one `correlation_id`."""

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


class Chains:
    def __init__(self, services: Services, runner: Runner) -> None:
        self._services = services
        self._ledger = services.ledger
        self._runner = runner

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


def _may_have_acted(row: Row) -> bool:
    if row.effect == "read" or row.tool == SPEC.name:
        return False
    return row.state not in ENDED or row.side_effect != "none"
