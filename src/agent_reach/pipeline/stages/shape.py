"""Turns a backend's reply into the tool's result, and bounds it where a model will read it."""

import asyncio
from collections.abc import Callable
from typing import Any

from msgspec import UNSET

from ...config.source import under
from ...core.binary import is_binary, media_in
from ...core.handler import Handler
from ...core.jsontext import encode, excerpt
from ...core.request import InvocationRequest
from ...core.response import InvocationResponse
from ...core.verdicts import applied
from ...mapping.projection import Fields, Summary
from ...mapping.selector import MISSING, Selector
from ...mapping.transform import Collision, Reshaper
from ...redaction.marks import MASK
from ...registry.tool import Tool, compile_schema
from ...results.preview import BYTES_PER_TOKEN, Preview
from ..stage import LARGE_BYTES, Services, Stage

_ENVELOPE_BYTES = 300


def stage(tool: Tool, services: Services) -> Stage:
    projection, sessions = Projection(tool), services.sessions
    default_tokens = tool.spec.output_profile.max_tokens or services.results.settings.max_tokens
    bounds_itself = tool.name == "retrieve_result_data"

    def too_long(request: InvocationRequest, response: InvocationResponse) -> bytes | None:
        """The result as JSON, if it must be cut."""
        max_bytes = (request.max_tokens or default_tokens) * BYTES_PER_TOKEN
        if response.original is not UNSET and _keep_blocks(response, max_bytes):
            return None
        text = encode(response.payload)
        return (
            text if len(text) > max_bytes and not bounds_itself and not is_binary(response.payload) else None
        )

    async def cut(request: InvocationRequest, response: InvocationResponse, text: bytes) -> None:
        max_tokens = request.max_tokens or default_tokens
        preview = Preview(response.payload, max_tokens * BYTES_PER_TOKEN - _ENVELOPE_BYTES)
        response.payload = {
            "truncated": True,
            "message": "This is only part of the result. For the rest, call retrieve_result_data with "
            "the handle, a path from `omitted`, and its `shown` as the offset.",
            "handle": await services.results.keep(request, text, max_tokens),
            "omitted": preview.omitted,
            "result": preview.value,
        }

    def wrap(inner: Handler) -> Handler:
        async def shape(request: InvocationRequest) -> InvocationResponse:
            response = await inner(request)
            # A substitute, or the version that first gave a replayed answer, has shaped its own.
            if projection.steps and (whole := response.payload) is not None and not response.served_by:
                await projection.apply(response)
                if response.payload is not whole:
                    response.original = UNSET
                    if request.record:
                        request.record.reply = whole
            if request.session_id and sessions.wanted and response.ok and not tool.built_in:
                await sessions.remember(request, response.payload)
            if response.payload is not None:
                if (request.for_model or request.max_tokens) and (text := too_long(request, response)):
                    await cut(request, response, text)
                if response.error:
                    set_aside(response)
            if not request.for_model:
                response.original = UNSET
            return response

        return shape

    return Stage("shape", ", ".join([*projection.steps, f"about {default_tokens} tokens for a model"]), wrap)


def set_aside(response: InvocationResponse) -> None:
    """A refusal may carry an earlier call's result, which must not pass for its own."""
    if response.error and response.payload is not None:
        response.error.details["result"], response.payload = response.payload, None
        response.original = UNSET


def _keep_blocks(response: InvocationResponse, max_bytes: int) -> bool:
    """Whether an MCP server's result fits, its media aside. If not, the media alone stay in `original`,
    and the rest is left in the payload to be cut."""
    assert response.original is not UNSET
    blocks, structured = response.original["content"], response.original.get("structuredContent")
    if len(encode(response.original)) <= max_bytes:
        return True
    media = [found["data"].encode() for found in map(media_in, blocks) if found]
    rest = [block for block in blocks if not media_in(block)]
    # Servers often repeat an image in the structured content.
    text = encode(structured)
    structured_fits = len(text) - sum(len(data) for data in media if data in text) <= max_bytes
    if structured_fits and len(encode(rest)) <= max_bytes:
        return True
    if structured is None and media:
        response.payload = rest
    elif structured is not None and structured_fits:
        response.payload = {"structured": structured, "content": rest}
    response.original = {"media": [block for block in blocks if media_in(block)]}
    return False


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
        if len(encode(piece.payload)) > LARGE_BYTES:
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
