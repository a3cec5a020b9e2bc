"""What the two kinds of vault have in common."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol

from ..core.renewing import Unavailable

MAX_SECRET_BYTES = 2**20

Reveal = Callable[[], Awaitable[str]]


class SecretUnavailable(Unavailable):
    """The message names the reference, never a value."""


class Misconfigured(SecretUnavailable):
    """Only an operator can mend it. It passes for an outage, so the old value stays and the asking rests."""

    def __init__(self, message: str, code: str = "backend_unavailable") -> None:
        super().__init__(message, passing=True)
        self.code = code


class Listed(NamedTuple):
    path: str
    updated: float | None


class Vault(Protocol):
    """Paths are as `vault_path` gives them. Every method may raise `SecretUnavailable`."""

    fresh_s: float  # for how long a value may be used without asking again

    async def read(self, path: str) -> str | None: ...

    async def write(self, path: str, value: str) -> None: ...

    async def remove(self, path: str) -> bool: ...

    async def listing(self) -> list[Listed]: ...


def vault_path(written: str) -> str:
    """`vault:/a/b`, `/a/b` and `a/b` are one path. Raises `ValueError`."""
    path = written.removeprefix("vault:").strip().strip("/")
    if not path.isprintable() or len(path) > 512 or {"", ".", ".."} & set(path.partition("#")[0].split("/")):
        raise ValueError("This is not a vault path. Write names between slashes, like prod/loans_key.")
    return path
