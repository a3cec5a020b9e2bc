"""Keeps retries from multiplying the load on a backend that is already struggling."""

from .window import Window

_SHARE_OF_CALLS = 0.2
_FLOOR = 10
_SECONDS = 10


class RetryBudget:
    def __init__(self) -> None:
        self._attempts = Window(_SECONDS)  # retries are marked

    def count_call(self, now: float) -> None:
        self._attempts.add(now, False)

    def spend(self, now: float) -> bool:
        """Takes one retry from the budget, if any is left."""
        window = self._attempts
        window.advance(now)
        if window.marked >= max(_FLOOR, _SHARE_OF_CALLS * (window.total - window.marked)):
            return False
        window.add(now, True)
        return True
