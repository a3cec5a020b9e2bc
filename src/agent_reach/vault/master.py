"""Master keys. One wraps the data key, which encrypts the entries."""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Protocol

from ..core.state import ensure_key, new_key, read_key
from . import cipher
from .base import Reveal, SecretUnavailable

KEY_FILE = "vault.key"

_MIN_LENGTH = 32
_LABEL = "data key"


class MasterKey(Protocol):
    async def wrap(self, data_key: bytes) -> bytes: ...

    async def unwrap(self, wrapped: bytes) -> bytes | None:
        """None if another key wrapped it."""


class GivenKey:
    """A key that the operator keeps outside the state folder."""

    def __init__(self, reveal: Reveal) -> None:
        self._reveal = reveal

    async def wrap(self, data_key: bytes) -> bytes:
        master = await self._reveal()
        if len(master) < _MIN_LENGTH:
            raise SecretUnavailable(
                f"The vault's master key needs {_MIN_LENGTH} random characters or more. "
                "Make one with `openssl rand -base64 32`."
            )
        return await asyncio.to_thread(_wrap, master, data_key)

    async def unwrap(self, wrapped: bytes) -> bytes | None:
        return await asyncio.to_thread(_unwrap, [await self._reveal()], wrapped)


class NoKey:
    """For nodes that were given none. A key that one of them made would be unknown to the others, and
    lost with its disk. What is under this is only as safe as the database, so no secret may be."""

    MARK = b"no key:"

    async def wrap(self, data_key: bytes) -> bytes:
        return self.MARK + data_key

    async def unwrap(self, wrapped: bytes) -> bytes | None:
        return wrapped.removeprefix(self.MARK) if wrapped.startswith(self.MARK) else None


class KeyFile:
    """The key that the gateway makes in the state folder when it is given none."""

    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / KEY_FILE

    async def wrap(self, data_key: bytes) -> bytes:
        return await asyncio.to_thread(lambda: _wrap(ensure_key(self.path).split()[0], data_key))

    async def unwrap(self, wrapped: bytes) -> bytes | None:
        return await asyncio.to_thread(lambda: _unwrap(self._keys(), wrapped))

    @asynccontextmanager
    async def replaced(self) -> AsyncIterator[None]:
        """The file holds the new key and the old until the block has ended well, so a crash loses nothing."""
        new = new_key()
        await asyncio.to_thread(lambda: self._save([new, *self._keys()]))
        yield
        await asyncio.to_thread(self._save, [new])

    def _keys(self) -> list[str]:
        return (read_key(self.path) or "").split()

    def _save(self, keys: list[str]) -> None:
        with tempfile.NamedTemporaryFile("w", dir=self.path.parent, delete=False) as draft:
            print(*keys, sep="\n", file=draft, flush=True)
            os.fsync(draft.fileno())
        os.replace(draft.name, self.path)
        if os.name == "posix":
            folder = os.open(self.path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def _wrap(master: str, data_key: bytes) -> bytes:
    return cipher.seal(cipher.derive(master), data_key, _LABEL)


def _unwrap(masters: list[str], wrapped: bytes) -> bytes | None:
    return next(filter(None, (cipher.unseal(cipher.derive(m), wrapped, _LABEL) for m in masters)), None)
