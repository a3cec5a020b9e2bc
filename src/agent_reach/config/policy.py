"""Policies, which choose a target for an action, and rules, which no choice can override."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from .settings import Positive, Section, Text
from .tool import Substitute

LOCAL_CACHE = "local_cache"
MANUAL_REVIEW = "manual_review"


class ReachPolicy(Section, kw_only=True):
    name: Text
    match: dict[str, Any] = field(default_factory=dict)
    target: Text
    fallback: list[Text | Substitute] = field(default_factory=list)
    weight: Annotated[float, Meta(gt=0, le=1e9)] = 1
    timeout_ms: Positive | None = None
    idempotent: bool = False
    prefer: Literal["cheapest"] | None = None
    cache_ttl_ms: Positive = 60_000
    on_failure: Literal["compensate"] | None = None


class RuleSpec(Section, kw_only=True):
    name: Text
    match: dict[str, Any] = field(default_factory=dict)
    only: list[Text] | None = None
    never: list[Text] = field(default_factory=list)
