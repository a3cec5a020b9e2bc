"""The blocking client."""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any, Self, Unpack
from urllib.parse import urlsplit

from ..core.action import ActionSpec
from ..core.parsing import ParseKeywords
from ..core.request import CallKeywords
from ..core.response import InvocationResponse
from ..exports.turn import ToolResults
from ..net.client import FRESH_S, default_tls
from ..net.message import HttpReply, TransportFailure
from .protocol import DEFAULT_URL, Authority, Conversation, Protocol, Send, T

_CONNECT_TIMEOUT_S = 4


class Client:
    """Calls tools through a gateway. Threads can share one."""

    def __init__(
        self,
        base_url: str = DEFAULT_URL,
        api_key: str | None = None,
        *,
        timeout_s: float = 600,
        ca: Authority = None,
    ) -> None:
        self._protocol = Protocol(base_url, api_key, ca)
        self._url = urlsplit(base_url.rstrip("/"))
        self._timeout_s = timeout_s
        self._idle: deque[tuple[HTTPConnection, float]] = deque()

    def call(self, tool: str, arguments: Any = None, **options: Unpack[CallKeywords]) -> InvocationResponse:
        """Calls a tool. A failure is an answer, not an exception; its `.data` raises."""
        return self._run(self._protocol.call(tool, arguments, options))

    def execute(
        self, action: ActionSpec | dict[str, Any], **options: Unpack[CallKeywords]
    ) -> InvocationResponse:
        """Runs an action through the policies that match it, or the tool that it names."""
        return self._run(self._protocol.execute(action, options))

    def get_call(self, call_id: str, *, user: str | None = None) -> InvocationResponse:
        """An earlier write's or job's answer as it stands now."""
        return self._run(self._protocol.get_call(call_id, user))

    def wait(
        self, call_id: str, *, user: str | None = None, timeout_ms: int | None = None
    ) -> InvocationResponse:
        """A call's answer once it is no longer pending, or as it stands at the timeout."""
        return self._run(self._protocol.wait(call_id, user, timeout_ms, self._timeout_s))

    def cancel(self, call_id: str, *, user: str | None = None) -> InvocationResponse:
        """The call as it then stands. It was stopped only if its code is `cancelled`."""
        return self._run(self._protocol.cancel(call_id, user))

    def fetch(self, path: str, body: Any = None, *, method: str | None = None) -> Any:
        """The JSON at any other route, by GET or by a POST of `body`. Raises `CallFailed` on a refusal."""
        return self._run(self._protocol.fetch(path, body, method))

    def tools(
        self,
        format: str | None = None,
        *,
        only: Sequence[str] = (),
        group: str | None = None,
        mode: str | None = None,
    ) -> list[dict[str, Any]]:
        """The tools that this caller may use: plain, or as a provider's `tools` parameter."""
        return self._run(self._protocol.tools(format, only, group, mode))

    def search(self, query: str, limit: int = 5) -> list[dict[str, Any]]:
        """This caller's tools for a task, best first, each with its `score`. Raises `CallFailed`."""
        return self._run(self._protocol.search(query, limit))

    def parse(self, text: str, **options: Unpack[ParseKeywords]) -> InvocationResponse:
        """Finds the calls in a model's text, and runs none. The answer's data is `{"calls": [...]}`."""
        return self._run(self._protocol.parse(text, options))

    def run_tool_calls(
        self, reply: Any, format: str | None = None, **options: Unpack[CallKeywords]
    ) -> ToolResults:
        """Runs the calls in a model's reply, and gives the messages that answer them."""
        return self._run(self._protocol.run_tool_calls(reply, format, options))

    def _run(self, conversation: Conversation[T]) -> T:
        try:
            step = next(conversation)
            while True:
                step = conversation.send(self._send(step))
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    def _send(self, step: Send) -> HttpReply | TransportFailure:
        if step.after_s:
            time.sleep(step.after_s)
        try:
            connection = self._reuse() or self._connect()
        except OSError as error:
            return TransportFailure(error, sent=False)
        request, reusable = step.request, False
        target = self._url.path + request.path + ("?" + "&".join(request.query) if request.query else "")
        try:
            connection.request(request.method, target, request.body, self._protocol.headers | request.headers)
            response = connection.getresponse()
            reply, reusable = HttpReply(response.status, {}, response.read()), not response.will_close
            return reply
        except (OSError, HTTPException) as error:
            return TransportFailure(error, sent=True)
        finally:
            if reusable:
                self._idle.append((connection, time.monotonic()))
            else:
                connection.close()

    def _reuse(self) -> HTTPConnection | None:
        with suppress(IndexError):
            while True:
                connection, idle_since = self._idle.pop()
                if time.monotonic() - idle_since < FRESH_S:
                    return connection
                connection.close()
        return None

    def _connect(self) -> HTTPConnection:
        if self._url.scheme == "https":
            connection: HTTPConnection = HTTPSConnection(
                self._url.netloc, context=self._protocol.tls or default_tls()
            )
        else:
            connection = HTTPConnection(self._url.netloc)
        connection.timeout = _CONNECT_TIMEOUT_S
        connection.connect()
        connection.sock.settimeout(self._timeout_s)
        return connection

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
