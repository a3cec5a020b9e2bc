"""A gateway that lets AI agents call tools safely and get truthful results."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .core.version import __version__

if TYPE_CHECKING:
    from .agent import ReachAgent
    from .bus import EventBus
    from .client import AsyncClient, Client, Heartbeat
    from .config.policy import ReachPolicy
    from .config.source import ConfigError
    from .core.action import ActionSpec
    from .core.chunks import InvocationChunk
    from .core.functions import Refused, tool
    from .core.request import InvocationRequest
    from .core.response import CallFailed, InvocationResponse
    from .gateway import Gateway
    from .intent.parser import IntentParser
    from .intent.parsing import parse_tool_calls
    from .intent.router import IntentRouter
    from .local import LocalToolRegistry

__all__ = [
    "ActionSpec",
    "AsyncClient",
    "CallFailed",
    "Client",
    "ConfigError",
    "EventBus",
    "Gateway",
    "Heartbeat",
    "IntentParser",
    "IntentRouter",
    "InvocationChunk",
    "InvocationRequest",
    "InvocationResponse",
    "LocalToolRegistry",
    "ReachAgent",
    "ReachPolicy",
    "Refused",
    "__version__",
    "parse_tool_calls",
    "tool",
]

# Loaded on first use, so that a client or `--help` doesn't pay for the gateway.
_HOMES = {
    "ActionSpec": ".core.action",
    "AsyncClient": ".client",
    "CallFailed": ".core.response",
    "Client": ".client",
    "ConfigError": ".config.source",
    "EventBus": ".bus",
    "Gateway": ".gateway",
    "Heartbeat": ".client",
    "IntentParser": ".intent.parser",
    "IntentRouter": ".intent.router",
    "InvocationChunk": ".core.chunks",
    "InvocationRequest": ".core.request",
    "InvocationResponse": ".core.response",
    "LocalToolRegistry": ".local",
    "ReachPolicy": ".config.policy",
    "ReachAgent": ".agent",
    "Refused": ".core.functions",
    "tool": ".core.functions",
    "parse_tool_calls": ".intent.parsing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
