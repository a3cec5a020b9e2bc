"""The instances of a backend, and the choice among them."""

from ..config.settings import BackendSettings
from .breaker import Breaker
from .bulkhead import Bulkhead


class Instance:
    def __init__(self, id: str, weight: int, settings: BackendSettings) -> None:
        self.id = id
        self.weight = weight
        self.breaker = Breaker(settings.breaker)
        self.bulkhead = Bulkhead(settings.max_concurrency, settings.max_queue)
        self.credit = 0


def pick(instances: list[Instance], now: float, avoid: str) -> Instance | None:
    """Smooth weighted round robin among the instances whose breakers admit a call."""
    if len(instances) == 1:
        return instances[0] if instances[0].breaker.admits(now) else None
    admitting = [instance for instance in instances if instance.breaker.admits(now)]
    candidates = [instance for instance in admitting if instance.id != avoid] or admitting
    if not candidates:
        return None
    for instance in candidates:
        instance.credit += instance.weight
    chosen = max(candidates, key=lambda instance: instance.credit)
    chosen.credit -= sum(instance.weight for instance in candidates)
    return chosen
