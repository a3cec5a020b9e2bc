"""Calls functions in the gateway's own process."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import field

from ...config.load import Config
from ...config.settings import BackendSettings, Positive, Section, Text
from ...config.source import Report, Source, SpecError
from ...config.tool import ToolSpec
from ...core.functions import keys_of
from ...core.nearest import did_you_mean
from ...resilience.instances import Instance
from ..base import Adapter, Binding, Sender
from ..importing import Importer, Operation, Override
from .function import Function
from .modules import file_of, load_module
from .runner import Runner


class PythonSettings(BackendSettings, kw_only=True):
    module: Text | None = None
    """A `.py` file, or a dotted name. The file's folder, or else the config's, joins the end of `sys.path`.
    Left out: the functions that the program gave the gateway."""
    functions: list[Text] = field(default_factory=list)
    """Further functions of the module, which have no `@tool`."""
    max_streams: Positive = 1_000
    """Open streams, each of which may take a thread."""
    prefix: bool = True
    include: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    overrides: dict[str, Any] = field(default_factory=dict)


class RequestSettings(Section, kw_only=True):
    function: Text
    """The function's name."""


class PythonAdapter(Adapter):
    settings_type = PythonSettings
    can_stream = True

    def __init__(self, name: str, settings: PythonSettings, source: Source, config: Config) -> None:
        super().__init__(name, settings, source, config)
        self.instances = [Instance(name, 1, settings)]
        self._runner = Runner(name, self.limits, self.secrets, settings.max_concurrency)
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
        settings = tool.request(RequestSettings)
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

        return Sender(f"call {settings.function}() on {self.name}", partial(self._runner.send, function))

    async def close(self) -> None:
        await self._runner.close()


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
