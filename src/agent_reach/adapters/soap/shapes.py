"""XML Schema types as JSON Schemas, and JSON values as zeep's and back."""

from collections.abc import Iterator
from typing import Any

from lxml import etree
from zeep import xsd
from zeep.xsd.context import XmlParserContext
from zeep.xsd.elements.indicators import Indicator
from zeep.xsd.valueobjects import CompoundValue

from . import leaves
from .notes import Notes

Json = dict[str, Any]

_LEFT_OVER = "_raw_elements"


class Shapes:
    """Those of one document."""

    def __init__(self, types: Any, notes: Notes) -> None:
        self._types, self._notes = types, notes
        self._seen: set[int] = set()
        for kind in types.types:  # a reply may name any of them with xsi:type
            self.prepare(kind)
        for element in types.elements:
            self.prepare(getattr(element, "type", None))

    def prepare(self, kind: Any) -> None:
        pending = [kind]
        for each in pending:
            if id(each) in self._seen:
                continue
            self._seen.add(id(each))
            if isinstance(each, xsd.AnySimpleType):
                leaves.take_over(each)
            elif isinstance(each, xsd.ComplexType | Indicator):
                pending += [getattr(field, "type", field) for _, field, _ in fields_of(each)]

    def schema_of(self, kind: Any) -> Json:
        """Of an object. A type that has a name is defined once, since types may refer to each other."""
        names: dict[int, str] = {}
        pending: list[Any] = []

        def of_type(kind: Any) -> Json:
            if isinstance(kind, xsd.AnySimpleType):
                return leaves.schema_of(kind, self._notes.facets.get(str(kind.qname), {}))
            if not isinstance(kind, xsd.ComplexType):
                return {"type": ["string", "number", "boolean"]}
            if id(kind) not in names:
                name = kind.qname.localname if kind.qname else "Type"
                names[id(kind)] = f"{name}_{len(names)}" if name in names.values() else name
                pending.append(kind)
            return {"$ref": f"#/$defs/{names[id(kind)]}"}

        def of_field(name: str, field: Any) -> Json:
            schema = of_fields(field) if isinstance(field, Indicator) else of_type(field.type)
            if getattr(field, "nillable", False):
                schema = _or_null(schema)
            if field.accepts_multiple:
                most = {"maxItems": field.max_occurs} if isinstance(field.max_occurs, int) else {}
                least = {"minItems": field.min_occurs} if field.min_occurs else {}
                schema = {"type": "array", "items": schema} | least | most
            told = [self._notes.fields.get(name), schema.get("description")]
            return schema | {"description": " ".join(filter(None, told))} if told[0] else schema

        def of_fields(owner: Any) -> Json:
            if item := _item_of(owner):
                return {"type": "array", "items": of_type(item)}
            fields = [field for field in fields_of(owner) if _can_be_given(field[1])]
            schema: Json = {"type": "object", "properties": {n: of_field(n, field) for n, field, _ in fields}}
            if required := [name for name, _, is_required in fields if is_required]:
                schema["required"] = required
            if choices := [" | ".join(map(", ".join, branches)) for branches in _choices(owner)]:
                schema["description"] = " ".join(f"Give only one of: {choice}." for choice in choices)
            return schema | {"additionalProperties": False}

        schema = of_fields(kind)
        definitions = {names[id(each)]: of_fields(each) for each in pending}
        return schema | {"$defs": definitions} if definitions else schema

    def from_zeep(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self.from_zeep, value))
        if not isinstance(value, CompoundValue | dict):
            return _children([value]) if isinstance(value, etree._Element) else value
        values = value if isinstance(value, dict) else value.__values__
        fields = {name: self.from_zeep(item) for name, item in values.items() if name != _LEFT_OVER}
        if values.get(_LEFT_OVER):
            self._place(values[_LEFT_OVER], getattr(value, "_xsd_type", None), fields)
        return fields

    def _place(self, elements: Any, owner: Any, fields: Json) -> None:
        """zeep stops reading at an element that is unknown or out of order. Its own option for that would
        move values between the rounds of a repeated group."""
        declared, unknown = dict(owner.elements if owner else ()), []
        for element in elements:
            field = declared.get(name := etree.QName(element).localname)
            if not isinstance(field, xsd.Element) or not (field.accepts_multiple or fields.get(name) is None):
                unknown.append(element)
                continue
            item = self.from_zeep(
                field.parse(element, self._types, context=XmlParserContext(self._types.settings))
            )
            if field.accepts_multiple:
                fields[name] = fields.get(name) or []
                fields[name].append(item)
            else:
                fields[name] = item
        fields |= {f"_{name}" if name in fields else name: item for name, item in _children(unknown).items()}


