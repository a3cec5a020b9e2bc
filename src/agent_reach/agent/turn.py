"""One turn: from a user's message, through the model's calls, to its reply."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from ..core.jsontext import as_text
from ..exports.calls import ToolCall
from ..intent.parsing import ParsedCall
from ..intent.parsing.parser import LONG_TEXT, Parsed, correction, parse, spoken
from ..intent.parsing.setting import says_again
from ..models import ModelError, ModelRouter, Usage
from ..models.messages import Completion, Json, OnText
from ..models.model import Model
from ..models.prompting import RESULT_TAG
from ..models.router import Role
from .calling import Calling, for_history
from .reply import AgentEvent, AgentReply, Stop

Listener = Callable[[AgentEvent], None]

_SHOWN_OR_MEANT = (
    "This shows a call that was already made. If you don't want it once more, answer without it."
)


class Limits(NamedTuple):
    steps: int
    repeats: int
    retries: int


class _Step(NamedTuple):
    model: Model
    completion: Completion
    problems: list[str]  # why a call in its text can't be read


class Turn:
    """It adds to `messages` as it goes, so they are whole however it ends."""

    def __init__(
        self,
        models: ModelRouter,
        calling: Calling,
        messages: list[Json],
        limits: Limits,
        listener: Listener | None,
    ) -> None:
        self.unreadable = ""  # the last output, if the model never got its call right
        self._models, self._calling, self._messages, self._limits = models, calling, messages, limits
        self._listener = listener
        self._role: Role = "default"
        self._usage: dict[str, Usage] = {}
        self._shown: list[str] = []

    async def run(self) -> AgentReply:
        retries, unmade = 0, None
        for _ in range(self._limits.steps):
            try:
                model, completion, problems = await self._step()
            except ModelError as error:
                return self._reply("model_error", str(error))
            if problems:
                if (retries := retries + 1) > self._limits.retries:
                    self.unreadable = completion.text
                    return self._reply("unreadable", f"The model's call was not made. {' '.join(problems)}")
                unmade = completion.text, problems
                self._show("")
                self._messages += correction(completion.text, problems)
                continue
            if not completion.calls:
                if unmade:
                    self._calling.note_abandoned(*unmade)
                self._messages.append(completion.as_message())
                return self._reply("cut_off" if completion.cut_off else "answered", completion.text)
            retries, unmade, calls = 0, None, self._calling.tidied(completion.calls, self._messages)
            if call := self._calling.repeated(calls, self._limits.repeats):
                return self._reply(
                    "repeating", f"Stopped: the model kept asking for the same {call.name} call."
                )
            self._show(completion.text)
            self._shown = []
            self._messages.append(replace(completion, calls=list(map(for_history, calls))).as_message())
            for made in await self._calling.run(calls, model, self._messages):
                self._tell(AgentEvent("call", call=made))
        return self._reply("max_steps", f"Stopped after {self._limits.steps} steps, without an answer.")

    async def _step(self) -> _Step:
        """The default model is shown the tools, so that it can tell when they are needed."""
        step = await self._ask()
        wants_tools = step.completion.calls or step.problems
        if wants_tools and self._role == "default":
            self._role = "tools_only"
            if step.model is not self._models.tools_only:
                return await self._ask()
        return step

    async def _ask(self) -> _Step:
        listen = self._listen if self._listener else None
        completion, model, fell_back = await self._models.ask(
            self._messages, self._calling.tools, self._role, listen=listen, tally=self._usage
        )
        if fell_back:
            self._role = "fallback"  # for the rest of the turn, which needn't wait for each failure again
        found = Parsed[ParsedCall]() if completion.calls else await self._calls_in(completion.text, model)
        if found and completion.cut_off:
            found = Parsed((), ["The output is cut off. Write it again, shorter."])
        elif not found and model.in_text and RESULT_TAG in spoken(completion.text):
            found = Parsed((), ["You made up a tool's result. Only a call can get one."])
        if found:
            return _Step(model, replace(completion, text="", calls=_as_native(found)), [])
        text = completion.text if found.problems else spoken(completion.text)
        return _Step(model, replace(completion, text=text), found.problems)

    async def _calls_in(self, text: str, model: Model) -> Parsed[ParsedCall]:
        def read() -> Parsed[ParsedCall]:
            found = parse(text, self._calling.find, any_name=True, unmistakable=model.calls_natively)
            if not found or not self._calling.already_made(_as_native(found)):
                return found
            # An answer may show what was done. But so would the next step, if that is an earlier one again.
            plain = parse(text, self._calling.find, any_name=True, unmistakable=True)
            recounts = self._calling.just_made(_as_native(found)) and not says_again(text)
            return plain if plain or plain.problems or recounts else Parsed((), [_SHOWN_OR_MEANT])

        return await asyncio.to_thread(read) if len(text) > LONG_TEXT else read()

    def _listen(self, model: Model) -> OnText | None:
        """Text that may turn out to be a call is held back until it is whole."""
        self._show("")
        return self._pass_on if model.calls_natively else None

    def _pass_on(self, text: str) -> None:
        self._shown.append(text)
        self._tell(AgentEvent("text", text))

    def _show(self, text: str) -> None:
        """Makes what the listener has of this step equal to the text."""
        if (shown := "".join(self._shown)) != text:
            self._shown = []
            if shown:
                self._tell(AgentEvent("discard"))
            if text:
                self._pass_on(text)

    def _tell(self, event: AgentEvent) -> None:
        if self._listener:
            self._listener(event)

    def _reply(self, stop: Stop, text: str) -> AgentReply:
        self._show(text)
        reply = AgentReply(text)
        reply.calls, reply.stop, reply.usage = self._calling.made, stop, self._usage
        return reply


def _as_native(calls: list[ParsedCall]) -> list[ToolCall]:
    return [ToolCall("openai", None, call.name, as_text(call.arguments)) for call in calls]
