"""Embeddings from a model on this machine, which `model.py` runs in a child process."""

import asyncio
import json
import os
import sys
from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from .encoder import Array, EncoderError

_QUIET = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_VERBOSITY": "error"}


class LocalEncoder:
    batch = 16

    def __init__(self, model: str) -> None:
        """`model` is a name on the hub, or an absolute path."""
        self._model = model
        self._child: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()
        self._unread = 0  # answers that nobody waits for any more come first

    async def open(self) -> str:
        await self.close()
        async with self._turn:
            self._child = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", f"{__package__}.model", self._model),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env=_QUIET | dict(os.environ),
                limit=2**24,
                start_new_session=True,  # Ctrl-C is for the gateway, which then ends it
            )
            self._unread = 0
            return await self._ask(b"")

    async def encode(self, texts: Sequence[str]) -> Array:
        async with self._turn:
            answer = await self._ask(json.dumps(texts).encode() + b"\n")
        return np.frombuffer(b64decode(answer), np.float32).reshape(len(texts), -1)

    async def _ask(self, question: bytes) -> str:
        child, line = self._child, b""
        if child and child.stdin and child.stdout and child.returncode is None:
            child.stdin.write(question)
            self._unread += 1
            while self._unread:
                line = await child.stdout.readline()
                self._unread -= 1
        reply = json.loads(line) if line.endswith(b"\n") else {"error": "its process has ended"}
        if "error" in reply:
            raise EncoderError(f"The model {self._model} can't be used: {reply['error']}")
        return str(reply["answer"])

    async def close(self) -> None:
        if child := self._child:
            self._child = None
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()
