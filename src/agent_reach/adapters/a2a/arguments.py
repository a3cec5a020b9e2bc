"""What a call of an agent's skill takes, and the parts of the message that it makes."""

from typing import Any

import msgspec
from msgspec import Struct

from ...core.peer import Json

_ID = {"type": "string", "minLength": 1, "maxLength": 1000}
_FILE = {
    "type": "object",
    "properties": {
        "url": {"type": "string"},
        "data": {"type": "string", "description": "Its bytes in base64, in place of a URL."},
        "encoding": {"enum": ["base64"]},
        "content_type": {"type": "string"},
        "name": {"type": "string"},
    },
}
SCHEMA = {
    "type": "object",
    "properties": {
        "message": {"type": "string", "description": "What to ask the agent, or the answer to its question."},
        "data": {"type": "object", "additionalProperties": True, "description": "Structured input."},
        "files": {"type": "array", "items": _FILE, "maxItems": 100},
        "task_id": _ID | {"description": "An earlier task to answer. Given alone, it checks on that task."},
        "context_id": _ID | {"description": "An earlier conversation. By default the last one goes on."},
        "new_conversation": {"type": "boolean", "description": "Begin anew, for an unrelated matter."},
    },
}
_PART_KEYS = {"url": "url", "data": "raw", "content_type": "mediaType", "name": "filename"}


class Arguments(Struct, kw_only=True):
    message: str = ""
    data: Json | None = None
    files: list[dict[str, str]] = []
    task_id: str = ""
    context_id: str = ""
    new_conversation: bool = False

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Arguments":
        """What a declared tool takes beside these is structured input. Raises `ValueError`."""
        try:
            arguments = msgspec.convert(given, cls)
        except msgspec.ValidationError as error:
            raise ValueError(f"{str(error).replace('$.', '')}. Correct that argument.") from None
        if others := {name: value for name, value in given.items() if name not in cls.__struct_fields__}:
            arguments.data = (arguments.data or {}) | others
        return arguments

    def parts(self) -> list[Json]:
        """None if it only checks on a task. Raises `ValueError`."""
        parts: list[Json] = [{"text": self.message}] if self.message else []
        if self.data is not None:
            parts.append({"data": self.data})
        for file in self.files:
            if ("url" in file) == ("data" in file):
                raise ValueError("A file has either `url` or `data`. Give one.")
            msgspec.convert(file.get("data", ""), bytes)  # it must be base64
            parts.append({_PART_KEYS[key]: value for key, value in file.items() if key in _PART_KEYS})
        if not parts and not self.task_id:
            raise ValueError("There is nothing to send. Give `message`, `data` or `files`.")
        return parts
