"""The gateway: it owns the backends and tools of one config, and every interface calls through it."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from math import inf
from time import monotonic
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, Unpack

from msgspec.structs import asdict

from .access.budgets import Budgets
from .access.callers import Callers
from .adapters.base import Adapter
from .audit.log import AuditLog
from .builtins import builtin_tools, call_tool
from .calls import Calls
from .cluster.cluster import Cluster
from .config.load import Config, load, of_functions
from .config.source import SpecError
from .core import jsontext, trace
from .core.action import ActionSpec, action_request
from .core.caller import Caller
from .core.calls import build_request, not_json, stamped, too_large
from .core.handler import at_once
from .core.request import MAX_HOPS, CallKeywords, InvocationRequest
from .core.response import InvocationResponse, failure
from .core.streams import AsyncStream, chunks_of, only_end
from .core.tasks import Tasks
from .core.wrapped import called
from .credentials.outbound import Outbound
from .events.service import Events
from .exports.calls import ToolCall
from .exports.running import Runner
from .exports.turn import ToolResults, Turn
from .flows import chains
from .flows.service import Flows
from .health import INSTANCES, ROLL_UP, backend_health, own_instances
from .jobs.service import Jobs
from .ledger.announce import Announcer
from .ledger.keeper import Keeper
from .ledger.ledger import Ledger
from .ledger.sealing import Sealer
from .ledger.store import open_ledger
from .pipeline import compose, settling
from .pipeline.enrolment import Enrolment
from .pipeline.stage import Services
from .registry.absence import absence, may_use
from .registry.listing import each, listing
from .registry.registry import Registry
from .registry.tool import Tool
from .registry.versions import serving
from .reloading import Reloader
from .results.cache import ReadCache
from .results.sessions import Sessions
from .results.store import ResultStore
from .search.finder import Finder
from .search.mode import shown
from .snapshot import Snapshot, close_backend
from .store.database import StoreUnavailable
from .telemetry.recorder import Recorder
from .telemetry.records import Records
from .work.queue import WorkQueue
from .work.table import WorkTable

if TYPE_CHECKING:
    from .insights.report import Insights


class Gateway:
    """Runs calls in this process. Use it as `async with Gateway.from_config(path) as gateway`."""

    def __init__(self, config: Config, *, caller: str | None = None, verbose: bool = False) -> None:
        self.limits = config.settings.limits
        self.outbound = Outbound.of(config)
        self.cluster = Cluster.of(config)
        self.callers = Callers(config)
        self.audit = AuditLog(config.store)
        self.draining = False  # it still serves, but asks load balancers to choose another
        self._verbose = verbose
        store, kept = config.store, config.settings.ledger
        self._ledger = Ledger(open_ledger(store, kept), kept, store.now)
        self._keeper = Keeper(self._ledger, lambda row: settling.look_up(self.services, row))
        sealer = Sealer(self.outbound.sealed)
        self.recorder = Recorder(config, lambda name: self.registry.find(name))
        self._ledger.listeners.append(self.recorder.row_changed)
        self.records = Records(self.recorder, config.settings, lambda id: self.calls.status(id))
        work = WorkQueue(WorkTable(config.store), self._ledger, sealer)
        self.services = Services(
            limits=self.limits,
            callers=self.callers,
            results=ResultStore(config.settings.results, self.cluster),
            ledger=self._ledger,
            keeper=self._keeper,
            sealer=sealer,
            work=work,
            enrolment=Enrolment(work, config.settings.jobs),
            announcer=Announcer(config),
            audit=self.audit,
            registry=lambda: self.registry,
            invoke=self.invoke,
            invoke_tool=self._invoke_tool,
            cache=ReadCache(self.cluster),
            cluster=self.cluster,
            sessions=Sessions(config.settings.sessions, self.cluster.board),
            budgets=Budgets(config.store),
            recorder=self.recorder,
            records=self.records,
        )
        self.calls: Calls = Calls(self.services)
        self._flows = Flows(self.services)
        self.runs = self._flows.runs
        self.jobs = Jobs(config, self.services, self.calls)
        self.events = Events(config, self.services)
        self.sessions, self.counts = self.services.sessions, self.services.counts
        self.on_tools_changed: list[Callable[[], None]] = [self.events.own.tools_changed]
        self.finder = Finder(config, self.services.registry)
        self._built_in = builtin_tools(
            config,
            self.services.results,
            self.calls.own,
            self.calls.wait,
            self.jobs.cancel,
            self.finder,
            self.services.registry,
        )
        self._snapshot = Snapshot(config, self.services, self._built_in, self._flows, None, verbose)
        self.registry: Registry = self._snapshot.registry
        self.reloader = Reloader(lambda: self._snapshot, self._prepare, self._activate, self.callers.notice)
        self.reloader.on_published = partial(self.cluster.tell, "published")
        self.cluster.on("published", lambda _: self.reloader.published_elsewhere.set())
        self.cluster.on(INSTANCES, lambda _: own_instances(self.backends.values()))
        self.cluster.on(ROLL_UP, lambda _: self.recorder.journal.flush(roll_up=True))
        self._chores = Tasks()
        self.caller = self.callers.named(caller)

    @classmethod
    def from_config(
        cls,
        path: str | os.PathLike[str] | None = None,
        *,
        tools: Iterable[Callable[..., Any]] = (),
        caller: str | None = None,
        verbose: bool = False,
    ) -> Self:
        """Loads a config, or raises `ConfigError` with every fault. Calls act as `caller`, or `local`.
        `tools` are functions to serve beside the config's."""
        return cls(load(path, functions=tools), caller=caller, verbose=verbose)

    @classmethod
    def from_tools(cls, tools: Iterable[Callable[..., Any]]) -> Self:
        """Serves these functions, with no config."""
        return cls(of_functions(tools))

    @property
    def config(self) -> Config:
        return self._snapshot.config

    @property
    def backends(self) -> dict[str, Adapter]:
        return self._snapshot.backends

    async def __aenter__(self) -> Self:
        try:
            await self.cluster.open()
            await self._join_store()
            await self._snapshot.start()
            self.events.check(self._snapshot.registry, self.backends.values())
        except BaseException:
            await self.__aexit__(None, None, None)
            raise
        self._activate(self._snapshot)
        self.recorder.journal.start()
        if self._ledger.store.exists():
            self._keeper.start()
        self._ledger.changes.closed = False
        self.services.work.open()
        self.events.open()
        return self

    async def _join_store(self) -> None:
        if unknown := self.config.published.unknown:  # it might serve a tool that was taken down
            raise StoreUnavailable(f"This node has never read its database, so it can't start: {unknown}.")
        if self.config.store.shared:
            await asyncio.to_thread(self.config.store.open_all)
            await self.callers.stored.refresh()

    async def reload(self) -> None:
        """Reads the files again. Raises `ConfigError`, and then the last good config goes on serving."""
        await self.reloader.reload()

    def watch(self) -> None:
        """Reloads whenever the files change, until the gateway closes."""
        self._chores.start(self.reloader.watch())

    async def _prepare(self, config: Config) -> Snapshot:
        snapshot = await asyncio.to_thread(
            Snapshot, config, self.services, self._built_in, self._flows, self._snapshot, self._verbose
        )
        await snapshot.start()
        return snapshot

    def _activate(self, snapshot: Snapshot) -> None:
        previous, self._snapshot = self._snapshot, snapshot
        for name, backend in previous.backends.items():
            if (successor := snapshot.backends.get(name)) is not backend:
                if successor and successor.fleet and backend.fleet:
                    successor.fleet.take_over(backend.fleet)
                backend.on_change = lambda: None
                self._chores.start(previous.retire(backend))
        for backend in snapshot.backends.values():
            backend.on_change = partial(self._import_again, backend)
        snapshot.catch_up()
        self._announce()

    def _import_again(self, backend: Adapter) -> None:
        self._snapshot.import_from([backend])
        self._announce()

    def _announce(self) -> None:
        self.registry = registry = self._snapshot.registry
        bound = (tool for tool in registry.every_version if tool.spec.bind)
        self.sessions.wanted = [source for tool in bound for source in tool.bindings.values()]
        if registry.has_jobs or registry.find(chains.SPEC.name):  # another process may leave work to finish
            self.services.work.start()
        self.services.cache.is_used |= self._snapshot.caches()
        for listener in self.on_tools_changed:
            listener()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        give_up = monotonic() + self.config.settings.server.shutdown_timeout_ms / 1000
        await self.events.finish(give_up - monotonic())  # while the queue still starts work
        left_s = give_up - monotonic()
        await self.services.work.finish_adopted()
        give_up = monotonic() + left_s
        self._ledger.changes.closed = True
        await self.services.work.drain(give_up - monotonic())  # first, since its handlers make writes
        await self._keeper.close(give_up - monotonic())
        await self.services.work.close()
        await self.events.close()
        await self._chores.stop()
        await asyncio.gather(*map(close_backend, self.backends.values()), self.services.budgets.close())
        await self.recorder.close()
        await self.cluster.close()
        await asyncio.gather(
            self.finder.close(), self.outbound.close(), self.callers.stored.close(), self.audit.close()
        )

    async def call(
        self, tool: str, arguments: Any = None, **options: Unpack[CallKeywords]
    ) -> InvocationResponse:
        """Calls a tool. A failure is an answer, not an exception; its `.data` raises."""
        request = self._request(tool, arguments, options)
        return request if isinstance(request, InvocationResponse) else await self.invoke(request)

    def stream(self, tool: str, arguments: Any = None, **options: Unpack[CallKeywords]) -> AsyncStream:
        """Calls a tool, and gives its chunks as they come. It raises `CallFailed` unless it ends ok."""
        request = self._request(tool, arguments, options)
        return AsyncStream(
            only_end(request) if isinstance(request, InvocationResponse) else chunks_of(self.invoke, request)
        )

    def _request(
        self, tool: str, arguments: Any, options: CallKeywords
    ) -> InvocationRequest | InvocationResponse:
        given = self._as_json({} if arguments is None else arguments, self.limits.nesting)
        request = (
            given
            if isinstance(given, InvocationResponse)
            else build_request(tool, given, trace.in_ambient(dict(options)))
        )
        if isinstance(request, InvocationResponse):
            return self.recorder.unread(request, tool, self.caller)
        request.caller = self.caller
        return request

    def _as_json(self, value: Any, max_nesting: int) -> Any:
        """Through JSON, so that a call means the same here as over the wire; or else a refusal."""
        try:
            text = jsontext.encode_strictly(value)
            return (
                jsontext.decode(text, max_nesting)
                if len(text) <= self.limits.request_bytes
                else too_large(self.limits.request_bytes)
            )
        except jsontext.InvalidJson as error:
            return not_json("The arguments value", error)

    async def execute(
        self, action: ActionSpec | dict[str, Any], **options: Unpack[CallKeywords]
    ) -> InvocationResponse:
        """Runs an action through the policies that match it, or the tool that it names."""
        fields = self._as_json(action, self.limits.nesting + 1)
        if isinstance(fields, InvocationResponse):
            return stamped(fields)
        return await self.run_action(
            fields | trace.in_ambient(dict(options)) if isinstance(fields, dict) else {}, self.caller
        )

    async def run_action(
        self,
        fields: dict[str, Any],
        caller: Caller,
        hops: tuple[str, ...] = (),
        headers: dict[bytes, bytes] | None = None,
    ) -> InvocationResponse:
        parsed = action_request(fields)
        if isinstance(parsed, InvocationResponse):
            return self.recorder.unread(parsed, "", caller, headers)
        action, request = parsed
        request.caller, request.hops, request.headers = caller, hops, headers or {}
        return await self._snapshot.router.execute(action, request)

    async def get_call(self, call_id: str, *, user: str | None = None) -> InvocationResponse:
        """An earlier write's or job's answer as it stands now."""
        return await self.calls.own(call_id, self.caller, user)

    async def wait(
        self, call_id: str, *, user: str | None = None, timeout_ms: int | None = None
    ) -> InvocationResponse:
        """A call's answer once it is no longer pending, or as it stands at the timeout."""
        look = partial(self.calls.own, call_id, self.caller, user)
        return await self.calls.wait(look, inf if timeout_ms is None else timeout_ms / 1000)

    async def cancel(self, call_id: str, *, user: str | None = None) -> InvocationResponse:
        """The call as it then stands. It was stopped only if its code is `cancelled`."""
        return await self.jobs.cancel(call_id, self.caller, user)

    async def insights(self, /, **query: object) -> "Insights":
        """What the calls of the last `window_s` seconds suggest. It changes nothing."""
        from .insights.report import insights

        return await insights(self.records, self.registry, query)

    async def tools(
        self,
        format: str | None = None,
        *,
        only: Sequence[str] = (),
        group: str | None = None,
        mode: str | None = None,
    ) -> list[dict[str, Any]]:
        """The tools that this gateway's caller may use: plain, or as a provider's `tools` parameter."""
        return await each(await self.list_tools(self.caller, format, only, group, mode), jsontext.copied)

    async def list_tools(
        self,
        caller: Caller,
        format: str | None,
        only: Sequence[str],
        group: str | None = None,
        mode: str | None = None,
    ) -> list[dict[str, Any]]:
        mode = mode or ("auto" if format else "all")  # a plain list is for a program, which takes any length
        return await listing(self.shown_to(caller, mode, narrowed=bool(only or group)), format, only, group)

    def shown_to(self, caller: Caller, mode: str, *, narrowed: bool) -> list[Tool]:
        return shown(self.registry, caller, self.config.settings.search, mode, narrowed=narrowed)

    async def search(self, query: str, limit: int = 5) -> list[dict[str, Any]]:
        """The caller's tools for a task, best first, each with its `score`. Raises `CallFailed`."""
        return list((await self.call("search_tools", {"query": query, "limit": limit})).data["tools"])

    async def run_tool_calls(
        self, reply: Any, format: str | None = None, **options: Unpack[CallKeywords]
    ) -> ToolResults:
        """Runs the calls in a model's reply, and gives the messages that answer them."""
        turn = Turn(reply, format)
        return turn.results(await self.run_turn(turn, self.caller, trace.in_ambient(dict(options))))

    async def run_turn(
        self, turn: Turn, caller: Caller, options: dict[str, Any], headers: dict[bytes, bytes] | None = None
    ) -> list[InvocationResponse]:
        def invoke(request: InvocationRequest) -> Awaitable[InvocationResponse]:
            request.headers = headers or {}
            return self.invoke(request)

        def refused(request: InvocationRequest, refusal: InvocationResponse) -> InvocationResponse:
            request.headers = headers
            return self.recorder.refused(request, refusal)

        def only_reads(call: ToolCall) -> bool:
            tool = self.registry.find(called(call.name, call.arguments)[0])
            return tool is None or tool.effect == "read"

        return await Runner(invoke, refused, only_reads, self.limits, caller, turn.options(options)).run(
            turn.calls
        )

    def invoke(self, request: InvocationRequest) -> Awaitable[InvocationResponse]:
        """The entrance to the call path, for an interface that has set `request.caller`."""
        if request.tool == "call_tool" and (refusal := call_tool.unwrap(request)):
            return at_once(self.recorder.refused(request, refusal))
        tool = self.registry.find(request.tool)
        if tool is None:
            return self._not_found(request)
        return self._invoke_tool(serving(tool, request) if tool.canaries else tool, request)

    def _invoke_tool(self, tool: Tool, request: InvocationRequest) -> Awaitable[InvocationResponse]:
        if len(request.hops) > MAX_HOPS:
            chain = " -> ".join([*request.hops, tool.name])
            message = f"This call was passed on over {MAX_HOPS} times: {chain}. An operator must mend that."
            return at_once(self.recorder.refused(request, failure("hop_limit", message)))
        if request.background and not tool.built_in:
            tool = tool.in_background
        try:
            path = self._snapshot.paths.get(tool) or self.path(tool)
        except SpecError as error:
            message = f"{tool.name} can't be called as its backend declares it: {error}"
            return at_once(self.recorder.refused(request, failure("backend_unavailable", message)))
        return path.handler(request)

    def path(self, tool: Tool) -> compose.Path:
        return self._snapshot.path(tool)

    async def _not_found(self, request: InvocationRequest) -> InvocationResponse:
        if refusal := absence(self.backends.values(), request):
            return self.recorder.refused(request, refusal)
        nearest = await asyncio.to_thread(self.registry.suggest, request.tool, request.caller)
        names = [tool.name_for(request) for tool in nearest]
        advice = f"Did you mean {' or '.join(names)}?" if names else "List the tools, and use an exact name."
        message = f"No tool is named {jsontext.excerpt(request.tool, 100)}, so nothing was called. {advice}"
        return self.recorder.refused(
            request, failure("tool_not_found", message, details={"suggestions": names})
        )

    def _troubled(self, caller: Caller) -> list[Adapter]:
        """The backends that are down, and so may not have listed tools that this caller could use."""
        return [backend for backend in self.backends.values() if backend.trouble and may_use(caller, backend)]

    def health(self, caller: Caller) -> dict[str, Any]:
        """The state of each module, as far as this caller's tools depend on it."""
        tools = self.registry.visible_to(caller)
        backends = {tool.adapter for tool in tools if not tool.built_in and tool.adapter.sends}.union(
            self._troubled(caller)
        )
        modules: dict[str, dict[str, Any]] = {
            "registry": {"status": "stale" if self.reloader.faults else "ok", "tools": len(tools)},
            "ledger": {"status": "ok" if self._ledger.store.working else "down"},
            "dns": {"status": "ok", **asdict(self.outbound.network.resolver.figures)},
            "search": self.finder.health(),
            **self.recorder.health(),
            **self.events.health(),
            "backends": backend_health(backends),
        }
        if self.cluster.is_shared:
            modules["cluster"] = self.cluster.health()
        healthy = all(module["status"] == "ok" for module in modules.values())
        return {"status": "ok" if healthy else "degraded", "modules": modules}
