"""What each caller has spent in its present period. It is stored, so a restart refills nothing."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from ..config.settings import Budget
from ..store.store import Store

# Never edit a migration that has been released: add one.
MIGRATIONS = [
    ["CREATE TABLE spending (caller TEXT PRIMARY KEY, period_end REAL NOT NULL, spent INTEGER NOT NULL)"],
]
_PARTS = 10**9  # of a unit: whole numbers add up exactly
_SPEND = """INSERT INTO spending VALUES (?1, ?2, ?3) ON CONFLICT (caller) DO UPDATE SET
    period_end = CASE WHEN spending.period_end <= ?4 THEN ?2 ELSE spending.period_end END,
    spent = CASE WHEN spending.period_end <= ?4 THEN ?3 ELSE spending.spent + ?3 END
    WHERE spending.period_end <= ?4 OR spending.spent + ?3 <= ?5 RETURNING period_end"""
_TAKE_BACK = """UPDATE spending SET spent = CASE WHEN spent > ?3 THEN spent - ?3 ELSE 0 END
    WHERE caller = ?1 AND period_end = ?2"""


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
    def __init__(self, store: Store) -> None:
        self._database = store.database("budgets", MIGRATIONS, serial=False)
        self._now = store.now

    async def charge(self, caller: str, budget: Budget, cost: float) -> Charge | None:
        """None if the budget doesn't cover it. Raises `StoreUnavailable`."""
        charge = Charge(caller, period_end(budget.period, self._now()), round(cost * _PARTS))
        limit = round(budget.amount * _PARTS)
        if charge.parts > limit:
            return None
        values = (*charge, self._now(), limit)
        stored = await self._database.write(lambda connection: connection.execute(_SPEND, values).fetchall())
        return charge._replace(period_end=stored[0][0]) if stored else None

    async def refund(self, charge: Charge) -> None:
        await self._database.write(lambda connection: connection.execute(_TAKE_BACK, charge).rowcount)

    async def close(self) -> None:
        await self._database.close()
