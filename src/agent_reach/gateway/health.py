"""The state of a gateway's modules, backends and instances."""

from collections.abc import Iterable
from time import monotonic
from typing import TYPE_CHECKING, Any

from msgspec import Struct, convert
from msgspec.structs import asdict

from ..adapters.base import Adapter
from ..cluster.cluster import Cluster
from ..core.caller import Caller
from ..registry.absence import may_use

if TYPE_CHECKING:
    from .runtime import Runtime

# Topics that each worker answers.
INSTANCES = "instances"
ROLL_UP = "roll up"  # it stores its records and figures now, so that a reader sees them

_BY_GRAVITY = ["ok", "degraded", "breaker_half_open", "unreachable", "breaker_open", "ejected"]


class InstanceView(Struct):
    id: str
    url: str
    weight: float
    state: str
    misses: int  # health checks in a row


def own_instances(backends: Iterable[Adapter]) -> dict[str, list[InstanceView]]:
    now = monotonic()
    return {
        backend.name: [InstanceView(i.id, i.url, i.weight, i.state(now), i.misses) for i in backend.instances]
        for backend in backends
        if backend.instances is not None
    }


async def instances_of_node(cluster: Cluster) -> dict[str, list[InstanceView]]:
    """Each worker has breakers of its own, so an instance gets the gravest of its states."""
    seen: dict[str, dict[str, InstanceView]] = {}
    for answer in (await cluster.ask_workers(INSTANCES)).values():
        for name, instances in convert(answer or {}, dict[str, list[InstanceView]]).items():
            known = seen.setdefault(name, {})
            for new in instances:
                known[new.id] = max(known.get(new.id, new), new, key=lambda i: _BY_GRAVITY.index(i.state))
    return {name: list(instances.values()) for name, instances in seen.items()}


def health_for(gateway: "Runtime", caller: Caller) -> dict[str, Any]:
    tools = gateway.registry.visible_to(caller)
    backends = {tool.adapter for tool in tools if not tool.built_in and tool.adapter.sends}
    # One that is down may not have listed tools that this caller could use.
    backends.update(each for each in gateway.backends.values() if each.trouble and may_use(caller, each))
    modules: dict[str, dict[str, Any]] = {
        "registry": {"status": "stale" if gateway.reloader.faults else "ok", "tools": len(tools)},
        "ledger": {"status": "ok" if gateway.services.ledger.store.working else "down"},
        "dns": {"status": "ok", **asdict(gateway.outbound.network.resolver.figures)},
        "search": gateway.finder.health(),
        **gateway.recorder.health(),
        **gateway.events.health(),
        "backends": backend_health(backends),
    }
    if gateway.cluster.is_shared:
        modules["cluster"] = gateway.cluster.health()
    healthy = all(module["status"] == "ok" for module in modules.values())
    return {"status": "ok" if healthy else "degraded", "modules": modules}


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
