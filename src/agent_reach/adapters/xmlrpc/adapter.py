"""An HTTP backend whose tools are XML-RPC methods."""

from typing import Any, Literal
from urllib.parse import urlsplit

from msgspec import field

from ...config.settings import Section, Text
from ...config.source import SpecError, under
from ...config.tool import ToolSpec
from ...core.handler import Effect
from ...mapping.selector import MISSING
from ...mapping.template import Template, check_names
from ...net.message import HttpReply, HttpRequest
from ..base import Binding, Sender
from ..http.adapter import HttpAdapter
from ..http.content import xml_in
from ..http.envelopes import envelope_sender
from ..http.wire import Unsendable
from . import messages


class RequestSettings(Section, kw_only=True):
    method: Text
    """The method's name."""
    params: list[Any] | None = None
    """Its parameters in order: paths, fixed values, or structs and arrays of both. One that finds nothing is
    left out at the end, and is `<nil/>` elsewhere. Left out, the arguments go as one struct."""
    types: dict[str, Literal["dateTime.iso8601", "double"]] = field(default_factory=dict)
    """For arguments whose JSON doesn't show their type. A time with a zone is sent in UTC, and one
    with a fraction of a second is refused."""


class XmlRpcAdapter(HttpAdapter):
    can_stream = False

    def assumed_effect(self, spec: ToolSpec) -> Effect:
        return "write"

    def bind(self, tool: Binding) -> Sender:
        self.check_forwarding(tool.spec)
        request = tool.request(RequestSettings)
        if request is None:
            raise SpecError(
                "The tool needs a method, like request: {method: add, params: [$.a, $.b]}.", "request"
            )
        settings = self._settings
        urls = [settings.url] if settings.url else [instance.url for instance in settings.instances]
        # By custom, a server whose URL has no path is at /RPC2.
        path = "/RPC2" if urls and not any(urlsplit(url).path for url in urls) else ""
        with under("request"):
            method = _Method(request, path, tool)
        send = envelope_sender(self, method, tool.effect, settings.not_processed_statuses)
        return Sender(f"XML-RPC {request.method} on {self.name}", send)


class _Method:
    def __init__(self, settings: RequestSettings, path: str, tool: Binding) -> None:
        if not messages.is_method_name(settings.method):
            raise SpecError("A method's name has only letters, digits and _ . : / -. Correct it.", "method")
        self._settings, self._path = settings, path
        with under("types"):
            check_names(set(settings.types), tool.arguments)
        with under("params"):
            self._params = [Template(param) for param in settings.params or ()]
            used = {name for param in self._params for name in param.names}
            check_names(used, tool.arguments)
        self._known = used | (tool.arguments or set())
        if settings.params is not None and (idle := self._known - used):
            tool.source.at("request", "params").warn(
                f"The argument {min(idle)!r} is never sent. Add $.{min(idle)}."
            )

    def write(self, arguments: dict[str, Any]) -> HttpRequest:
        settings = self._settings
        if settings.types:
            given = (name for name in settings.types if arguments.get(name) is not None)
            arguments = arguments | {n: messages.typed(n, arguments[n], settings.types[n]) for n in given}
        if settings.params is None:
            params = [arguments] if arguments else []
        elif extra := arguments.keys() - self._known:
            raise Unsendable(f"The method takes no {min(extra)!r}. Leave it out.")
        else:
            params = [param.fill(arguments) for param in self._params]
            while params and params[-1] is MISSING:
                params.pop()
        # One that is left out keeps its place, or the next would be taken for it.
        body = messages.call(settings.method, [None if param is MISSING else param for param in params])
        return HttpRequest("POST", self._path, [], {"content-type": "text/xml"}, body)

    def read(self, reply: HttpReply) -> Any:
        return messages.result(xml_in(reply.body, reply.header(b"content-type")))
