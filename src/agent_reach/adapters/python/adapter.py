"""Calls functions in the gateway's own process."""

import asyncio
import inspect
import logging
import os
import traceback
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from msgspec import field

from ...config.load import Config
from ...config.settings import BackendSettings, Positive, Section, Text
from ...config.source import Report, Source, SpecError
from ...config.tool import ToolSpec
from ...core import jsontext, verdicts
from ...core.chunks import Emitter, Stopped
from ...core.functions import Refused, keys_of
from ...core.nearest import did_you_mean
from ...core.request import InvocationRequest
from ...core.response import InvocationResponse
from ...credentials.scrubber import SCRUBBED
from ...resilience.instances import Instance
from ..base import Adapter, Binding, Sender
from ..importing import Importer, Operation, Override
from .function import Function
from .modules import file_of, load_module
from .results import to_json
from .threads import Thread, Threads

log = logging.getLogger("agent_reach")

_MAX_MESSAGE = 4_000
_END = object()
_HERE = os.path.dirname(__file__)


class PythonSettings(BackendSettings, kw_only=True):
    module: Text | None = None  # left out: the functions that the program gave the gateway
    functions: list[Text] = field(default_factory=list)  # to import although they have no @tool
    max_streams: Positive = 1_000  # a generator may take a thread
    prefix: bool = True
    include: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    overrides: dict[str, Any] = field(default_factory=dict)


class RequestSettings(Section, kw_only=True):
    function: Text


class _Ended(Exception):
    """The attempt is over, through no fault of the function's."""

    def __init__(self, verdict: InvocationResponse) -> None:
        self.verdict = verdict


