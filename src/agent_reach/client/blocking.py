"""The blocking client."""

import time
from typing import Any, Self, Unpack

from pyreqwest.client import SyncClientBuilder
from pyreqwest.exceptions import PyreqwestError

from ..core.request import CallKeywords
from ..core.response import InvocationResponse
from ..net.http import TransportFailure, plain
from .protocol import CONNECT_TIMEOUT_S, DEFAULT_URL, Conversation, Protocol, Received, Send, T


class Client:
    """Calls tools through a gateway. Threads can share one."""

    def __init__(
        self, base_url: str = DEFAULT_URL, api_key: str | None = None, *, timeout_s: float = 600
    ) -> None:
        self._protocol = Protocol(base_url, api_key, timeout_s)
        self._http = (
            plain(SyncClientBuilder(), CONNECT_TIMEOUT_S).default_headers(self._protocol.headers).build()
        )

    def call(self, tool: str, arguments: Any = None, **options: Unpack[CallKeywords]) -> InvocationResponse:
        """Calls a tool. A failure is an answer, not an exception; its `.data` raises."""
        return self._run(self._protocol.call(tool, arguments, options))

    def tools(self) -> list[dict[str, Any]]:
        """The tools that this caller may use."""
        return self._run(self._protocol.tools())

    def _run(self, conversation: Conversation[T]) -> T:
        try:
            request = next(conversation)
            while True:
                request = conversation.send(self._send(request))
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    def _send(self, request: Send) -> Received | TransportFailure:
        if request.after_s:
            time.sleep(request.after_s)
        try:
            builder = self._http.request(request.method, request.url).timeout(request.timeout)
            response = builder.body_bytes(request.body).build().send()
            return Received(response.status, response.bytes().to_bytes())
        except PyreqwestError as error:
            return TransportFailure(error)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
