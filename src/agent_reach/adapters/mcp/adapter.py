"""Calls the tools of an MCP server, and keeps up with its list of them."""

import asyncio
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from ...config.load import Config
from ...config.source import Source, SpecError
from ...config.tool import ToolSpec
from ...core.caller import LOCAL
from ...core.handler import Effect
from ...core.peer import Json, Unanswered
from ...core.request import InvocationRequest
from ...core.response import InvocationResponse
from ...credentials.secrets import SecretUnavailable
from ...resilience.instances import Instance
from ..base import Adapter, Binding, Sender
from ..importing import Importer
from .catalog import Catalog
from .handshake import Connector
from .headers import mirrors
from .link import Call, Failed, Notice, log
from .pool import Owner, Pool, backoff_s
from .protocol import ACKNOWLEDGED, LIST_CHANGES, TOOLS_CHANGED, RpcError, part
from .results import judge_error, judge_result
from .session import ListChange, Session
from .settings import McpSettings, RequestSettings

TROUBLES = (Failed, RpcError, Unanswered, SecretUnavailable)

_POLL_S = 60  # for a server that can't announce a change, and to learn that one has gone
_MAX_PAGES = 1_000
_ONLY_WITH = {
    "command": ("env", "cwd"),
    "url": ("transport", "credential", "headers", "allow_hosts", "tls", "connect_timeout_ms"),
}


