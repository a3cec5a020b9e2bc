"""Tools, calls and results as plain text, for a model that has no native tool calls."""

from ..core.jsontext import encode
from .messages import Json

CALL_FORM = '<tool_call>{"name": "TOOL_NAME", "arguments": {"ARGUMENT": "VALUE"}}</tool_call>'
RESULT_TAG = "<tool_response"

_INSTRUCTIONS = f"""You can call these tools:
{{tools}}

To call one, write this and then stop, so that you can be given its result:
{CALL_FORM}
If you need no tool, answer in plain words."""


def as_plain_text(messages: list[Json], tools: list[Json]) -> list[Json]:
    """Many chat templates insist on one system message, and then on roles that alternate."""
    plain: list[Json] = []
    names: dict[str, str] = {}
    for message in messages:
        role, text = message["role"], message.get("content") or ""
        if role == "tool":
            name = encode(names.get(message["tool_call_id"], "")).decode()
            inside = text.replace("</tool_response", "<\\/tool_response")  # a result can't pose as the user
            role, text = "user", f"{RESULT_TAG} name={name}>\n{inside}\n</tool_response>"
        for call in message.get("tool_calls") or ():
            names[call["id"]], arguments = call["function"]["name"], call["function"]["arguments"]
            name = encode(names[call["id"]]).decode()
            text = f'{text}\n<tool_call>{{"name": {name}, "arguments": {arguments}}}</tool_call>'.lstrip()
        if plain and plain[-1]["role"] == role:
            plain[-1]["content"] += f"\n\n{text}"
        else:
            plain.append({"role": role, "content": text})
    if tools:
        system = [plain.pop(0)["content"]] if plain and plain[0]["role"] == "system" else []
        system.append(_INSTRUCTIONS.replace("{tools}", "\n".join(_line(t["function"]) for t in tools)))
        plain.insert(0, {"role": "system", "content": "\n\n".join(system)})
    return plain


def _line(function: Json) -> str:
    return encode(
        {key: function[key] for key in ("name", "description", "parameters") if key in function}
    ).decode()
