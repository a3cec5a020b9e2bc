"""What a schema says about one position in a value, with references and unions seen through."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from ..core.nearest import did_you_mean
from ..core.paths import Path

_OPENERS = ("additionalProperties", "unevaluatedProperties", "patternProperties")
_JSON_TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    type(None): "null",
    list: "array",
    dict: "object",
}


def json_type(value: Any) -> str:
    return _JSON_TYPES.get(type(value), "number")


def referenced(schema: dict[str, Any], root: dict[str, Any]) -> Any:
    """What the schema's reference points to; None if it has none."""
    reference = schema.get("$ref") or schema.get("$dynamicRef")
    if not isinstance(reference, str):
        return None
    if reference != "#" and not reference.startswith("#/"):
        return _ANY_OBJECT  # an anchor or an id: the validator follows it, and we assume nothing
    target: Any = root
    for token in unquote(reference).split("/")[1:]:
        token = token.replace("~1", "/").replace("~0", "~")
        try:
            target = target[int(token) if isinstance(target, list) else token]
        except (LookupError, TypeError, ValueError):
            return _ANY_OBJECT  # relative to a nested $id
    return target


class Outline:
    """The schemas that may apply at a position. Children are built on demand, so cycles are free."""

    def __init__(self, schemas: list[Any], root: dict[str, Any], known: "_Known | None" = None) -> None:
        self._schemas = schemas
        self._root = root
        self._known: _Known = {} if known is None else known
        self._is_root = known is None
        self._fields: dict[str, Outline] = {}

    @cached_property
    def parts(self) -> list[dict[str, Any]]:
        """Every schema object that applies here without descending into the value."""
        parts: dict[int, dict[str, Any]] = {}
        pending = list(self._schemas)
        for schema in pending:
            if isinstance(schema, dict) and id(schema) not in parts:
                parts[id(schema)] = schema
                pending += [referenced(schema, self._root), schema.get("then"), schema.get("else")]
                for keyword in ("allOf", "anyOf", "oneOf"):
                    pending += schema.get(keyword, ())
                for keyword in ("dependentSchemas", "dependencies"):
                    pending += schema.get(keyword, {}).values()
        return list(parts.values())

    @cached_property
    def types(self) -> frozenset[str] | None:
        """The JSON types allowed here; None if any is."""
        return self._union(self._schemas, frozenset())

    def _union(self, schemas: list[Any], seen: frozenset[int]) -> frozenset[str] | None:
        each = [self._types(schema, seen) for schema in schemas]
        if not each or None in each:
            return None
        return frozenset(name for types in each for name in types or ())

    def _types(self, schema: Any, seen: frozenset[int]) -> frozenset[str] | None:
        if not isinstance(schema, dict) or id(schema) in seen:
            return None
        seen |= {id(schema)}
        parts = [referenced(schema, self._root), *schema.get("allOf", ())]
        limits = [self._types(part, seen) for part in parts]
        limits += [self._union(schema[keyword], seen) for keyword in ("anyOf", "oneOf") if keyword in schema]
        if declared := schema.get("type"):
            names = {declared} if isinstance(declared, str) else set(declared)
            limits.append(frozenset(names | {"integer"} if "number" in names else names))
        elif "enum" in schema or "const" in schema:
            limits.append(frozenset(map(json_type, schema.get("enum") or [schema.get("const")])))
        known = [types for types in limits if types is not None]
        return frozenset.intersection(*known) if known else None

    @cached_property
    def choices(self) -> list[Any]:
        """The enumerated values, unless some branch also takes free text."""
        if any(part.get("type") == "string" and not part.keys() & {"enum", "const"} for part in self.parts):
            return []
        listed = [value for part in self.parts for value in part.get("enum", ())]
        return listed + [part["const"] for part in self.parts if "const" in part]

    @cached_property
    def required(self) -> frozenset[str]:
        return frozenset(name for part in self.parts for name in _names(part.get("required")))

    @cached_property
    def declared(self) -> dict[str, None]:
        """The field names that the schema mentions, in order."""
        listed = [name for part in self.parts for name in part.get("properties", ())]
        return dict.fromkeys([*listed, *sorted(self.required)])

    @cached_property
    def closed(self) -> bool:
        """Whether the schema lists its fields and doesn't explicitly allow others."""
        if any(part.get(keyword, False) is not False for part in self.parts for keyword in _OPENERS):
            return False
        # Empty `properties` mean "no arguments" at the root, but a free-form object further down.
        return any(
            part.get("properties")
            or part.get("additionalProperties") is False
            or (self._is_root and "properties" in part)
            for part in self.parts
        )

    def field(self, name: str) -> "Outline":
        if name not in self.declared:
            return self._other_fields
        if name not in self._fields:
            listed = [part["properties"][name] for part in self.parts if name in part.get("properties", ())]
            self._fields[name] = self._child(listed)
        return self._fields[name]

    @cached_property
    def _other_fields(self) -> "Outline":
        if any("patternProperties" in part for part in self.parts):
            return self._child([])
        return self._child([p["additionalProperties"] for p in self.parts if p.get("additionalProperties")])

    @cached_property
    def items(self) -> "Outline":
        if any("prefixItems" in part or isinstance(part.get("items"), list) for part in self.parts):
            return self._child([])
        return self._child([part["items"] for part in self.parts if "items" in part])

    @cached_property
    def any_entry(self) -> "Outline":
        """All that may apply to an item or an undeclared field, with tuples and patterns."""
        schemas = []
        for part in self.parts:
            for keyword in ("items", "prefixItems", "additionalItems", "additionalProperties"):
                given = part.get(keyword, [])
                schemas += given if isinstance(given, list) else [given]
            schemas += part.get("patternProperties", {}).values()
        return self._child(schemas)

    def _child(self, schemas: list[Any]) -> "Outline":
        key = tuple(map(id, schemas))
        if key not in self._known:
            self._known[key] = Outline(schemas, self._root, self._known)
        return self._known[key]

    def at(self, path: Path) -> "Outline":
        outline = self
        for step in path:
            outline = outline.items if isinstance(step, int) else outline.field(step)
        return outline

    def hint(self, undeclared: str, shown: Mapping[str, str]) -> str:
        return did_you_mean(undeclared, (shown.get(name, name) for name in self.declared))

    @cached_property
    def _has_structure(self) -> bool:
        return any(part.keys() & {"properties", "additionalProperties", "items"} for part in self.parts)

    @cached_property
    def _structured_fields(self) -> list[tuple[str, "Outline"]]:
        return [(name, self.field(name)) for name in self.declared if self.field(name)._has_structure]

    @cached_property
    def _declares(self) -> Callable[[Iterable[str]], bool]:
        return frozenset(self.declared).issuperset

    def _structured_children(self, value: dict[str, Any]) -> list[tuple[str, "Outline"]]:
        if self.closed or not self._other_fields._has_structure:
            return self._structured_fields
        return [(name, self.field(name)) for name in value]

    def declares_all_of(self, value: Any) -> bool:
        """Whether no field is undeclared, at any depth. Runs on every call, so it builds nothing."""
        if type(value) is dict:
            if self.closed and not self._declares(value):
                return False
            for name, child in self._structured_children(value):
                if name in value and not child.declares_all_of(value[name]):
                    return False
        elif type(value) is list and self.items._has_structure:
            return all(map(self.items.declares_all_of, value))
        return True

    def undeclared_in(self, value: Any, path: Path = ()) -> Iterator[Path]:
        if type(value) is dict:
            for name, item in value.items():
                if self.closed and name not in self.declared:
                    yield (*path, name)
                elif not self.field(name).declares_all_of(item):
                    yield from self.field(name).undeclared_in(item, (*path, name))
        elif type(value) is list:
            for index, item in enumerate(value):
                yield from self.items.undeclared_in(item, (*path, index))


_Known = dict[tuple[int, ...], Outline]
_ANY_OBJECT = {"additionalProperties": True}


def _names(required: Any) -> list[str]:
    return required if isinstance(required, list) else []
