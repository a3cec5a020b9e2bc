"""One adapter for each type of backend. Each is imported only when a config uses it."""

from importlib import import_module

from msgspec.structs import replace

from ..cluster.cluster import Cluster
from ..config.load import Config
from ..config.settings import BackendSettings
from ..config.source import Source, SpecError
from ..core.nearest import did_you_mean
from .base import Adapter

_TYPES = {
    "a2a": ".a2a.adapter:A2aAdapter",
    "command": ".command.adapter:CommandAdapter",
    "events": ".events.adapter:EventsAdapter",
    "grpc": ".grpc.adapter:GrpcAdapter",
    "http": ".http.adapter:HttpAdapter",
    "mcp": ".mcp.adapter:McpAdapter",
    "openapi": ".openapi.adapter:OpenApiAdapter",
    "python": ".python.adapter:PythonAdapter",
    "reach": ".reach.adapter:ReachAdapter",
    "soap": ".soap.adapter:SoapAdapter",
    "sql": ".sql.adapter:SqlAdapter",
    "xmlrpc": ".xmlrpc.adapter:XmlRpcAdapter",
}


def create_adapter(name: str, source: Source, config: Config) -> Adapter | None:
    """None if the backend is too faulty to build; the faults are then on the report."""
    with source.catching():
        adapter = _of_type(name, source.at("type").value)
        settings = source.parse(adapter.settings_type)
        return adapter(name, _for_this_worker(settings, config), source, config) if settings else None
    return None


def _of_type(name: str, kind: object) -> type[Adapter]:
    if isinstance(kind, str) and kind in _TYPES:
        module, _, attribute = _TYPES[kind].partition(":")
        try:
            adapter: type[Adapter] = getattr(import_module(module, __name__), attribute)
        except ModuleNotFoundError as error:
            message = f"This type needs the module {error.name}. Install the extra `{kind}`."
            raise SpecError(message, "type") from None
        return adapter
    from .plugins import added_types, load_added  # it reads every package's metadata

    added = added_types()
    if not isinstance(kind, str):
        problem = f"The backend {name!r} needs a `type`."
    elif kind in added:
        return load_added(kind)
    else:
        problem = f"Unknown backend type {kind!r}."
    raise SpecError(problem + did_you_mean(str(kind), [*_TYPES, *sorted(added)]), "type")


def _for_this_worker(settings: BackendSettings, config: Config) -> BackendSettings:
    """Each worker has its share of a backend's slots, so that together they keep the limit."""
    if settings.max_concurrency < (workers := config.settings.server.workers):
        raise SpecError(
            f"It is too few for {workers} workers to share. Raise it, or lower server.workers.",
            "max_concurrency",
        )
    workers = Cluster.of(config).workers
    return replace(
        settings,
        max_concurrency=settings.max_concurrency // workers,
        max_streams=max(settings.max_streams // workers, 1),
        max_queue=-(-settings.max_queue // workers),
    )
