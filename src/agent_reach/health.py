"""The state of the backends, as far as a caller's tools depend on them."""

from collections.abc import Iterable
from time import monotonic
from typing import Any

from .adapters.base import Adapter


def backend_health(backends: Iterable[Adapter]) -> dict[str, Any]:
    now, each = monotonic(), {}
    for backend in sorted(backends, key=lambda backend: backend.name):
        states = [instance.state(now) for instance in backend.instances or ()]
        serving = backend.instances is None or {"ok", "degraded", "breaker_half_open"}.intersection(states)
        status = "down" if backend.trouble or not serving else "ok" if set(states) <= {"ok"} else "degraded"
        each[backend.name] = {"status": status, "instances": states}
        if backend.trouble:
            each[backend.name]["reason"] = backend.trouble
    return {"status": "ok" if all(b["status"] == "ok" for b in each.values()) else "degraded", "each": each}
