"""What is said to a model and by it. Messages have the form of OpenAI's Chat API, whatever the provider."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct, field

from ..exports.calls import ToolCall

Json = dict[str, Any]
OnText = Callable[[str], None]


class ModelError(Exception):
    """A model gave no answer. The message says which, and why."""


class Message(Json):
    """A plain message, with what only some providers take kept out of its fields."""

    is_error = False
    author: object = None  # the client that wrote it, which alone gets `private` back
    private: Any = None  # such as signed thinking, without which the provider refuses the next request


class Usage(Struct):
    requests: int = 0
    failures: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def add(self, other: "Usage") -> None:
        for name in self.__struct_fields__:
            setattr(self, name, getattr(self, name) + getattr(other, name))


class Completion(Struct, kw_only=True):
    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    cut_off: bool = False
    usage: Usage = field(default_factory=lambda: Usage(requests=1))
    author: object = None
    private: Any = None

    def as_message(self) -> Message:
        message = Message(role="assistant", content=self.text or (None if self.calls else ""))
        message.author, message.private = self.author, self.private
        if self.calls:
            message["tool_calls"] = [
                {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
                for c in self.calls
            ]
        return message
