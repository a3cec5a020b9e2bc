"""Runs a function for a call, and judges what comes of it."""

import asyncio
import inspect
import logging
import os
import traceback
from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Any

from ...config.settings import Limits
from ...core import jsontext, verdicts
from ...core.chunks import Emitter, Stopped
from ...core.functions import Refused
from ...core.request import InvocationRequest
from ...core.response import InvocationResponse
from ...credentials.scrubber import Scrubber
from .function import Function
from .results import to_json
from .threads import Thread, Threads

log = logging.getLogger("agent_reach")

_GRACE_S = 1
_END = object()
_HERE = os.path.dirname(__file__)


class _Ended(Exception):
    """The attempt is over, through no fault of the function's."""

    def __init__(self, verdict: InvocationResponse) -> None:
        self.verdict = verdict


class _Unprepared(Exception):
    """Holds the fault of a validator. The function itself has not run."""


class Runner:
    def __init__(self, name: str, limits: Limits, secrets: Scrubber, max_abandoned: int) -> None:
        self._name, self._limits, self._secrets, self._max_abandoned = name, limits, secrets, max_abandoned
        self._threads = Threads(f"python-{name}")
        self._tasks: set[asyncio.Task[InvocationResponse]] = set()

    async def send(self, function: Function, call: InvocationRequest) -> InvocationResponse:
        """The function gets a task of its own. Its context variables then stay its own, and the call ends on
        time and truthfully whatever it does with a cancellation."""
        task = asyncio.create_task(self._run(function, call))
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
        try:
            return task.result()
        except asyncio.CancelledError as error:  # its own
            return self._raised(error, call)

    def _reap(self, task: asyncio.Task[InvocationResponse]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()  # nobody may be left to hear `Stopped`

    async def _run(self, function: Function, call: InvocationRequest) -> InvocationResponse:
        try:
            if function.is_async:
                return await self._finish(_begin(function, call), call.emitter, None)
            if self._threads.abandoned >= self._max_abandoned:
                stuck = f"Too many of the functions of {self._name!r} are still running past their timeout."
                return verdicts.never_sent("overloaded", f"{stuck} Try again later.", 1000)
            with self._threads.take() as thread:
                outcome = await thread.run(partial(self._in_thread, function, call))
                if isinstance(outcome, _Ended):
                    return outcome.verdict
                return await self._finish(outcome, call.emitter, thread)
        except _Ended as ended:
            return ended.verdict
        except _Unprepared as unprepared:
            verdict = self._raised(unprepared.args[0], call)
            verdict.side_effect = "none"
            return verdict
        except Stopped:
            raise
        except (Exception, SystemExit) as error:
            return self._raised(error, call)

    def _in_thread(self, function: Function, call: InvocationRequest) -> Any:
        """A plain result is turned into JSON here too, which spares the loop."""
        outcome = _begin(function, call)
        is_lazy = inspect.isawaitable(outcome) or isinstance(outcome, Iterator | AsyncIterator)
        return outcome if is_lazy else _Ended(self._result(outcome))

    async def _finish(
        self, outcome: Any, emitter: Emitter | None, thread: Thread | None
    ) -> InvocationResponse:
        if inspect.isawaitable(outcome):
            outcome = await outcome
        if emitter and isinstance(outcome, AsyncIterator):
            try:
                async for value in outcome:
                    await emitter.value(self._chunk(value))
            finally:
                if inspect.isasyncgen(outcome):
                    await outcome.aclose()
        elif emitter and thread and isinstance(outcome, Iterator):
            thread.clean_up = getattr(outcome, "close", None)
            while (value := await thread.run(partial(self._next, outcome))) is not _END:
                await emitter.value(value)
            thread.clean_up = None
        else:
            return self._result(outcome)
        return verdicts.applied(None)

    def _next(self, values: Iterator[Any]) -> Any:
        value = next(values, _END)
        return value if value is _END else self._chunk(value)

    def _chunk(self, value: Any) -> Any:
        verdict = self._result(value, scrubs=False)
        if verdict.error:  # the generator has not finished, so nothing says that its work is done
            raise _Ended(verdicts.tool_error(verdict.error.message))
        return verdict.payload

    def _result(self, value: Any, *, scrubs: bool = True) -> InvocationResponse:
        if isinstance(value, Iterator | AsyncIterator):  # none of it has run
            return verdicts.tool_error("The function gave an iterator. Return a list, or set stream=True.")
        try:
            data, text = to_json(value, self._limits.nesting)
        except jsontext.InvalidJson as error:
            message = f"The function's result can't be sent: {error}. Its author must correct that."
            return verdicts.unreadable(verdicts.code_for(error), self._secrets.scrub_text(message))
        if len(text) > self._limits.reply_bytes:
            return verdicts.oversized("The function's result is", self._limits.reply_bytes)
        return self._secrets.applied(data, text) if scrubs else verdicts.applied(data)

    def _raised(self, error: BaseException, call: InvocationRequest) -> InvocationResponse:
        is_refusal = isinstance(error, Refused)  # not within a group, whose other tasks may have acted
        while isinstance(error, BaseExceptionGroup):  # its own message says nothing
            error = error.exceptions[0]
        said = self._secrets.scrub_text(str(error).encode(errors="replace").decode())
        said = said if len(said) <= verdicts.MAX_BODY else f"{said[: verdicts.MAX_BODY]}…"
        if is_refusal:
            return verdicts.refused("backend_error", said or "The function refused the call.")
        # Only where it happened: its message may quote a sensitive argument.
        frames = traceback.extract_tb(error.__traceback__)
        places = [
            f"\n  {f.filename}:{f.lineno} in {f.name}" for f in frames if not f.filename.startswith(_HERE)
        ]
        kind = type(error).__name__
        log.warning("Call %s of %s raised %s%s", call.call_id, call.tool, kind, "".join(places[-10:]))
        return verdicts.tool_error(f"The function raised {kind}{': ' * bool(said)}{said}", exception=kind)

    async def close(self) -> None:
        if self._tasks:  # those that were cancelled may be cleaning up
            for task in (await asyncio.wait(self._tasks, timeout=_GRACE_S))[1]:
                task.cancel()
        self._threads.close()


def _begin(function: Function, call: InvocationRequest) -> Any:
    try:
        prepared = function.prepare(call)
    except ValueError as error:
        problem = str(error).replace("$.", "").rstrip(".")[: verdicts.MAX_BODY]
        raise _Ended(verdicts.refused("invalid_arguments", f"{problem}. Correct that argument.")) from None
    except Exception as error:
        raise _Unprepared(error) from None
    return prepared()
