"""A thread that runs jobs in order. An executor's locks would cost as much as a small commit."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Worker:
    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None] | None = None

    @property
    def started(self) -> bool:
        return self._jobs is not None

    def run(self, job: Callable[[], T]) -> asyncio.Future[T]:
        if self._jobs is None:
            self._jobs = SimpleQueue()
            threading.Thread(target=_work, args=(self._jobs,), name=self._name, daemon=True).start()
        future = asyncio.get_running_loop().create_future()
        self._jobs.put((job, future))
        return future

    def stop(self) -> None:
        """The thread ends after the jobs that it has. A later job starts another."""
        if self._jobs:
            self._jobs.put(None)
            self._jobs = None


def _work(jobs: SimpleQueue[Any]) -> None:
    for job, future in iter(jobs.get, None):
        try:
            outcome = (future.set_result, job())
        except Exception as error:
            outcome = (future.set_exception, error)
        with suppress(RuntimeError):  # the loop has closed
            future.get_loop().call_soon_threadsafe(_deliver, future, *outcome)


def _deliver(future: asyncio.Future[Any], settle: Callable[[Any], None], value: Any) -> None:
    if not future.done():
        settle(value)
