"""The asyncio client."""

import asyncio
import sys
from collections.abc import AsyncGenerator, Sequence
from functools import partial
from time import monotonic
from typing import Any, Self, Unpack

from ..core.action import ActionSpec
from ..core.chunks import InvocationChunk
from ..core.options import CallKeywords
from ..core.parsing import ParseKeywords
from ..core.response import InvocationResponse
from ..core.streams import AsyncStream
from ..exports.turn import ToolResults
from ..net.client import HttpClient
from ..net.message import HttpReply, TransportFailure
from .blocking import Client
from .protocol import DEFAULT_URL, Authority, Conversation, Protocol, Send, T
from .streaming import ACCEPT, UNFINISHED, Chunks, is_event_stream, whole

_WHILE_READ_S = 1e6  # the time that the program takes over a chunk is not the gateway's silence


class AsyncClient:
    """Calls tools through a gateway. Tasks can share one."""

    def __init__(
        self,
        base_url: str = DEFAULT_URL,
        api_key: str | None = None,
        *,
        timeout_s: float = 600,
        ca: Authority = None,
    ) -> None:
        self._protocol = Protocol(base_url, api_key, ca)
        self._http = HttpClient(base_url, "unguarded", headers=self._protocol.headers, tls=self._protocol.tls)
        self._timeout_s = timeout_s
        self.blocking = partial(Client, base_url, api_key, timeout_s=timeout_s, ca=ca)  # makes its twin

    async def call(
        self, tool: str, arguments: Any = None, **options: Unpack[CallKeywords]
    ) -> InvocationResponse:
        """Calls a tool. A failure is an answer, not an exception; its `.data` raises."""
        return await self._run(self._protocol.call(tool, arguments, options))

    def stream(self, tool: str, arguments: Any = None, **options: Unpack[CallKeywords]) -> AsyncStream:
        """Calls a tool, and gives its chunks as they come. It raises `CallFailed` unless it ends ok."""
        return AsyncStream(self._chunks(tool, self._protocol.call(tool, arguments, options)))

    async def execute(
        self, action: ActionSpec | dict[str, Any], **options: Unpack[CallKeywords]
    ) -> InvocationResponse:
        """Runs an action through the policies that match it, or the tool that it names."""
        return await self._run(self._protocol.execute(action, options))

    async def get_call(self, call_id: str, *, user: str | None = None) -> InvocationResponse:
        """An earlier write's or job's answer as it stands now."""
        return await self._run(self._protocol.get_call(call_id, user))

    async def wait(
        self, call_id: str, *, user: str | None = None, timeout_ms: int | None = None
    ) -> InvocationResponse:
        """A call's answer once it is no longer pending, or as it stands at the timeout."""
        return await self._run(self._protocol.wait(call_id, user, timeout_ms, self._timeout_s))

    async def cancel(self, call_id: str, *, user: str | None = None) -> InvocationResponse:
        """The call as it then stands. It was stopped only if its code is `cancelled`."""
        return await self._run(self._protocol.cancel(call_id, user))

    async def tools(
        self,
        format: str | None = None,
        *,
        only: Sequence[str] = (),
        group: str | None = None,
        mode: str | None = None,
    ) -> list[dict[str, Any]]:
        """The tools that this caller may use: plain, or as a provider's `tools` parameter."""
        return await self._run(self._protocol.tools(format, only, group, mode))

    async def search(self, query: str, limit: int = 5) -> list[dict[str, Any]]:
        """This caller's tools for a task, best first, each with its `score`. Raises `CallFailed`."""
        return await self._run(self._protocol.search(query, limit))

    async def parse(self, text: str, **options: Unpack[ParseKeywords]) -> InvocationResponse:
        """Finds the calls in a model's text, and runs none. The answer's data is `{"calls": [...]}`."""
        return await self._run(self._protocol.parse(text, options))

    async def run_tool_calls(
        self, reply: Any, format: str | None = None, **options: Unpack[CallKeywords]
    ) -> ToolResults:
        """Runs the calls in a model's reply, and gives the messages that answer them."""
        return await self._run(self._protocol.run_tool_calls(reply, format, options))

    async def _run(self, conversation: Conversation[T]) -> T:
        try:
            step = next(conversation)
            while True:
                step = conversation.send(await self._send(step))
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    async def _send(self, step: Send) -> HttpReply | TransportFailure:
        if step.after_s:
            await asyncio.sleep(step.after_s)
        try:
            return await self._http.send(step.request, self._timeout_s, sys.maxsize - 1, is_write=True)
        except TransportFailure as failure:
            return failure

    async def _chunks(
        self, tool: str, conversation: Conversation[InvocationResponse]
    ) -> AsyncGenerator[InvocationChunk]:
        """Until its first chunk, a stream is sent again as any call is."""
        try:
            step = next(conversation)
            while True:
                await asyncio.sleep(step.after_s)
                chunks, step.request.headers = Chunks(), ACCEPT
                outcome: HttpReply | TransportFailure = TransportFailure(UNFINISHED, sent=True)
                try:
                    async with self._http.stream(
                        step.request, self._timeout_s, sys.maxsize - 1, is_write=True
                    ) as connection:
                        reply = connection.reply
                        if not is_event_stream(reply.status, reply.header(b"content-type")):
                            reply.body, outcome = (
                                b"".join([piece async for piece in connection.chunks()]),
                                reply,
                            )
                        async for piece in connection.chunks():
                            connection.expire_at(monotonic() + _WHILE_READ_S)
                            for chunk in chunks.feed(piece):
                                yield chunk
                            connection.expire_at(monotonic() + self._timeout_s)
                except TransportFailure as failure:
                    outcome = failure
                if chunks.last and isinstance(outcome, TransportFailure):
                    if not chunks.has_ended:
                        yield chunks.cut(tool, self._protocol.lost(outcome))
                    return
                step = conversation.send(outcome)
        except StopIteration as end:
            for chunk in whole(end.value):
                yield chunk

    async def close(self) -> None:
        await self._http.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
