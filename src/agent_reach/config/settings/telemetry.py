"""Records, metrics, traces and logs."""

from typing import Annotated, Literal

from msgspec import Meta, field

from .section import Positive, Section, Text


class RecordSettings(Section, kw_only=True):
    enabled: bool = True
    """Whether each call leaves a record."""
    retention_ms: Positive = 7 * 86_400_000
    """How long records are kept. Figures stay for 90 days."""
    stored_bytes: Annotated[int, Meta(ge=2**16, le=2**50)] = 2**30
    """The most that records take, after compression. Past it, the oldest go."""
    payloads: bool = True
    """Whether arguments, results, messages and intents are kept."""
    payload_bytes: Annotated[int, Meta(ge=256, le=2**16)] = 4096
    """A larger value is kept as the start of its JSON, ending in `…`."""


class MetricsSettings(Section, kw_only=True):
    enabled: bool = True
    """Whether there are figures, insights and `/metrics`."""
    interval_s: Annotated[float, Meta(ge=0.1, le=3600)] = 30
    """How often a process adds its figures to the stored ones. The process that is asked adds its own at
    once."""


class TraceSettings(Section, kw_only=True):
    url: Text
    """An OTLP/HTTP receiver. With no path, `/v1/traces` is added."""
    protocol: Literal["http/json", "http/protobuf"] = "http/json"
    """`http/protobuf` needs the extra `otlp`, and costs more. There is no OTLP over gRPC."""
    headers: dict[str, Text] = field(default_factory=dict)
    """Headers for the receiver. Each value is a secret reference."""
    service_name: Text = "agent-reach"
    """The spans' `service.name`."""
    sample: Annotated[float, Meta(ge=0, le=1)] = 1
    """The share of new traces that is kept. For a caller's trace, its own flag decides."""


class LogSettings(Section, kw_only=True):
    format: Literal["text", "json"] = "text"
    """`json` is one object a line, with `time`, `level`, `logger`, `message` and any `exception`."""
    level: Literal["debug", "info", "warning", "error"] = "warning"
    """The least severe messages that are logged. A reload is noted at any level but `error`."""
    calls: bool = False
    """A line for each call, with its ids, caller, user, tool, outcome and time. It goes to
    `agent_reach.calls` at the level `info`, with those in the log record's `fields`."""
