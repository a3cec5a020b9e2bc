"""What all types of backend share. Each adapter adds its own keys."""

from typing import Annotated, Literal

from msgspec import Meta, field

from .section import Count, Positive, Section, Text


class BreakerSettings(Section, kw_only=True):
    failure_ratio: Annotated[float, Meta(gt=0, le=1)] = 0.5
    """It opens when more than this share of the calls in the window have failed."""
    min_calls: Positive = 10
    """It stays closed while the window has fewer calls."""
    window_ms: Positive = 60_000
    """How far back calls count."""
    open_ms: Positive = 5_000
    """Its first rest. The rest doubles each time that the trial call fails."""
    max_open_ms: Positive = 60_000
    """Its longest rest."""


class BackendSettings(Section, kw_only=True):
    """The keys that every type of backend has."""

    type: Text
    """What kind of backend this is."""
    balance: Literal["round_robin", "affinity"] = "round_robin"
    """How an instance is chosen. With `affinity`, a tool and a `session_id` keep theirs."""
    max_concurrency: Positive = 100
    """Calls in flight to each instance."""
    max_streams: Positive = 2_000
    """Open streams for each instance. They take none of the slots of `max_concurrency`."""
    max_queue: Count = 1_000
    """Calls that may wait for a slot. Further ones get `overloaded`."""
    breaker: BreakerSettings = field(default_factory=BreakerSettings)
    """The circuit breaker of each instance. See docs/call-path.md#time-retries-and-load."""
