"""One run of a program."""

import asyncio
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import cast

from ..programs import KILL, TERMINATE, signal_group

_BUFFER_BYTES = 256 * 1024
_KEPT_ERROR_BYTES = 64 * 1024
_LINGER_S = 0.2  # after its exit, for output from what it started
_GRACE_S = 1


class Run(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._unread: list[bytes] = []
        self._unread_bytes = 0
        self._open = {1, 2}
        self._changed = asyncio.Event()
        self._process: asyncio.SubprocessTransport | None = None
        self._is_stopping = False
        self.errors = bytearray()  # the end of its standard error
        self.on_life: Callable[[], None] = lambda: None
        self.status: int | None = None  # negative: the signal that ended it
        self.gone: asyncio.Future[None] = self._loop.create_future()

    async def start(self, words: list[str], env: dict[str, str], folder: Path, stdin: bytes | None) -> None:
        """Raises `OSError` or `ValueError` if nothing ran."""
        given = asyncio.subprocess.DEVNULL if stdin is None else asyncio.subprocess.PIPE
        # In a process group of its own, so that whatever it starts can be ended with it.
        process, _ = await self._loop.subprocess_exec(
            lambda: self, *words, stdin=given, env=env, cwd=folder, start_new_session=True
        )
        if stdin is not None:
            pipe = cast(asyncio.WriteTransport, process.get_pipe_transport(0))
            if not pipe.is_closing():
                pipe.write(stdin)
                pipe.close()

    async def output(self) -> AsyncIterator[bytes]:
        """Ends once the program has. While nobody takes its output, it waits."""
        while self._unread or self._open or self.status is None:
            if self._unread:
                piece, self._unread = b"".join(self._unread), []
                if self._unread_bytes > _BUFFER_BYTES and 1 in self._open:
                    self._stdout.resume_reading()
                self._unread_bytes = 0
                yield piece
                continue
            self._changed.clear()
            linger = None if self.status is None else self._loop.call_later(_LINGER_S, self._give_up)
            await self._changed.wait()
            if linger:
                linger.cancel()

    def _give_up(self) -> None:
        """Something that it started holds its pipes open."""
        if not self._unread:
            self._open.clear()
            self._changed.set()

    def stop(self) -> None:
        """Ends it and all that it started, politely at first. `gone` is done when that is over."""
        self._is_stopping = True
        if self._process is None or self.status is not None:
            self._finish()
        else:
            signal_group(self._process, TERMINATE)
            self._loop.call_later(_GRACE_S, self._kill)

    def _kill(self) -> None:
        if self._process and not self.gone.done():
            signal_group(self._process, KILL)

    def _finish(self) -> None:
        if not self.gone.done():
            if self._process:
                signal_group(self._process, KILL)
                self._process.close()
            self.gone.set_result(None)

    # asyncio's callbacks

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)
        self._stdout = cast(asyncio.ReadTransport, self._process.get_pipe_transport(1))
        if self._is_stopping:  # it was cancelled as it started
            signal_group(self._process, KILL)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self.errors += data
            del self.errors[:-_KEPT_ERROR_BYTES]
            self.on_life()
        elif not self._is_stopping:
            self._unread.append(data)
            self._unread_bytes += len(data)
            if self._unread_bytes > _BUFFER_BYTES:
                self._stdout.pause_reading()
            self._changed.set()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._open.discard(fd)
        self._changed.set()

    def process_exited(self) -> None:
        assert self._process is not None
        self.status = self._process.get_returncode()
        self._changed.set()
        if self._is_stopping:
            self._finish()
