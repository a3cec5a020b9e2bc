"""The instances of a backend, and the choice among them. It never reads a call's arguments."""

from hashlib import blake2b
from math import log
from typing import Any

from ..config.settings import BackendSettings
from .breaker import Breaker
from .bulkhead import Bulkhead

_MISSES_TO_DEGRADE = 3
_MISSES_TO_EJECT = 5
_DEGRADED_SHARE = 0.25
_UNREACHABLE_S = 1


class Instance:
    def __init__(self, id: str, weight: int, settings: BackendSettings, channel: Any = None) -> None:
        self.id = id
        self.channel = channel  # the adapter's way to it
        self.url = ""  # of one that speaks HTTP or gRPC
        self.address: str | None = None  # dialled in place of the URL's host
        self.full_weight = weight
        self.breaker = Breaker(settings.breaker)
        self.bulkhead = Bulkhead(settings.max_concurrency, settings.max_queue)
        self.stream_bulkhead = Bulkhead(settings.max_streams, settings.max_queue)
        self.misses = 0  # health probes in a row
        self.unreachable_until = 0.0  # zero while it takes connections
        self.credit = 0.0

    @property
    def weight(self) -> float:
        return self.full_weight * (_DEGRADED_SHARE if self.misses >= _MISSES_TO_DEGRADE else 1)

    def is_live(self, now: float) -> bool:
        return self.misses < _MISSES_TO_EJECT and now >= self.unreachable_until and self.breaker.admits(now)

    def state(self, now: float) -> str:
        if self.misses >= _MISSES_TO_EJECT:
            return "ejected"
        if (breaker := self.breaker.state(now)) != "closed":
            return f"breaker_{breaker}"
        if self.unreachable_until:
            return "unreachable"
        return "degraded" if self.misses >= _MISSES_TO_DEGRADE else "ok"

    def refused_connection(self, now: float) -> None:
        """The breaker would take half a window to notice, after a long run of successes."""
        self.unreachable_until = now + _UNREACHABLE_S

    def probed(self, healthy: bool) -> None:
        if healthy and self.misses >= _MISSES_TO_EJECT:
            self.breaker.reset()  # its failures were those of an outage that is over
        self.misses = 0 if healthy else self.misses + 1
        if healthy:
            self.unreachable_until = 0.0


def pick(
    instances: list[Instance], now: float, avoid: Instance | None, affinity: bytes | None
) -> Instance | None:
    """A live instance, and another than the last if there is one. If none is live, any that its breaker
    admits: a probe can be wrong, and trying costs less than refusing."""
    if len(instances) == 1:
        return instances[0] if instances[0].breaker.admits(now) else None
    usable = [i for i in instances if i.is_live(now)] or [i for i in instances if i.breaker.admits(now)]
    candidates = [instance for instance in usable if instance is not avoid] or usable
    if not candidates:
        return None
    chosen = _by_turn(candidates) if affinity is None else max(candidates, key=lambda i: _score(i, affinity))
    if chosen.unreachable_until:  # one call tries it; the rest keep away until that has ended
        chosen.refused_connection(now)
    return chosen


def _by_turn(candidates: list[Instance]) -> Instance:
    """Smooth weighted round robin."""
    chosen, total = candidates[0], 0.0
    for instance in candidates:
        total += (weight := instance.weight)
        instance.credit += weight
        if instance.credit > chosen.credit:
            chosen = instance
    chosen.credit -= total
    return chosen


def _score(instance: Instance, affinity: bytes) -> float:
    """Weighted rendezvous hashing: when an instance leaves, only its own sessions move."""
    draw = int.from_bytes(blake2b(affinity + instance.id.encode(), digest_size=6).digest())
    return -instance.weight / log((draw + 1) / (2**48 + 1))
