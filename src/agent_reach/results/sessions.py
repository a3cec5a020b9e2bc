"""What a session's earlier steps gave, for later arguments to bind. Only what some tool binds is kept."""

import re
import secrets
from typing import Any, NamedTuple

from ..config.settings import SessionSettings
from ..config.source import SpecError
from ..core import jsontext
from ..core.request import InvocationRequest
from ..mapping.selector import MISSING, Selector
from ..redaction.marks import MASK
from .memory import Memory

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
    values: dict[str, bytes]  # JSON, by path


class _Session(NamedTuple):
    recent: list[_Step]  # the last step, then the last of another tool
    named: dict[str, _Step]


class Sessions:
    """A session belongs to a caller and its end user, so an id means nothing to anyone else."""

    def __init__(self, settings: SessionSettings) -> None:
        self.ttl_ms = settings.ttl_ms
        self.wanted: list[StepOutput] = []
        self._sessions: Memory[_Session] = Memory(settings.stored_bytes)

    def new_id(self) -> str:
        return f"ses_{secrets.token_hex(16)}"

    def end(self, caller: str, user: str | None, id: str) -> None:
        self._sessions.drop((caller, user, id))

    def remember(self, request: InvocationRequest, output: Any) -> None:
        if not self.wanted or request.fresh:  # a lookup is no step of the caller's
            return
        key, names = (request.caller.name, request.user, request.session_id), {request.tool, request.step}
        session, step = self._sessions.get(key) or _Session([], {}), _Step(request.tool, {})
        for name, selector in self.wanted:
            if name in names:
                session.named[name] = step
            if (name in names or name == _PREVIOUS) and (value := selector.select(output)) not in _UNUSABLE:
                step.values[selector.path] = jsontext.encode(value)
        session.recent[:] = [step, *(earlier for earlier in session.recent if earlier.tool != step.tool)][:2]
        size = sum(
            len(text) + 100 for s in (*session.recent, *session.named.values()) for text in s.values.values()
        )
        self._sessions.put(key, session, size, self.ttl_ms)

    def recall(self, request: InvocationRequest, source: StepOutput, *, skip_own: bool) -> Any:
        """The value, or MISSING. A write skips its own output, so that its repeat binds what it did."""
        session = self._sessions.get((request.caller.name, request.user, request.session_id))
        if session is None:
            return MISSING
        earlier = (step for step in session.recent if not (skip_own and step.tool == request.tool))
        step = next(earlier, None) if source.step == _PREVIOUS else session.named.get(source.step)
        text = step and step.values.get(source.selector.path)
        return jsontext.decode(text, len(text)) if text else MISSING
