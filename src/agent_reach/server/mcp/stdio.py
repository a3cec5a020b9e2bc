"""MCP over standard input and output, for one client."""

import asyncio
import os
import threading
from contextlib import suppress
from queue import SimpleQueue

from ...adapters.mcp import protocol
from ...adapters.mcp.protocol import RpcError
from ...core.peer import Json
from ...core.tasks import Tasks
from ...gateway import Gateway
from ...net.lines import Lines
from . import requests
from .requests import Client, Request
from .service import Service

_MAX_UNWRITTEN = 256


class StdioServer:
    """Threads do the blocking reads and writes, which works for pipes, files and terminals alike."""

    def __init__(self, gateway: Gateway, mode: str = "auto") -> None:
        self._gateway = gateway
        self._service = Service(gateway)
        self._client = Client(gateway.caller)
        self._client.mode = mode
        self._client.session_id = gateway.sessions.new_id()
        self._output: SimpleQueue[bytes | None] = SimpleQueue()
        self._tasks = Tasks()
        self._stopping = asyncio.Event()

    async def run(self) -> None:
        """Serves until the input ends or `stop` is called, and answers what it has read by then."""
        source, wire = _take_standard_streams()
        writer = threading.Thread(target=self._write, args=(wire,), daemon=True)
        writer.start()
        threading.Thread(target=self._read, args=(source, asyncio.get_running_loop()), daemon=True).start()
        with self._service.changes.listening(self._client.caller, self._tell):
            await self._stopping.wait()
        self._service.close()
        self._client.leave()
        await self._tasks.wait(self._gateway.config.settings.server.shutdown_timeout_ms / 1000)
        self._tasks.cancel()
        self._output.put(None)
        await asyncio.to_thread(writer.join)

    def stop(self) -> None:
        self._stopping.set()

    def _tell(self, method: str, params: Json) -> None:
        if self._client.send:
            self._client.send(protocol.notification(method, params))

    def _receive(self, line: bytes) -> None:
        if self._stopping.is_set() or not line.strip():
            return
        limits, client = self._gateway.limits, self._client
        try:
            message = requests.parse(line, limits.request_bytes, limits.nesting)
        except RpcError as error:
            self._output.put(protocol.response(protocol.id_in(line), error))
            return
        if "method" not in message or "id" not in message:
            if message.get("method") == "notifications/initialized":
                client.send = self._output.put
            # Behind the requests already read, which it may cancel.
            asyncio.get_running_loop().call_soon(client.hear, message)
            return
        self._tasks.start(self._answer(message))

    async def _answer(self, message: Json) -> None:
        version = requests.declared_version(message)
        outcome: Json | RpcError | None
        try:
            request = Request(message, self._client, self._output.put, version is not None)
            if request.stateless:
                requests.check_version(version)
        except RpcError as error:
            outcome = error
        else:
            request.task, request.wait_for_room = asyncio.current_task(), self._drained
            outcome = await self._service.answer(request)
        if outcome is not None:
            self._output.put(protocol.response(message["id"], outcome))

    async def _drained(self) -> None:
        while self._output.qsize() > _MAX_UNWRITTEN and not self._stopping.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.005)  # only the writer's thread knows, and it must not pay for telling

    def _read(self, descriptor: int, loop: asyncio.AbstractEventLoop) -> None:
        def take(line: bytes) -> None:
            loop.call_soon_threadsafe(self._receive, line)

        lines = Lines(take, self._gateway.limits.request_bytes)
        with suppress(RuntimeError):  # the loop has closed
            with suppress(OSError):
                while chunk := os.read(descriptor, 2**16):
                    lines.feed(chunk)
            lines.feed(b"\n")
            loop.call_soon_threadsafe(self.stop)

    def _write(self, descriptor: int) -> None:
        with suppress(OSError), open(descriptor, "wb") as wire:  # OSError: the client has gone
            while (line := self._output.get()) is not None:
                wire.write(line + b"\n")
                if self._output.empty():
                    wire.flush()


def _take_standard_streams() -> tuple[int, int]:
    """A stray print must not reach the client, nor a Python tool's subprocess take the client's messages."""
    taken = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return taken
