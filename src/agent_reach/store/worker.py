"""A thread that runs jobs in order. An executor's locks would cost as much as a small commit."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from ..core.waiting import start_thread

T = TypeVar("T")


class Worker:
    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None] | None = None

    @property
    def started(self) -> bool:
        return self._jobs is not None

    def run(self, job: Callable[[], T]) -> asyncio.Future[T]:
        future = asyncio.get_running_loop().create_future()
        if self._jobs is None and start_thread(partial(_work, jobs := SimpleQueue[Any]()), self._name):
            self._jobs = jobs
        if self._jobs:
            self._jobs.put((job, future))
        else:
            _do(job, future)
        return future

    def stop(self) -> None:
        """The thread ends after the jobs that it has. A later job starts another."""
        if self._jobs:
            self._jobs.put(None)
            self._jobs = None


def _work(jobs: SimpleQueue[Any]) -> None:
    for job, future in iter(jobs.get, None):
        _do(job, future)


def _do(job: Callable[[], Any], future: asyncio.Future[Any]) -> None:
    try:
        outcome = (future.set_result, job())
    except Exception as error:
        outcome = (future.set_exception, error)
    with suppress(RuntimeError):  # the loop has closed
        future.get_loop().call_soon_threadsafe(_deliver, future, *outcome)


def _deliver(future: asyncio.Future[Any], settle: Callable[[Any], None], value: Any) -> None:
    if not future.done():
        settle(value)
