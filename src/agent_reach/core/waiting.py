"""Waiting for an event, and between threads and event loops."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import cache, partial
from threading import Thread, main_thread
from typing import Any, TypeVar

T = TypeVar("T")


async def within(seconds: float, event: asyncio.Event) -> bool:
    """Whether the event is set in time. `asyncio.wait_for` can swallow a cancellation on Python 3.11."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


def in_thread(function: Callable[..., T], *arguments: Any) -> "Future[T]":
    """A thread of its own: a few slow jobs would fill the loop's pool, and hold up tool calls."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*arguments))
            except StopIteration:  # an asyncio future refuses it, and would never finish
                future.set_exception(RuntimeError("StopIteration"))
            except BaseException as error:
                future.set_exception(error)

    if not start_thread(partial(copy_context().run, run)):
        run()
    return future


def start_thread(target: Callable[[], object], name: str | None = None) -> bool:
    """False if the program has ended. Early Python 3.12 then start none, while a gateway drains."""
    try:
        Thread(target=target, name=name, daemon=True).start()
    except RuntimeError:
        if main_thread().is_alive():
            raise
        return False
    return True


def in_background(work: Coroutine[Any, Any, T]) -> Future[T]:
    """Runs a coroutine for blocking code, whether or not that code's thread has a loop."""
    return asyncio.run_coroutine_threadsafe(work, background_loop())


def result_of(future: Future[T]) -> T:
    try:
        return future.result()
    finally:
        future.cancel()  # as on Ctrl-C


@cache
def background_loop() -> asyncio.AbstractEventLoop:
    """One for all, since an async client keeps its connections from one use to the next."""
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name="agent-reach", daemon=True).start()
    return loop


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=background_loop.cache_clear)


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
