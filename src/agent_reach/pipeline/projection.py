"""Turns a backend's reply into the tool's result: for a call, for a stream's chunks and for a stored row."""

import asyncio
from collections.abc import Callable
from typing import Any

from msgspec import UNSET

from ..config.source import under
from ..core.jsontext import encode, excerpt
from ..core.response import InvocationResponse
from ..core.verdicts import applied
from ..mapping.projection import Fields, Summary
from ..mapping.selector import MISSING, Selector
from ..mapping.transform import Collision, Reshaper
from ..redaction.marks import MASK
from ..registry.tool import Tool, compile_schema
from .stage import LARGE_BYTES


class Projection:
    """The backend has already acted, so a step that doesn't fit the reply warns and never fails the call."""

    def __init__(self, tool: Tool) -> None:
        spec, profile = tool.spec, tool.spec.output_profile
        self.steps: dict[str, Callable[[InvocationResponse], Any]] = {}
        if profile.data_path:
            with under("output_profile", "data_path"):
                self._selector = Selector(profile.data_path)
            self.steps[f"select {profile.data_path}"] = self._select
        if spec.transform.response:
            self._reshape = Reshaper(spec.transform.response)
            self.steps["transform"] = self._transform
        if profile.fields is not None:
            with under("output_profile", "fields"):
                self._fields = Fields(profile.fields)
            self.steps[f"keep {' '.join(profile.fields)}"] = self._keep
        if spec.output_schema:
            self._schema = compile_schema(spec.output_schema, "output_schema")
            self.steps["check output_schema"] = self._check
        if profile.summary:
            with under("output_profile", "summary"):
                self._summary = Summary(profile.summary)
            self.steps["summarise"] = self._summarise

    async def apply(self, response: InvocationResponse) -> None:
        if not self.steps:
            return
        if len(encode(response.payload)) > LARGE_BYTES:
            await asyncio.to_thread(self._apply, response)
        elif response.payload is not None:
            self._apply(response)

    def _apply(self, response: InvocationResponse) -> None:
        if response.chunks is UNSET or type(response.payload) is not list:
            for step in self.steps.values():
                step(response)
            return
        pieces = [applied(item) for item in response.payload]
        for piece in pieces:
            self._apply_to_chunk(piece)
        response.payload = [piece.payload for piece in pieces]
        response.warnings += list({warning: None for piece in pieces for warning in piece.warnings})[:10]
        if self._summarise in self.steps.values():
            self._summarise(response)

    async def apply_to_chunk(self, piece: InvocationResponse) -> None:
        """A stream's values are shaped one by one, so that they are the same live and collected."""
        if self.steps and len(encode(piece.payload)) > LARGE_BYTES:
            await asyncio.to_thread(self._apply_to_chunk, piece)
        else:
            self._apply_to_chunk(piece)

    def _apply_to_chunk(self, piece: InvocationResponse) -> None:
        for step in self.steps.values():
            if step != self._summarise:
                step(piece)

    def _select(self, response: InvocationResponse) -> None:
        selected = self._selector.select(response.payload)
        if selected is MISSING:
            response.warnings.append(f"The reply has nothing at {self._selector.path}, so none was selected.")
        else:
            response.payload = selected

    def _transform(self, response: InvocationResponse) -> None:
        try:
            response.payload = self._reshape(response.payload)
        except Collision as error:
            response.warnings.append(f"The reply was not transformed: {error}.")

    def _keep(self, response: InvocationResponse) -> None:
        kept = self._fields(response.payload)
        if kept == {} and response.payload:
            response.warnings.append("The reply has none of the fields that this tool returns.")
        response.payload = kept

    def _check(self, response: InvocationResponse) -> None:
        for problem in self._schema.first_problems(response.payload)[:3]:
            if problem.got != excerpt(MASK):
                response.warnings.append(f"The result differs from output_schema: {problem.sentence('It')}")

    def _summarise(self, response: InvocationResponse) -> None:
        response.summary = self._summary(response.payload)
