"""What the integrations share: the listing, and a call under a key that its run can derive again."""

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, Unpack

from ..agent.reach import Reach
from ..core.ids import new_call_id
from ..core.response import InvocationResponse
from ..exports.calls import find_calls
from ..exports.turn import ToolResults

if TYPE_CHECKING:
    from ..agent.reach import Source


class Options(TypedDict, total=False):
    only: Sequence[str]
    group: str | None
    mode: str
    user: str | Callable[[Any], str | None] | None  # a function gets the framework's context of the run
    session_id: str | Callable[[Any], str | None] | None
    timeout_ms: int | None
    max_tokens: int | None


class Call(NamedTuple):
    name: str
    arguments: Any
    id: str | None
    # The step of the run that made the call. An id such as `call_0` comes again in other steps.
    step: str | None
    context: Any
    session_id: str | None = None


class Outcome(NamedTuple):
    text: str
    answer: InvocationResponse


class Bridge:
    def __init__(self, source: "Source", **options: Unpack[Options]) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"There is no option {min(unknown)!r}. Use {', '.join(Options.__annotations__)}.")
        self._reach = Reach(source)
        self._options: dict[str, Any] = dict(options)
        self._listing = {key: self._options.pop(key) for key in ("only", "group", "mode") if key in options}

    def tools(self) -> list[dict[str, Any]]:
        """Each has `name`, `description` and `parameters`."""
        return [tool["function"] for tool in self._reach.use_blocking("tools", "openai", **self._listing)]

    async def atools(self) -> list[dict[str, Any]]:
        return [tool["function"] for tool in await self._reach.use("tools", "openai", **self._listing)]

    def call(self, call: Call) -> Outcome:
        return _outcome(self._reach.use_blocking("run_tool_calls", **self._request(call)))

    async def acall(self, call: Call) -> Outcome:
        return _outcome(await self._reach.use("run_tool_calls", **self._request(call)))

    def _request(self, call: Call) -> dict[str, Any]:
        reply = {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
        step = call.step if call.step and call.id else new_call_id()
        key = sha256(ascii((step, *find_calls(reply)[0][1:4])).encode()).hexdigest()
        options = {
            name: value(call.context) if callable(value) else value for name, value in self._options.items()
        }
        # Marked as generated, the key doesn't hide a model that asks again under a new id.
        return {
            "reply": reply,
            "session_id": call.session_id,
            "idempotency_key": key,
            "key_generated": True,
        } | options


def _outcome(results: ToolResults) -> Outcome:
    return Outcome(results[0]["content"], results.answers[0])
