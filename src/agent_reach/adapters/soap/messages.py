"""One operation: its tool's keys, and its messages, which zeep writes and reads."""

from collections.abc import Container
from types import SimpleNamespace
from typing import Any

from lxml import etree
from zeep import Settings, exceptions, xsd
from zeep.wsdl.attachments import MessagePack
from zeep.wsdl.utils import etree_to_string
from zeep.wsse.username import UsernameToken

from ...core.binary import binary
from ...net.message import HttpReply, HttpRequest, has_control_character
from ..http.content import Malformed, xml_in
from ..http.envelopes import Fault, Unusable
from ..http.wire import Unsendable
from .shapes import Shapes, fields_of, to_zeep, untyped

HEADERS = "soap_headers"

# The codes by which SOAP 1.1 and 1.2 say that the message itself was at fault.
_REFUSALS = ("Client", "Sender", "VersionMismatch", "MustUnderstand", "DataEncodingUnknown")
# In the place of zeep's client, which would send messages itself.
_SETTINGS = Settings(forbid_dtd=True, forbid_external=True, xml_huge_tree=True)
_CLIENT = SimpleNamespace(settings=_SETTINGS, wsse=None, plugins=())


class Completed(dict[str, Any]):
    """A call's arguments, with what the operator adds to its envelope."""

    headers: dict[str, Any]
    token: tuple[str, str, bool] | None = None  # a name, a password, and whether to send only its digest


class Messages:
    def __init__(
        self, operation: Any, shapes: Shapes, description: str, fixed: Container[str], address: str
    ) -> None:
        self._options = {"address": address}  # WS-Addressing repeats it
        self._operation, self._output, self._shapes = operation, operation.output, shapes
        if has_control_character(operation.soapaction or ""):
            raise ValueError("its soapAction holds a line break")
        for message in filter(None, (operation.input, operation.output)):
            for element in filter(None, (message.body, message.header)):
                shapes.prepare(element.type)
        body, self._header = operation.input.body, operation.input.header.type
        self._is_bare = bool(body) and not isinstance(body.type, xsd.ComplexType)
        fields = [xsd.Element("value", body.type)] if self._is_bare else []
        self._body = body.type if body and not self._is_bare else xsd.ComplexType(xsd.Sequence(fields))
        self.header_names = [name for name, _ in self._header.elements]

        shown = self._body
        if open_headers := [(name, e) for name, e in self._header.elements if name not in fixed]:
            optional = [xsd.Element(name, element.type, min_occurs=0) for name, element in open_headers]
            headers = xsd.Element(HEADERS, xsd.ComplexType(xsd.Sequence(optional)), min_occurs=0)
            particles = [particle for _, particle in shown.elements_nested]
            attributes = [attribute for _, attribute in shown.attributes]
            shown = xsd.ComplexType(xsd.Sequence([*particles, headers]), attributes=attributes)
        schema = shapes.schema_of(shown)
        del schema["additionalProperties"]  # the call path's own rule then holds: a read drops a stray field
        self.keys = {"description": description or operation.name, "input_schema": schema}

    def write(self, arguments: dict[str, Any]) -> HttpRequest:
        operation, values = self._operation, dict(arguments)
        headers, client = values.pop(HEADERS, None) or {}, _CLIENT
        if isinstance(arguments, Completed):
            headers = headers | {k: v for k, v in arguments.headers.items() if k in self.header_names}
            if arguments.token:
                name, password, digest = arguments.token
                client = SimpleNamespace(
                    **vars(client) | {"wsse": UsernameToken(name, password, use_digest=digest)}
                )
        try:
            values = to_zeep(self._body, values)
            given = [values.pop("value")] if self._is_bare else []
            if headers:
                values["_soapheaders"] = to_zeep(self._header, headers)
            envelope, http_headers = operation.binding._create(
                operation.name, given, values, client, self._options
            )
        except (exceptions.Error, ValueError, TypeError, KeyError) as error:
            problem = str(error).partition(" Signature:")[0].removesuffix(".")
            raise Unsendable(f"The arguments make no valid message: {problem}. Correct them.") from None
        http_headers = {name.lower(): value for name, value in http_headers.items()}
        return HttpRequest("POST", "", [], http_headers, etree_to_string(envelope))

    def read(self, reply: HttpReply) -> Any:
        if not reply.body and not self._output:
            return None  # a one-way operation
        content_type = reply.header(b"content-type") or "text/xml"
        is_multipart = content_type.lower().startswith("multipart/")
        content = reply.body if is_multipart else xml_in(reply.body, content_type)
        if not content:
            raise Malformed("it is empty")
        headers = {"Content-Type": content_type}
        response = SimpleNamespace(status_code=200, content=content, headers=headers, encoding=None)
        try:
            result = self._operation.binding.process_reply(_CLIENT, self, response)
        except exceptions.Fault as fault:
            raise _fault(fault) from None
        except (Malformed, Unusable):
            raise
        except Exception as error:  # zeep raises whatever a faulty reply makes it run into
            reason = "it has a DTD" if isinstance(error, exceptions.DTDForbidden) else "it is not valid XML"
            raise Malformed(reason) from None
        if isinstance(result, MessagePack):
            files = [
                binary(part.content, part.content_type or "application/octet-stream")
                for part in result.attachments
            ]
            return {"result": result.root, "attachments": files}
        return result

    def process_reply(self, envelope: Any) -> Any:
        """zeep calls this with a reply that is no fault. Its own unwraps by the value, not by the type."""
        output, space = self._output, self._operation.binding.nsmap["soap-env"]
        if (body := envelope.find(f"{{{space}}}Body")) is None:
            raise Malformed("it is not a SOAP envelope of the version that the WSDL names")
        if not output or not output.body or not len(body):
            return None
        try:
            result = _unwrapped(
                output.body.type, self._shapes.from_zeep(output._deserialize_body(body)["body"])
            )
            if not output.header.type.elements:
                return result
            headers = output._deserialize_headers(envelope.find(f"{{{space}}}Header")).get("header")
            return {"result": result, HEADERS: self._shapes.from_zeep(headers)}
        except Exception as error:
            raise Unusable(f"it doesn't fit the WSDL ({error})") from None


def _unwrapped(kind: Any, value: Any, is_outermost: bool = True) -> Any:
    """Without the element that only holds the result, or the one that only holds a list."""
    fields = list(fields_of(kind)) if isinstance(kind, xsd.ComplexType) else []
    if len(fields) != 1 or isinstance(value, list):
        return value
    [(name, field, _)] = fields
    if field.accepts_multiple:
        return (value or {}).get(name) or []
    return _unwrapped(getattr(field, "type", None), (value or {}).get(name), False) if is_outermost else value


def _fault(fault: Any) -> Fault:
    code = (fault.code or "").strip().rpartition(":")[2]
    return Fault(
        fault.message or code,
        is_refusal=code.partition(".")[0] in _REFUSALS,
        fault_code=code,
        subcodes=[etree.QName(subcode).localname for subcode in fault.subcodes or ()],
        actor=fault.actor,
        body=None if fault.detail is None else untyped(fault.detail),
    )
