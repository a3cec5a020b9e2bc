"""The prompts and resources of MCP backends, under names that keep the backends apart."""

import asyncio
import re
from hashlib import sha256
from time import monotonic
from typing import NamedTuple

from ...adapters.mcp import protocol
from ...adapters.mcp.adapter import TROUBLES, McpAdapter
from ...adapters.mcp.link import Call
from ...adapters.mcp.protocol import INTERNAL_ERROR, INVALID_PARAMS, RESOURCE_NOT_FOUND, RpcError, part
from ...core.caller import Caller
from ...core.jsontext import excerpt
from ...core.peer import Json, Peer
from ...gateway import Gateway
from .requests import Request

_LIST_TIMEOUT_S = 5


class Kind(NamedTuple):
    capability: str
    method: str
    entries: str  # the key of the list in its result
    key: str  # that names an entry


PROMPTS = Kind("prompts", "prompts/list", "prompts", "name")
RESOURCES = Kind("resources", "resources/list", "resources", "uri")
TEMPLATES = Kind("resources", "resources/templates/list", "resourceTemplates", "uriTemplate")


def may_use(caller: Caller, backend: McpAdapter, capability: str) -> bool:
    """To a caller's `tools` patterns, these go by the names BACKEND.prompts and BACKEND.resources."""
    return caller.refusal(f"{backend.name}.{capability}", [f"{backend.name}:read"]) is None


