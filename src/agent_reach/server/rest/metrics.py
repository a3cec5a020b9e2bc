"""/metrics. Whichever worker takes the scrape answers for all of them."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from msgspec import msgpack

from ...core.caller import LOCAL
from ...core.calls import declined
from ...core.version import __version__
from ...gateway import Gateway
from ...store.database import StoreUnavailable
from ...telemetry.figures import Figures
from ...telemetry.prometheus import CONTENT_TYPE, Sample, exposition, samples
from ...telemetry.stats import counted
from ..exchange import Exchange, Reply
from ..routes import Route

SCOPE = "metrics:read"

_LEDGER_WAIT_S = 1


class MetricsRoutes:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._started = gateway, time.time()
        gateway.cluster.on("metrics", self._own_samples)
        self.routes = [
            Route("GET", "/metrics", "caller or operator", self._scrape, "Prometheus metrics.", reply=str)
        ]

    async def _scrape(self, exchange: Exchange) -> Reply:
        gateway = self._gateway
        if not exchange.is_operator and not exchange.caller.holds(SCOPE):
            raise declined("forbidden", f"Metrics need the scope {SCOPE!r}, or the operator's key.")
        if not gateway.config.settings.metrics.enabled:
            raise declined("not_found", "Metrics are off. Set metrics.enabled to true.")
        workers, of_all = await asyncio.gather(gateway.cluster.ask_workers("metrics"), self._shared_samples())
        # In a sum, a worker that restarts or is slow to answer would look like a reset of every counter.
        apart = (
            (family, suffix, labels | {"worker": worker} if gateway.cluster.workers > 1 else labels, value)
            for worker, found in workers.items()
            for family, suffix, labels, value in found or ()
        )
        text = await asyncio.to_thread(lambda: exposition([*apart, *of_all]))
        return Reply(200, text, content_type=CONTENT_TYPE)

    async def _own_samples(self, _: None) -> list[Sample]:
        journal = self._gateway.recorder.journal
        journal.count()
        state, copy = list(self._state(journal.since_start)), msgpack.encode(journal.since_start)
        return await asyncio.to_thread(lambda: [*state, *samples(msgpack.decode(copy, type=Figures))])

    def _state(self, figures: Figures) -> Iterator[Sample]:
        gateway = self._gateway
        modules, trips = gateway.health(LOCAL)["modules"], dict(counted(figures, "trips"))
        for name, backend in modules.pop("backends")["each"].items():
            yield "backend_up", "", {"backend": name}, int(backend["status"] != "down")
            yield "breaker_trips_total", "", {"backend": name}, trips.get(name, 0)
            for state, count in Counter(backend["instances"]).items():
                yield "backend_instances", "", {"backend": name, "state": state}, count
        for name, module in modules.items():
            yield "module_up", "", {"module": name}, int(module["status"] == "ok")
        for name in ("requests", "lookups", "failures", "backup_answers"):
            yield f"dns_{name}_total", "", {}, modules["dns"][name]
        yield "dns_lookup_seconds_total", "", {}, modules["dns"]["total_ms"] / 1000
        yield "tools", "", {}, sum(not tool.built_in for tool in gateway.registry.tools)
        yield "start_time_seconds", "", {}, self._started
        yield "cpu_seconds_total", "", {}, time.process_time()

    async def _shared_samples(self) -> list[Sample]:
        """A ledger that is down must not take the metrics with it."""
        found: list[Sample] = [("build_info", "", {"version": __version__}, 1)]
        with suppress(StoreUnavailable, TimeoutError):
            async with asyncio.timeout(_LEDGER_WAIT_S):
                waiting = await self._gateway.calls.count_waiting()
            found += [("calls_awaiting_review", "", {"status": status}, n) for status, n in waiting.items()]
        return found
