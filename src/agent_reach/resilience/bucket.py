"""A token bucket."""

from time import monotonic

from ..config.settings import RateLimit


class TokenBucket:
    def __init__(self, limit: RateLimit) -> None:
        self.per_second = limit.per_second
        self.burst = float(limit.burst or max(limit.per_second, 1))
        self._tokens = self.burst
        self._updated = 0.0

    def wait(self, now: float) -> float:
        """The seconds until a token is there; 0 if one is."""
        self._tokens = min(self.burst, self._tokens + (now - self._updated) * self.per_second)
        self._updated = now
        return 0.0 if self._tokens >= 1 else (1 - self._tokens) / self.per_second

    def take(self) -> None:
        self._tokens -= 1

    async def admit(self) -> float:
        """Takes a token, or gives the seconds until one is there."""
        if not (wait := self.wait(monotonic())):
            self._tokens -= 1
        return wait

    def refund(self) -> None:
        self._tokens += 1
