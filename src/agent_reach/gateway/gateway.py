"""The gateway as a program uses it. A method that takes a `caller` is the same for a server."""

import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any, Self, Unpack

from ..config.load import load, of_functions
from ..core import jsontext, trace
from ..core.action import ActionSpec, action_request
from ..core.caller import Caller
from ..core.calls import build_request, not_json, stamped, too_large
from ..core.options import CallKeywords
from ..core.request import InvocationRequest
from ..core.response import InvocationResponse
from ..core.streams import AsyncStream, chunks_of, only_end
from ..core.wrapped import called
from ..exports.calls import ToolCall
from ..exports.running import Runner
from ..exports.turn import ToolResults, Turn
from ..registry.listing import each, listing
from ..registry.tool import Tool
from ..search.mode import shown
from .health import health_for
from .runtime import Runtime

if TYPE_CHECKING:
    from ..insights.report import Insights


class Gateway(Runtime):
    """Runs calls in this process. Use it as `async with Gateway.from_config(path) as gateway`."""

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
        from ..insights.report import insights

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

    def health(self, caller: Caller) -> dict[str, Any]:
        """The state of each module, as far as this caller's tools depend on it."""
        return health_for(self, caller)
