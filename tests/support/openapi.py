"""Small OpenAPI documents, and gateways that import them."""

import json
from contextlib import asynccontextmanager
from email import message_from_bytes
from email.policy import HTTP

from agent_reach import Gateway

from .gateways import write_config

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
STRINGS = {"type": "array", "items": STRING}


def document(paths, schemas=None, version="3.1.0", **sections):
    head = {"info": {"title": "Zoo API", "version": "1"}, "paths": paths}
    if version == "2.0":
        return {"swagger": version, **head, "definitions": schemas or {}, **sections}
    components = {"schemas": schemas or {}} | sections.pop("components", {})
    return {"openapi": version, **head, "components": components, **sections}


def operation(*parameters, method="get", path="/t", id="t", **keys):
    """The `paths` of a document with one operation."""
    return {path: {method: {"operationId": id, "parameters": list(parameters), **keys}}}


def posting(schema, *parameters, media_type="application/json", encoding=None, required=True, **keys):
    entry = {"schema": schema} | ({"encoding": encoding} if encoding else {})
    body = {"required": required, "content": {media_type: entry}}
    return operation(*parameters, **{"method": "post", "requestBody": body} | keys)


def parameter(name, place="query", schema=STRING, **keys):
    return {"name": name, "in": place, "schema": schema, **keys}


def fields(*required, **properties):
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def parts(seen):
    """The name, file name, media type and content of each part of a multipart request."""
    head = f"content-type: {seen.headers['content-type']}\r\n\r\n".encode()
    return [
        (
            part.get_param("name", header="content-disposition"),
            part.get_filename(),
            part["content-type"],
            part.get_payload(decode=True),
        )
        for part in message_from_bytes(head + seen.body, policy=HTTP).iter_parts()
    ]


class Imported:
    def __init__(self, gateway, backend):
        self.gateway = gateway
        self.backend = backend

    @property
    def warnings(self):
        return " ".join(warning.message for warning in self.gateway.config.report.warnings)

    async def tools(self):
        listed = await self.gateway.tools()
        return {tool["name"].removeprefix("api."): tool for tool in listed if tool["name"].startswith("api.")}

    async def schema(self, name="t"):
        return (await self.tools())[name]["input_schema"]

    async def arguments(self, name="t"):
        return [each for each in (await self.schema(name))["properties"] if each != "repeat_of"]

    async def send(self, arguments=None, name="t", **options):
        """The request that the backend sees."""
        before = len(self.backend.seen)
        answer = await self.gateway.call(f"api.{name}", arguments, **options)
        assert answer.ok, answer.error
        assert len(self.backend.seen) == before + 1
        return self.backend.seen[-1]

    async def refusal(self, arguments=None, name="t"):
        before = len(self.backend.seen)
        answer = await self.gateway.call(f"api.{name}", arguments)
        assert not answer.ok and answer.error.code == "invalid_arguments", answer
        assert len(self.backend.seen) == before
        return answer.error.message


@asynccontextmanager
async def importing(folder, backend, spec, tools=(), **keys):
    """`spec` is a document, its `paths`, or its location."""
    if isinstance(spec, dict):
        whole = spec if spec.keys() & {"openapi", "swagger"} else document(spec)
        spec = write_config(folder, json.dumps(whole), "api.json").name
    api = {"type": "openapi", "spec": spec, "url": backend.url} | keys
    config = {"backends": {"api": {k: v for k, v in api.items() if v is not None}}, "tools": list(tools)}
    async with Gateway.from_config(write_config(folder, config)) as gateway:
        yield Imported(gateway, backend)
