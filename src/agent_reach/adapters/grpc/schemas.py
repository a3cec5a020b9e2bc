"""JSON Schemas of messages, in the forms that `reading` and `writing` use."""

from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from ...config.tool import JsonSchema
from . import fields
from .descriptors import Description

_REQUIRED = 2  # of google.api.FieldBehavior
_MAX_SPELT_OUT = 12  # fields of a `oneof`, since the rule grows with their square; `writing` enforces all
_WELL_KNOWN: dict[str, JsonSchema] = {
    "Timestamp": {"type": "string", "format": "date-time"},
    "Duration": {"type": "string", "pattern": r"^-?\d+(\.\d{1,9})?s$", "description": "Seconds, like 1.5s."},
    "FieldMask": {"type": "string", "description": "Field paths, like title,author.name."},
    "Struct": {"type": "object", "additionalProperties": True},
    "ListValue": {"type": "array", "items": {}},
    "Value": {},
    "Any": {
        "type": "object",
        "properties": {"@type": {"type": "string", "description": "The full name of the message."}},
        "additionalProperties": True,
    },
}


class Schemas:
    """Each message is described once, under `$defs`, so recursion is free and size is linear.

    A result's schema allows all that a newer server may send, such as an enum's number.
    """

    def __init__(self, description: Description, *, of_results: bool) -> None:
        self._description = description
        self._of_results = of_results
        self._known: dict[Any, tuple[JsonSchema, list[Any]]] = {}  # and the messages that it refers to

    def of(self, kind: Any) -> JsonSchema:
        as_json = fields.SPECIAL if self._of_results else (fields.STRUCT, fields.ANY)
        if kind.full_name in as_json:
            return self._of_type(kind, [])
        root, referred = self._message(kind)
        definitions: JsonSchema = {}
        for other in (pending := list(referred)):
            if other.full_name not in definitions:
                definitions[other.full_name], more = self._message(other)
                pending += more
        return root | {"$defs": definitions} if definitions else dict(root)

    def _message(self, kind: Any) -> tuple[JsonSchema, list[Any]]:
        if kind not in self._known:
            referred: list[Any] = []
            properties = {field.name: self._field(field, referred) for field in kind.fields}
            schema: JsonSchema = {"type": "object", "properties": properties, "additionalProperties": False}
            if not self._of_results:
                if required := [field.name for field in kind.fields if self._is_required(field)]:
                    schema["required"] = required
                if rivals := _rivals(kind):
                    schema["dependentSchemas"] = rivals
            self._known[kind] = schema, referred
        return self._known[kind]

    def _is_required(self, field: Any) -> bool:
        behaviours = self._description.option(field, "google.api.field_behavior") or ()
        return bool(field.is_required or (_REQUIRED in behaviours and not fields.choice_of(field)))

    def _field(self, field: Any, referred: list[Any]) -> JsonSchema:
        schema: JsonSchema
        if parts := fields.map_parts(field):
            schema = {"type": "object", "additionalProperties": self._item(parts[1], referred) or True}
            if parts[0].type == FieldDescriptor.TYPE_BOOL:
                schema["propertyNames"] = {"enum": ["true", "false"]}
            elif parts[0].cpp_type in fields.INTEGERS:
                schema["propertyNames"] = {"pattern": "^(0|-?[1-9][0-9]*)$"}
        else:
            item = self._item(field, referred)
            schema = {"type": "array", "items": item} if field.is_repeated else item
        notes = [self._description.comments.get(field.full_name), schema.get("description")]
        if (choice := fields.choice_of(field)) and not self._of_results:
            rivals = (
                ", ".join(choice)
                if len(choice) <= _MAX_SPELT_OUT
                else f"the {field.containing_oneof.name} fields"
            )
            notes.append(f"Give at most one of {rivals}.")
        if text := " ".join(filter(None, notes)):
            schema["description"] = text
        if field.GetOptions().deprecated:
            schema["deprecated"] = True
        if field.GetOptions().debug_redact:
            schema["x-sensitive"] = True
        return schema

    def _of_type(self, kind: Any, referred: list[Any]) -> JsonSchema:
        if kind.full_name in fields.WRAPPERS:
            return self._item(kind.fields_by_name["value"], referred)
        if kind.full_name in fields.SPECIAL:
            return dict(_WELL_KNOWN[kind.name])
        referred.append(kind)
        return {"$ref": f"#/$defs/{kind.full_name}"}

    def _item(self, field: Any, referred: list[Any]) -> JsonSchema:
        if field.message_type:
            return self._of_type(field.message_type, referred)
        if field.enum_type:
            return self._enum(field.enum_type)
        if bounds := fields.INTEGERS.get(field.cpp_type):
            # Long limits cost a model tokens and tell it nothing. `writing` enforces them.
            return {"type": "integer"} | ({"minimum": 0} if bounds[0] == 0 else {})
        if field.cpp_type in fields.FLOATS:
            return {"type": ["number", "string"] if self._of_results else "number"}
        if field.type == FieldDescriptor.TYPE_BYTES:
            return {"type": "string", "contentEncoding": "base64", "description": "Base64."}
        return {"type": "boolean" if field.type == FieldDescriptor.TYPE_BOOL else "string"}

    def _enum(self, kind: Any) -> JsonSchema:
        if kind.full_name == fields.NULL:
            return {"type": "null"}
        names = list(kind.values_by_name)
        if self._of_results:
            return {"type": ["string", "integer"], "description": f"One of {', '.join(names)}."}
        comments = ((name, self._description.comments.get(f"{kind.full_name}.{name}")) for name in names)
        meanings = " ".join(f"{name}: {text}" for name, text in comments if text)
        return {"type": "string", "enum": names} | ({"description": meanings} if meanings else {})


def _rivals(kind: Any) -> JsonSchema:
    """Each field of a `oneof` rules out those after it."""
    return {
        field.name: {"not": {"anyOf": [{"required": [name, field.name]} for name in later]}}
        for field in kind.fields
        if 0 < len(choice := fields.choice_of(field)) <= _MAX_SPELT_OUT
        if (later := choice[choice.index(field.name) + 1 :])
    }
