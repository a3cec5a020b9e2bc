"""`agent-reach`, killed by SIGKILL just before or just after the ledger stores a given state.

Usage: dying.py before|after STATE[:TOOL] ARGUMENT...
"""

import os
import signal
import sys

from agent_reach.cli import main
from agent_reach.ledger.postgres import PostgresLedger
from agent_reach.ledger.sqlite import SqliteLedger

moment, state = sys.argv[1:3]


def dying(store):
    async def write(self, row):
        named = state in (row.state, f"{row.state}:{row.tool}")
        if named and moment == "before":
            os.kill(os.getpid(), signal.SIGKILL)
        stored = await store(self, row)
        if named and moment == "after":
            os.kill(os.getpid(), signal.SIGKILL)
        return stored

    return write


for ledger in (SqliteLedger, PostgresLedger):
    ledger.insert, ledger.swap = dying(ledger.insert), dying(ledger.swap)
main(sys.argv[3:])
