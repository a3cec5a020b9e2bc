"""What a stage is, and what stages share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ..access.callers import Callers
from ..audit.log import AuditLog
from ..config.settings import Limits
from ..core.handler import Handler
from ..ledger.announce import Announcer
from ..ledger.keeper import Keeper
from ..ledger.ledger import Ledger
from ..registry.registry import Registry
from ..results.store import ResultStore

# Above this much JSON, work that walks a value in Python leaves the event loop.
LARGE_BYTES = 64 * 1024


@dataclass(frozen=True)
class Services:
    limits: Limits
    callers: Callers
    results: ResultStore
    ledger: Ledger
    keeper: Keeper
    announcer: Announcer
    audit: AuditLog
    registry: Callable[[], Registry]  # as it is now
    invoke: Handler  # the entrance to any tool's path


class Stage(NamedTuple):
    name: str
    description: str  # what it does for this tool, for `explain`
    wrap: Callable[[Handler], Handler]
