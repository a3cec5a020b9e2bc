"""What zeep leaves out of a WSDL: documentation, the limits on simple values, and what derives from what."""

from typing import Any

from zeep import ns
from zeep.utils import as_qname

_MAX_TEXT = 2_000
_XSD, _WSDL = f"{{{ns.XSD}}}", f"{{{ns.WSDL}}}"


class Notes:
    def __init__(self) -> None:
        self.operations: dict[str, str] = {}
        # By qualified name. An anonymous type has its element's, so two may share one: then neither counts.
        self.facets: dict[str, dict[str, list[str]]] = {}
        self.fields: dict[str, str] = {}  # by plain name, likewise
        self.fixed: dict[str, str] = {}  # a field's only value, likewise
        self.bases: dict[str, str] = {}
        self.abstract: set[str] = set()

    def add(self, root: Any) -> None:
        for operation in root.iterfind(f"{_WSDL}portType/{_WSDL}operation"):
            self.operations[operation.get("name")] = _text(operation.find(f"{_WSDL}documentation"))
        for schema in root.iter(f"{_XSD}schema"):
            space = f"{{{schema.get('targetNamespace')}}}" if schema.get("targetNamespace") else ""
            for kind in schema.iter(f"{_XSD}simpleType"):
                facets: dict[str, list[str]] = {}
                for facet in kind.iterfind(f"{_XSD}restriction/{_XSD}*[@value]"):
                    facets.setdefault(facet.tag.removeprefix(_XSD), []).append(facet.get("value"))
                name = kind.get("name") or kind.getparent().get("name", "Anonymous")
                _agree(self.facets, space + name, facets)
            for kind in schema.iterfind(f"{_XSD}complexType[@name]"):
                if kind.get("abstract") in ("true", "1"):
                    self.abstract.add(space + kind.get("name"))
                for step in kind.iterfind(f"*/{_XSD}*[@base]"):
                    self.bases[space + kind.get("name")] = as_qname(step.get("base"), step.nsmap).text
            for field in schema.iter(f"{_XSD}element", f"{_XSD}attribute"):
                _agree(self.fixed, field.get("name"), field.get("fixed", ""))
                if text := _text(field.find(f"{_XSD}annotation/{_XSD}documentation")):
                    _agree(self.fields, field.get("name"), text)


def _agree(known: dict[str, Any], name: str, value: Any) -> None:
    if known.setdefault(name, value) != value:
        known[name] = type(value)()


def _text(element: Any) -> str:
    return "" if element is None else " ".join("".join(element.itertext()).split())[:_MAX_TEXT]
