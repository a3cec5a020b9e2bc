"""Threads for a backend's blocking functions. The loop's own pool would fill, and stall the gateway."""

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any, Self, TypeVar

from ...store.worker import Worker

T = TypeVar("T")

_MAX_IDLE = 16


class Threads:
    def __init__(self, name: str) -> None:
        self._name = name
        self._idle: list[Worker] = []
        self._closed = False
        self.abandoned = 0  # those that still run a call that has ended: a thread can't be stopped

    def take(self) -> "Thread":
        return Thread(self, self._idle.pop() if self._idle else Worker(self._name))

    def put_back(self, worker: Worker) -> None:
        if self._closed or len(self._idle) >= _MAX_IDLE:
            worker.stop()
        else:
            self._idle.append(worker)

    def close(self) -> None:
        self._closed = True
        while self._idle:
            self._idle.pop().stop()


class Thread:
    """One call's thread. A generator stays on it, since what it opens may belong to that thread."""

    def __init__(self, threads: Threads, worker: Worker) -> None:
        self._threads, self._worker = threads, worker
        self._context = copy_context()
        self._is_busy = False
        self.clean_up: Callable[[], Any] | None = None

    async def run(self, job: Callable[[], T]) -> T:
        self._is_busy = True
        outcome = await self._worker.run(partial(self._context.run, _caught, job))
        self._is_busy = False
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._is_busy and not self.clean_up:
            self._threads.put_back(self._worker)
            return
        self._threads.abandoned += 1
        last = partial(self._context.run, _caught, self.clean_up or bool)
        self._worker.run(last).add_done_callback(self._returned)

    def _returned(self, _: "asyncio.Future[Any]") -> None:
        self._threads.abandoned -= 1
        self._threads.put_back(self._worker)


def _caught(job: Callable[[], T]) -> tuple[T] | Exception:
    try:
        return (job(),)
    except StopIteration:  # neither a future nor a coroutine can raise it
        return RuntimeError("StopIteration")
    except Exception as error:
        return error
    except BaseException as error:  # such as SystemExit, which would end the gateway
        return RuntimeError(repr(error))
