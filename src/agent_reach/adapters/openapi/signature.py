"""An operation as one flat set of arguments, and the request that they make."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from ...net.message import HttpRequest
from ..http import wire
from . import keywords
from .bodies import Body
from .loose import Json
from .parameters import Parameter
from .routes import Route
from .schemas import Schemas

# A body with any other keyword constrains its fields as a whole, so it stays one argument.
_FLAT = {"type", "properties", "required", "additionalProperties", "unevaluatedProperties"} | {
    *("title", "description", "default", "examples", "deprecated", "format")
}
_GATEWAY_ARGUMENTS = {"repeat_of"}


@dataclass
class Signature:
    method: str
    route: Route
    body: Body | None
    accept: str | None
    # Places and names that the gateway fills in, and that no caller may reach.
    reserved: set[tuple[str, str]]
    parameters: dict[str, Parameter] = field(default_factory=dict)  # by argument
    unlisted: dict[str, Parameter] = field(default_factory=dict)  # which only the operator can set
    fields: dict[str, str] = field(default_factory=dict)  # the body field of each argument
    whole_body: str | None = None  # the argument that is the body, where fields are not arguments

    def lay_out(self, parameters: list[Parameter], schemas: Schemas) -> Json:
        """Names the arguments, and gives their schema."""
        flat = _flat(self.body.schema, schemas) if self.body else None
        wanted = [(p.place, p.name) for p in parameters if p.key not in self.reserved]
        if flat is not None:
            wanted += [("body", name) for name in {**flat.get("properties", {}), **_required(flat)}]
        elif self.body:
            wanted.append(("request", "body"))
        names = _distinct(wanted)

        self.unlisted = {p.name: p for p in parameters if p.key in self.reserved}
        self.parameters = {names[p.place, p.name]: p for p in parameters if p.key not in self.reserved}
        properties = {name: parameter.schema for name, parameter in self.parameters.items()}
        required = [name for name, parameter in self.parameters.items() if parameter.required]
        schema: Json = {"type": "object", "properties": properties}
        if self.body and flat is None:
            self.whole_body = names["request", "body"]
            properties[self.whole_body] = self.body.schema
            required += [self.whole_body] * self.body.required
        elif self.body and flat:
            self.fields = {argument: name for (place, name), argument in names.items() if place == "body"}
            properties |= {a: flat.get("properties", {}).get(name, {}) for a, name in self.fields.items()}
            needed = [names["body", name] for name in _required(flat)]
            if self.body.required:
                required += needed
            elif needed and len(self.fields) > 1:
                schema["dependentRequired"] = dict.fromkeys(self.fields, needed)
                for name in needed:
                    properties[name] = dict(properties[name])
                    keywords.note(properties[name], "Required with any other field of the body.")
            if others := flat.get("additionalProperties") or flat.get("unevaluatedProperties"):
                schema["additionalProperties"] = others
        return schemas.self_contained(schema | {"required": required} if required else schema)


def _required(schema: Json) -> dict[str, None]:
    return dict.fromkeys(schema.get("required", ()))


def _flat(schema: Json, schemas: Schemas) -> Json | None:
    """The body as an object whose fields can be arguments; None if it is anything else."""
    whole = schemas.expanded(schema)
    options = [branch for branch in whole.get("anyOf", ()) if branch != {"type": "null"}]
    if len(options) == 1 and whole.keys().isdisjoint({"properties", "required"}):
        whole = schemas.expanded(options[0])
    has_fields = whole.get("properties") or whole.get("additionalProperties") is False
    is_object = whole.get("type", "object") in ("object", ["object", "null"])
    return whole if has_fields and is_object and whole.keys() <= _FLAT else None


def _distinct(wanted: list[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """The first to want a name has it. Later ones get their place in front: `body_name`."""
    names = {}
    taken, given = _GATEWAY_ARGUMENTS | {name for _, name in wanted}, {"", *_GATEWAY_ARGUMENTS}
    for place, name in wanted:
        argument = name
        if name in given:
            while argument in taken:
                argument = f"{place}_{argument}"
        names[place, name] = argument
        taken.add(argument)
        given.add(argument)
    return names


class RequestBuilder:
    """`operators_own` names the arguments that the operator's transform sets."""

    def __init__(self, signature: Signature, operators_own: Collection[str]) -> None:
        self._signature = signature
        bound = {name: p for name, p in signature.unlisted.items() if name in operators_own}
        self._parameters = bound | signature.parameters
        self._in_route = {p.name: (a, p) for a, p in self._parameters.items() if p.place == "path"}
        self._headers = {"accept": signature.accept} if signature.accept else {}
        self._takes_fields = signature.body is not None and signature.whole_body is None
        self._field_names = set(signature.fields.values())
        named = {*signature.reserved, *(p.key for p in self._parameters.values())}
        named |= {("query", name) for name in signature.route.query}
        self._named = {(place, wire.escape(name)) for place, name in named}

    def __call__(self, arguments: dict[str, Any]) -> HttpRequest:
        signature = self._signature
        route, body = signature.route, signature.body
        path = wire.checked_path(self._fill(route.path, arguments))
        query = [self._fill(pair, arguments) for pair in route.query.values()] if route.query else []
        request = HttpRequest(signature.method, path, query, self._headers.copy())

        fields: Json = {}
        for argument, value in arguments.items():
            if parameter := self._parameters.get(argument):
                if value is not None and parameter.place != "path":
                    self._put(request, parameter, value)
            elif argument in signature.fields:
                fields[signature.fields[argument]] = value
            elif argument != signature.whole_body:
                # The body is open, or the operator added this argument. None is ever dropped.
                if self._takes_fields and argument not in self._field_names:
                    fields[argument] = value
                elif self._takes_fields or ("query", wire.escape(argument)) in self._named:
                    raise wire.Unsendable(f"{argument} is not an argument of this tool. Leave it out.")
                else:
                    request.query += wire.pairs(argument, value)

        if body and signature.whole_body in arguments:
            request.headers["content-type"], request.body = body.encode(arguments[str(signature.whole_body)])
        elif body and self._takes_fields and (fields or body.required):
            request.headers["content-type"], request.body = body.encode(fields)
        return request

    def _fill(self, template: list[str], arguments: dict[str, Any]) -> str:
        text = template[0]
        for index in range(1, len(template), 2):
            argument, parameter = self._in_route[template[index]]
            value = arguments.get(argument)
            written = "" if value is None else parameter.style.single(parameter.name, value, wire.escape)
            if not written:
                raise wire.Unsendable(f"{argument} is part of the URL path, so it must not be empty.")
            text += written + template[index + 1]
        return text

    def _put(self, request: HttpRequest, parameter: Parameter, value: Any) -> None:
        place, name = parameter.place, parameter.name
        if place == "header":
            request.headers[name.lower()] = wire.header_value(name, parameter.style.single(name, value, str))
            return
        if parameter.form:
            written = parameter.form.encode(value)[1].decode(errors="replace")
            if parameter.form.kind != "form":
                request.query.append(wire.escape(written))
                return
            pairs = [pair.partition("=")[::2] for pair in written.split("&") if pair]
        else:
            pairs = parameter.style.pairs(name, value, parameter.escape)
        if parameter.form or isinstance(value, dict):
            self._check_keys("cookie" if place == "cookie" else "query", name, pairs)
        if place != "cookie":
            request.query += [f"{key}={item}" for key, item in pairs]
        elif pairs:
            cookies = (f"{key.replace('=', '%3D')}={item}" for key, item in pairs)
            request.headers["cookie"] = "; ".join(filter(None, [request.headers.get("cookie"), *cookies]))

    def _check_keys(self, place: str, name: str, pairs: list[tuple[str, str]]) -> None:
        """An object's keys become names, which must not pose as another parameter or as the credential."""
        for key, _ in pairs:
            if (place, key) in self._named and key != wire.escape(name):
                raise wire.Unsendable(f"{name} must not have the key {key}, which is a parameter of its own.")
