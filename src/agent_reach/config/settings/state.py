"""Where the gateway keeps things, and for how long."""

from typing import Annotated

from msgspec import Meta

from .section import Count, Positive, Section, Text


class StoreSettings(Section, kw_only=True):
    database: Text | None = None
    """An `env:` or `file:` reference to a PostgreSQL URL. It needs the extra `postgres`."""
    redis: Text | None = None
    """An `env:` or `file:` reference to a Redis or Valkey URL. It needs the extra `redis`."""


class ResultSettings(Section, kw_only=True):
    max_tokens: Annotated[int, Meta(ge=100)] = 10_000
    """The budget for a result that a model reads, at four bytes a token. Binary results don't count."""
    ttl_ms: Positive = 900_000
    """How long the handle to the rest of a large result lasts."""
    stored_bytes: Positive = 256 * 2**20
    """Memory for those results. The oldest make room."""
    cache_bytes: Positive = 64 * 2**20
    """Memory for cached reads."""


class SessionSettings(Section, kw_only=True):
    ttl_ms: Positive = 1_800_000
    """How long a session lasts after its last call."""
    stored_bytes: Positive = 64 * 2**20
    """Memory for all sessions."""


class LedgerSettings(Section, kw_only=True):
    retention_ms: Positive = 86_400_000
    """How long a row, and so its key, lasts after its last change. An unknown call of a declared write lasts
    until it is settled."""
    twin_window_ms: Positive = 600_000
    """How long an equal call without a key counts as a twin."""
    late_answer_ms: Count = 60_000
    """How long the gateway listens on for a write's answer after its timeout."""
    approval_ms: Positive = 86_400_000
    """How long a call is held for approval before it is denied."""
    lease_ms: Annotated[int, Meta(ge=500, le=600_000)] = 10_000
    """On PostgreSQL: how long a silent node counts as alive."""
