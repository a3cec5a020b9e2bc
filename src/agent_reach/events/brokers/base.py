"""What a broker's client does, and where it connects."""

import ssl
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple
from urllib.parse import unquote, urlsplit

from ...config.source import SpecError

# Each scheme's extra, which is also its module here, its usual port, and whether it is TLS.
SCHEMES = {
    "nats": ("nats", 4222, False),
    "tls": ("nats", 4222, True),
    "redis": ("redis", 6379, False),
    "rediss": ("redis", 6379, True),
}
BATCH = 128
IDLE_S = 1


class Address(NamedTuple):
    extra: str
    host: str
    port: int
    is_secure: bool
    database: int
    username: str | None
    password: str | None


def parse_url(url: str) -> Address:
    """Raises `SpecError`, which never quotes the URL."""
    try:
        parts = urlsplit(url)
        extra, port, is_secure = SCHEMES[parts.scheme]
        if not parts.hostname or parts.query or "," in parts.netloc:
            raise ValueError
        username, password = (part and unquote(part) for part in (parts.username, parts.password))
        database = int(parts.path.strip("/") or 0)
        return Address(extra, parts.hostname, parts.port or port, is_secure, database, username, password)
    except (KeyError, ValueError):
        forms = "nats://HOST:4222 or redis://HOST:6379/0; for TLS, with tls:// or rediss://"
        raise SpecError(f"This is not the URL of one broker. Write {forms}.", "url") from None


class Message(NamedTuple):
    type: str
    data: bytes
    facts: dict[str, str]  # event_id, timestamp, hops and origin, as far as its sender gave them
    place: str = ""  # where it stands in the stream: the same each time that it is read
    receipt: Any = None


class Rejected(Exception):
    """The broker is there, and does not take this message."""


class Client(ABC):
    """One connection. It never connects again by itself: each address must first pass the egress guard."""

    troubles: ClassVar[tuple[type[Exception], ...]]

    def __init__(self, stream: str, keep_s: float | None) -> None:
        self.stream, self.keep_s = stream, keep_s

    @abstractmethod
    async def connect(self, address: Address, ip: str, tls: ssl.SSLContext | None) -> None:
        """And makes the stream, if there is none."""

    @abstractmethod
    async def join(self, group: str, since: float) -> None:
        """A group that is new, or that the broker has lost, starts at this time."""

    @abstractmethod
    async def send(self, message: Message, key: str) -> None:
        """Returns once the broker has stored it. Raises `Rejected`."""

    @abstractmethod
    async def fetch(self) -> list[Message]:
        """Waits up to `IDLE_S`. A message comes again until it is acknowledged."""

    @abstractmethod
    async def acknowledge(self, messages: list[Message]) -> None: ...

    @abstractmethod
    async def ping(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...
