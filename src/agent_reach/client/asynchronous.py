"""The asyncio client."""

import asyncio
from typing import Any, Self, Unpack

from pyreqwest.client import ClientBuilder
from pyreqwest.exceptions import PyreqwestError

from ..core.request import CallKeywords
from ..core.response import InvocationResponse
from ..net.http import TransportFailure, plain
from .protocol import CONNECT_TIMEOUT_S, DEFAULT_URL, Conversation, Protocol, Received, Send, T


class AsyncClient:
    """Calls tools through a gateway. Tasks can share one."""

    def __init__(
        self, base_url: str = DEFAULT_URL, api_key: str | None = None, *, timeout_s: float = 600
    ) -> None:
        self._protocol = Protocol(base_url, api_key, timeout_s)
        self._http = plain(ClientBuilder(), CONNECT_TIMEOUT_S).default_headers(self._protocol.headers).build()

    async def call(
        self, tool: str, arguments: Any = None, **options: Unpack[CallKeywords]
    ) -> InvocationResponse:
        """Calls a tool. A failure is an answer, not an exception; its `.data` raises."""
        return await self._run(self._protocol.call(tool, arguments, options))

    async def tools(self) -> list[dict[str, Any]]:
        """The tools that this caller may use."""
        return await self._run(self._protocol.tools())

    async def _run(self, conversation: Conversation[T]) -> T:
        try:
            request = next(conversation)
            while True:
                request = conversation.send(await self._send(request))
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    async def _send(self, request: Send) -> Received | TransportFailure:
        if request.after_s:
            await asyncio.sleep(request.after_s)
        try:
            builder = self._http.request(request.method, request.url).timeout(request.timeout)
            response = await builder.body_bytes(request.body).build().send()
            return Received(response.status, (await response.bytes()).to_bytes())
        except PyreqwestError as error:
            return TransportFailure(error)

    async def close(self) -> None:
        await self._http.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
