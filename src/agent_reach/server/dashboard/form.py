"""The try-it form: its fields from a tool's schema, and the arguments from what was typed."""

import secrets
from dataclasses import dataclass, field
from typing import Any

from ...core import jsontext
from ...core.caller import LOCAL, Caller
from ...gateway import Gateway
from ...registry.tool import Tool

_MOST_FIELDS = 40  # a tool with more gets one field of JSON


@dataclass
class Field:
    name: str
    kind: str  # its JSON types, for the label
    is_required: bool
    is_secret: bool
    description: str
    choices: list[str]
    value: str = ""


@dataclass
class Form:
    fields: list[Field] | None  # None: the arguments are typed as JSON
    json: str = "{}"
    caller: str = ""
    user: str = ""
    # The call's key. Whatever sends this form a second time gets the first answer.
    key: str = field(default_factory=lambda: secrets.token_hex(16))


def blank_form(tool: Tool, *, as_json: bool) -> Form:
    """Raises `SpecError`."""
    outline = tool.validator.outline
    if as_json or not outline.closed or len(outline.declared) > _MOST_FIELDS:
        return Form(None)
    fields = []
    for name in outline.declared:
        inner = outline.field(name)
        types = (inner.types or {"any"}) - ({"integer"} if "number" in (inner.types or ()) else set())
        choices = inner.choices or ([True, False] if types == {"boolean"} else [])
        description = next((str(part["description"]) for part in inner.parts if "description" in part), "")
        is_secret = _is_masked(tool, name, 0)
        kind, shown = " or ".join(sorted(types)), [jsontext.encode(choice).decode() for choice in choices]
        fields.append(Field(name, kind, name in outline.required, is_secret, description, shown))
    return Form(fields)


def fill(form: Form, sent: dict[str, str], tool: Tool, max_nesting: int) -> Any:
    """Gives the arguments, and leaves in the form what may be shown again. Raises `InvalidJson`."""
    form.caller, form.user = sent.get("caller", ""), sent.get("user", "").strip()
    if form.fields is None:
        typed = sent.get("json", "{}")
        form.json = "{}" if tool.marks else typed
        return jsontext.decode(typed.encode(), max_nesting)
    arguments = {}
    for each in form.fields:
        if (text := sent.get(f"field:{each.name}")) is not None:  # an empty field is left out
            is_text = "string" in each.kind and not each.choices
            arguments[each.name] = text if is_text else _value(text, max_nesting - 1)
            each.value = "" if _is_masked(tool, each.name, arguments[each.name]) else text
    return arguments


def _is_masked(tool: Tool, name: str, value: Any) -> bool:
    return bool(tool.marks) and tool.marks.mask_arguments({name: value}, []) != {name: value}


def _value(text: str, max_nesting: int) -> Any:
    try:
        return jsontext.decode(text.encode(), max_nesting)
    except jsontext.InvalidJson:
        return text  # the call path says what is wrong with it, as it would to a model


async def callers_of(gateway: Gateway) -> dict[str, Caller]:
    """Those of the config, and those with a stored key that works. With none, `local`."""
    callers = gateway.callers
    await callers.stored.refresh()
    keys = (key for key in callers.stored.keys.values() if key.works_at(callers.stored.now()))
    found = {caller.name: caller for caller in map(callers.holder_of, keys) if caller} | callers.by_name
    return found or {LOCAL.name: LOCAL}
