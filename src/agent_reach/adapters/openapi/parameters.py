"""An operation's parameters, each with its schema and its form on the wire."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ...net.message import is_header_name
from ..described.origins import Unimportable
from ..http import wire
from . import keywords, media
from .bodies import Bodies, Body
from .document import Document
from .loose import Json, is_true, listing, mapping, text
from .routes import Route
from .schemas import Schemas
from .styles import Escape, Style, escape_cookie, keep_reserved

_DEFAULT_STYLES = {
    "path": "simple",
    "query": "form",
    "querystring": "form",
    "header": "simple",
    "cookie": "form",
}
_IDEMPOTENCY_HEADER = re.compile(r".*idempoten(cy|ce|t)[-_]?(key|token|id)|paypal-request-id").fullmatch


class Parameter(NamedTuple):
    place: str
    name: str
    schema: Json
    required: bool
    style: Style
    escape: Escape = wire.escape
    form: Body | None = None  # for a parameter that is the whole query

    @property
    def key(self) -> tuple[str, str]:
        return _key(self.place, self.name)

    def is_idempotency_key(self, configured: str) -> bool:
        name = self.name.lower()
        return self.place == "header" and (name == configured.lower() or bool(_IDEMPOTENCY_HEADER(name)))


def _key(place: str, name: str) -> tuple[str, str]:
    return place, name.lower() if place == "header" else name


def declared_parameters(document: Document, *owners: Json) -> list[Json]:
    """Those of the path, and of the operation, which replace them."""
    found = [document.follow(each) for owner in owners for each in listing(owner.get("parameters"))]
    return list({_key(text(each.get("in")), text(each.get("name"))): each for each in found if each}.values())


class Parameters:
    def __init__(self, document: Document, schemas: Schemas, bodies: Bodies) -> None:
        self._document = document
        self._schemas = schemas
        self._bodies = bodies

    def read(self, declared: list[Json], route: Route) -> list[Parameter]:
        places = list(_DEFAULT_STYLES)
        return sorted(self._read(declared, route), key=lambda parameter: places.index(parameter.place))

    def _read(self, declared: list[Json], route: Route) -> Iterator[Parameter]:
        undeclared = dict.fromkeys(
            name for each in [route.path, *route.query.values()] for name in each[1::2]
        )
        in_route = set(undeclared)
        for each in declared:
            place, name = text(each.get("in")), text(each.get("name"))
            if place in ("body", "formData"):
                continue
            place = place.lower()
            if place not in _DEFAULT_STYLES or not (name or place == "querystring"):
                raise Unimportable(f"The parameter {name!r} needs a `name`, and a known place as `in`.")
            if place == "path" and name not in in_route:
                continue
            if place in ("header", "cookie") and not is_header_name(name):
                if is_true(each.get("required")):
                    raise Unimportable(f"{name!r} can't be the name of a {place}. Correct it.")
                continue
            if place == "query" and name in route.query:
                pair = route.query[name]
                if len(pair) == 1 and not pair[0].endswith("="):
                    continue  # the path key fixes its value
                for placeholder in route.query.pop(name)[1::2]:
                    in_route.discard(placeholder)
                    undeclared.pop(placeholder, None)
            if place == "path":
                undeclared.pop(name, None)
            yield self._parameter(place, name or "query", each)
        for name in undeclared:
            yield Parameter("path", name, {"type": "string"}, True, Style("simple"))

    def _parameter(self, place: str, name: str, declared: Json) -> Parameter:
        content = mapping(declared.get("content"))
        style = Style.of(declared, _DEFAULT_STYLES[place], is_swagger=self._document.is_swagger)
        form = self._bodies.read(declared) if place == "querystring" else None
        if form:
            schema = form.schema
        elif content:
            media_type, entry = next(iter(content.items()))
            schema = self._schemas.convert(self._document.follow(entry).get("schema"))
            style = Style("json" if media.is_json(media_type) else "text")
        else:
            schema = self._schemas.convert(declared.get("schema", declared))
        if "schema" in declared or content:
            schema = keywords.annotated(schema, declared)
        if is_true(declared.get("x-sensitive")):
            schema = schema | {"x-sensitive": True}

        escape: Escape = wire.escape
        if place == "header":
            escape = str
        elif place == "cookie":
            escape = escape_cookie
        elif place == "query" and is_true(declared.get("allowReserved")):
            escape = keep_reserved
        required = place == "path" or is_true(declared.get("required"))
        return Parameter(place, name, schema, required, style, escape, form)
