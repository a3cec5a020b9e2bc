"""One turn of a model: the calls that it made, and the messages that answer them."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct

from ..core.response import InvocationResponse
from .calls import find_calls, model_of
from .providers import Json, provider
from .results import result


class TurnReply(Struct, omit_defaults=True):
    """The reply of `POST /v1/tool-calls`."""

    answers: list[InvocationResponse]
    messages: list[Json] | None = None


class ToolResults(list[Json]):
    """The messages to append to the conversation. `answers` has each call's answer, for the program."""

    def __init__(self, messages: Iterable[Json], answers: list[InvocationResponse]) -> None:
        super().__init__(messages)
        self.answers = answers


class Turn:
    """Raises `CallFailed` unless the reply is a provider's. Results take its format, if none is named."""

    def __init__(self, reply: Any, format: str | None) -> None:
        self.calls = find_calls(reply)
        self._model = model_of(reply)
        self._provider = provider(format or (self.calls[0].format if self.calls else "openai"))

    def options(self, given: Mapping[str, Any]) -> Any:
        """With the model that the reply names, unless the caller has named one."""
        return {**given, "model": self._model} if self._model and not given.get("model") else dict(given)

    def results(self, answers: list[InvocationResponse]) -> ToolResults:
        kinds = self._provider.image_kinds
        each = [result(call, answer, kinds) for call, answer in zip(self.calls, answers, strict=True)]
        return ToolResults(self._provider.results(each) if each else [], answers)
