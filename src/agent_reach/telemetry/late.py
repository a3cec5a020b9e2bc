"""Counts an outcome that the ledger learns after the caller was answered, in place of that answer."""

from collections import Counter

from ..ledger import answers
from ..ledger.ledger import STOPPED
from ..ledger.origin import origin_of
from ..ledger.row import RUNNING, WAITING, Row
from .figures import Figures, outcome_of
from .rollups import SessionCounts, Unsaved


def is_late(before: Row, after: Row) -> bool:
    """Every write's last step comes through here."""
    if before.state == after.state:
        return False
    return _standing(before) != _standing(after) if before.is_awaited else _was_orphaned(before, after)


def correction(before: Row, after: Row, tool: str) -> Unsaved:
    """It belongs to the minute in which the call was counted, so that any window has both or neither."""
    answer, origin = answers.current(after), origin_of(after)
    was = _standing(before) if before.is_awaited else None
    code = answer.error.code if answer.error else None
    if was == "unknown" and answer.error and answer.error.layer != "dispatch":
        code = "backend_error"  # it has been counted as routed, and a counter can't go back
    change = {outcome_of(answer.status, code): 1} | ({was: -1} if was else {})
    figures, is_agents = Figures(), not origin.parent_id
    sessions: SessionCounts = Counter()
    figures.amend(change, tool, (after.caller, origin.model) if is_agents else None)
    if is_agents and origin.session_id:
        sessions[after.caller, origin.session_id, answer.status] += 1
        if was:
            sessions[after.caller, origin.session_id, was] -= 1
    counted = next((at for at, state in _states(after) if state in WAITING), after.updated)
    return Unsaved({int(counted) // 60 * 60: figures}, sessions)


def _standing(row: Row) -> str:
    """As the figures have it. Doubt lasts until the end, even if a backend takes the call up meanwhile."""
    if row.has_ended:
        return "ended"
    in_doubt = row.state == "linked" and answers.current(row).status == "unknown"
    return "unknown" if in_doubt or any(state == "unknown" for _, state in _states(row)) else "pending"


def _was_orphaned(before: Row, after: Row) -> bool:
    """Its process died before it could answer, and so counted nothing."""
    return not after.owner and before.state in RUNNING and after.timeline()[-1][1].endswith(STOPPED)


def _states(row: Row) -> list[tuple[float, str]]:
    return [(at, what.partition(":")[0]) for at, what in row.timeline()]
