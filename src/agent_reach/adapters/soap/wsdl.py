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

from ..openapi.described import UNREADABLE
from ..openapi.loose import Unimportable
from ..openapi.origins import MAX_BYTES, Origin
from .messages import Messages
from .notes import Notes
from .shapes import Shapes

_MAX_FILES = 1_000
_ENCODING = "http://schemas.xmlsoap.org/soap/encoding/"
_ENCODED = "string boolean int integer long short byte float double decimal date dateTime base64Binary"
_SCHEMA = f'<schema xmlns="{ns.XSD}" targetNamespace="%s">%s</schema>'
# What documents take for granted of two standard schemas, so that neither is fetched.
_BUILT_IN = {
    _ENCODING: _SCHEMA
    % (
        _ENCODING,
        f'<attribute name="arrayType" type="string"/><group name="Array"><sequence>'
        f'<any minOccurs="0" maxOccurs="unbounded" processContents="lax"/></sequence></group>'
        f'<complexType name="Array" xmlns:e="{_ENCODING}"><group ref="e:Array" minOccurs="0"/>'
        f'<attribute ref="e:arrayType"/></complexType>'
        '<simpleType name="base64"><restriction base="base64Binary"/></simpleType>'
        + "".join(f'<simpleType name="{n}"><restriction base="{n}"/></simpleType>' for n in _ENCODED.split()),
    ),
    "http://www.w3.org/2001/xml.xsd": _SCHEMA
    % ("http://www.w3.org/XML/1998/namespace", '<attribute name="lang" type="string"/>'),
}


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
        return _BUILT_IN[uri].encode() if uri in _BUILT_IN else self.read(uri)[1]

    def read(self, uri: str) -> tuple[str, bytes]:
        place, content = self._origin.read(uri)
        self._bytes, self._count = self._bytes + len(content), self._count + 1
        if self._bytes > MAX_BYTES or self._count > _MAX_FILES:
            raise Unimportable(f"The WSDL has over {_MAX_FILES:,} files or {MAX_BYTES:,} bytes. Trim it.")
        self.notes.add(parse_xml(content, None, settings=Settings(forbid_external=True)))
        return place, content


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
    document.settings.strict = False  # so that a field which a service has gained since is kept
    binding, address = _chosen(document, port)
    shapes, service = Shapes(document.types, files.notes), Service(address, {}, [])
    for name, operation in binding.all().items():
        try:
            description = files.notes.operations.get(name, "")
            service.operations[name] = Messages(operation, shapes, description, fixed, url or address)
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
