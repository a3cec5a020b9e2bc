"""Policies, which choose a target for an action, and rules, which no choice can override."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from .settings import Positive, Section, Text
from .tool import Substitute

LOCAL_CACHE = "local_cache"
MANUAL_REVIEW = "manual_review"


class ReachPolicy(Section, kw_only=True):
    name: Text
    """Names it in answers and records."""
    match: dict[str, Any] = field(default_factory=dict)
    """`action_type`, `caller` and `params.NAME` must all fit. A list is a choice, and `*` stands for any
    text. A parameter that is matched is sent on only if the target's schema lists it."""
    target: Text
    """A tool; a backend, meaning its tool `BACKEND.ACTION_TYPE`; `local_cache`; or `manual_review`."""
    fallback: list[Text | Substitute] = field(default_factory=list)
    """Further targets, as in a tool's `fallback`."""
    weight: Annotated[float, Meta(gt=0, le=1e9)] = 1
    """Its share among the policies that match."""
    timeout_ms: Positive | None = None
    """The deadline for each target."""
    idempotent: bool = False
    """Vouches for targets whose effect is undeclared. Against a declared `write`, it fails the load."""
    prefer: Literal["cheapest"] | None = None
    """Among the policies that match, tries the lowest `cost` first, if nine in ten of its calls succeed. One
    call in twenty is still drawn by weight."""
    cache_ttl_ms: Positive = 60_000
    """How long `local_cache` keeps an answer."""
    on_failure: Literal["compensate"] | None = None
    """A failed action undoes the calls with its `correlation_id`. See docs/flows.md#an-agents-own-chain."""


class RuleSpec(Section, kw_only=True):
    name: Text
    """Names it in refusals."""
    match: dict[str, Any] = field(default_factory=dict)
    """The calls that it binds: as in a policy, and `effect`, which is the target's `read` or `write`."""
    only: list[Text] | None = None
    """The only tools that may serve them, by name, `backend:NAME` or `tag:TAG`."""
    never: list[Text] = field(default_factory=list)
    """Tools that may not, written in the same way."""
