"""What a model needs from a WSDL and zeep leaves out: documentation, and the limits on simple values."""

from typing import Any

from zeep import ns

_MAX_TEXT = 2_000
_XSD, _WSDL = f"{{{ns.XSD}}}", f"{{{ns.WSDL}}}"


class Notes:
    def __init__(self) -> None:
        self.operations: dict[str, str] = {}
        # By qualified name. An anonymous type has its element's, so two may share one: then neither counts.
        self.facets: dict[str, dict[str, list[str]]] = {}
        self.fields: dict[str, str] = {}  # by plain name, likewise

    def add(self, root: Any) -> None:
        for operation in root.iterfind(f"{_WSDL}portType/{_WSDL}operation"):
            self.operations[operation.get("name")] = _text(operation.find(f"{_WSDL}documentation"))
        for schema in root.iter(f"{_XSD}schema"):
            for kind in schema.iter(f"{_XSD}simpleType"):
                facets: dict[str, list[str]] = {}
                for facet in kind.iterfind(f"{_XSD}restriction/{_XSD}*[@value]"):
                    facets.setdefault(facet.tag.removeprefix(_XSD), []).append(facet.get("value"))
                name = kind.get("name") or kind.getparent().get("name", "Anonymous")
                space = schema.get("targetNamespace")
                _agree(self.facets, f"{{{space}}}{name}" if space else name, facets)
            for field in schema.iter(f"{_XSD}element", f"{_XSD}attribute"):
                if text := _text(field.find(f"{_XSD}annotation/{_XSD}documentation")):
                    _agree(self.fields, field.get("name"), text)


def _agree(known: dict[str, Any], name: str, value: Any) -> None:
    if known.setdefault(name, value) != value:
        known[name] = type(value)()


def _text(element: Any) -> str:
    return "" if element is None else " ".join("".join(element.itertext()).split())[:_MAX_TEXT]
