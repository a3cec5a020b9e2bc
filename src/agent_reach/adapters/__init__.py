"""One adapter for each type of backend. Each is imported only when a config uses it."""

from importlib import import_module

from ..config.load import Config
from ..config.source import Source
from ..core.nearest import did_you_mean
from .base import Adapter

_TYPES = {
    "http": ".http.adapter:HttpAdapter",
    "mcp": ".mcp.adapter:McpAdapter",
    "openapi": ".openapi.adapter:OpenApiAdapter",
}
_RESERVED_TYPES = {
    "a2a",
    "command",
    "events",
    "grpc",
    "python",
    "reach",
    "soap",
    "sql",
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
    adapter: type[Adapter] = getattr(import_module(module, __name__), attribute)
    settings = source.parse(adapter.settings_type)
    with source.catching():
        return adapter(name, settings, source, config) if settings else None
    return None