class McpAdapter(Adapter):
    settings_type = McpSettings
    keeps_time = True

    def __init__(self, name: str, settings: McpSettings, source: Source, config: Config) -> None:
        super().__init__(name, settings, source, config)
        if bool(settings.command) == bool(settings.url):
            raise SpecError("An MCP backend needs either `command`, as a list of words, or `url`. Give one.")
        absent = "url" if settings.command else "command"
        for key in source.value.keys() & _ONLY_WITH[absent]:
            source.at(key).fault(f"`{key}` is for a server with `{absent}`. Remove it.")
        self.settings = settings
        self.instances = [Instance(name, 1, settings)]
        self.capabilities: Json = {}  # the server's
        self.on_list_change: list[ListChange] = []  # of prompts or resources
        self._importer = Importer(name, settings, source)
        self._catalog = Catalog(name, settings, config.state_dir, self._warn)
        # Everyone sees the tools of the home session, so a caller may own it only if there is no other.
        home = "" if len(config.callers) > 1 else next(iter(config.callers), LOCAL.name)
        self._pool = Pool(
            name, settings, Connector(settings, self, config.folder, self._changed), (home, None)
        )
        self._listed: list[Any] | None = None
        self._stale = asyncio.Event()
        self.tried = asyncio.Event()  # the first listing has ended, well or badly
        self._started = False
        self._following: asyncio.Task[None] | None = None
        self._said: set[str] = set()

    def assumed_effect(self, spec: ToolSpec) -> Effect:
        return self._catalog.effect(str((spec.request or {}).get("tool")))

    def default_timeout_ms(self, effect: Effect) -> int:
        return self.settings.timeout_ms

    def bind(self, tool: Binding) -> Sender:
        if not tool.spec.request:
            raise SpecError("Name the server's tool that this calls, as in `request: {tool: read_file}`.")
        settings = tool.source.at("request").parse(RequestSettings)
        name, is_write, keyed = (
            settings.tool if settings else "",
            tool.effect != "read",
            tool.effect == "keyed",
        )
        marked = mirrors(
            part(self._catalog.served.get(name, {}), "inputSchema") or tool.spec.input_schema or {}
        )
        profile = tool.spec.output_profile
        parse_text = bool(_reshapes(tool.spec) or profile.success_indicator or profile.summary)

        async def send(request: InvocationRequest) -> InvocationResponse:
            params = {"name": name, "arguments": request.arguments}
            if keyed:
                params["_meta"] = {"idempotency_key": request.call_id}
            timeout_s, deadline = request.attempt_timeout_s, request.deadline
            call = Call("tools/call", params, timeout_s, request.peer, deadline=deadline, is_write=is_write)
            call.marked = marked
            try:
                if name in self._catalog.withheld:  # for a tool that the operator declared on top of it
                    raise RpcError(-32602, f"{name!r} is withheld until an operator accepts its definition.")
                result = await self.request((request.caller.name, request.user), call)
            except (RpcError, Failed, Unanswered) as error:
                return judge_error(self.name, call, error)
            return judge_result(result, parse_text=parse_text)

        return Sender(f"tools/call {name} on {self.name}", send)

    async def request(self, owner: Owner, call: Call) -> Json:
        """Raises one of `TROUBLES`."""

        async def once(session: Session) -> Json:
            if call.asked:  # its session expired between two rounds
                raise Unanswered("the server forgot its session")
            return await session.request(call)

        try:
            return await self._pool.use(owner, call.expires, once)
        except Failed as failed:
            if failed.error.code == "backend_unavailable":
                self._stale.set()
            raise

    async def list_all(self, owner: Owner, method: str, key: str, timeout_s: float) -> list[Any]:
        """Every page of a list, within the time."""
        entries: list[Any] = []
        params: Json = {}
        cursors: set[str] = set()
        expires = monotonic() + timeout_s
        while True:
            page = await self.request(owner, Call(method, params, expires - monotonic()))
            entries += page[key] if isinstance(page.get(key), list) else []
            cursor = page.get("nextCursor")
            if not cursor or not isinstance(cursor, str):
                return entries
            if cursor in cursors or len(cursors) >= _MAX_PAGES:
                self._warn(
                    f"The {key} of {self.name!r} may be incomplete: its cursor repeats, or never ends."
                )
                return entries
            cursors.add(cursor)
            params = {"cursor": cursor}

    async def watch(self, owner: Owner, uri: str, watcher: Notice) -> None:
        """Follows a resource until cancelled. Raises if it can't begin; later it outlasts any restart."""
        begun = False

        def relay(method: str, params: Json) -> None:
            nonlocal begun
            begun |= method == ACKNOWLEDGED
            watcher(method, params)

        while True:
            try:
                expires = monotonic() + self.settings.timeout_ms / 1000
                await self._pool.use(owner, expires, partial(Session.watch, uri=uri, watcher=relay))
            except TROUBLES:
                if not begun:
                    raise
            await asyncio.sleep(1)

    async def start(self) -> None:
        self.trouble = f"The backend {self.name!r} has not finished its handshake yet."
        await asyncio.to_thread(self._catalog.recall)
        self._following = asyncio.create_task(self._follow())
        with suppress(TimeoutError):
            await asyncio.wait_for(self.tried.wait(), self.settings.start_wait_ms / 1000)
        if not self.tried.is_set():
            self._warn(f"{self.trouble} Its tools are listed once it has.")
        if self._listed is None and self._catalog.served:
            self._import(list(self._catalog.operations()))
        self._started = True

    async def _follow(self) -> None:
        """Keeps the home session open and the tools current."""
        failures, followed = 0, None
        while True:
            began = monotonic()
            self._stale.clear()
            try:
                session = await self._pool.use(self._pool.home, began + 1e6, _itself)
                if session is not followed:
                    followed = session
                    self._attend(session)
                await self._sync(session)
                if self.trouble and self.tried.is_set():
                    log.warning("The backend %r is up.", self.name)
                    self._said.clear()
                self.trouble = None
                self.tried.set()
                await self._until_stale()
                if session.link.ended.is_set():
                    raise Unanswered(getattr(session.link, "end_reason", "ended its session"))
                failures = 0
                await asyncio.sleep(0.02)  # a burst of changes is read once
            except Exception as error:
                self._note_trouble(error)
                self._pool.retire(self._pool.home)
                failures = 0 if monotonic() - began > _POLL_S else failures + 1
                await asyncio.sleep(backoff_s(failures, 30 if self.settings.command else 3))

    def _note_trouble(self, error: Exception) -> None:
        if isinstance(error, Unanswered):
            self.trouble = f"The backend {self.name!r} {error}."
        elif isinstance(error, Failed):
            self.trouble = str(error)
        else:
            self.trouble = f"The backend {self.name!r} can't list its tools: {str(error)[:500]}"
        last_words = getattr(error, "last_words", "")
        self._warn(self.trouble + f" It printed: {last_words}" * bool(last_words), once_for=self.trouble)
        self.tried.set()

    def _attend(self, session: Session) -> None:
        link, changed = session.link, self.capabilities != session.capabilities or self.trouble
        self.capabilities = session.capabilities
        link.spawn(link.ended.wait()).add_done_callback(lambda _: self._stale.set())
        for method in LIST_CHANGES if changed else ():
            self._changed(method)
        self._stale.clear()

        async def listen() -> None:
            while True:
                with suppress(Failed):  # a refusal is final
                    await session.listen(dict.fromkeys(LIST_CHANGES.values(), True), on_notice)
                self._stale.set()
                await asyncio.sleep(1)

        def on_notice(method: str, params: Json) -> None:
            self._stale.set()  # it is acknowledged, and a change may have come before that

        if session.stateless and any(
            part(self.capabilities, k).get("listChanged") for k in self.capabilities
        ):
            link.spawn(listen())

    async def _until_stale(self) -> None:
        while not self._stale.is_set():
            try:
                await asyncio.wait_for(self._stale.wait(), _POLL_S)
            except TimeoutError:
                if not (self.settings.command and self._pool.busy(self._pool.home)):
                    return

    def _changed(self, method: str, caller: str | None = None) -> None:
        if method != TOOLS_CHANGED:
            for listener in self.on_list_change:
                listener(method, caller)
        else:
            self._stale.set()

    async def _sync(self, session: Session) -> None:
        try:
            timeout_s = self.settings.start_timeout_ms / 1000
            listed = await self.list_all(self._pool.home, "tools/list", "tools", timeout_s)
        except RpcError:
            if "tools" in session.capabilities:
                raise
            listed = []

        def read() -> list[Any]:
            self._catalog.update(listed)
            return list(self._catalog.operations())

        if listed != self._listed:
            operations = await asyncio.to_thread(read)
            self._listed = listed
            self._import(operations)

    def _import(self, operations: list[Any]) -> None:
        warnings = self.source.report.warnings
        known = len(warnings)
        self.imported = self._importer.tools(operations)
        for spec, *_ in self.imported:
            own = self._catalog.served.get(str((spec.request or {}).get("tool")), {}).get("outputSchema")
            if _reshapes(spec) and spec.output_schema == own:  # which describes the result before that
                spec.output_schema = None
        self.on_change()
        while self._started and len(warnings) > known:  # nobody reads the report after the start
            self._warn(warnings.pop().message)

    def _warn(self, message: str, once_for: str = "") -> None:
        if (once_for or message) in self._said:
            return
        if len(self._said) > 1_000:
            self._said.clear()
        self._said.add(once_for or message)
        if self._started:
            log.warning("%s", message)
        else:
            self.source.warn(message)

    async def close(self) -> None:
        if self._following:
            self._following.cancel()
            await asyncio.wait([self._following])
        await self._pool.close()


async def _itself(session: Session) -> Session:
    return session


def _reshapes(spec: ToolSpec) -> bool:
    return bool(spec.output_profile.data_path or spec.output_profile.fields or spec.transform.response)
