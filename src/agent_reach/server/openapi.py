"""The API description, generated from the route table."""

import re
from typing import Any

import msgspec

from ..core.response import InvocationResponse
from ..core.version import __version__
from .routes import Route


def describe_api(routes: list[Route]) -> dict[str, Any]:
    types = list(dict.fromkeys([InvocationResponse, *(t for r in routes for t in (r.body, r.reply) if t)]))
    schemas, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    content = {
        t: {"content": {"application/json": {"schema": s}}} for t, s in zip(types, schemas, strict=True)
    }
    content[str] = {"content": {"text/plain": {"schema": {"type": "string"}}}}
    paths: dict[str, Any] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = {
            "summary": route.summary,
            "security": [{who: []} for who in ("caller", "operator") if who in route.access],
            "parameters": [
                {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
                for name in re.findall(r"\{(\w+)\}", route.path)
            ],
            **({"requestBody": content[route.body]} if route.body else {}),
            "responses": {
                "200": {"description": "Success.", **content[route.reply or InvocationResponse]},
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
