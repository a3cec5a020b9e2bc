"""JSON Schemas of the config and of a manifest, in draft 7, which editors know best."""

from typing import Any

import msgspec

from ..adapters.plugins import added_types, load_added
from ..config.settings import Settings
from ..config.source import SCHEMA_KEY, SpecError
from ..config.spellings import Capability, Service, ToolName
from ..config.tool import JsonSchema, ToolSpec
from .backends import TYPES, BackendType
from .keys import AnyBackend, AnyRequest, AnyService, AnyTool, Key, Shape, keys_of, reachable

_DRAFT = "http://json-schema.org/draft-07/schema#"
_REFERENCE = "#/definitions/{name}"
_SPELLINGS: dict[str, Shape] = {"capability": Capability, "tool_name": ToolName, "service_name": Service}
_HINT = {"^" + SCHEMA_KEY.replace("$", r"\$") + "$": {"type": "string"}}


def config_schema() -> JsonSchema:
    definitions = _definitions()
    root = definitions.pop(Settings.__name__)
    # An empty file is null, and so is a section whose entries are all commented out.
    sections = {name: _or_null(section) for name, section in root["properties"].items()}
    root |= {"type": ["object", "null"], "properties": sections}
    return {"$schema": _DRAFT, "title": "Agent-Reach config", **root, "definitions": definitions}


def manifest_schema() -> JsonSchema:
    definitions = _definitions()
    root = definitions.pop(Settings.__name__)
    sections = {name: root["properties"][name] for name in ("tools", "services", "flows")}
    cases: list[tuple[JsonSchema, JsonSchema]] = [
        ({"type": ["array", "null"]}, {"items": _marker(AnyTool)}),
        ({"anyOf": [{"required": [name]} for name in sections]}, root | {"properties": sections}),
    ]
    root = _first_of(cases, _marker(AnyTool))
    return {"$schema": _DRAFT, "title": "Agent-Reach manifest", **root, "definitions": definitions}


def all_shapes(backends: dict[str, BackendType]) -> list[Shape]:
    own = [shape for backend in backends.values() for shape in (backend.settings, backend.request) if shape]
    return reachable([Settings, ToolSpec, *_SPELLINGS.values(), *own])


def _definitions() -> dict[str, JsonSchema]:
    added = _added_by_packages()
    backends = TYPES | added
    shapes = all_shapes(backends)
    types = [*shapes, *(key.type for shape in shapes for key in keys_of(shape))]
    # The loader checks a file against these same schemas, so the two agree on each value.
    schemas, definitions = msgspec.json.schema_components(types, schema_hook=_marker, ref_template=_REFERENCE)
    of = dict(zip(types, schemas, strict=True))
    for shape in shapes:
        keys = keys_of(shape)
        definitions[_name(of[shape])] = {
            "type": "object",
            "properties": {key.name: of[key.type] | _notes(key) for key in keys},
            "required": [key.name for key in keys if key.required],
            "additionalProperties": False,
        } | ({"patternProperties": _HINT} if shape in (Settings, ToolSpec, *_SPELLINGS.values()) else {})

    spelled = [({"required": [key]}, of[shape]) for key, shape in _SPELLINGS.items()]
    requests = {b.request: f"type: {name}" for name, b in reversed(backends.items()) if b.request}
    for request, title in requests.items():  # an editor offers each form by its title
        definitions[_name(of[request])]["title"] = title
    # A tool's backend may be in another file, and an added type doesn't declare its requests.
    forms = [of[request] for request in reversed(requests)] + [{"type": "object"}] * bool(added)
    names = [{"const": name, "description": backend.about} for name, backend in backends.items()]
    return definitions | {
        AnyTool.__name__: {"type": "object", **_first_of(spelled, of[ToolSpec])},
        AnyService.__name__: {"type": "object", **_first_of(spelled, of[Service])},
        AnyRequest.__name__: {"anyOf": forms},
        AnyBackend.__name__: {
            "type": "object",
            "required": ["type"],
            "properties": {"type": {"anyOf": names}},
            "allOf": [
                {
                    "if": {"required": ["type"], "properties": {"type": {"const": name}}},
                    "then": of[b.settings],
                }
                for name, b in backends.items()
            ],
        },
    }


def _added_by_packages() -> dict[str, BackendType]:
    added = {}
    for name in sorted(added_types() - TYPES.keys()):
        try:
            added[name] = BackendType("Added by another package.", load_added(name).settings_type)
        except SpecError:  # `check` says why, to a config that uses it
            continue
    return added


def _name(reference: JsonSchema) -> str:
    return str(reference["$ref"]).rpartition("/")[2]


def _notes(key: Key) -> JsonSchema:
    notes = {"description": key.description or None, "default": key.default}
    return {name: note for name, note in notes.items() if note is not None}


def _marker(marker: type[Any]) -> JsonSchema:
    return {"$ref": _REFERENCE.format(name=marker.__name__)}


def _first_of(cases: list[tuple[JsonSchema, JsonSchema]], otherwise: JsonSchema) -> JsonSchema:
    """Unlike `anyOf`, this lets an editor report the faults of the one form that was meant."""
    for condition, schema in reversed(cases):
        otherwise = {"if": condition, "then": schema, "else": otherwise}
    return otherwise


def _or_null(schema: JsonSchema) -> JsonSchema:
    notes: JsonSchema = {name: schema[name] for name in ("description", "default") if name in schema}
    rest = {name: value for name, value in schema.items() if name not in notes}
    return schema if "anyOf" in schema else {"anyOf": [rest, {"type": "null"}], **notes}
