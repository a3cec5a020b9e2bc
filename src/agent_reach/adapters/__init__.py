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
    "command": ".command.adapter:CommandAdapter",
    "grpc": ".grpc.adapter:GrpcAdapter",
    "http": ".http.adapter:HttpAdapter",
    "mcp": ".mcp.adapter:McpAdapter",
    "openapi": ".openapi.adapter:OpenApiAdapter",
    "python": ".python.adapter:PythonAdapter",
    "sql": ".sql.adapter:SqlAdapter",
}
_RESERVED_TYPES = {
    "a2a",
    "events",
    "reach",
    "soap",
    "xmlrpc",
}


def create_adapter(name: str, source: Source, config: Config) -> Adapter | None:
    """None if the backend is too faulty to build; the faults are then on the report."""
    kind = source.at("type").value
    if not isinstance(kind, str) or kind not in _TYPES:
        if not isinstance(kind, str):
            problem = f"The backend {name!r} needs a `type`."
        elif kind in _RESERVED_TYPES:
            problem = f"Backends of type {kind!r} are not supported by this version."
        else:
            problem = f"Unknown backend type {kind!r}."
        source.at("type").fault(problem + did_you_mean(str(kind), _TYPES))
        return None
    module, _, attribute = _TYPES[kind].partition(":")
    try:
        adapter: type[Adapter] = getattr(import_module(module, __name__), attribute)
    except ModuleNotFoundError as error:
        source.at("type").fault(f"This type needs the module {error.name}. Install the extra `{kind}`.")
        return None
    settings = source.parse(adapter.settings_type)
    with source.catching():
        return adapter(name, _for_this_worker(settings, config), source, config) if settings else None
    return None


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
        max_queue=-(-settings.max_queue // workers),
    )
