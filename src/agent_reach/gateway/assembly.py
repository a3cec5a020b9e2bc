"""Makes the services that the stages share, and that outlive a reload."""

from collections.abc import Awaitable, Callable

from ..access.budgets import Budgets
from ..access.callers import Callers
from ..audit.log import AuditLog
from ..cluster.cluster import Cluster
from ..config.load import Config
from ..core.handler import Handler
from ..core.request import InvocationRequest
from ..core.response import InvocationResponse
from ..credentials.outbound import Outbound
from ..ledger.announce import Announcer
from ..ledger.keeper import Keeper
from ..ledger.ledger import Ledger
from ..ledger.sealing import Sealer
from ..ledger.store import open_ledger
from ..pipeline import settling
from ..pipeline.enrolment import Enrolment
from ..pipeline.stage import Services
from ..registry.registry import Registry
from ..registry.tool import Tool
from ..results.cache import ReadCache
from ..results.sessions import Sessions
from ..results.store import ResultStore
from ..telemetry.recorder import Recorder
from ..telemetry.records import Records
from ..work.queue import WorkQueue
from ..work.table import WorkTable


def assemble(
    config: Config,
    registry: Callable[[], Registry],
    invoke: Handler,
    invoke_tool: Callable[[Tool, InvocationRequest], Awaitable[InvocationResponse]],
    status_of: Callable[[str], Awaitable[str | None]],
) -> Services:
    """It does no I/O. The functions are not called until the gateway is open."""
    settings, store = config.settings, config.store
    sealer, cluster = Sealer(Outbound.of(config).sealed), Cluster.of(config)
    ledger = Ledger(open_ledger(store, settings.ledger), settings.ledger, store.now)
    recorder = Recorder(config, lambda name: registry().find(name))
    ledger.listeners.append(recorder.row_changed)
    work = WorkQueue(WorkTable(store), ledger, sealer)
    services: Services = Services(
        registry=registry,
        invoke=invoke,
        invoke_tool=invoke_tool,
        limits=settings.limits,
        callers=Callers(config),
        budgets=Budgets(store),
        audit=AuditLog(store),
        ledger=ledger,
        keeper=Keeper(ledger, lambda row: settling.look_up(services, row)),
        sealer=sealer,
        announcer=Announcer(config),
        work=work,
        enrolment=Enrolment(work, settings.jobs),
        cluster=cluster,
        cache=ReadCache(cluster),
        results=ResultStore(settings.results, cluster),
        sessions=Sessions(settings.sessions, cluster.board),
        recorder=recorder,
        records=Records(recorder, settings, status_of),
    )
    return services
