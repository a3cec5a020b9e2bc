"""What a cluster needs of the place where its members meet. tests/cluster/test_board.py is the contract."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from hashlib import blake2b
from math import inf
from time import monotonic

from ..core.jsontext import encode

Key = tuple[str, str]  # a space, and a name in it
Fields = dict[str, bytes]

EVERYONE = "all"


def key_of(space: str, *labels: object) -> Key:
    """A name of one size, whatever the labels hold."""
    return space, blake2b(encode(labels), digest_size=16).hexdigest()


class CutOff(Exception):
    """The board can't be reached. A change that raises this may or may not have been made."""


class Board(ABC):
    """Entries that expire, token buckets and messages. Any of its calls may raise `CutOff`."""

    def __init__(self) -> None:
        self.members = 1
        self.reachable_since = -inf  # infinite while it is cut off
        self.trouble = ""  # why it was last cut off
        self.on_message: Callable[[bytes], None] = lambda _: None
        self.on_return: Callable[[], None] = lambda: None  # messages may have been missed

    def was_cut_off(self, within_s: float = 0) -> bool:
        return self.reachable_since > monotonic() - within_s

    @abstractmethod
    async def read(self, *keys: Key) -> list[Fields]:
        """An entry that is missing has no fields."""

    @abstractmethod
    async def write(
        self, key: Key, fields: Mapping[str, bytes | None], ttl_ms: int, keep: bool = False
    ) -> None:
        """Changes these fields alone, and None deletes one. With `keep`, those that are there stay."""

    @abstractmethod
    async def drop(self, *keys: Key) -> None: ...

    @abstractmethod
    async def draw(self, bucket: str, per_second: float, burst: float, wanted: int) -> tuple[int, float]:
        """Takes up to `wanted` tokens. Gives their number, and the seconds until another is there."""

    @abstractmethod
    async def send(self, to: str, message: bytes) -> int:
        """To one member's id, or to `EVERYONE`. Gives the number of members that it went to."""

    async def open(self, id: str) -> None:  # noqa: B027
        """Takes bounded time. A board that is down is tried again from then on."""

    async def close(self) -> None: ...  # noqa: B027