def _or_null(schema: Json) -> Json:
    if "type" not in schema or "enum" in schema:
        return {"anyOf": [schema, {"type": "null"}]}
    return schema | {"type": [*([kinds] if isinstance(kinds := schema["type"], str) else kinds), "null"]}


def _item_of(kind: Any) -> Any:
    """The type of the items, for an array in SOAP's own encoding."""
    array = getattr(kind, "_array_type", None)
    return array and array.array_type


def _can_be_given(field: Any) -> bool:
    return not isinstance(field, xsd.Any | xsd.AnyAttribute)


def _particles(owner: Any) -> Iterator[tuple[str | None, Any]]:
    """What stands directly in a type or a group. One without a name adds its fields to its owner's."""
    if isinstance(owner, xsd.Group):
        yield from _particles(owner.child)
        return
    for name, particle in owner.elements_nested:
        yield None if isinstance(particle, Indicator) and not particle.accepts_multiple else name, particle


def fields_of(owner: Any, is_needed: bool = True) -> Iterator[tuple[str, Any, bool]]:
    """Each name, its element, attribute or repeated group, and whether it is required."""
    is_needed = is_needed and not isinstance(getattr(owner, "child", owner), xsd.Choice)
    for name, particle in _particles(owner):
        is_required = is_needed and not particle.is_optional
        if name is None:
            yield from fields_of(particle, is_required)
        else:
            yield name, particle, is_required
    for name, attribute in owner.attributes if isinstance(owner, xsd.ComplexType) else ():
        yield name, attribute, getattr(attribute, "required", False)


def _choices(owner: Any) -> Iterator[list[list[str]]]:
    """The names in each branch, for each choice."""
    particles = list(_particles(owner))
    if isinstance(getattr(owner, "child", owner), xsd.Choice):
        yield [[name] if name else [field[0] for field in fields_of(each)] for name, each in particles]
    for name, particle in particles:
        if name is None:
            yield from _choices(particle)


def to_zeep(owner: Any, value: Any) -> Any:
    """Raises `ValueError`, where zeep would leave a value out without a word."""
    if not isinstance(owner, xsd.ComplexType | Indicator):
        return leaves.write(value)
    if item := _item_of(owner):
        values = (to_zeep(item, each) for each in value)
        return owner([item(**each) if isinstance(each, dict) else each for each in values])
    for branches in _choices(owner):
        given = {name for branch in branches for name in branch if name in value}
        if not any(given.issubset(branch) for branch in branches):
            raise ValueError(f"{' and '.join(sorted(given))} exclude each other")
    converted = dict(value)
    for name, field, is_required in fields_of(owner):
        if name in value:
            kind, items = getattr(field, "type", field), value[name]
            many = items if field.accepts_multiple else [items]
            many = [xsd.Nil if each is None else to_zeep(kind, each) for each in many]
            converted[name] = many if field.accepts_multiple else many[0]
        elif is_required and isinstance(field, xsd.Any):
            converted[name] = xsd.SkipValue
    return converted


def untyped(element: Any) -> Any:
    """XML that no schema describes."""
    attributes = {f"@{etree.QName(name).localname}": text for name, text in element.items()}
    fields, text = attributes | _children(element), (element.text or "").strip()
    return fields | ({"#text": text} if text else {}) if fields else text or None


def _children(elements: Any) -> Json:
    found: dict[str, list[Any]] = {}
    for element in elements:
        if isinstance(element.tag, str):
            found.setdefault(etree.QName(element).localname, []).append(untyped(element))
    return {name: items[0] if len(items) == 1 else items for name, items in found.items()}
