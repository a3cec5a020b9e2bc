"""What an operator may ask about calls, or decide on them."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from ..core.options import Label
from ..ledger.row import State

STATES: dict[str, tuple[State, ...]] = {
    "pending": ("held", "queued", "working"),
    "unknown": ("unknown",),
    "review": ("held", "unknown"),
    "running": ("claimed", "sent"),
    "succeeded": ("succeeded",),
    "failed": ("failed", "released"),
}


class Decision(Struct, kw_only=True, forbid_unknown_fields=True):
    by: Label = "an operator"
    note: Annotated[str, Meta(max_length=2000)] = ""

    def says(self, verb: str) -> str:
        return f"{self.by} {verb} it" + (f" ({self.note})" if self.note else "")


class Resolution(Decision, kw_only=True):
    outcome: Literal["applied", "not_applied"]
    data: Any = None


class CallQuery(Struct, kw_only=True, forbid_unknown_fields=True):
    status: Literal["pending", "unknown", "review", "running", "succeeded", "failed"] | None = None
    tool: str | None = None
    before: str | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 50
