"""Makes an operation's request from its arguments."""

from collections.abc import Collection
from typing import Any
from urllib.parse import unquote

from ...net.message import HttpRequest
from ..http import wire
from .loose import Json
from .parameters import Parameter
from .signature import Signature


class RequestBuilder:
    """`fixed` and `secrets` name the arguments that the operator's transform sets."""

    def __init__(self, signature: Signature, fixed: Collection[str], secrets: Collection[str]) -> None:
        self._signature = signature
        bound = {name: p for name, p in signature.unlisted.items() if name in fixed or name in secrets}
        # One pattern may bind a secret for many operations. Those that don't ask for it don't get it.
        self._skipped = {signature.whole_body, *(set(secrets) - signature.names)}
        self._parameters = bound | signature.parameters
        self._in_route = {p.name: (a, p) for a, p in self._parameters.items() if p.place == "path"}
        self._headers = {"accept": signature.accept} if signature.accept else {}
        self._takes_fields = signature.body is not None and signature.whole_body is None
        self._field_names = set(signature.fields.values())
        self._named = {*signature.reserved, *(p.key for p in self._parameters.values())}
        self._named |= {("query", name) for name in signature.route.query}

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
            elif argument not in self._skipped:
                # The body is open, or the operator added this argument. None is ever dropped.
                if self._takes_fields and argument not in self._field_names:
                    fields[argument] = value
                elif self._takes_fields or ("query", argument) in self._named:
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
        for written, _ in pairs:
            key = unquote(written)
            stem = key.partition("[")[0]  # many servers read `a[b]` as `a`
            if any((place, each) in self._named and each != name for each in (key, stem)):
                raise wire.Unsendable(f"{name} must not have the key {key}, which is a parameter of its own.")
