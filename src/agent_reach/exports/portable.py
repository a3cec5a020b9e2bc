"""A schema in the part of JSON Schema that every provider takes, within a size budget.

The result is a guide for a model, and calls are validated against the original. So it may say less than
the original, but never forbids a value that the original declares.

It grows from the top. Each part starts as a stub (a type and a description), and stubs are filled in while
the budget lasts, those behind the fewest optional fields first. So the cost follows the budget, not the
original's size.
"""

import heapq
import re
import warnings
from collections.abc import Mapping
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import jsonschema_rs
import msgspec

from ..core.jsontext import encode
from ..schema.outline import referenced
from .root import Json, alternatives, flatten

_COPIED = frozenset({
    "enum", "const", "format", "default", "examples", "deprecated", "contentEncoding", "contentMediaType",
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength",
    "minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties", "x-mcp-header",
})  # fmt: skip
_IN_A_STUB = frozenset({"type", "description", "title"})
_BESIDE_A_REFERENCE = frozenset({"$ref", "$dynamicRef", "description", "title", "default"})
_SHORTENED = "Some detail is left out for size. An error will name any field that needs correcting."
_ANY_OBJECT = {"type": "object", "properties": {}, "additionalProperties": True}
_MAX_DEPTH = 16
_NEARLY_NOTHING = 100
_DEFS_BYTES = len(',"$defs":{}')
# How many characters a description keeps, at the top level and below it, in each attempt to fit.
_DESCRIPTIONS = [(2**31, 2**31), (400, 120), (120, 0), (0, 0)]


def portable(schema: Json, budget: int, shown: Mapping[str, str], *, arguments: bool = True) -> bytes:
    """As JSON of at most `budget` bytes. `arguments`: the top must be a plain object."""
    try:
        top = flatten(schema, shown) if arguments else schema
        text = encode(_fitted(top, schema, budget, shown, arguments))
        # Plain floats, since an SDK can't send a Decimal.
        plain = msgspec.json.decode(text)
        if jsonschema_rs.meta.is_valid(plain):
            return encode(plain)
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
        pass
    # A backend declared a malformed schema. Passed on, it would make a provider refuse the whole request.
    return encode(_ANY_OBJECT if arguments else {})


