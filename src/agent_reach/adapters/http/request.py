"""Maps a tool's arguments to a path, a query, headers and a body."""

import re
from typing import Any, Literal
from urllib.parse import quote

from msgspec import UNSET, field

from ...config.settings import Section, Text
from ...config.source import SpecError, under
from ...config.tool import ToolSpec
from ...core import jsontext
from ...mapping.selector import MISSING
from ...mapping.template import Template, check_names, is_path
from ...net.message import URL_SYNTAX, HttpRequest
from . import wire

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY")
_BODILESS = ("GET", "HEAD", "DELETE", "OPTIONS")
_CONTENT_TYPES = {
    "json": "application/json",
    "form": "application/x-www-form-urlencoded",
    "text": "text/plain; charset=utf-8",
}


class RequestSettings(Section, kw_only=True):
    method: Text | None = None
    """Left out, GET for a read with only a path, and POST otherwise."""
    path: str = ""
    """Follows the base URL. Each `{name}` becomes one encoded segment; `.` and `..` are refused."""
    query: list[Text] | dict[str, Any] = field(default_factory=dict)
    """A list of argument names, or a map of parameters to values and paths. A list value repeats its name,
    and an object gives `name[key]`."""
    headers: dict[str, Any] = field(default_factory=dict)
    """A map of headers to values and paths. A value with a line break is refused."""
    body: Any = UNSET
    """Any value, with paths. `$.items` sends that argument alone, such as a bare array. Left out: the
    arguments that nothing else names."""
    encoding: Literal["json", "form", "text"] = "json"
    """The form of the body."""


def method_of(spec: ToolSpec) -> str:
    if spec.request and spec.request.get("method"):
        return str(spec.request["method"]).upper()
    has_only_a_path = spec.request and "body" not in spec.request
    return "GET" if has_only_a_path and spec.effect in (None, "read") else "POST"


class RequestMapping:
    """Arguments that nothing names go to the body if the method has one and `body` is left out,
    and to the query otherwise. None is ever dropped."""

    def __init__(self, method: str, settings: RequestSettings, arguments: frozenset[str] | None) -> None:
        if method not in _METHODS:
            raise SpecError(f"Unknown method {method!r}. Use one of {', '.join(_METHODS)}.", "method")
        if "://" in settings.path.partition("?")[0]:
            raise SpecError("The path follows the backend's URL. Move the scheme and host there.", "path")
        self.method = method
        self.path = settings.path
        self._encoding = settings.encoding
        self._arguments = arguments
        self._used: set[str] = set()

        path, _, query = settings.path.partition("?")
        with under("path"):
            self._path = self._split(path if not path or path.startswith("/") else f"/{path}")
            self._inline_query = [self._split(pair) for pair in query.split("&") if pair]
        with under("query"):
            if isinstance(settings.query, list):
                self._query = self._template({n: f"$[{jsontext.excerpt(n, 999)}]" for n in settings.query})
            else:
                self._query = self._template(settings.query)
        with under("headers"):
            for name, value in settings.headers.items():
                wire.check_header(name, None if is_path(value) else value)
            self._headers = self._template({name.lower(): value for name, value in settings.headers.items()})
        with under("body"):
            self._body = None if settings.body is UNSET else self._use(Template(settings.body))
        self._rest_is_body = self._body is None and method not in _BODILESS

    def _split(self, text: str) -> list[str]:
        """Literal text at the even places, argument names at the odd ones."""
        parts = _PLACEHOLDER.split(text)
        if any("{" in literal or "}" in literal for literal in parts[::2]):
            raise SpecError("The path has an unmatched brace. Write a placeholder like {isbn}.")
        check_names(set(parts[1::2]), self._arguments)
        self._used.update(parts[1::2])
        parts[::2] = [quote(literal, safe=URL_SYNTAX) for literal in parts[::2]]
        return parts

    def _template(self, written: dict[str, Any]) -> Template | None:
        return self._use(Template(written)) if written else None

    def _use(self, template: Template) -> Template:
        check_names(template.names, self._arguments)
        self._used |= template.names
        return template

    def __call__(self, arguments: dict[str, Any]) -> HttpRequest:
        parts = self._path
        path = parts[0]
        if len(parts) > 1:
            for index in range(1, len(parts), 2):
                path += wire.path_value(parts[index], arguments.get(parts[index])) + parts[index + 1]
            wire.checked_path(path)
        request = HttpRequest(self.method, path, [], {})

        for pair in self._inline_query:
            if all(arguments.get(name) is not None for name in pair[1::2]):
                texts = (
                    wire.escape(jsontext.as_text(arguments[p])) if i % 2 else p for i, p in enumerate(pair)
                )
                request.query.append("".join(texts))
        if self._query:
            for name, value in self._query.fill(arguments).items():
                request.query += wire.pairs(name, value)
        rest = {k: v for k, v in arguments.items() if k not in self._used} if self._used else arguments
        if self._rest_is_body:
            self._set_body(request, rest)
        elif rest:
            taken = request.query and {pair.partition("=")[0] for pair in request.query}
            for name, value in rest.items():
                if taken and wire.escape(name) in taken:
                    raise wire.Unsendable(f"{name} is set by the gateway. Leave it out.")
                request.query += wire.pairs(name, value)
        if self._body and (body := self._body.fill(arguments)) is not MISSING:
            self._set_body(request, body)
        if self._headers:
            for name, value in self._headers.fill(arguments).items():
                if value is not None:
                    request.headers[name] = wire.header_value(name, value)
        return request

    def _set_body(self, request: HttpRequest, value: Any) -> None:
        request.headers["content-type"] = _CONTENT_TYPES[self._encoding]
        if self._encoding == "json":
            request.body = jsontext.encode(value)
        elif self._encoding == "text":
            request.body = jsontext.as_text(value).encode()
        elif isinstance(value, dict):
            request.body = "&".join(
                p for name, item in value.items() for p in wire.pairs(name, item)
            ).encode()
        else:
            raise wire.Unsendable("A form body must be an object.")
