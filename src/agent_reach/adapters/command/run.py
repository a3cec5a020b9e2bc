"""One run of a program.

It is not the event loop's subprocess: uvloop gives a child sockets, on which `> /dev/stderr` fails, and lets
it inherit descriptors.
"""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import IO

from ..programs import KILL, TERMINATE, signal_group

_PIECE_BYTES = 256 * 1024
_KEPT_ERROR_BYTES = 64 * 1024
_LINGER_S = 0.2  # after its exit, for output from what it started
_GRACE_S = 1


class Run:
    def __init__(self, words: list[str], env: dict[str, str], folder: Path, stdin: bytes | None) -> None:
        """Raises `OSError` or `ValueError` if nothing ran."""
        self._loop = loop = asyncio.get_running_loop()
        # In a process group of its own, so that whatever it starts can be ended with it.
        self._process = process = Popen(
            words,
            bufsize=0,
            stdin=PIPE if stdin else DEVNULL,
            stdout=PIPE,
            stderr=PIPE,
            env=env,
            cwd=folder,
            start_new_session=True,
        )
        assert process.stdout and process.stderr
        self._stdout, self._stderr = process.stdout, process.stderr
        self._changed = asyncio.Event()
        self.was_stopped = False
        self.errors = bytearray()  # the end of its standard error
        self.on_life: Callable[[], None] = lambda: None
        self.status: int | None = None  # negative: the signal that ended it
        self.gone: asyncio.Future[None] = loop.create_future()
        for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
            os.set_blocking(pipe.fileno(), False)
        loop.add_reader(self._stderr.fileno(), self._read_errors)
        if process.stdin and stdin:
            self._unwritten = memoryview(stdin)
            loop.add_writer(process.stdin.fileno(), self._write, process.stdin)
        threading.Thread(target=self._wait, name="command", daemon=True).start()

    async def output(self) -> AsyncIterator[bytes]:
        """Ends once the program has. While nobody takes its output, the pipe fills and it waits."""
        while not self._stdout.closed:
            piece = self._stdout.read(_PIECE_BYTES)
            if piece:
                yield piece
                await asyncio.sleep(0)  # a fast program would never make this wait
            elif piece is not None or not await self._more(self._stdout):
                break
        while (self.status is None or not self._stderr.closed) and await self._more():
            pass

    async def _more(self, pipe: IO[bytes] | None = None) -> bool:
        """Waits for a change. False if it has exited, and only what it started holds its pipes open."""
        self._changed.clear()
        if pipe:
            self._loop.add_reader(pipe.fileno(), self._changed.set)
        try:
            async with asyncio.timeout(None if self.status is None else _LINGER_S):
                return await self._changed.wait()
        except TimeoutError:
            return False
        finally:
            if pipe and not pipe.closed:
                self._loop.remove_reader(pipe.fileno())

    def _read_errors(self) -> None:
        piece = self._stderr.read(_PIECE_BYTES)
        if piece:
            self.errors += piece
            del self.errors[:-_KEPT_ERROR_BYTES]
            self.on_life()
        elif piece is not None:
            self._close(self._stderr)

    def _write(self, pipe: IO[bytes]) -> None:
        with suppress(BrokenPipeError):  # it wants no more
            self._unwritten = self._unwritten[pipe.write(self._unwritten) or 0 :]
            if self._unwritten:
                return
        self._close(pipe)

    def _close(self, pipe: IO[bytes] | None) -> None:
        if pipe and not pipe.closed:
            self._loop.remove_reader(pipe.fileno())
            self._loop.remove_writer(pipe.fileno())
            pipe.close()
            self._changed.set()

    def _wait(self) -> None:
        status = self._process.wait()
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._exited, status)

    def _exited(self, status: int) -> None:
        self.status = status
        self._changed.set()
        if self.was_stopped:
            self.stop()

    def stop(self) -> None:
        """Ends it and all that it started, politely at first. `gone` is done when that is over."""
        if self.status is None and not self.was_stopped:
            signal_group(self._process.pid, TERMINATE)
            self._loop.call_later(_GRACE_S, self._kill)
        self.was_stopped = True
        if self.status is not None and not self.gone.done():
            self._kill()
            for pipe in (self._process.stdin, self._stdout, self._stderr):
                self._close(pipe)
            self.gone.set_result(None)

    def _kill(self) -> None:
        if not self.gone.done():
            signal_group(self._process.pid, KILL)
