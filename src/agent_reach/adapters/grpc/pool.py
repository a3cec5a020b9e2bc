"""The connections to one instance."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .link import Link

# Many servers take 100 calls at once on a connection. gRPC would queue the rest behind open streams.
_CALLS_PER_LINK = 90


class Links:
    def __init__(self, make: Callable[[], Link]) -> None:
        self._make = make
        self.first = make()
        self._calls = {self.first: 0}

    @contextmanager
    def lend(self) -> Iterator[Link]:
        """The earliest with room, so that the others fall idle and close after a rush."""
        calls = self._calls
        link = next((link for link, count in calls.items() if count < _CALLS_PER_LINK), None) or self._make()
        calls[link] = calls.get(link, 0) + 1
        try:
            yield link
        finally:
            calls[link] -= 1

    def retire(self) -> None:
        for link in self._calls:
            link.retire()

    async def close(self) -> None:
        for link in list(self._calls):
            await link.close()
