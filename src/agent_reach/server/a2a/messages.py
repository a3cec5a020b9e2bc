"""A message as a call: which skill it names, its arguments and its options."""

from decimal import Decimal
from typing import Any

import msgspec
from a2a.utils.errors import (
    ContentTypeNotSupportedError,
    InvalidParamsError,
    PushNotificationNotSupportedError,
    UnsupportedOperationError,
)

from ...core import jsontext
from ...core.calls import OPTIONS
from ...core.jsontext import EXACT_UP_TO, whole_or_exact
from ...core.peer import Json
from ...registry.tool import Tool

_OPTIONS = OPTIONS - {"key_generated", "max_tokens", "background"}


def _unrounded(text: str) -> int | float | Decimal:
    number = whole_or_exact(text)
    if type(number) is not int and EXACT_UP_TO <= abs(float(number)) < 2**64:
        raise ValueError(f"{text} may be an integer that an SDK has rounded. Send it as a string")
    return number


decode = msgspec.json.Decoder(float_hook=_unrounded).decode


class Message:
    """Raises `A2AError`."""

    def __init__(self, params: Json) -> None:
        message, configuration = params.get("message", {}), params.get("configuration", {})
        self.id: str = message.get("messageId", "")
        self.context_id: str = message.get("contextId", "")
        self._parts: list[Json] = message.get("parts", [])
        if not self.id or not self._parts:
            raise InvalidParamsError("A message needs a messageId and at least one part.")
        if "taskPushNotificationConfig" in configuration:
            raise PushNotificationNotSupportedError("Nothing was done. Poll with GetTask, or subscribe.")
        if "taskId" in message:
            raise UnsupportedOperationError("A task here takes one message. Give its contextId alone.")
        if any("raw" in part or "url" in part for part in self._parts):
            raise ContentTypeNotSupportedError("A skill takes its arguments in a data part, or as text.")
        if sum("data" in part for part in self._parts) > 1:
            raise InvalidParamsError("A message is one call. Give its arguments in one data part.")
        self.at_once: bool = configuration.get("returnImmediately", False)
        metadata = params.get("metadata", {}) | message.get("metadata", {})
        self.options = {name: value for name, value in metadata.items() if name in _OPTIONS}
        self.skill: Any = metadata.get("skill")
        self._text = "\n".join(part["text"] for part in self._parts if "text" in part)
        self._data = next((part["data"] for part in self._parts if "data" in part), None)

    def read_text(self, max_nesting: int) -> None:
        """Text that is a JSON object stands for a data part, and either may name the skill."""
        if self._data is None and self._text.lstrip().startswith("{"):
            try:
                self._data = jsontext.decode(self._text.encode(), max_nesting)
            except jsontext.InvalidJson as error:
                raise InvalidParamsError(f"The text begins as JSON, but {error}. Use a data part.") from None
            self._text = ""
        data = self._data
        if self.skill is None and isinstance(data, dict) and data.keys() == {"skill", "arguments"}:
            self.skill, self._data = data["skill"], data["arguments"]

    def arguments(self, tool: Tool) -> Any:
        """Words fill a tool's one argument, if it has one that must be text. They are never interpreted."""
        if self._data is not None:
            return self._data
        fields = tool.unbound_schema.get("properties") or {}
        wanted = tool.unbound_schema.get("required") or (["message"] if "message" in fields else [*fields])
        if not self._text.strip() or (not fields and tool.effect == "read"):
            return {}
        if (
            len(wanted) == 1
            and isinstance(field := fields.get(wanted[0]), dict)
            and field.get("type") == "string"
        ):
            return {wanted[0]: self._text}
        names = ", ".join(fields) or "none"
        raise InvalidParamsError(
            f"{tool.name} takes no free text. Give a data part; its arguments: {names:.500}."
        )
