"""The calls of one turn: which go to the gateway, and what the model is told of each."""

from collections import Counter
from secrets import token_hex
from typing import Any

from msgspec.structs import replace

from ..core import jsontext
from ..core.calls import stamped
from ..core.nearest import did_you_mean
from ..core.response import InvocationResponse, failure
from ..core.wrapped import called
from ..exports.calls import ToolCall
from ..exports.results import result
from ..intent.parsing.signatures import finder, loosely, spellings
from ..ledger.identity import canonical
from ..models.messages import Json, Message
from ..models.model import Model
from ..registry.names import wire_name
from .reach import Reach
from .reply import AgentCall

_INTERRUPTED = "The turn was interrupted while this call ran. It may or may not have taken effect."
_OVERTAKEN = (
    "Nothing was sent now: this is the answer to the same call earlier in this turn, and other calls have "
    "followed that. Only if it must happen once more, ask for it again."
)


class Calling:
    def __init__(self, reach: Reach, tools: list[Json], options: Json, *, narrowed: bool) -> None:
        self.tools = tools
        self.find = finder(tools)
        self.made: list[AgentCall] = []
        self._reach, self._options, self._narrowed = reach, options, narrowed
        self._steps_with: Counter[tuple[str, Any]] = Counter()
        self._latest: set[tuple[str, Any]] = set()  # the calls that were last sent
        self._done: dict[tuple[str, Any], tuple[Model, InvocationResponse]] = {}

    def tidied(self, calls: list[ToolCall], messages: list[Json]) -> list[ToolCall]:
        """Each with its listed name, and an id that no other call in the conversation has."""
        taken, tidied = {None, "", *(message.get("tool_call_id") for message in messages)}, []
        for call in calls:
            tool = next(filter(None, map(self.find, spellings(call.name))), None)
            call = call._replace(name=tool.name) if tool else call
            id = token_hex(5)[:9] if call.id in taken else call.id  # Mistral takes nine characters
            taken.add(id)
            tidied.append(call._replace(format="openai", id=id))
        return tidied

    def repeated(self, calls: list[ToolCall], max_repeats: int) -> ToolCall | None:
        """Counts a step's calls, and gives one that too many steps have had."""
        self._steps_with.update(set(map(_identity, calls)))
        return next((call for call in calls if self._steps_with[_identity(call)] > max_repeats), None)

    async def run(self, calls: list[ToolCall], model: Model, messages: list[Json]) -> list[AgentCall]:
        """Appends a result for each call, even when cancelled: the next turn must know of a write."""
        answers = [self._without_sending(call, model) for call in calls]
        to_send = [call.as_json() for call, answer in zip(calls, answers, strict=True) if answer is None]
        sent: list[InvocationResponse] = []
        try:
            if to_send:
                self._latest = set(map(_identity, calls))
                options = self._options | {"model": model.name[:255] or None}
                sent = list((await self._reach.use("run_tool_calls", to_send, **options)).answers)
        finally:
            for call, known in zip(calls, answers, strict=True):
                answer = known or (sent.pop(0) if sent else _interrupted(call))
                self._remember(call, model, answer)
                told = result(call, answer, ())
                messages.append(message := Message(role="tool", tool_call_id=call.id, content=told.text))
                message.is_error = told.is_error
                self.made.append(
                    AgentCall(answer.tool or call.name, called(call.name, arguments_of(call))[1], answer)
                )
        return self.made[-len(calls) :]

    def already_made(self, calls: list[ToolCall]) -> bool:
        return all(_identity(call) in self._done for call in calls)

    def just_made(self, calls: list[ToolCall]) -> bool:
        return not self._latest.isdisjoint(map(_identity, calls))

    def note_abandoned(self, text: str, problems: list[str]) -> None:
        """A call that couldn't be read, and that the model did not write again."""
        self.made.append(AgentCall("", text, stamped(failure("parse_failed", " ".join(problems)))))

    def _remember(self, call: ToolCall, model: Model, answer: InvocationResponse) -> None:
        if answer.side_effect != "none" and not answer.replayed:  # what was read before may have changed
            self._done = {
                identity: (maker, old)
                for identity, (maker, old) in self._done.items()
                if old.side_effect != "none" or not old.ok
            }
        if answer.status != "failed" or answer.side_effect != "none":
            self._done[_identity(call)] = model, answer

    def _without_sending(self, call: ToolCall, model: Model) -> InvocationResponse | None:
        if self._narrowed and not self.find(call.name):
            hint = did_you_mean(call.name, [tool["function"]["name"] for tool in self.tools])
            message = f"None of your tools is named {call.name[:100]!r}, so nothing was called.{hint}"
            return stamped(failure("tool_not_found", message), call.name)
        maker, answer = self._done.get(_identity(call), (model, None))
        # A model that takes over may start the job afresh. Once told, it may ask again on purpose.
        if answer is None or maker is model:
            return None
        if answer.ok and answer.side_effect != "none" and not self.just_made([call]):
            return replace(answer, replayed=True, status="degraded", warnings=[_OVERTAKEN, *answer.warnings])
        return replace(answer, replayed=True)


def arguments_of(call: ToolCall) -> Any:
    try:
        return jsontext.decode(call.arguments.strip().encode() or b"{}")
    except jsontext.InvalidJson:
        return call.arguments


def for_history(call: ToolCall) -> ToolCall:
    """Many servers refuse a conversation in which a call's arguments are not an object."""
    given = arguments_of(call)
    return call._replace(arguments=jsontext.as_text(given if type(given) is dict else {"unreadable": given}))


def _identity(call: ToolCall) -> tuple[str, Any]:
    name, arguments = called(call.name, arguments_of(call))
    return name and wire_name(name, 64), canonical(loosely(arguments))


def _interrupted(call: ToolCall) -> InvocationResponse:
    return stamped(
        failure("outcome_unknown", _INTERRUPTED, status="unknown", side_effect="unknown"), call.name
    )
