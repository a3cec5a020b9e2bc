"""Reads a WSDL with zeep, from only the places that its origin allows."""

from collections.abc import Container
from io import BytesIO
from typing import Any, NamedTuple

from lxml import etree
from zeep import Settings, ns
from zeep.exceptions import DTDForbidden, EntitiesForbidden
from zeep.loader import parse_xml
from zeep.wsdl import Document
from zeep.wsdl.bindings.soap import SoapBinding

from ..described.adapter import UNREADABLE
from ..described.origins import MAX_BYTES, Origin, Unimportable
from . import standard
from .layouts import Types
from .messages import Messages
from .notes import Notes

_MAX_FILES = 1_000
_XSD = f"{{{ns.XSD}}}"


class Service(NamedTuple):
    address: str
    operations: dict[str, Messages]
    warnings: list[str]


class _Files:
    """In the place of zeep's transport."""

    def __init__(self, origin: Origin) -> None:
        self.notes = Notes()
        self._origin, self._bytes, self._count = origin, 0, 0

    def load(self, uri: str) -> bytes:
        return standard.SCHEMAS[uri].encode() if uri in standard.SCHEMAS else self.read(uri)[1]

    def read(self, uri: str) -> tuple[str, bytes]:
        place, content = self._origin.read(uri)
        self._bytes, self._count = self._bytes + len(content), self._count + 1
        if self._bytes > MAX_BYTES or self._count > _MAX_FILES:
            raise Unimportable(f"The WSDL has over {_MAX_FILES:,} files or {MAX_BYTES:,} bytes. Trim it.")
        root = parse_xml(content, None, settings=Settings(forbid_external=True))
        self.notes.add(root)
        standard.point_imports(root)
        _enclose_groups(root)
        return place, etree.tostring(root)


def _enclose_groups(root: Any) -> None:
    """zeep joins a type to its base by merging their outer groups, which is right only for sequences."""
    for owner in list(root.iter(f"{_XSD}complexType", f"{_XSD}extension")):
        for group in list(owner.iterchildren(f"{_XSD}sequence", f"{_XSD}choice", f"{_XSD}group")):
            if group.attrib or group.tag != f"{_XSD}sequence":
                group.addprevious(outer := etree.SubElement(owner, f"{_XSD}sequence"))
                outer.append(group)


def read_service(origin: Origin, port: str | None, url: str | None, fixed: Container[str]) -> Service:
    """`fixed` has the headers that the operator sets. It blocks. Raises one of `UNREADABLE`."""
    files = _Files(origin)
    try:
        place, content = files.read(origin.uri)
        document = Document(BytesIO(content), files, base=place, settings=Settings())
    except UNREADABLE:
        raise
    except (DTDForbidden, EntitiesForbidden):
        raise Unimportable("The WSDL defines XML entities. Write their text in place.") from None
    except Exception as error:  # zeep raises whatever a faulty document makes it run into
        raise Unimportable(
            f"This is not a WSDL 1.1 document that can be read: {error}. Correct it."
        ) from None
    binding, address = _chosen(document, port)
    types, service = Types(document.types, files.notes), Service(address, {}, [])
    for name, operation in binding.all().items():
        try:
            description = files.notes.operations.get(name, "")
            service.operations[name] = Messages(operation, types, description, fixed, url or address)
        except Exception as error:
            service.warnings.append(f"The operation {name} is left out: {error!r}. Correct its messages.")
    bound = {name for each in document.bindings.values() for name in each.all()}
    for name in sorted(files.notes.operations.keys() - bound):  # zeep passes over these
        service.warnings.append(
            f"The operation {name} is left out. Give it a binding, and define its messages."
        )
    return service


def _chosen(document: Any, wanted: str | None) -> tuple[Any, str]:
    ports = {
        name: (port.binding, (port.binding_options or {}).get("address") or "")
        for service in document.services.values()
        for name, port in service.ports.items()
        if isinstance(port.binding, SoapBinding)
    } or {
        etree.QName(name).localname: (binding, "")
        for name, binding in document.bindings.items()
        if isinstance(binding, SoapBinding)
    }
    if not ports:
        raise Unimportable("The document has no SOAP binding. Name a WSDL 1.1 document as `spec`.")
    if wanted is None and len({binding.port_name for binding, _ in ports.values()}) == 1:
        return next(iter(ports.values()))
    if wanted not in ports:
        raise Unimportable(f"Set `port` to one of the WSDL's ports: {', '.join(ports)}.")
    return ports[wanted]