def _fitted(top: Json, root: Json, budget: int, shown: Mapping[str, str], arguments: bool) -> Json:
    fields, most = top.get("properties", {}), budget // len('"a":{},')
    for lengths in _DESCRIPTIONS if len(fields) <= most else ():
        if (grown := _Growth(root, budget, shown, lengths).grow(top)) is not None:
            return grown
    # Even the bare fields are too many: list the required ones first, and leave the object open.
    required = top.get("required", [])
    names = list(dict.fromkeys([*required, *fields]))[:most]
    while arguments and (names := names[: len(names) * 3 // 4]):
        kept = {
            "properties": {name: fields.get(name, {}) for name in names},
            "required": required[: len(names)],
        }
        if grown := _Growth(root, budget, shown, _DESCRIPTIONS[-1]).grow(_ANY_OBJECT | kept):
            return grown
    return _ANY_OBJECT if arguments else {}


class _Part(NamedTuple):
    """A stub, and the schema that would fill it."""

    rank: int  # the number of optional fields on the way to it
    order: int
    serial: int  # so that no two compare equal
    stub: Json
    schema: Any
    depth: int
    # The definition in which this part is unavoidable: no optional field or empty list lies on the way.
    forced_in: str | None


class _Growth:
    def __init__(self, root: Json, budget: int, shown: Mapping[str, str], lengths: tuple[int, int]) -> None:
        self._root = root
        self._shown = shown
        self._lengths = lengths
        self._whole = lengths == _DESCRIPTIONS[0]  # then it is all or nothing
        self._room = budget - _DEFS_BYTES
        # The second half of the budget buys structure alone, which a model can't guess.
        self._terse_below = 0 if self._whole else budget // 2
        self._order = count(1)
        self._names: dict[int, str] = {}  # of each schema that is referred to
        self._defs: Json = {}
        self._uses: dict[str, list[Json]] = {}
        self._forces: dict[str, set[str]] = {}

    def grow(self, top: Json) -> Json | None:
        """None if the top level doesn't fit."""
        result = self._stub(top, 0, "" if self._whole else _SHORTENED)
        pending = [_Part(0, 0, 0, result, top, 0, None)]
        self._room -= len(encode(result))
        while pending:
            part = heapq.heappop(pending)
            children: list[_Part] = []
            if self._fill(part, children):
                for child in children:
                    if child.depth <= _MAX_DEPTH and not _is_leaf(child.schema):
                        heapq.heappush(pending, child)
                if (
                    part.stub is result
                    and pending
                    and any(self._lengths)
                    and self._room < self._terse_below // 2
                ):
                    return None  # its descriptions leave too little for the enums and fields below
            elif self._whole or part.stub is result:
                return None
            elif self._room < _NEARLY_NOTHING:
                break
        for name in reversed(list(self._defs)):
            if len(self._uses[name]) == 1:  # models read a schema best with no references
                [use] = self._uses[name]
                del use["$ref"]
                use.update(self._defs.pop(name) | use)
        return result | {"$defs": self._defs} if self._defs else result

    def _stub(self, schema: Any, depth: int, label: str = "") -> Json:
        stub: Json = {}
        if isinstance(schema, dict):
            target = referenced(schema, self._root) if "$ref" in schema else None
            if kind := schema.get("type") or (target.get("type") if isinstance(target, dict) else None):
                stub["type"] = kind
                if kind == "array" or (type(kind) is list and "array" in kind):
                    stub["items"] = {}  # OpenAI refuses an array without
            length = 0 if self._room < self._terse_below else self._lengths[depth > 1]
            text = _clipped(schema.get("description") or "", length)
            label = f"{label} {text}" if label and text else label or text
        if label:
            stub["description"] = label
        return stub

    def _fill(self, part: _Part, children: list[_Part]) -> bool:
        """Replaces the stub with one level of its schema, if that fits."""
        schema, added = part.schema, {}
        target = referenced(schema, self._root)
        if isinstance(target, dict) and _is_only_a_reference(schema):
            name = self._name(target, str(schema.get("$ref", "")))
            # Gemini refuses a loop of references that no value could end, so such a loop ends in a stub.
            if part.forced_in and self._leads_to(name, part.forced_in):
                return True
            # It also refuses any other keyword beside a reference.
            filled = {"$ref": f"#/$defs/{name}"} | _only(part.stub, "description") | _only(schema, "default")
            if name not in self._defs:
                definition = part._replace(stub=self._stub(target, part.depth), schema=target, forced_in=name)
                added[name] = self._level(definition, children)
        else:
            filled = self._level(part, children)
        cost = len(encode(filled)) - len(encode(part.stub)) + (len(encode(added)) if added else 0)
        if cost > self._room:
            return False
        self._room -= cost
        part.stub.clear()
        part.stub.update(filled)
        if "$ref" in filled:
            self._defs |= added
            self._uses.setdefault(name, []).append(part.stub)
            self._forces.setdefault(part.forced_in or "", set()).add(name)
        return True

    def _level(self, part: _Part, children: list[_Part]) -> Json:
        schema = part.schema

        def child(
            inner: Any, depth: int = 1, *, optional: bool = False, avoidable: bool = False, label: str = ""
        ) -> Any:
            if inner is False:
                return False
            stub = self._stub(inner, part.depth + depth, label)
            # What a part can't do without comes straight after it.
            order = next(self._order) if optional else part.order
            forced_in = None if optional or avoidable else part.forced_in
            children.append(
                _Part(
                    part.rank + optional, order, next(self._order), stub, inner, part.depth + depth, forced_in
                )
            )
            return stub

        level = dict(part.stub)
        level.update((key, value) for key, value in schema.items() if key in _COPIED)
        for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if type(level.get(flag)) is bool and level.pop(flag) and bound in level:  # as in draft 4
                level[flag] = level.pop(bound)
        if "pattern" in schema:
            if _is_portable_regex(schema["pattern"]):
                level["pattern"] = schema["pattern"]
            else:
                level["description"] = f"{level.get('description', '')} Pattern: {schema['pattern']}".lstrip()

        required = dict.fromkeys(schema.get("required", ()))
        if "properties" in schema or required:
            declared = schema.get("properties", {})
            level["properties"] = fields = {}
            # Gemini refuses a required name that isn't among the properties.
            for name in declared | required:
                shown = self._shown.get(name, name)
                label = "" if shown == name else f"({name})"
                if declared.get(name) is not False or name in required:
                    fields[shown] = child(
                        declared.get(name) or {}, optional=name not in required, label=label
                    )
            if required:
                level["required"] = [self._shown.get(name, name) for name in required]
        patterns, others = schema.get("patternProperties", {}), schema.get("additionalProperties")
        if patterns and (self._shown or not all(map(_is_portable_regex, patterns))):
            # A pattern would also catch, or miss, a field under its new name.
            others = {"anyOf": [*patterns.values(), *([others] if others else [])]}
        elif patterns:
            level["patternProperties"] = {pattern: child(inner) for pattern, inner in patterns.items()}
        if others is not None:
            level["additionalProperties"] = True if others in (True, {}) else child(others)

        first, rest = schema.get("prefixItems"), schema.get("items")
        if isinstance(rest, list):  # a tuple, before draft 2020-12
            first, rest = rest, schema.get("additionalItems")
        if first:
            level["prefixItems"] = [child(inner) for inner in first]
        if rest is False:
            level["maxItems"] = min(len(first or ()), level.get("maxItems", 2**31))
        elif rest is not None:
            may_be_empty = not schema.get("minItems") and schema.get("type") == "array"
            level["items"] = child(rest, avoidable=may_be_empty)

        # A oneOf becomes an anyOf: once detail is left out, a value may fit several of its forms.
        unions = [[child(form, 0) for form in forms] for forms in alternatives(schema)]
        parts = list(schema.get("allOf", ()))
        if "$ref" in schema and isinstance(referenced(schema, self._root), dict):
            parts.append(_only(schema, "$ref"))
        if unions:
            level["anyOf"] = unions.pop(0)
        if parts or unions:
            level["allOf"] = [child(each, 0) for each in parts] + [{"anyOf": forms} for forms in unions]
        return level

    def _name(self, target: Json, reference: str) -> str:
        if id(target) not in self._names:
            name = (
                re.sub(r"\W", "_", re.split(r"[/.]", reference)[-1], flags=re.ASCII)[:40].strip("_") or "Top"
            )
            taken = name in self._names.values()
            self._names[id(target)] = f"{name}-{len(self._names)}" if taken else name
        return self._names[id(target)]

    def _leads_to(self, start: str, goal: str) -> bool:
        reached = [start]
        for name in reached:
            reached += self._forces.get(name, set()).difference(reached)
        return goal in reached


def _is_leaf(schema: Any) -> bool:
    return not isinstance(schema, dict) or schema.keys() <= _IN_A_STUB


def _is_only_a_reference(schema: Json) -> bool:
    return all(key in _BESIDE_A_REFERENCE or key.startswith("x-") for key in schema)


def _only(schema: Json, keyword: str) -> Json:
    return {keyword: schema[keyword]} if keyword in schema else {}


def _clipped(text: str, length: int) -> str:
    """Whole sentences where they fit."""
    if len(text) <= length or not length:
        return text[:length]
    end = max(text.rfind(mark, 0, length) for mark in (". ", "\n", "。"))
    return text[: end + 1].rstrip() if end > length // 5 else text[: length - 1] + "…"


@lru_cache(4096)
def _is_portable_regex(pattern: str) -> bool:
    """OpenAI refuses a pattern that Python can't compile, such as one with `\\p{L}`, or with `\\0`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            re.compile(pattern)
        except (re.error, OverflowError):
            return False
    return "\\0" not in pattern
