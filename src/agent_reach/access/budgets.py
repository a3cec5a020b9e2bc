"""What each caller has spent in its present period. It is stored, so a restart refills nothing."""

import sqlite3
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from ..config.settings import Budget
from ..store.database import Database

# Never edit a migration that has been released: add one.
MIGRATIONS = [
    ["CREATE TABLE spending (caller TEXT PRIMARY KEY, period_end REAL NOT NULL, spent INTEGER NOT NULL)"],
]
_PARTS = 10**9  # of a unit: whole numbers add up exactly


class Charge(NamedTuple):
    caller: str
    period_end: float
    parts: int


def period_end(period: str, now: float) -> float:
    """Periods follow the UTC calendar."""
    start = datetime.fromtimestamp(now, UTC).replace(minute=0, second=0, microsecond=0)
    if period == "hour":
        return (start + timedelta(hours=1)).timestamp()
    day = start.replace(hour=0)
    if period == "month":
        return (day.replace(day=1) + timedelta(days=32)).replace(day=1).timestamp()
    return (day + timedelta(days=7 - day.weekday() if period == "week" else 1)).timestamp()


class Budgets:
    def __init__(self, state_dir: Path) -> None:
        self._database = Database(state_dir / "budgets.db", MIGRATIONS)

    async def charge(self, caller: str, budget: Budget, cost: float) -> Charge | None:
        """None if the budget doesn't cover it. Raises `StoreUnavailable`."""
        charge = Charge(caller, period_end(budget.period, time.time()), round(cost * _PARTS))

        def spend(connection: sqlite3.Connection) -> bool:
            connection.execute(
                "DELETE FROM spending WHERE caller = ? AND period_end <= ?", (caller, time.time())
            )
            connection.execute("INSERT OR IGNORE INTO spending VALUES (?, ?, 0)", charge[:2])
            add = "UPDATE spending SET spent = spent + ?1 WHERE caller = ?2 AND spent + ?1 <= ?3"
            return (
                connection.execute(add, (charge.parts, caller, round(budget.amount * _PARTS))).rowcount == 1
            )

        return charge if await self._database.write(spend) else None

    async def refund(self, charge: Charge) -> None:
        take_back = "UPDATE spending SET spent = max(spent - ?3, 0) WHERE caller = ?1 AND period_end = ?2"
        await self._database.write(lambda connection: connection.execute(take_back, charge).rowcount)

    async def close(self) -> None:
        await self._database.close()