class PythonAdapter(Adapter):
    settings_type = PythonSettings
    can_stream = True

    def __init__(self, name: str, settings: PythonSettings, source: Source, config: Config) -> None:
        super().__init__(name, settings, source, config)
        self.instances = [Instance(name, 1, settings)]
        self._threads, self._max_abandoned = Threads(f"python-{name}"), settings.max_concurrency
        self._file = file_of(settings.module or "", config.folder)
        self._version = self._read_file()
        self._functions: dict[str, Function] = {}
        if settings.module:
            self._members = vars(load_module(settings.module, config.folder))
            marked = {id(f): n for n, f in reversed(self._members.items()) if keys_of(f) is not None}
            chosen = [*reversed(marked.values()), *settings.functions]
        elif config.functions:
            self._members = _by_name(config.functions)
            chosen = list(self._members)
        else:
            raise SpecError("A Python backend needs `module`: a file, such as shop.py, or a dotted name.")
        operations = []
        for function in dict.fromkeys(chosen):
            with source.at("functions" if function in settings.functions else "module").catching():
                operations += self._operation(function)
        self.imported = [
            tool._replace(overridden=True)  # so that its keys are checked at the start
            for tool in Importer(name, settings, source).tools(operations)
        ]
        if not chosen and not any(tool.spec.backend == name for tool in config.tools):
            source.at("module").warn("It has no tools. Mark functions with @tool, or list `functions`.")

    def _operation(self, name: str) -> list[Operation]:
        function, keys = self._function(name), keys_of(self._members.get(name)) or {}
        written = Source(keys, self.source.file, Report())
        try:
            written.parse(Override)
        except ValueError as error:
            written.fault(f"{error}. Give JSON values.")
        if problems := " ".join(fault.message for fault in written.report.faults):
            raise SpecError(f"In the @tool of {name}: {problems}")
        own = {"description": function.description, "input_schema": function.schema}
        return [Operation(name, "write", own | keys | {"request": {"function": name}})]

    def _function(self, name: str) -> Function:
        if name not in self._functions:
            if not callable(target := self._members.get(name)):
                known = (n for n, member in self._members.items() if inspect.isroutine(member))
                raise SpecError(f"There is no function {name!r}.{did_you_mean(name, known)}")
            self._functions[name] = Function(name, target)
        return self._functions[name]

    def _read_file(self) -> bytes | None:
        return self._file.read_bytes() if self._file and self._file.is_file() else None

    def is_outdated(self) -> bool:
        return self._read_file() != self._version

    def streams(self, spec: ToolSpec) -> bool:
        try:
            return (
                super().streams(spec)
                or self._function(str((spec.request or {}).get("function"))).is_generator
            )
        except SpecError:  # `bind` reports it
            return False

    def bind(self, tool: Binding) -> Sender:
        settings = tool.source.at("request").parse(RequestSettings) if tool.spec.request else None
        if settings is None:
            raise SpecError("Name the function that this calls, as in `request: {function: add}`.")
        try:
            function = self._function(settings.function)
        except SpecError as error:
            raise SpecError(str(error), "request", "function") from None
        if not function.takes_any and (unknown := (tool.arguments or frozenset()) - function.names):
            raise SpecError(f"{settings.function} has no parameter {min(unknown)!r}. Add it, or rename it.")
        if not isinstance(tool.spec.stream, bool):
            raise SpecError("A function's chunks are the values that it yields. Write `true`.", "stream")

        async def send(call: InvocationRequest) -> InvocationResponse:
            try:
                if function.is_async:
                    return await self._finish(_begin(function, call), call.emitter, None)
                if self._threads.abandoned >= self._max_abandoned:
                    stuck = (
                        f"Too many of the functions of {self.name!r} are still running past their timeout."
                    )
                    return verdicts.never_sent("overloaded", f"{stuck} Try again later.", 1000)
                with self._threads.take() as thread:
                    outcome = await thread.run(partial(self._in_thread, function, call))
                    if isinstance(outcome, _Ended):
                        return outcome.verdict
                    return await self._finish(outcome, call.emitter, thread)
            except _Ended as ended:
                return ended.verdict
            except Stopped:
                raise
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from None
                return self._raised(error, call)

        return Sender(f"call {settings.function}() on {self.name}", send)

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
            data, text = to_json(value, self.limits.nesting)
        except jsontext.InvalidJson as error:
            code = "too_large" if isinstance(error, jsontext.TooDeep) else "unexpected_result"
            message = f"The function's result can't be sent: {error}. Its author must correct that."
            return verdicts.unreadable(code, self.secrets.scrub_text(message))
        if len(text) > self.limits.reply_bytes:
            limit = f"{self.limits.reply_bytes:,} bytes (limits.reply_bytes)"
            return verdicts.unreadable("too_large", f"The function's result is over {limit}. Ask for less.")
        verdict = verdicts.applied(data)
        if scrubs and self.secrets.occurs_in(text) and (clean := self.secrets.scrub_value(data)) != data:
            verdict.payload, verdict.warnings = clean, [SCRUBBED]
        return verdict

    def _raised(self, error: BaseException, call: InvocationRequest) -> InvocationResponse:
        said = self.secrets.scrub_text(str(error).encode(errors="replace").decode())
        said = said if len(said) <= _MAX_MESSAGE else f"{said[:_MAX_MESSAGE]}…"
        if isinstance(error, Refused):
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
        self._threads.close()


def _begin(function: Function, call: InvocationRequest) -> Any:
    try:
        prepared = function.prepare(call)
    except ValueError as error:
        problem = str(error).replace("$.", "").rstrip(".")[:_MAX_MESSAGE]
        raise _Ended(verdicts.refused("invalid_arguments", f"{problem}. Correct that argument.")) from None
    return prepared()


def _by_name(functions: tuple[Callable[..., Any], ...]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for function in functions:
        inner = function.func if isinstance(function, partial) else function
        name = (keys_of(function) or {}).get("name") or getattr(inner, "__name__", type(inner).__name__)
        if not callable(function):
            raise SpecError(f"A {type(function).__name__} is not a function. Give functions as `tools`.")
        if name == "<lambda>" or members.setdefault(str(name), function) != function:
            raise SpecError(f"The function {name} needs a name of its own. Use tool(function, name=...).")
    return members
