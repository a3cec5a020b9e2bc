"""The keywords of one schema that hold no other schema, as JSON Schema 2020-12.

A keyword that is malformed, or that would refuse values which backends take, is mended or left out.
"""

import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

from ...core import jsontext
from ...schema.outline import json_type
from ...schema.validation import InvalidSchema, Schema
from .loose import Json, is_true, text, texts

_TYPES = {name: name for name in ("array", "boolean", "integer", "null", "number", "object", "string")} | {
    **dict.fromkeys(("int", "int32", "int64", "long"), "integer"),
    **dict.fromkeys(("float", "double", "decimal"), "number"),
    **dict.fromkeys(("file", "date", "date-time", "datetime", "text", "uuid"), "string"),
    "bool": "boolean",
}
_COUNTS = {f"{end}{what}" for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")}
# The validator would enforce these, but backends are laxer: `uri` takes a path, `date-time` a day or a
# time with no zone, `duration` "5s". They stay as advice in the description.
_ADVISORY_FORMATS = {
    *("date-time", "time", "duration", "email", "idn-email", "hostname", "idn-hostname", "ipv4", "ipv6"),
    *("uri", "uri-reference", "uri-template", "iri", "iri-reference", "uuid", "regex"),
    *("json-pointer", "relative-json-pointer"),
}
_NOTES = re.compile(r"^(?:Format|Pattern): .*|^The whole body, .*", re.MULTILINE).findall
_MAX_EXAMPLE_BYTES = 200
_SLASHED = re.compile(r"/(\^.*|.*\$)/([gimsu]*)", re.DOTALL).fullmatch
_DASH_AFTER_CLASS = re.compile(r"(?<=\\[wds])-(?!\])")


def annotations(raw: Json) -> Json:
    found: Json = {key: value for key in ("title", "description") if (value := text(raw.get(key)))}
    if is_true(raw.get("deprecated")):
        found["deprecated"] = True
    if raw.get("default") is not None:
        found["default"] = _as_type(raw["default"], _types(raw))
    examples = raw["examples"] if isinstance(raw.get("examples"), list) else [raw.get("example")]
    if short := [e for e in examples[:3] if e is not None and len(jsontext.encode(e)) <= _MAX_EXAMPLE_BYTES]:
        found["examples"] = short
    return found


def plain_keywords(raw: Json) -> Json:
    types = _types(raw)
    schema: Json = {"type": types[0] if len(types) == 1 else types} if types else {}
    schema |= annotations(raw) | _bounds(raw)
    if isinstance(raw.get("enum"), list) and raw["enum"]:
        values = (_as_type(value, types) for value in raw["enum"])
        schema["enum"] = list({jsontext.encode(value): value for value in values}.values())
    if "const" in raw:
        schema["const"] = _as_type(raw["const"], types)
    if is_true(raw.get("uniqueItems")):
        schema["uniqueItems"] = True
    schema |= {key: text(raw[key]) for key in ("contentMediaType", "contentEncoding") if text(raw.get(key))}

    format = "binary" if raw.get("type") == "file" else text(raw.get("format"))
    if format in _ADVISORY_FORMATS:
        note(schema, f"Format: {format}.")
    elif format:
        schema["format"] = format
    if isinstance(written := raw.get("pattern"), str) and written:
        if pattern := _usable(written):
            schema["pattern"] = pattern
        else:
            note(schema, f"Pattern: {written}")
    return schema


def note(schema: Json, sentence: str) -> None:
    schema["description"] = f"{schema.get('description', '')}\n{sentence}".lstrip()


def annotated(schema: Json, raw: Json) -> Json:
    """A converted schema with the annotations of the place that uses it. Our own notes stay."""
    outer = annotations(raw)
    for sentence in _NOTES(schema.get("description", "")) if "description" in outer else ():
        if sentence not in outer["description"]:
            note(outer, sentence)
    return schema | outer if outer else schema


def is_nullable(raw: Json) -> bool:
    return is_true(raw.get("nullable")) or is_true(raw.get("x-nullable"))


def or_null(schema: Json) -> Json:
    if schema.keys() & {"$ref", "allOf", "oneOf", "const", "not"} or {"anyOf", "type"} <= schema.keys():
        outer = {key: schema[key] for key in ("title", "description", "default") if key in schema}
        return outer | {"anyOf": [{k: v for k, v in schema.items() if k not in outer}, {"type": "null"}]}
    widened = dict(schema)
    for key, null in (("type", "null"), ("enum", None), ("anyOf", {"type": "null"})):
        if key in schema:
            options = schema[key] if isinstance(schema[key], list) else [schema[key]]
            widened[key] = options if null in options else [*options, null]
    return widened


def _types(raw: Json) -> list[str]:
    written = raw.get("type")
    if raw.get("format") == "int-or-string":  # Kubernetes calls it a string, and tells 80 from "80"
        return ["string", "integer"]
    # In YAML, an unquoted null is not the word.
    names = texts(
        ["null" if name is None else name for name in written] if type(written) is list else written
    )
    known = [_TYPES.get(name.lower(), "") for name in names]
    return list(dict.fromkeys(known)) if all(known) else []


def _bounds(raw: Json) -> Json:
    bounds = {}
    for key in sorted(_COUNTS.intersection(raw)):
        if (count := _number(raw[key])) is not None and 0 <= count < 2**53:
            bounds[key] = int(count)
    found: Json = bounds
    for inclusive, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if (limit := _number(raw.get(inclusive))) is not None:
            found[exclusive if is_true(raw.get(exclusive)) else inclusive] = limit
        if (limit := _number(raw.get(exclusive))) is not None:
            found[exclusive] = limit
    if (step := _number(raw.get("multipleOf"))) and step > 0:
        found["multipleOf"] = step
    return found


def _number(value: Any) -> int | float | Decimal | None:
    value = _as_type(value, ["number"])
    return value if type(value) in (int, float, Decimal) else None


def _as_type(value: Any, types: list[str]) -> Any:
    """Mends a value that was quoted, or left unquoted, against its declared type."""
    if not types or value is None or isinstance(value, dict | list):
        return value
    wanted = {*types, "integer"} if "number" in types else set(types)
    if json_type(value) in wanted:
        return value
    if not isinstance(value, str):
        return jsontext.as_text(value) if "string" in wanted else value
    try:
        decoded = jsontext.decode(value.encode())
    except jsontext.InvalidJson:
        return value
    return decoded if json_type(decoded) in wanted else value


@lru_cache(4096)
def _usable(pattern: str) -> str | None:
    if literal := _SLASHED(pattern):  # a JavaScript literal, which as a pattern could match nothing
        flags = "".join(flag for flag in "ims" if flag in literal[2])
        pattern = f"(?{flags}){literal[1]}" if flags else literal[1]
    for candidate in (pattern, _DASH_AFTER_CLASS.sub(r"\\-", pattern)):
        try:
            Schema({"pattern": candidate})
        except InvalidSchema:
            continue
        return candidate
    return None
