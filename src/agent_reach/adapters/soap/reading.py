"""XML as JSON. Elements are placed by name, so one that is unknown or out of order loses nothing."""

from typing import Any

from lxml import etree
from zeep import ns, xsd

from ..http.envelopes import Unusable
from . import leaves
from .layouts import ANY, TYPE, UNTYPED, Field, Layout, Types, plain_name
from .standard import ARRAY_SIZE, ARRAY_TYPE, ENCODING_11, ENCODING_12, ITEM_TYPE

Json = dict[str, Any]

NIL, XSI_TYPE = f"{{{ns.XSI}}}nil", f"{{{ns.XSI}}}type"
_ID, _REF = f"{{{ENCODING_12}}}id", f"{{{ENCODING_12}}}ref"
_PLUMBING = tuple(f"{{{s}}}" for s in (ns.XSI, ns.SOAP_ENV_11, ns.SOAP_ENV_12, ENCODING_11, ENCODING_12))
# .NET sends a schema before each table, and SOAP 1.2 points at an RPC's result.
_NOT_DATA = (f"{{{ns.XSD}}}schema", "{http://www.w3.org/2003/05/soap-rpc}result")
_MAX_GROWTH, _MAX_REFERRED_BYTES = 100, 2**27


class Reader:
    """Of one message. In an RPC's `body`, an element may refer to another for its value."""

    def __init__(self, types: Types, body: Any = None) -> None:
        self.types = types
        marked = () if body is None else body.xpath(".//*[@id or @e:id]", namespaces={"e": ENCODING_12})
        self._targets = {element.get(_ID) or element.get("id"): element for element in marked}
        self._room = min(_MAX_GROWTH * len(etree.tostring(body)), _MAX_REFERRED_BYTES) if marked else 0

    def read(self, declared: Any, element: Any) -> Any:
        """Raises `Unusable`."""
        kind, attributes = declared, element.attrib
        if self._targets:
            attributes = (element := self._referred(element)).attrib
        if attributes:
            if attributes.get(NIL) in ("true", "1"):
                return None
            if ARRAY_TYPE in attributes or ITEM_TYPE in attributes or ARRAY_SIZE in attributes:
                return self._items(declared, element)
            kind = self._named(element, attributes.get(XSI_TYPE)) or declared
        if isinstance(kind, xsd.ComplexType):
            if (layout := self.types.layout(kind)).item:
                return self._items(declared if declared is not UNTYPED else kind, element)
            values = self._fields(layout, element)
            return values if kind is declared else {TYPE: self.types.names[kind.qname.text]} | values
        if isinstance(kind, xsd.AnySimpleType) and not len(element):
            return leaves.read(kind, element.text)
        return self.untyped(element)

    def _referred(self, element: Any) -> Any:
        target = self._targets.get((element.get(_REF) or element.get("href", "")).removeprefix("#"))
        if target is None:
            return element
        self._room -= len(etree.tostring(target))
        if self._room < 0:
            raise Unusable("its values refer to each other in a circle, or too often")
        return target

    def _named(self, element: Any, name: str | None) -> Any:
        if not name:
            return None
        prefix, _, name = name.strip().rpartition(":")
        space = element.nsmap.get(prefix or None)
        return self.types.by_tag.get(f"{{{space}}}{name}" if space else name)

    def _items(self, kind: Any, element: Any) -> list[Any]:
        item = isinstance(kind, xsd.ComplexType) and self.types.layout(kind).item
        if not item or item is UNTYPED:
            named = element.get(ITEM_TYPE) or element.get(ARRAY_TYPE, "").partition("[")[0]
            item = self._named(element, named) or UNTYPED
        return [self.read(item, child) for child in element.iterchildren(etree.Element)]

    def _fields(self, layout: Layout, element: Any) -> Json:
        found = _Found(self, layout, is_round=False)
        values, unknown = found.values, []
        for child in element.iterchildren(etree.Element):
            if not found.place(child):
                unknown.append(child)
        if layout.text:
            values[layout.text.name] = leaves.read(layout.text.kind, element.text)
        elif text := _own_text(element):
            values["#text"] = text
        for tag, field in layout.attributes.items():
            if (given := element.get(tag, field.declared.default)) is not None:
                values[field.name] = leaves.read(field.kind, given)
        if element.attrib:
            values |= self._attributes(element, layout.attributes)
        if unknown and ANY in layout.fields:
            values[ANY] = self._children(unknown, self.types.elements)
        elif unknown:
            values |= {f"_{n}" if n in values else n: item for n, item in self._children(unknown, {}).items()}
        return values

    def untyped(self, element: Any) -> Any:
        """XML that no schema describes."""
        fields = self._attributes(element, {}) | self._children(element.iterchildren(etree.Element), {})
        if not fields:
            return element.text if _own_text(element) else None
        return fields | {"#text": text} if (text := _own_text(element)) else fields

    def _attributes(self, element: Any, known: Any) -> Json:
        return {
            f"@{plain_name(tag)}": text
            for tag, text in element.items()
            if not (tag in known or tag.startswith(_PLUMBING) or (tag == "id" and text in self._targets))
        }

    def _children(self, elements: Any, declared: Json) -> Json:
        found: dict[str, list[Any]] = {}
        for element in elements:
            if (tag := element.tag) not in _NOT_DATA:
                kind = self.types.whole(declared[tag].type) if tag in declared else UNTYPED
                found.setdefault(plain_name(tag), []).append(self.read(kind, element))
        return {name: items[0] if len(items) == 1 else items for name, items in found.items()}


def _own_text(element: Any) -> str:
    pieces = filter(None, [element.text, *(child.tail for child in element)])
    return " ".join(filter(None, map(str.strip, pieces)))


class _Found:
    """The values of one element, or of one round of a group, which ends at an element that can't follow."""

    __slots__ = ("_is_round", "_last", "_layout", "_reader", "_round", "values")

    def __init__(self, reader: Reader, layout: Layout, *, is_round: bool) -> None:
        self._reader, self._layout, self._is_round = reader, layout, is_round
        self._last: list[Field] = []  # several, where the branches of a choice share a name
        self._round: _Found | None = None
        self.values: Json = {name: [] for name in layout.lists}

    def place(self, element: Any) -> bool:
        places, values, last = self._layout.places, self.values, self._last
        fields = places.get(tag := element.tag) or places.get(plain_name(tag), [])
        if last and (self._is_round or len(fields) > 1):
            fitting = [field for field in fields if any(_may_follow(field, each) for each in last)]
            fields = fitting or ([] if self._is_round else fields)
        if not fields or (not (field := fields[0]).repeats and field.name in values):
            return False
        self._last = fields if len(fields) == 1 else [each for each in fields if each.name == field.name]
        if field.role == "rounds":
            if not (field in last and self._round and self._round.place(element)):
                self._round = _Found(self._reader, self._reader.types.layout(field.kind), is_round=True)
                self._round.place(element)
                values.setdefault(field.name, []).append(self._round.values)
        elif field.repeats:
            values.setdefault(field.name, []).append(self._reader.read(field.kind, element))
        else:
            values[field.name] = self._reader.read(field.kind, element)
        return True


def _may_follow(field: Field, last: Field) -> bool:
    parting = field.parting(last)
    return parting[1] and not parting[0].is_choice if parting else field.repeats
