"""The top of an input schema as one plain object: no provider takes a union, `allOf` or `$ref` there."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..core.jsontext import encode, excerpt
from ..schema.outline import Outline, referenced

Json = dict[str, Any]


def alternatives(schema: Json) -> Iterator[list[Any]]:
    """Each list of schemas of which a valid value meets at least one."""
    for keyword in ("anyOf", "oneOf"):
        if keyword in schema:
            yield schema[keyword]
    if "if" in schema and ("then" in schema or "else" in schema):
        yield [schema.get("then", {}), schema.get("else", {})]
    for keyword in ("dependentSchemas", "dependencies"):
        yield from ([each, {}] for each in schema.get(keyword, {}).values() if isinstance(each, dict))


class _Fields(NamedTuple):
    certain: Json  # what holds in every form
    possible: Json  # what only some forms declare
    required: dict[str, None]


def flatten(schema: Json, shown: Mapping[str, str]) -> Json:
    """The fields of every form side by side, with the forms described in words."""
    merger = _Merger(schema, shown)
    fields = merger.merge(schema)
    flat: Json = {"type": "object", "properties": fields.certain | _without(fields.possible, fields.certain)}
    flat |= {"required": list(fields.required)} if fields.required else {}
    flat |= {key: schema[key] for key in ("patternProperties", "additionalProperties") if key in schema}
    if not Outline([schema], schema).closed and not (flat.get("additionalProperties") or merger.patterned):
        maps = [part["additionalProperties"] for part in merger.parts if part.get("additionalProperties")]
        flat["additionalProperties"] = maps[0] if len(maps) == 1 and not merger.has_forms else True
    if description := " ".join(dict.fromkeys(filter(None, [*merger.notes, schema.get("description")]))):
        flat["description"] = description
    return flat


class _Merger:
    def __init__(self, root: Json, shown: Mapping[str, str]) -> None:
        self._root = root
        self._shown = shown
        self._merged: dict[int, _Fields] = {}
        self.parts: list[Json] = []
        self.notes: list[str] = []
        self.has_forms = False
        self.patterned = "patternProperties" in root

    def merge(self, schema: Any) -> _Fields:
        if not isinstance(schema, dict):
            return _Fields({}, {}, {})
        if id(schema) in self._merged:
            return self._merged[id(schema)]
        self.parts.append(schema)
        fields = _Fields(dict(schema.get("properties", {})), {}, dict.fromkeys(schema.get("required", ())))
        self._merged[id(schema)] = _Fields({}, {}, {})  # what a loop back to here adds
        parts = [self.merge(part) for part in [referenced(schema, self._root), *schema.get("allOf", ())]]
        for part in parts + [self._either(forms) for forms in alternatives(schema) if forms]:
            for name, field in part.certain.items():
                fields.certain[name] = _joined("allOf", [fields.certain.get(name, field), field])
            for name, field in part.possible.items():
                fields.possible[name] = _joined("anyOf", [fields.possible.get(name, field), field])
            fields.required.update(part.required)
        self._merged[id(schema)] = fields
        return fields

    def _either(self, schemas: list[Any]) -> _Fields:
        self.has_forms = True
        forms = [self.merge(schema) for schema in schemas]
        declared: dict[str, list[Any]] = {}
        for form in forms:
            for name, field in (form.certain | _without(form.possible, form.certain)).items():
                declared.setdefault(name, []).append(field)
        fields = _Fields({}, {}, {n: None for n in forms[0].required if all(n in f.required for f in forms)})
        for name, each in declared.items():
            everywhere = all(name in form.certain for form in forms)
            (fields.certain if everywhere else fields.possible)[name] = _joined("anyOf", each)
        described = list(dict.fromkeys(map(self._describe, forms)))
        if len(described) > 1 and {} not in schemas:
            self.notes.append(
                f"Use one of these forms (? marks an optional field): {' or '.join(described)}."
            )
        return fields

    def _describe(self, form: _Fields) -> str:
        words = []
        for name, field in (dict.fromkeys(form.required) | form.possible | form.certain).items():
            values = Outline([field], self._root).choices
            fixed = f"={excerpt(values[0])}" if len(values) == 1 else ""
            words.append(f"{self._shown.get(name, name)}{'' if name in form.required else '?'}{fixed}")
        return f"({', '.join(words)})"


def _without(fields: Json, others: Json) -> Json:
    return {name: field for name, field in fields.items() if name not in others}


def _joined(keyword: str, schemas: list[Any]) -> Any:
    if all(schema is schemas[0] for schema in schemas):
        return schemas[0]
    each = [s[keyword] if isinstance(s, dict) and s.keys() == {keyword} else [s] for s in schemas]
    distinct = list({encode(schema): schema for group in each for schema in group}.values())
    return distinct[0] if len(distinct) == 1 else {keyword: distinct}
