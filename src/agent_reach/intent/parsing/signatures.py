"""The tools that a text may call, and how what was written becomes a tool's name and arguments."""

import re
from collections.abc import Callable, Container, Iterable, Mapping
from functools import cache, cached_property
from typing import Any

from msgspec import Struct

from ...core import jsontext
from ...registry.names import wire_name
from ...schema.outline import Outline
from .elements import ARGUMENT_KEYS, Untyped, read_children
from .literals import Bare, Stated, Unreadable, whole_value

_AFTER_A_NAME = re.compile(r"<[|｜].*|:\d+$|\(\)$", re.DOTALL)
_BEFORE_A_NAME = re.compile(r"(?:functions?|tools?|default_api|api|call|action)[.:]", re.IGNORECASE)
_CODE_OR_PLACEHOLDER = re.compile(
    r"_|\.(?! )|\b(?:if|or|not|in|for|await|new|lambda)\b"
    r"|(?i:^(?:your|some|insert|the result)|undefined|^nan$)"
).search
_TEXT = frozenset({"string"})
_SCHEMA_KEYS = ("input_schema", "inputSchema", "parameters")


class ParsedCall(Struct):
    name: str
    arguments: dict[str, Any]


class Signature:
    def __init__(self, name: str, schema: Any = None) -> None:
        self.name = name
        self.schema: dict[str, Any] = schema if isinstance(schema, dict) else {}

    @cached_property
    def outline(self) -> Outline:
        return Outline([self.schema], self.schema)

    def declares(self, names: Iterable[str]) -> bool:
        return all(plain(name) in self.outline.declared for name in names)

    def might_take(self, names: Iterable[str]) -> bool:
        return not self.outline.closed or self.declares(names)

    def bind(self, call: Stated, variables: Container[str] = ()) -> ParsedCall:
        """`variables` are the names that the text assigns. Raises `Unreadable`."""
        positional, named = call.positional, call.named
        if len(positional) == 1 and isinstance(positional[0], dict) and self._is_all(positional[0]):
            positional, named = [], _merged(positional[0], named)
        if len(named) == 1 and not self.declares(named) and self.outline.declared:
            [(key, inner)] = named.items()
            named = inner if key in ARGUMENT_KEYS and isinstance(inner, dict) else named
        order = [name for name in self.outline.declared if name != "repeat_of"]
        if len(positional) > len(order):
            raise Unreadable("it has values without a name. Name each argument")
        # A model that escapes names for Markdown does so in its values too. In others, `\_` is meant.
        escapes = any("\\_" in name for name in (call.name, *named))
        arguments = _settled(
            _merged(dict(zip(order, positional, strict=False)), named), self.outline, escapes, variables
        )
        try:
            jsontext.encode_strictly([self.name, arguments])
        except jsontext.InvalidJson as error:
            raise Unreadable(f"it has no JSON form ({error})") from None
        return ParsedCall(self.name, arguments)

    def _is_all(self, fields: dict[str, Any]) -> bool:
        """Whether a lone object is all the arguments, not the value of the first."""
        first = next(iter(self.outline.declared), None)
        takes_an_object = first is not None and {"object", "dict"} & (
            self.outline.field(first).types or set()
        )
        return not takes_an_object or self.declares(fields)


Find = Callable[[str], Signature | None]


def plain(name: str) -> str:
    return name.replace("\\_", "_")


def loosely(value: Any) -> Any:
    """For comparing calls: repair makes one argument of 5 and "5"."""
    if isinstance(value, dict):
        return {name: loosely(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(loosely, value))
    whole = isinstance(value, float) and value.is_integer()
    return value if value is None else jsontext.as_text(int(value) if whole else value)


def spellings(written: str) -> list[str]:
    """The name as written, and then without what models put around one. A similar name is never tried."""
    name = _AFTER_A_NAME.sub("", plain(written[:600]).strip()).strip()
    prefix = _BEFORE_A_NAME.match(name)
    return [written, name, name[prefix.end() :]] if prefix else [written, name]


def finder(tools: Iterable[Any]) -> Find:
    """`tools` are names, or mappings in the plain form, MCP's or a provider's."""
    entries = [_entry(tool) for tool in tools]
    exact = {alias: entry for entry in entries for alias in entry.get("aliases") or ()}
    exact |= {entry["name"]: entry for entry in entries}

    @cache
    def as_models_see_them() -> dict[str, Mapping[str, Any] | None]:
        seen: dict[str, Mapping[str, Any] | None] = {}
        for entry in entries:
            name = wire_name(entry["name"], 64)
            seen[name] = None if name in seen else entry
        return seen

    @cache
    def find(name: str) -> Signature | None:
        undotted = name.replace(".", "_")
        entry = exact.get(name) or exact.get(undotted) or as_models_see_them().get(undotted)
        return (
            Signature(entry["name"], next(filter(None, map(entry.get, _SCHEMA_KEYS)), None))
            if entry
            else None
        )

    return find


def _entry(tool: Any) -> Mapping[str, Any]:
    entry = {"name": tool} if isinstance(tool, str) else tool
    if isinstance(entry, Mapping):
        entry = entry.get("function", entry)
    if not isinstance(entry, Mapping) or not isinstance(entry.get("name"), str) or not entry["name"]:
        raise TypeError(f'Each tool is like {{"name": …, "input_schema": …}}, but one is {repr(tool)[:60]}.')
    return entry


def _merged(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    if twice := first.keys() & second.keys():
        raise Unreadable(f"{min(twice)[:60]!r} is given twice")
    return first | second


def _settled(value: Any, outline: Outline, escapes: bool, variables: Container[str], depth: int = 0) -> Any:
    """The value as JSON has it."""
    if depth > jsontext.MAX_NESTING:
        raise Unreadable(f"it is nested more than {jsontext.MAX_NESTING} levels deep")
    if isinstance(value, Untyped):
        value = _typed(value.text, outline)
    if isinstance(value, dict):
        names = map(plain, value) if escapes else value
        return {
            name: _settled(item, outline.field(name), escapes, variables, depth + 1)
            for name, item in zip(names, value.values(), strict=True)
        }
    if isinstance(value, list):
        return [_settled(item, outline.items, escapes, variables, depth + 1) for item in value]
    if isinstance(value, Bare):
        if plain(value.word) in outline.choices and value.word not in variables:
            return plain(value.word)
        if depth == 1 and outline.types == _TEXT and _is_text(value.word) and value.word not in variables:
            return value.word
        raise Unreadable(f"{value.word[:60]} is not a value. Put text in quotes, and use no variables")
    if isinstance(value, Stated):
        raise Unreadable(f"{value.name[:60]}(…) inside it is not evaluated. Give the value itself")
    return plain(value) if escapes and isinstance(value, str) else value


def _is_text(words: str) -> bool:
    """`Oslo` and `two words` are text. `city`, `CITY_NAME`, `a or b` and `Your City` are not."""
    return not _CODE_OR_PLACEHOLDER(words) and (not words.isidentifier() or not words[0].islower())


def _typed(text: str, outline: Outline) -> Any:
    types = outline.types
    if types and "string" in types:
        return None if "null" in types and text == "null" else text
    try:
        if types is None:
            return jsontext.decode(text.encode())
        if text.lstrip().startswith("<") and types & {"array", "object"}:
            children = read_children(text)
            return [item for _, item in children] if "array" in types else dict(children)
        value = whole_value(text)
    except (Unreadable, ValueError):
        return text  # validation says what was wanted
    return text if isinstance(value, Bare | Stated) else value
