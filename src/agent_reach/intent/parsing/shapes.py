"""The calls that a value states, in any of the shapes that models give one."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .elements import ARGUMENT_KEYS
from .literals import NAME, Bare, Stated, Unreadable, whole_value
from .signatures import Find, Signature

_NAME_KEYS = (
    "action_type", "tool_name", "tool", "function_name", "function", "func_name", "func", "recipient_name",
    "api_name", "tool_call", "function_call", "name", "action", "method", "command", "call", "type",
)  # fmt: skip
_HOLDERS = (
    "tool_calls", "tool_call", "function_calls", "function_call", "functions", "function", "tool_uses",
    "tool_use", "tools", "tool", "calls", "call", "actions", "action", "command", "steps", "plan", "choices",
    "message", "content", "parts", "answer", "response", "output",
)  # fmt: skip
_ASIDES = ("id", "type", "call_id", "index", "thought", "thoughts", "reasoning", "reason")
_OF_A_PAST_CALL = ("result", "output", "response", "observation")
_PASS_THROUGH = ("print", "console.log", "json.dumps", "str", "asyncio.run")
_CALL_EXPRESSION = re.compile(rf"\s*+\[?\s*+{NAME}\(").match


def _folded(keys: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(key.replace("_", "") for key in keys)


_NAMES, _ARGUMENTS, _HELD = map(_folded, (_NAME_KEYS, ARGUMENT_KEYS, _HOLDERS))


def stated_in(value: Any, lookup: Find) -> Iterator[Stated]:
    """Raises `Unreadable`. A call's arguments are data, and are never searched for more calls."""
    if isinstance(value, Stated):
        yield from _of_expression(value, lookup)
    elif isinstance(value, dict):
        yield from _of_object(value, lookup)
    elif isinstance(value, list):
        if [type(item) for item in value] == [str, dict] and lookup(value[0]):
            yield Stated(value[0], [], value[1])
            return
        for item in value:
            yield from stated_in(item, lookup)
    elif isinstance(value, str) and _CALL_EXPRESSION(value):
        try:
            inner = whole_value(value)
        except Unreadable:
            if lookup(value.partition("(")[0].strip("[ \n")):
                raise
            return
        yield from (item for item in (inner if isinstance(inner, list) else [inner]) if type(item) is Stated)


def _of_expression(call: Stated, lookup: Find) -> Iterator[Stated]:
    if call.name in _PASS_THROUGH and all(isinstance(item, Stated) for item in call.positional):
        yield from stated_in(call.positional, lookup)
    elif not lookup(call.name) and (inner := _named_call(call.named, lookup)) and lookup(inner.name):
        yield inner  # such as tool_call(name="f", arguments={…})
    elif not _is_a_signature(call, lookup(call.name)):
        yield call


def _is_a_signature(call: Stated, tool: Signature | None) -> bool:
    """`f(city)`, `f(...)` and `f(city: str)` speak of a tool, and call none."""
    given = [*call.positional, *call.named.values()]
    if not given or not all(isinstance(value, Bare) for value in given):
        return False
    names = {*call.named, *(tool.outline.declared if tool else ())}
    return not names or all(
        value.word in names or value.word in ("...", "str", "string", "int", "float", "bool")
        for value in given
    )


def _of_object(fields: dict[str, Any], lookup: Find) -> Iterator[Stated]:
    keys = _keys(fields)
    if call := _named_call(fields, lookup):
        if not _is_a_record(fields, keys):
            yield call
    elif fields and all(_objects(value) and lookup(name) for name, value in fields.items()):
        for name, value in fields.items():
            yield from (Stated(name, [], one) for one in _objects(value) if not _is_a_record(one, _keys(one)))
    else:
        for holder in _HELD:
            if holder in keys and (
                holder not in ("content", "message") or type(fields[keys[holder]]) is not str
            ):
                yield from stated_in(fields[keys[holder]], lookup)


def _objects(value: Any) -> list[dict[str, Any]]:
    items = value if isinstance(value, list) else [value]
    return items if all(isinstance(item, dict) for item in items) else []


def _named_call(fields: dict[str, Any], lookup: Find) -> Stated | None:
    keys = _keys(fields)
    names = {keys[k]: name for k in _NAMES if k in keys and (name := _name(fields[keys[k]]))}
    known = next(((key, tool) for key, name in names.items() if (tool := lookup(name))), None)
    holder = next((keys[k] for k in _ARGUMENTS if k in keys), None)
    is_action = "actiontype" in keys and keys["actiontype"] in names
    if known is None or is_action:
        key = next((key for key, name in names.items() if name != "function" and " " not in name), None)
        if key is None or (holder is None and not is_action):
            return None
        call = Stated(names[key])
    else:
        key, tool = known
        call, rest = Stated(names[key]), {k: v for k, v in fields.items() if k != key}
        if holder and not (tool.declares([holder]) and not isinstance(fields[holder], dict)):
            call.named = {k: v for k, v in rest.items() if k not in (holder, *_ASIDES) and tool.declares([k])}
        else:  # the arguments stand beside the name
            call.named = {k: v for k, v in rest.items() if k not in _ASIDES or tool.declares([k])}
            if call.named.get("type") in ("function", "tool_use", "tool_call"):
                del call.named["type"]
            fits = tool.declares(call.named) or (key != "name" and not keys.keys() & set(_OF_A_PAST_CALL))
            return call if fits else None
    if is_action:
        call.action = {name: fields[name] for name in ("expected_result", "correlation_id") if name in fields}
    return with_arguments(call, fields[holder]) if holder else call


def with_arguments(call: Stated, given: Any) -> Stated:
    if isinstance(given, str) and given.lstrip().startswith("{"):
        given = whole_value(given)
    elif isinstance(given, str) and "=" in given:
        with suppress(Unreadable):
            given = whole_value(f"dict({given})")
    if isinstance(given, dict):
        if twice := [key for key in call.named if key in given and given[key] != call.named[key]]:
            raise Unreadable(f"{twice[0][:60]!r} is given twice, with different values")
        call.named = given | call.named
    elif given not in (None, ""):
        call.positional = given if isinstance(given, list) else [given]
    return call


def _is_a_record(fields: dict[str, Any], keys: dict[str, str]) -> bool:
    """A tool's definition that the model repeats, or a call that already has its result."""
    schema = fields.get("parameters")
    if isinstance(schema, dict) and isinstance(properties := schema.get("properties"), dict):
        described = all(isinstance(p, dict) for p in properties.values())
        if described and schema.get("type") in ("object", "dict"):
            return True
    has_arguments = any(key in keys for key in _ARGUMENTS)
    return "inputschema" in keys or (has_arguments and any(key in keys for key in _OF_A_PAST_CALL))


def _keys(fields: dict[str, Any]) -> dict[str, str]:
    """`toolName`, `Tool Name` and `tool\\_name` are one key."""
    return {re.sub(r"[\\_ -]", "", key).lower(): key for key in fields}


def _name(value: Any) -> str | None:
    name = value.word if isinstance(value, Bare) else value
    return name if isinstance(name, str) and "(" not in name.removesuffix("()") else None
