"""What one gateway tells another of its tools."""

from typing import Any

from msgspec import Struct

from ...config.settings import Positive, Text
from ...config.tool import JsonSchema
from ...core.handler import Effect
from ..importing import Operation

TOOLS_PATH = "/v1/federation/tools"
CALLS_PATH = "/v1/federation/calls"

_TRAVEL_MS = 1_000


class Export(Struct, kw_only=True, omit_defaults=True):
    name: Text
    input_schema: JsonSchema
    effect: Effect
    timeout_ms: Positive
    deadline_ms: Positive
    streams: bool = False
    defers: bool = False  # it is in the peer's ledger, and so may be left pending
    hops: int = 0  # the further gateways behind the peer
    via: list[str] = []  # the ids of those gateways and of the peer
    keys: dict[str, Any] = {}  # those of `SHARED_KEYS` that it declares

    def operation(self) -> Operation:
        """The peer makes the retries, so one attempt here lasts for all of its deadline."""
        patience_ms = min(3 * self.timeout_ms, self.deadline_ms) if self.streams else self.deadline_ms
        keys = {key: value for key, value in self.keys.items() if key in SHARED_KEYS} | {
            "input_schema": self.input_schema,
            "request": {"tool": self.name},
            "stream": self.streams,
            "timeout_ms": patience_ms + _TRAVEL_MS,
            "deadline_ms": self.deadline_ms + 2 * _TRAVEL_MS,
        }
        return Operation(self.name, self.effect, keys)


# What the tool means, and how its writes and its sensitive fields are treated. Never scopes or approval:
# each side has its own.
SHARED_KEYS = (
    *("description", "examples", "tags", "output_schema"),
    *("effect", "on_repeat", "identity_fields", "sensitive", "not_sensitive"),
)


class Exports(Struct):
    tools: list[Export]
