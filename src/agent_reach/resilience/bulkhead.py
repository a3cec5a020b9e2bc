"""Bounds the calls in flight to one instance, and the queue behind them."""

import asyncio
from collections import OrderedDict


class Bulkhead:
    def __init__(self, slots: int, max_queue: int) -> None:
        self._free = slots
        self._max_queue = max_queue
        self._queue: OrderedDict[asyncio.Future[None], None] = OrderedDict()

    def try_enter(self) -> bool:
        if not self._free:
            return False
        self._free -= 1
        return True

    async def queue(self, seconds: float) -> bool:
        """Waits for a slot. False if the queue is full or the time runs out."""
        if len(self._queue) >= self._max_queue:
            return False
        turn = asyncio.get_running_loop().create_future()
        self._queue[turn] = None
        try:
            async with asyncio.timeout(seconds):
                await turn
        except (TimeoutError, asyncio.CancelledError) as error:
            self._queue.pop(turn, None)
            if not turn.cancelled():  # the slot arrived in the same instant
                self.leave()
            if isinstance(error, TimeoutError):
                return False
            raise
        return True

    def leave(self) -> None:
        while self._queue:
            turn, _ = self._queue.popitem(last=False)
            if not turn.done():
                turn.set_result(None)
                return
        self._free += 1
