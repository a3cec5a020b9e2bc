"""The tools that the gateway itself serves."""

from collections.abc import Callable

from ..adapters.base import Adapter, Binding, Sender
from ..config.load import Config
from ..config.settings import BackendSettings
from ..config.tool import ToolSpec
from ..core.handler import Handler
from ..registry.registry import Registry
from ..registry.tool import Tool
from ..results.store import ResultStore
from ..search import mode
from ..search.finder import Finder
from . import call_tool, cancel_call, describe_tool, get_call, retrieve, search_tools


class _Builtin(Adapter):
    def __init__(self, config: Config, handler: Handler) -> None:
        super().__init__("the gateway", BackendSettings(type="builtin"), config.source, config)
        self._handler = handler

    def bind(self, tool: Binding) -> Sender:
        return Sender("answered by the gateway", self._handler)


def builtin_tools(
    config: Config,
    results: ResultStore,
    own_call: get_call.OwnCall,
    wait: get_call.Wait,
    cancel: get_call.OwnCall,
    finder: Finder,
    registry: Callable[[], Registry],
) -> list[Tool]:
    served: list[tuple[ToolSpec, Handler]] = [
        (retrieve.SPEC, retrieve.handler(results)),
        (get_call.SPEC, get_call.handler(own_call, wait)),
        (cancel_call.SPEC, get_call.handler(cancel, wait)),
        (search_tools.SPEC, search_tools.handler(finder)),
        (describe_tool.SPEC, describe_tool.handler(registry)),
        (call_tool.SPEC, call_tool.handler),
    ]
    tools = [Tool(spec, config.source, _Builtin(config, handler), built_in=True) for spec, handler in served]
    for tool in tools:
        tool.unlisted = tool.name in mode.TOOLS
        tool.for_jobs = tool.spec is cancel_call.SPEC
    return tools
