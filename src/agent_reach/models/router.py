"""Chooses the model for each request, and turns to another when it fails."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from ..core.waiting import in_thread
from .messages import Completion, Json, ModelError, OnText, Usage
from .model import Model

Role = Literal["default", "tools_only", "fallback"]


class Answered(NamedTuple):
    completion: Completion
    model: Model
    fell_back: bool


class ModelRouter:
    """`default` for plain talk, `tools_only` when tools are needed, and `fallback` when either fails.

    It is a model client too. It only ever repeats a question, and runs no tool.
    """

    def __init__(self, default: Any, tools_only: Any = None, fallback: Any = None) -> None:
        self.default = Model(default)
        self.tools_only = self.default if tools_only is None else Model(tools_only)
        self.fallback = None if fallback is None else Model(fallback)
        self.usage: dict[str, Usage] = defaultdict(Usage)  # by model, since the start

    @classmethod
    def of(cls, client: Any) -> "ModelRouter":
        return client if isinstance(client, ModelRouter) else cls(client)

    def complete(self, messages: list[Json]) -> str:
        return in_thread(lambda: asyncio.run(self.acomplete(messages))).result()

    def complete_with_tools(self, messages: list[Json], tools: list[Json]) -> Json:
        asking = self.ask(messages, tools, "tools_only" if tools else "default")
        return in_thread(lambda: asyncio.run(asking)).result().completion.as_message()

    async def acomplete(self, messages: list[Json]) -> str:
        """Raises `ModelError`."""
        return (await self.ask(messages, [], "default")).completion.text

    async def ask(
        self,
        messages: list[Json],
        tools: list[Json],
        role: Role,
        *,
        listen: Callable[[Model], OnText | None] | None = None,
        tally: dict[str, Usage] | None = None,
    ) -> Answered:
        """`listen` is called as each model is tried, for a taker of its text. Raises `ModelError`."""
        errors = []
        for model in filter(None, dict.fromkeys([getattr(self, role), self.fallback])):
            try:
                completion = await model.ask(messages, tools, listen(model) if listen else None)
            except ModelError as error:
                self._count(model, Usage(requests=1, failures=1), tally)
                errors.append(error)
            else:
                self._count(model, completion.usage, tally)
                return Answered(completion, model, model is self.fallback)
        raise ModelError(" Then ".join(map(str, errors))) from errors[-1].__cause__

    def _count(self, model: Model, usage: Usage, tally: dict[str, Usage] | None) -> None:
        self.usage[model.name].add(usage)
        if tally is not None:
            tally.setdefault(model.name, Usage()).add(usage)
