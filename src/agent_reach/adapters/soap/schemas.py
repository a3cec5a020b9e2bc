"""XML Schema types as JSON Schemas, in the forms that `reading` and `writing` use."""

from typing import Any

from zeep import xsd

from . import leaves
from .layouts import TYPE, Field, Layout, Types, fields_in

Json = dict[str, Any]

_OPEN = {"type": "object", "additionalProperties": True}
_OTHER_ELEMENTS = "Further XML elements by name. Write {namespace}name for one of another namespace."


def schema_of(types: Types, kind: Any, more: dict[str, Any]) -> Json:
    """Of an object, with optional fields of the types in `more`."""
    schemas = _Schemas(types)
    schema = schemas.of_fields(types.layout(kind))
    schema["properties"] |= {name: schemas.of_type(each) for name, each in more.items()}
    definitions = {name: schemas.defined(each, is_named) for name, each, is_named in schemas.pending}
    return schema | {"$defs": definitions} if definitions else schema


class _Schemas:
    """Each complex type is defined once, since types may refer to each other."""

    def __init__(self, types: Types) -> None:
        self._types = types
        self._names: dict[tuple[int, bool], str] = {}
        self._taken: set[str] = set()
        self.pending: list[tuple[str, Any, bool]] = []

    def of_type(self, kind: Any) -> Json:
        if isinstance(kind, xsd.AnySimpleType):
            return leaves.schema_of(kind, self._types.notes.facets.get(str(kind.qname), {}))
        if not isinstance(kind, xsd.ComplexType):
            return _OPEN | {"type": ["string", "number", "boolean", "object"]}
        forms = [self._reference(each, True) for each in self._types.derived(kind)]
        if not forms or not self._types.is_abstract(kind):
            forms.insert(0, self._reference(kind, False))
        return {"anyOf": forms} if len(forms) > 1 else forms[0]

    def _reference(self, kind: Any, is_named: bool) -> Json:
        """`is_named`: it stands for its base, so a value has to say which type it is."""
        if (key := (id(kind), is_named)) not in self._names:
            name = kind.qname.localname if kind.qname else "Type"
            self._names[key] = name = f"{name}_{len(self._names)}" if name in self._taken else name
            self._taken.add(name)
            self.pending.append((name, kind, is_named))
        return {"$ref": f"#/$defs/{self._names[key]}"}

    def defined(self, kind: Any, is_named: bool) -> Json:
        if (layout := self._types.layout(kind)).item:
            return {"type": "array", "items": self.of_type(layout.item)}
        schema = self.of_fields(layout)
        if is_named:
            name = {"type": "string", "enum": [self._types.names[kind.qname.text]]}
            schema["properties"] = {TYPE: name} | schema["properties"]
            schema["required"] = [TYPE, *schema.get("required", ())]
        return schema

    def of_fields(self, layout: Layout) -> Json:
        fields = layout.fields
        schema: Json = {"type": "object", "properties": {n: self._of_field(f) for n, f in fields.items()}}
        if required := [name for name, field in fields.items() if field.is_required]:
            schema["required"] = required
        if choices := [choice.members for choice in layout.choices if len(choice.members) > 1]:
            told = (" | ".join(", ".join(f.name for f in fields_in(b)) for b in each) for each in choices)
            schema["description"] = " ".join(f"Give only one of: {branches}." for branches in told)
        return schema | {"additionalProperties": False}

    def _of_field(self, field: Field) -> Json:
        if field.role == "any":
            return _OPEN | {"description": _OTHER_ELEMENTS}
        declared, is_group = field.declared, field.role == "rounds"
        schema = self.of_fields(self._types.layout(field.kind)) if is_group else self.of_type(field.kind)
        fixed = self._types.notes.fixed.get(field.name)
        if fixed and isinstance(field.kind, xsd.String | xsd.Integer | xsd.Boolean):
            schema = {"type": schema["type"], "enum": [leaves.read(field.kind, fixed)]}
        if getattr(declared, "nillable", False):
            schema = _or_null(schema)
        if field.repeats:
            most = {"maxItems": declared.max_occurs} if isinstance(declared.max_occurs, int) else {}
            least = {"minItems": declared.min_occurs} if field.is_required else {}
            schema = {"type": "array", "items": schema} | least | most
        told = [self._types.notes.fields.get(field.name), schema.get("description")]
        return schema | {"description": " ".join(filter(None, told))} if told[0] else schema


def _or_null(schema: Json) -> Json:
    if "type" not in schema or "enum" in schema:
        return {"anyOf": [*schema.get("anyOf", [schema]), {"type": "null"}]}
    return schema | {"type": [*([kinds] if isinstance(kinds := schema["type"], str) else kinds), "null"]}
