"""The tools that the gateway itself serves."""

from ..adapters.base import Adapter, Binding, Sender
from ..config.load import Config
from ..config.settings import BackendSettings
from ..config.tool import ToolSpec
from ..core.handler import Handler
from ..registry.tool import Tool
from ..results.store import ResultStore
from . import get_call, retrieve


class _Builtin(Adapter):
    def __init__(self, config: Config, handler: Handler) -> None:
        super().__init__("the gateway", BackendSettings(type="builtin"), config.source, config)
        self._handler = handler

    def bind(self, tool: Binding) -> Sender:
        return Sender("answered by the gateway", self._handler)


def builtin_tools(config: Config, results: ResultStore, own_call: get_call.OwnCall) -> list[Tool]:
    served: list[tuple[ToolSpec, Handler]] = [
        (retrieve.SPEC, retrieve.handler(results)),
        (get_call.SPEC, get_call.handler(own_call)),
    ]
    return [Tool(spec, config.source, _Builtin(config, handler), built_in=True) for spec, handler in served]
