"""Runs the flow `f` over and over, each time in a process that SIGKILL ends one boundary later.

A boundary is the moment before or after anything is stored. Each order is printed once its process has died.
Usage: doomed.py CONFIG ORDER
"""

import asyncio
import os
import signal
import sys
from itertools import count

import cryptography.hazmat.primitives.ciphers.aead  # noqa: F401  (once, and not in every process)

from agent_reach import Gateway


async def run(order, boundary):
    passed = count(1)

    def cross():
        if next(passed) == boundary:
            os.kill(os.getpid(), signal.SIGKILL)

    def dying(store):
        async def write(row):
            cross()
            stored = await store(row)
            cross()
            return stored

        return write

    async with gateway:
        ledger, work = gateway.services.ledger.store, gateway.services.work.table
        ledger.insert, ledger.swap = dying(ledger.insert), dying(ledger.swap)
        work.insert, work.save = dying(work.insert), dying(work.save)
        answer = await gateway.call("f", {"order": order}, idempotency_key=order)
        if answer.status == "pending":  # a job
            await gateway.wait(answer.call_id)


Gateway.from_config(sys.argv[1])  # so that the forks find everything imported
for boundary in count(1):
    order = f"{sys.argv[2]} {boundary}"
    if not (child := os.fork()):
        gateway = Gateway.from_config(sys.argv[1])
        asyncio.run(run(order, boundary))
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status != -signal.SIGKILL:
        sys.exit(status)
    print(order, flush=True)
