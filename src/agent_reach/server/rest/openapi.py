"""The API description, generated from the route table."""

import re
from typing import Any

import msgspec

from ...core.chunks import InvocationChunk
from ...core.options import CallOptions
from ...core.response import InvocationResponse
from ...core.version import __version__
from ..exchange import Exchange, Reply, reply_of
from ..routes import Route

_KEY = {"name": "Idempotency-Key", "in": "header", "schema": {"type": "string", "maxLength": 255}}


def described(routes: list[Route]) -> list[Route]:
    """These routes, and one more that describes them."""

    async def describe(exchange: Exchange) -> Reply:
        return reply_of(_describe(routes))

    routes = [*routes, Route("GET", "/openapi.json", "caller", describe, "This description.", reply=dict)]
    return routes


def _describe(routes: list[Route]) -> dict[str, Any]:
    named = (t for route in routes for t in (route.body, route.reply, route.query) if t)
    types = list(dict.fromkeys([InvocationResponse, InvocationChunk, *named]))
    schemas, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    content = {
        t: {"content": {"application/json": {"schema": s}}} for t, s in zip(types, schemas, strict=True)
    }
    content[str] = {"content": {"text/plain": {"schema": {"type": "string"}}}}
    paths: dict[str, Any] = {}
    for route in routes:
        parameters: list[dict[str, Any]] = [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"\{(\w+)\}", route.path)
        ]
        if route.query:
            fields = components[route.query.__name__]["properties"]
            parameters += [{"name": name, "in": "query", "schema": s} for name, s in fields.items()]
        if isinstance(route.body, type) and issubclass(route.body, CallOptions):
            parameters.append(_KEY)
        replies = dict(content[route.reply or InvocationResponse]["content"])
        if route.path.endswith("/invoke"):
            events = {"type": "string", "description": "Each event's data is an InvocationChunk."}
            replies["text/event-stream"] = {"schema": events}
        paths.setdefault(route.path, {})[route.method.lower()] = {
            "operationId": "_".join(
                re.findall(r"\w+", route.method.lower() + route.path.removeprefix("/v1"))
            ),
            "summary": route.summary,
            "security": [{who: []} for who in ("caller", "operator") if who in route.access],
            "parameters": parameters,
            **({"requestBody": content[route.body]} if route.body else {}),
            "responses": {
                "200": {"description": "Success.", "content": replies},
                "default": {"description": "An answer that is not ok.", **content[InvocationResponse]},
            },
        }
    keys = {who: {"type": "http", "scheme": "bearer"} for who in ("caller", "operator")}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Agent-Reach", "version": __version__},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": keys},
    }
