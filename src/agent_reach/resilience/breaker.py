"""A circuit breaker: closed, open, then half open for one probe at a time."""

from collections.abc import Callable
from typing import Literal

from ..config.settings import BreakerSettings
from .window import Window


class Breaker:
    def __init__(self, settings: BreakerSettings) -> None:
        self._settings = settings
        self._calls = Window(settings.window_ms / 1000)  # failures are marked
        self._rest_s = 0.0  # zero while closed
        self._probing = False
        self.open_until = 0.0
        self.has_tripped = False  # until the record of the call that opened it has said so
        self.on_close: Callable[[], None] = lambda: None

    def state(self, now: float) -> Literal["closed", "open", "half_open"]:
        return "closed" if not self._rest_s else "open" if now < self.open_until else "half_open"

    def admits(self, now: float) -> bool:
        return not self._rest_s or (now >= self.open_until and not self._probing)

    def begin(self) -> bool:
        """Starts an admitted attempt, and says whether it is the probe."""
        if self._rest_s:
            self._probing = True
        return bool(self._rest_s)

    def end(self, now: float, *, probe: bool, failed: bool | None) -> bool:
        """`failed` is None for an attempt that says nothing about the backend. True if this one trips it."""
        settings = self._settings
        if probe:
            self._probing = False
            if failed:
                self._open(now, min(2 * self._rest_s, max(settings.max_open_ms, settings.open_ms) / 1000))
            elif failed is not None:
                self._close()
        elif failed is not None and not self._rest_s:  # an attempt from before the opening counts no more
            calls = self._calls
            calls.add(now, failed)
            if (
                failed
                and calls.total >= settings.min_calls
                and calls.marked > settings.failure_ratio * calls.total
            ):
                self._open(now, settings.open_ms / 1000)
                self.has_tripped = True
                return True
        return False

    def reset(self) -> None:
        self._close()
        self._calls.clear()

    def _close(self) -> None:
        if self._rest_s:
            self._rest_s = 0.0
            self.on_close()

    def _open(self, now: float, seconds: float) -> None:
        self._rest_s = seconds
        self.open_until = now + seconds
        self._calls.clear()
