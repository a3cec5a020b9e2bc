"""What a session's earlier steps gave, for later arguments to bind. Only what some tool binds is kept."""

import re
import secrets
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import json

from ..cluster.board import Board, CutOff, Fields, Key, key_of
from ..config.settings import SessionSettings
from ..config.source import SpecError
from ..core import jsontext
from ..core.request import InvocationRequest
from ..mapping.selector import MISSING, Selector
from ..redaction.marks import MASK

_SOURCE = re.compile(r"(?:steps\.)?(.+?)\.output((?:[.\[].*)?)")
_PREVIOUS = "previous_step"
_UNUSABLE = (MISSING, None, MASK)


class StepOutput(NamedTuple):
    """`previous_step.output.FIELD`, or `steps.NAME.output.FIELD`."""

    step: str
    selector: Selector

    @classmethod
    def parse(cls, source: str) -> "StepOutput":
        if not (parts := _SOURCE.fullmatch(source)):
            raise SpecError(
                f"{source!r} is not a source. Write previous_step.output.id or steps.NAME.output.id."
            )
        return cls(parts[1], Selector(f"${parts[2]}"))


class _Step(NamedTuple):
    tool: str
    values: dict[str, str]  # JSON, by path


_RECENT = "recent"  # the last step, then the last of another tool
_decode_steps = json.Decoder(list[_Step]).decode


class Sessions:
    """A session belongs to a caller and its end user, so an id means nothing to anyone else.

    While the board is cut off nothing binds: the last step may have been on another process.
    """

    def __init__(self, settings: SessionSettings, board: Board) -> None:
        self.ttl_ms = settings.ttl_ms
        self.wanted: list[StepOutput] = []
        self._board = board

    def new_id(self) -> str:
        return f"ses_{secrets.token_hex(16)}"

    async def end(self, caller: str, user: str | None, id: str) -> None:
        with suppress(CutOff):
            await self._board.drop(key_of("session", caller, user, id))

    async def remember(self, request: InvocationRequest, output: Any) -> None:
        if not self.wanted or request.fresh:  # a lookup is no step of the caller's
            return
        names, step, fields = {request.tool, request.step}, _Step(request.tool, {}), {}
        for name, selector in self.wanted:
            if name in names:
                fields[f"steps.{name}"] = [step]
            if (name in names or name == _PREVIOUS) and (value := selector.select(output)) not in _UNUSABLE:
                step.values[selector.path] = jsontext.encode(value).decode()
        recent = _steps(await self._read(request), _RECENT)
        fields[_RECENT] = [step, *(earlier for earlier in recent if earlier.tool != step.tool)][:2]
        with suppress(CutOff):
            await self._board.write(
                _key(request), {n: json.encode(s) for n, s in fields.items()}, self.ttl_ms
            )

    async def recall(
        self, request: InvocationRequest, sources: dict[str, StepOutput], *, skip_own: bool
    ) -> dict[str, Any]:
        """The values that are there. A write skips its own output, so that its repeat binds what it did."""
        session, found = await self._read(request) if sources and request.session_id else {}, {}
        for name, source in sources.items():
            if source.step == _PREVIOUS:
                steps = [s for s in _steps(session, _RECENT) if not (skip_own and s.tool == request.tool)]
            else:
                steps = _steps(session, f"steps.{source.step}")
            if steps and (text := steps[0].values.get(source.selector.path)):
                found[name] = jsontext.decode(text.encode(), len(text))
        return found

    async def _read(self, request: InvocationRequest) -> Fields:
        try:
            return (await self._board.read(_key(request)))[0]
        except CutOff:
            return {}


def _key(request: InvocationRequest) -> Key:
    return key_of("session", request.caller.name, request.user, request.session_id)


def _steps(session: Fields, field: str) -> list[_Step]:
    return _decode_steps(session.get(field, b"[]"))
