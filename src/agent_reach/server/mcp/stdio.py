"""MCP over standard input and output, for one client."""

import asyncio
import os
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import anyio
import mcp_types as types
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from ...core.calls import too_large
from ...core.response import InvocationResponse, failure
from ...gateway import Gateway
from . import direct
from .sdk import build_server
from .tools import Json

# The id of a message that can't be parsed, if it stands first or last. Its sender can then stop waiting.
_ID = re.compile(rb'^\s*\{(?:\s*"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*,)*\s*"id"\s*:\s*(\d{1,15}|"[\w.:-]*")')
_LAST_ID = re.compile(rb'"id"\s*:\s*(\d{1,15}|"[\w.:-]*")\s*\}\s*$')


class StdioServer:
    """Threads do the blocking reads and writes, which works for pipes, files and terminals alike."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._lines: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._output: SimpleQueue[bytes | None] = SimpleQueue()
        self._calls: dict[str | int, asyncio.Task[None]] = {}
        self._unanswered: set[str | int] = set()  # requests that are with the SDK
        self._answered = asyncio.Event()
        self._stateless: bool | None = None  # the client's first request decides

    async def run(self) -> None:
        """Serves until the input ends or `stop` is called, and answers what it has read by then."""
        wire = os.dup(1)
        os.dup2(2, 1)  # a stray print must not reach the client
        writer = threading.Thread(target=self._write, args=(wire,), daemon=True)
        writer.start()
        threading.Thread(target=self._read, args=(asyncio.get_running_loop(),), daemon=True).start()

        server = build_server(self._gateway, lambda context: self._gateway.caller)
        self._to_sdk, sdk_input = anyio.create_memory_object_stream[SessionMessage | Exception]()
        sdk_output, from_sdk = anyio.create_memory_object_stream[SessionMessage]()
        async with asyncio.TaskGroup() as self._tasks:
            self._tasks.create_task(server.run(sdk_input, sdk_output, server.create_initialization_options()))
            self._tasks.create_task(self._relay(from_sdk))
            with self._to_sdk:
                while (line := await self._lines.get()) is not None:
                    await self._receive(line)
                with suppress(TimeoutError):
                    async with asyncio.timeout(
                        self._gateway.config.settings.server.shutdown_timeout_ms / 1000
                    ):
                        while self._unanswered:
                            self._answered.clear()
                            await self._answered.wait()
        self._output.put(None)
        await asyncio.to_thread(writer.join)

    def stop(self) -> None:
        self._lines.put_nowait(None)

    async def _receive(self, line: bytes) -> None:
        limits = self._gateway.limits
        oversized = len(line) > limits.request_bytes
        message = too_large(limits.request_bytes) if oversized else direct.parse(line, limits.nesting)
        if isinstance(message, InvocationResponse):
            self._output.put(direct.protocol_error(message, _id_in(line)))
        elif self._stateless is not None and direct.is_plain_call(message, stateless=self._stateless):
            self._calls[message["id"]] = self._tasks.create_task(self._call(message, self._stateless))
        else:
            await self._through_sdk(message, line)

    async def _call(self, message: Json, stateless: bool) -> None:
        try:
            gateway = self._gateway
            self._output.put(await direct.answer_call(gateway, gateway.caller, message, stateless=stateless))
        finally:
            self._calls.pop(message["id"], None)

    async def _through_sdk(self, decoded: Any, line: bytes) -> None:
        try:
            message = types.jsonrpc_message_adapter.validate_python(decoded, by_name=False)
        except ValidationError:
            refusal = failure("invalid_request", "This is not a JSON-RPC 2.0 message. Send one on each line.")
            self._output.put(direct.protocol_error(refusal, _id_in(line)))
            return
        if isinstance(message, types.JSONRPCRequest):
            self._unanswered.add(message.id)
            if self._stateless is None:
                meta = (message.params or {}).get("_meta")
                enveloped = isinstance(meta, dict) and direct.VERSION_KEY in meta
                self._stateless = enveloped and message.method != "initialize"
        elif isinstance(message, types.JSONRPCNotification) and message.method == "notifications/cancelled":
            id = (message.params or {}).get("requestId")
            if isinstance(id, str | int):
                self._unanswered.discard(id)
                if call := self._calls.pop(id, None):
                    call.cancel()
        await self._to_sdk.send(SessionMessage(message))

    async def _relay(self, from_sdk: Any) -> None:
        async for outgoing in from_sdk:
            message = outgoing.message
            self._output.put(message.model_dump_json(by_alias=True, exclude_unset=True).encode())
            if isinstance(message, types.JSONRPCResponse | types.JSONRPCError) and message.id is not None:
                self._unanswered.discard(message.id)
                self._answered.set()

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(RuntimeError):  # the loop has closed
            for line in _input_lines(self._gateway.limits.request_bytes):
                loop.call_soon_threadsafe(self._lines.put_nowait, line)
            loop.call_soon_threadsafe(self.stop)

    def _write(self, descriptor: int) -> None:
        with suppress(OSError), open(descriptor, "wb") as wire:  # OSError: the client has gone
            while (line := self._output.get()) is not None:
                wire.write(line + b"\n")
                if self._output.empty():
                    wire.flush()


def _input_lines(max_bytes: int) -> Iterator[bytes]:
    """Of a line over the limit, only the start and the end are kept."""
    with open(0, "rb", closefd=False) as stdin:
        while line := stdin.readline(max_bytes + 1):
            rest, end = line, b""
            while len(line) > max_bytes and rest and not rest.endswith(b"\n"):
                rest = stdin.readline(max_bytes)
                end = (end + rest)[-200:]
            if line.strip():
                yield line + end


def _id_in(line: bytes) -> str | int | None:
    found = _ID.match(line[:200]) or _LAST_ID.search(line[-200:])
    if found is None:
        return None
    return int(found[1]) if found[1].isdigit() else found[1][1:-1].decode()