class Offerings:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._find_backends()
        gateway.on_tools_changed.append(self._find_backends)  # a reload may have replaced some

    def _find_backends(self) -> None:
        self.backends = [b for b in self._gateway.backends.values() if isinstance(b, McpAdapter)]
        self._schemes = {backend: _scheme(backend.name) for backend in self.backends}

    def _mark(self, backend: McpAdapter, kind: Kind) -> str:
        """What stands before a name to say whose it is."""
        return f"{backend.name}." if kind is PROMPTS else f"{self._schemes[backend]}+"

    def shown_mark(self, backend: McpAdapter, kind: Kind) -> str:
        """A lone backend's URIs stay as they are, since its texts may quote them."""
        marked = backend.settings.prefix and (kind is PROMPTS or len(self.backends) > 1)
        return self._mark(backend, kind) if marked else ""

    def _offering(self, request: Request, kind: Kind) -> list[McpAdapter]:
        return [
            backend
            for backend in self.backends
            if kind.capability in backend.capabilities and may_use(request.caller, backend, kind.capability)
        ]

    async def _entries(self, request: Request, backend: McpAdapter, kind: Kind) -> list[Json] | str:
        """Or why there are none: one backend's trouble doesn't fail the list."""
        try:
            owner = request.caller.name, request.user
            listed = backend.trouble or await backend.list_all(
                owner, kind.method, kind.entries, _LIST_TIMEOUT_S
            )
        except TROUBLES as error:
            return (
                [] if getattr(error, "code", 0) == protocol.METHOD_NOT_FOUND else f"{backend.name}: {error}"
            )
        if isinstance(listed, str):
            return listed
        return [entry for entry in listed if type(entry) is dict and type(entry.get(kind.key)) is str]

    async def list(self, request: Request, kind: Kind) -> Json:
        await self._spend(request)
        backends = self._offering(request, kind)
        lists = await asyncio.gather(*(self._entries(request, backend, kind) for backend in backends))
        named: dict[str, Json] = {}
        for backend, entries in zip(backends, lists, strict=True):
            for entry in () if isinstance(entries, str) else entries:
                name = self.shown_mark(backend, kind) + entry[kind.key]
                if name in named:
                    name = self._mark(backend, kind) + entry[kind.key]
                named[name] = entry | {kind.key: name}
        warnings = [entries for entries in lists if isinstance(entries, str)]
        return {kind.entries: [*named.values()]} | ({"_meta": {"warnings": warnings}} if warnings else {})

    async def find(self, request: Request, kind: Kind, name: str) -> tuple[McpAdapter, str, str]:
        """The backend that a name belongs to, the mark before the name, and the name at that backend."""
        await self._spend(request)
        offering = self._offering(request, kind)
        for backend in sorted(self.backends, key=lambda backend: -len(backend.name)):
            if name.startswith(mark := self._mark(backend, kind)):
                if not may_use(request.caller, backend, kind.capability):
                    raise _not_found(request, kind, name)
                return backend, mark, name.removeprefix(mark)
        candidates = [backend for backend in offering if not self.shown_mark(backend, kind)]
        if len(candidates) > 1:
            candidates = [backend for backend in candidates if await self._has(request, backend, kind, name)]
        elif len(offering) == 1:
            candidates = offering
        if not candidates:
            raise _not_found(request, kind, name)
        return candidates[0], "", name

    async def _has(self, request: Request, backend: McpAdapter, kind: Kind, name: str) -> bool:
        for listed in (PROMPTS,) if kind is PROMPTS else (RESOURCES, TEMPLATES):
            entries = await self._entries(request, backend, listed)
            for entry in () if isinstance(entries, str) else entries:
                start, variable, _ = entry[listed.key].partition("{")
                if name == entry[listed.key] or (listed is TEMPLATES and variable and name.startswith(start)):
                    return True
        return False

    async def _spend(self, request: Request) -> None:
        if (bucket := self._gateway.callers.bucket(request.caller)) and (wait_s := await bucket.admit()):
            raise RpcError(INTERNAL_ERROR, f"rate_limited: Try again in {wait_s * 1000:.0f} ms.")

    async def _relay(self, request: Request, peer: Peer, backend: McpAdapter, params: Json) -> Json:
        timeout_s = backend.settings.timeout_ms / 1000
        call = Call(request.method, params, timeout_s, peer, deadline=monotonic() + 3 * timeout_s)
        try:
            result = await backend.request((request.caller.name, request.user), call)
        except TROUBLES as error:
            raise as_rpc_error(error) from None
        for key in ("resultType", "ttlMs", "cacheScope"):  # these differ by revision, and are ours to say
            result.pop(key, None)
        part(result, "_meta").pop(protocol.SERVER_KEY, None)
        return result

    async def get_prompt(self, request: Request, peer: Peer) -> Json:
        backend, _, name = await self.find(request, PROMPTS, request.text("name"))
        params = {"name": name, "arguments": request.params.get("arguments") or {}}
        result = await self._relay(request, peer, backend, params)
        for message in protocol.objects(result.get("messages")):
            message["content"] = self.block_for(request, backend, part(message, "content"))
        return result

    async def read_resource(self, request: Request, peer: Peer) -> Json:
        backend, mark, uri = await self.find(request, RESOURCES, request.text("uri"))
        try:
            result = await self._relay(request, peer, backend, {"uri": uri})
        except RpcError as error:
            if error.code not in (RESOURCE_NOT_FOUND, INVALID_PARAMS):
                raise
            raise _not_found(request, RESOURCES, mark + uri, str(error)) from None
        for content in protocol.objects(result.get("contents")):
            content["uri"] = f"{mark}{content.get('uri', uri)}"
        return result

    async def complete(self, request: Request) -> Json:
        ref = part(request.params, "ref")
        kind, key = (PROMPTS, "name") if ref.get("type") == "ref/prompt" else (TEMPLATES, "uri")
        backend, _, name = await self.find(request, kind, request.text(key, ref))
        if "completions" not in backend.capabilities:
            return {"completion": {"values": []}}
        params = {name: request.params[name] for name in ("argument", "context") if name in request.params}
        return await self._relay(request, request, backend, params | {"ref": ref | {key: name}})

    def block_for(self, request: Request, backend: McpAdapter | None, block: Json) -> Json:
        """A content block that this client can read, with a link that leads back through the gateway."""
        kind = block.get("type")
        if kind == "resource_link":
            if backend and not str(block.get("uri")).startswith("https://"):  # which a client fetches itself
                block = block | {"uri": f"{self.shown_mark(backend, RESOURCES)}{block.get('uri')}"}
            if request.version < "2025-06-18":
                return {"type": "text", "text": f"Resource {block.get('name')}: {block.get('uri')}"}
        elif kind == "audio" and request.version < "2025-03-26":
            blob = {"uri": "reach://audio", "mimeType": block.get("mimeType"), "blob": block.get("data")}
            return {"type": "resource", "resource": blob}
        return block


def as_rpc_error(error: Exception) -> RpcError:
    return error if isinstance(error, RpcError) else RpcError(INTERNAL_ERROR, str(error))


def _not_found(request: Request, kind: Kind, name: str, said: str = "") -> RpcError:
    message = said or f"{excerpt(name, 200)} is not among this caller's {kind.capability}. List them first."
    if kind is PROMPTS:
        return RpcError(INVALID_PARAMS, message)
    return RpcError(INVALID_PARAMS if request.stateless else RESOURCE_NOT_FOUND, message, {"uri": name})


def _scheme(backend: str) -> str:
    """The backend's name, as the start of a URI's scheme."""
    legal = re.sub(r"^[^a-z]+|[^a-z0-9.-]+", "", backend.lower().replace("_", "-"))
    return legal if legal == backend else f"{legal or 'mcp'}-{sha256(backend.encode()).hexdigest()[:6]}"
