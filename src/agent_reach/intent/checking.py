"""The tools that a text is parsed against, and the early check of its calls' arguments."""

import asyncio
from contextlib import suppress
from itertools import islice
from typing import Any, Protocol

from ..config.source import SpecError
from ..core import jsontext, verdicts
from ..core.caller import Caller
from ..core.calls import bad_request
from ..core.request import InvocationRequest
from ..core.response import InvocationResponse
from ..gateway import Gateway
from ..models.messages import Json
from ..pipeline.stages import arguments as arguments_stage
from ..registry.listing import listing
from ..registry.tool import Tool, compile_schema
from ..schema.repair import Repair
from ..schema.validation import Schema
from .parsing.signatures import Signature, finder

_MAX_SHOWN = 30  # tools, to a model that is asked again


class Tools(Protocol):
    def find(self, name: str, /) -> Signature | None: ...

    async def problem(self, name: str, arguments: Json) -> str | None: ...

    async def for_model(self, unknown: list[str]) -> list[Json]:
        """In OpenAI's form: all of a few, or else those that the text named, or nearly did."""
        ...


class CallersTools:
    """A tool that the caller may not use is unknown."""

    def __init__(self, gateway: Gateway, caller: Caller) -> None:
        self._services, self._registry, self._caller = gateway.services, gateway.registry, caller
        self._named: dict[Tool, None] = {}

    def find(self, name: str) -> Signature | None:
        if (tool := self._usable(name)) is None:
            return None
        self._named[tool] = None
        return Signature(tool.name, tool.exported_schema)

    async def problem(self, name: str, arguments: Json) -> str | None:
        """The call path's own stage judges a copy, so that the two can't disagree."""
        if (tool := self._usable(name)) is None or tool.spec.bind:  # a session may yet supply arguments
            return None
        check = arguments_stage.stage(tool, self._services).wrap(_accept)
        answer = await check(
            InvocationRequest(tool=name, arguments=jsontext.copied(arguments), for_model=True)
        )
        return answer.error.message if answer.error else None

    async def for_model(self, unknown: list[str]) -> list[Json]:
        tools = [tool for tool in self._registry.visible_to(self._caller) if not tool.built_in]
        if len(tools) > _MAX_SHOWN:
            near = [
                await asyncio.to_thread(self._registry.suggest, name, self._caller) for name in unknown[:3]
            ]
            tools = list(dict.fromkeys([*self._named, *(tool for each in near for tool in each)]))
        return await listing(tools[:_MAX_SHOWN], "openai")

    def _usable(self, name: str) -> Tool | None:
        tool = self._registry.find(name)
        with suppress(SpecError):  # a backend's malformed schema
            if tool and tool.refusal(self._caller) is None and tool.validator:
                return tool
        return None


class GivenTools:
    """Tools that came with the request. Raises `CallFailed`."""

    def __init__(self, tools: list[Json], max_nesting: int) -> None:
        self._max_nesting = max_nesting
        self._schemas: dict[str, Schema] = {}
        try:
            self._find = finder(tools)
        except TypeError as error:
            raise bad_request(str(error)) from None
        self._tools = [tool.get("function", tool) for tool in tools]

    def find(self, name: str) -> Signature | None:
        if (tool := self._find(name)) and tool.name not in self._schemas:
            try:
                self._schemas[tool.name] = compile_schema(tool.schema, f"The schema of {tool.name[:100]}")
            except SpecError as error:
                raise bad_request(str(error)) from None
        return tool

    async def problem(self, name: str, arguments: Json) -> str | None:
        return await asyncio.to_thread(self._problem, name, arguments) if name in self._schemas else None

    def _problem(self, name: str, arguments: Json) -> str | None:
        schema = self._schemas[name]
        if schema.accepts(arguments):
            return None
        mended = Repair(drop_undeclared=False, max_nesting=self._max_nesting).mend(arguments, schema.outline)
        sentences = [problem.sentence("The arguments") for problem in islice(schema.problems(mended), 10)]
        if sentences:
            return f"In the call of {name}: {' '.join(sentences)}"
        arguments.clear()  # no call path of ours will repair these
        arguments.update(mended)
        return None

    async def for_model(self, unknown: list[str]) -> list[Json]:
        named_first = sorted(self._tools, key=lambda tool: tool["name"] not in self._schemas)
        return [{"function": self._declaration(tool)} for tool in named_first[:_MAX_SHOWN]]

    def _declaration(self, tool: Json) -> Json:
        schema: Any = getattr(self._find(tool["name"]), "schema", {})
        return {"name": tool["name"], "description": tool.get("description", ""), "parameters": schema}


async def _accept(request: InvocationRequest) -> InvocationResponse:
    return verdicts.applied(None)
