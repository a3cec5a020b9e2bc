"""Answers a request, whichever transport brought it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from ...adapters.mcp import protocol
from ...adapters.mcp.adapter import McpAdapter
from ...adapters.mcp.protocol import HANDSHAKE_VERSIONS, IDENTITY, SERVER_KEY, RpcError
from ...core.jsontext import excerpt
from ...core.peer import Json, Peer
from ...core.response import InvocationResponse
from ...core.wrapped import called
from ...gateway import Gateway
from . import tools
from .changes import Changes
from .offerings import PROMPTS, RESOURCES, TEMPLATES, Offerings
from .requests import Request, check_log_level, relevant
from .rounds import Rounds, Work
from .tasks import Tasks

log = logging.getLogger("agent_reach")

Method = Callable[[Request], Awaitable[Json]]

# What a caller sees depends on its scopes, and may change at any time.
_UNCACHED = {"ttlMs": 0, "cacheScope": "private"}
_CACHEABLE = {
    *("server/discover", "tools/list", "resources/read"),
    *(kind.method for kind in (PROMPTS, RESOURCES, TEMPLATES)),
}


class Service:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._offerings = offerings = Offerings(gateway)
        self._rounds = Rounds(gateway.cluster)
        self._tasks = Tasks(gateway, self._present)
        self.changes = Changes(gateway, offerings)
        self._offer()
        gateway.on_tools_changed.append(self._offer)  # a reload may bring the first MCP backend

    def _offer(self) -> None:
        offerings = self._offerings
        self._capabilities: Json = {"tools": {"listChanged": True}}
        common: dict[str, Method] = {"tools/list": self._list_tools, "tools/call": self._call_tool}
        handshake: dict[str, Method] = {"initialize": self._initialize, "ping": _nothing}
        stateless: dict[str, Method] = {
            "server/discover": self._discover,
            "subscriptions/listen": self.changes.listen,
            **self._tasks.methods,
        }
        if offerings.backends:  # whatever they offer now, since one that is down may offer more later
            self._capabilities |= {
                "prompts": {"listChanged": True},
                "resources": {"listChanged": True, "subscribe": True},
                "completions": {},
                "logging": {},
            }
            common |= {k.method: partial(offerings.list, kind=k) for k in (PROMPTS, RESOURCES, TEMPLATES)}
            common |= {
                "prompts/get": lambda r: self._interact(r, partial(offerings.get_prompt, r)),
                "resources/read": lambda r: self._interact(r, partial(offerings.read_resource, r)),
                "completion/complete": offerings.complete,
            }
            handshake |= {
                "logging/setLevel": _set_log_level,
                "resources/subscribe": self.changes.subscribe,
                "resources/unsubscribe": self.changes.unsubscribe,
            }
        self.methods = {False: common | handshake, True: common | stateless}

    async def answer(self, request: Request) -> Json | RpcError | None:
        """None if the client has cancelled it. `request.task` is the task that awaits this."""
        method = self.methods[request.stateless].get(request.method)
        if method is None:
            return RpcError(protocol.METHOD_NOT_FOUND, f"There is no method {excerpt(request.method)}.")
        running = request.client.requests
        running[request.id] = request
        try:
            result = await method(request)
        except RpcError as error:
            return error
        except asyncio.CancelledError:
            request.give_up()
            if request.cancelled and request.task and not request.task.uncancel():
                return None
            raise
        except Exception:
            log.exception("%s failed inside the gateway", request.method)
            return RpcError(protocol.INTERNAL_ERROR, "The gateway failed; its log has the cause.")
        finally:
            running.pop(request.id, None)
            request.send = request.task = None
        if request.stateless:
            if result.setdefault("resultType", "complete") == "complete" and request.method in _CACHEABLE:
                result |= _UNCACHED
            if type(result.get("_meta")) is not dict:
                result["_meta"] = {}
            result["_meta"][SERVER_KEY] = IDENTITY
        return result

    async def _initialize(self, request: Request) -> Json:
        client, wanted = request.client, request.text("protocolVersion")
        client.version = wanted if wanted in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
        client.capabilities = relevant(protocol.part(request.params, "capabilities"))
        return {"protocolVersion": client.version, "capabilities": self._capabilities, "serverInfo": IDENTITY}

    async def _discover(self, request: Request) -> Json:
        capabilities: Json = self._capabilities | {"extensions": {protocol.TASKS: {}}}
        return {"supportedVersions": [protocol.STATELESS_VERSION], "capabilities": capabilities}

    async def _list_tools(self, request: Request) -> Json:
        return {"tools": await tools.list_tools(self._gateway, request)}

    def _call_tool(self, request: Request) -> Awaitable[Json]:
        call = self._call(request)
        return self._tasks.for_job(request, call) if request.takes_tasks else call

    def _present(self, request: Request, answer: InvocationResponse) -> Json:
        result, tool = tools.as_result(answer, request.stateless), self._gateway.registry.find(answer.tool)
        backend = tool.adapter if tool and type(tool.adapter) is McpAdapter else None
        result["content"] = [self._offerings.block_for(request, backend, b) for b in result["content"]]
        return result

    def _call(self, request: Request) -> Awaitable[Json]:
        name, tool = request.text("name"), None
        if self._offerings.backends:
            tool = self._gateway.registry.find(called(name, request.params.get("arguments"))[0])
        backend = tool.adapter if tool and type(tool.adapter) is McpAdapter else None
        if backend is None and request.version >= "2025-03-26" and "requestState" not in request.params:
            return tools.call_tool(self._gateway, request, request)

        async def call(peer: Peer) -> Json:
            result = await tools.call_tool(self._gateway, request, peer)
            result["content"] = [self._offerings.block_for(request, backend, b) for b in result["content"]]
            return result

        return self._interact(request, call, is_write=not tool or tool.effect != "read")

    def _interact(self, request: Request, work: Work, *, is_write: bool = False) -> Awaitable[Json]:
        """Does work that may have questions for the client."""
        if request.stateless and (request.capabilities or "requestState" in request.params):
            return self._rounds.run(request, work, is_write=is_write)
        return work(request)

    def close(self) -> None:
        """Ends what would otherwise wait for a client forever."""
        self.changes.closed.set()
        self._rounds.close()


async def _nothing(request: Request) -> Json:
    return {}


async def _set_log_level(request: Request) -> Json:
    request.client.log_level = check_log_level(request.params.get("level"))
    return {}
