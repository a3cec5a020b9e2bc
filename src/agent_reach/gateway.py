"""The gateway: it owns the backends and tools of one config, and every interface calls through it."""

import asyncio
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from time import monotonic
from types import TracebackType
from typing import Any, Self, Unpack

from msgspec.structs import asdict

from .access.callers import Callers
from .adapters import create_adapter
from .adapters.base import Adapter
from .audit.log import AuditLog
from .builtins import builtin_tools
from .calls import Calls
from .config.load import Config, load
from .config.source import SpecError
from .core import jsontext
from .core.caller import Caller
from .core.calls import build_request, not_json, stamped, too_large
from .core.nearest import did_you_mean
from .core.request import CallKeywords, InvocationRequest
from .core.response import InvocationResponse, failure
from .credentials.outbound import Outbound
from .exports.running import Runner
from .exports.turn import ToolResults, Turn
from .ledger.announce import Announcer
from .ledger.keeper import Keeper
from .ledger.ledger import Ledger
from .ledger.sqlite import SqliteLedger
from .pipeline import compose
from .pipeline.lookups import check_lookups
from .pipeline.stage import Services
from .registry.listing import each, listing
from .registry.registry import Registry
from .registry.tool import Tool, compile_schema
from .results.store import ResultStore


class Gateway:
    """Runs calls in this process. Use it as `async with Gateway.from_config(path) as gateway`."""

    def __init__(self, config: Config, *, caller: str | None = None, verbose: bool = False) -> None:
        self.config = config
        self.limits = config.settings.limits
        self.outbound = Outbound.of(config)
        self.callers = Callers(config)
        self.audit = AuditLog(config.state_dir)
        self._verbose = verbose
        self._ledger = Ledger(SqliteLedger(config.state_dir), config.settings.ledger)
        self._keeper = Keeper(self._ledger, lambda row: self.calls.look_up(row))
        self._services = Services(
            limits=self.limits,
            callers=self.callers,
            results=ResultStore(config.settings.results),
            ledger=self._ledger,
            keeper=self._keeper,
            announcer=Announcer(config),
            audit=self.audit,
            registry=lambda: self.registry,
            invoke=self.invoke,
        )
        self.calls: Calls = Calls(self._services)
        self._paths: dict[Tool, compose.Path] = {}

        created = {name: create_adapter(name, source, config) for name, source in config.backends.items()}
        self.backends: dict[str, Adapter] = {name: adapter for name, adapter in created.items() if adapter}
        declared = list(self._declared_tools())
        self._own_tools = [*builtin_tools(config, self._services.results, self.calls.own), *declared]
        self._imported: dict[Adapter, list[Tool]] = {}
        self.registry: Registry = Registry(self._own_tools)
        self.on_tools_changed: list[Callable[[], None]] = []
        for tool in declared:
            compose.check(tool, self._services)
        config.report.raise_faults()
        self.caller = self.callers.named(caller)

    @classmethod
    def from_config(
        cls, path: str | os.PathLike[str] | None = None, *, caller: str | None = None, verbose: bool = False
    ) -> Self:
        """Loads a config, or raises `ConfigError` with every fault. Calls act as `caller`, or `local`."""
        return cls(load(path), caller=caller, verbose=verbose)

    def _declared_tools(self) -> Iterator[Tool]:
        for spec, source, *_ in self.config.tools:
            if spec.backend in self.backends:
                yield Tool(spec, source, self.backends[spec.backend])
                continue
            if spec.backend not in self.config.backends:  # else the backend's own fault is reported
                problem = (
                    f"There is no backend {spec.backend!r}." if spec.backend else "`backend` is missing."
                )
                hint = (
                    did_you_mean(spec.backend or "", self.config.backends) or " Declare one under `backends`."
                )
                source.at("backend").fault(problem + hint)
            with source.catching():
                compile_schema(spec.input_schema or {}, "input_schema")

    async def __aenter__(self) -> Self:
        try:
            await asyncio.gather(*(backend.start() for backend in self.backends.values()))
            for backend in self.backends.values():
                backend.on_change = partial(self._import, [backend])
            self._import(list(self.backends.values()), starting=True)
            for tool in self.registry.tools:
                check_lookups(tool, self.registry, strict=not self.config.report.warnings)
            self.config.report.raise_faults()
            if self._ledger.store.exists():
                self._keeper.start()
        except BaseException:
            await self.__aexit__(None, None, None)
            raise
        return self

    def _import(self, backends: list[Adapter], *, starting: bool = False) -> None:
        """Swaps in a registry with these backends' present tools. Calls in flight keep their old paths.

        Thousands may be imported, so their paths are composed on first use. Only the operator's own
        overrides are checked now; a fault in one fails the start, and later leaves its tool out.
        """
        for backend in backends:
            for replaced in self._imported.get(backend, ()):
                self._paths.pop(replaced, None)
            self._imported[backend] = tools = []
            for spec, source, _, overridden in backend.imported:
                if overridden:
                    checked = source if starting else source.lenient()
                    faults = len(checked.report.faults)
                    compose.check(Tool(spec, checked, backend), self._services)
                    if len(checked.report.faults) > faults:
                        continue
                tools.append(Tool(spec, source.lenient(), backend))
        self.registry = Registry([*self._own_tools, *(t for tools in self._imported.values() for t in tools)])
        for listener in self.on_tools_changed:
            listener()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._keeper.close(self.config.settings.server.shutdown_timeout_ms / 1000)
        await asyncio.gather(*(backend.close() for backend in self.backends.values()))
        await asyncio.gather(self.outbound.close(), self.callers.stored.close(), self.audit.close())

    async def call(
        self, tool: str, arguments: Any = None, **options: Unpack[CallKeywords]
    ) -> InvocationResponse:
        """Calls a tool. A failure is an answer, not an exception; its `.data` raises."""
        try:
            # Through JSON, so that a call means the same here as over the wire.
            text = jsontext.encode_strictly({} if arguments is None else arguments)
            if len(text) > self.limits.request_bytes:
                return stamped(too_large(self.limits.request_bytes), tool)
            request = build_request(tool, jsontext.decode(text, self.limits.nesting), dict(options))
        except jsontext.InvalidJson as error:
            request = not_json("The arguments value", error)
        if isinstance(request, InvocationResponse):
            return stamped(request, tool)
        request.caller = self.caller
        return await self.invoke(request)

    async def get_call(self, call_id: str, *, user: str | None = None) -> InvocationResponse:
        """An earlier write's answer as it stands now."""
        return await self.calls.own(call_id, self.caller, user)

    async def tools(self, format: str | None = None, *, only: Sequence[str] = ()) -> list[dict[str, Any]]:
        """The tools that this gateway's caller may use: plain, or as a provider's `tools` parameter."""
        return await each(await self.list_tools(self.caller, format, only), jsontext.copied)

    async def list_tools(
        self, caller: Caller, format: str | None, only: Sequence[str]
    ) -> list[dict[str, Any]]:
        return await listing(self.registry.visible_to(caller), format, only)

    async def run_tool_calls(
        self, reply: Any, format: str | None = None, **options: Unpack[CallKeywords]
    ) -> ToolResults:
        """Runs the calls in a model's reply, and gives the messages that answer them."""
        turn = Turn(reply, format)
        return turn.results(await self.run_turn(turn, self.caller, dict(options)))

    async def run_turn(self, turn: Turn, caller: Caller, options: dict[str, Any]) -> list[InvocationResponse]:
        def only_reads(name: str) -> bool:
            tool = self.registry.find(name)
            return tool is None or tool.effect == "read"

        return await Runner(self.invoke, only_reads, self.limits, caller, options).run(turn.calls)

    async def invoke(self, request: InvocationRequest) -> InvocationResponse:
        """The entrance to the call path, for an interface that has set `request.caller`."""
        tool = self.registry.find(request.tool)
        if tool is None:
            return stamped(await self._not_found(request), request.tool)
        try:
            path = self._paths.get(tool) or self.path(tool)
        except SpecError as error:
            message = f"{tool.name} can't be called as its backend declares it: {error}"
            return stamped(failure("backend_unavailable", message), tool.name)
        return await path.handler(request)

    def path(self, tool: Tool) -> compose.Path:
        if tool not in self._paths:
            self._paths[tool] = compose.compose(tool, self._services, verbose=self._verbose)
        return self._paths[tool]

    async def _not_found(self, request: InvocationRequest) -> InvocationResponse:
        for backend in self._troubled(request.caller):
            if not backend.imported and request.tool.startswith((f"{backend.name}.", f"{backend.name}_")):
                message = f"{backend.trouble} Its tools aren't known yet, so nothing was called."
                return failure("backend_unavailable", message, retryable=True)
        nearest = await asyncio.to_thread(self.registry.suggest, request.tool, request.caller)
        names = [tool.name_for(request) for tool in nearest]
        advice = f"Did you mean {' or '.join(names)}?" if names else "List the tools, and use an exact name."
        message = f"No tool is named {jsontext.excerpt(request.tool, 100)}, so nothing was called. {advice}"
        return failure("tool_not_found", message, details={"suggestions": names})

    def _troubled(self, caller: Caller) -> list[Adapter]:
        """The backends that are down, and so may not have listed tools that this caller could use."""
        return [
            backend
            for name, backend in self.backends.items()
            if backend.trouble and any(caller.holds(f"{name}:{right}") for right in ("read", "write"))
        ]

    def health(self, caller: Caller) -> dict[str, Any]:
        """The state of each module, as far as this caller's tools depend on it."""
        tools, now = self.registry.visible_to(caller), monotonic()
        backends = {}
        for backend in {tool.adapter for tool in tools if not tool.built_in}.union(self._troubled(caller)):
            states = [instance.breaker.state(now) for instance in backend.instances or ()]
            working = backend.instances is None or "closed" in states or "half_open" in states
            status = "down" if not working else "ok" if set(states) <= {"closed"} else "degraded"
            backends[backend.name] = {"status": status, "breakers": states}
            if backend.trouble:
                backends[backend.name] |= {"status": "down", "reason": backend.trouble}
        all_up = all(backend["status"] == "ok" for backend in backends.values())
        modules: dict[str, dict[str, Any]] = {
            "registry": {"status": "ok", "tools": len(tools)},
            "ledger": {"status": "ok" if self._ledger.store.working else "down"},
            "dns": {"status": "ok", **asdict(self.outbound.network.resolver.figures)},
            "backends": {"status": "ok" if all_up else "degraded", "each": dict(sorted(backends.items()))},
        }
        healthy = all(module["status"] == "ok" for module in modules.values())
        return {"status": "ok" if healthy else "degraded", "modules": modules}
