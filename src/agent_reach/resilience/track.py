"""How a target has been doing lately."""

from collections import deque

_HOUR_S = 3600


class Track:
    """The last hour's calls, up to `size`, so that a recovery isn't drowned by the outage before it."""

    def __init__(self, size: int) -> None:
        self.in_flight = 0
        self._calls: deque[tuple[float, bool, float]] = deque(maxlen=size)
        self._successes = 0
        self._total_ms = 0.0

    def add(self, now: float, succeeded: bool, ms: float) -> None:
        if len(self._calls) == self._calls.maxlen:
            self._drop_oldest()
        self._calls.append((now, succeeded, ms))
        self._successes += succeeded
        self._total_ms += ms

    def _drop_oldest(self) -> None:
        _, succeeded, ms = self._calls.popleft()
        self._successes -= succeeded
        self._total_ms -= ms

    def recent(self, now: float) -> tuple[int, float, float]:
        """The number of calls, their success rate and their mean time."""
        while self._calls and self._calls[0][0] < now - _HOUR_S:
            self._drop_oldest()
        count = len(self._calls)
        return (count, self._successes / count, self._total_ms / count) if count else (0, 1.0, 0.0)
