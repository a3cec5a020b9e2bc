"""An item of work as it is stored."""

from msgspec import Struct

NEVER = 1e18


class WorkRow(Struct, kw_only=True, gc=False):
    key: str  # the kind, a space and the id
    kind: str
    lane: str  # the kind, a space and the lane's name
    created: float
    home: str = ""  # the process that added it
    woken: float = NEVER  # when it was asked to run again. It survives the run that was under way.
    note: str = ""

    epoch: int  # each claim raises it, and only the holder of the present one can write
    owner: str = ""
    due: float  # when it may be claimed. While it is held, that is the end of the lease.
    status: str = ""
    attempts: int = 0
    awaits: str = ""  # a call in the ledger
    updated: float
    expires: float = NEVER  # set once it has finished
    state: bytes
