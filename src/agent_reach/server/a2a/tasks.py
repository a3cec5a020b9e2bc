"""Finds a task's answer again: in the ledger, or among the answers that are kept for a while."""

import asyncio
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import AsyncGenerator
from contextlib import suppress
from time import monotonic

import msgspec
from a2a.utils.errors import InternalError, TaskNotFoundError

from ...cluster.board import CutOff, Key, key_of
from ...core.bulk import size_up_to
from ...core.caller import Caller
from ...core.jsontext import encode
from ...core.response import CallRecord, InvocationResponse, decode_answer
from ...gateway import Gateway

_MAX_KEPT_BYTES = 2**20
_FIRST_POLL_S, _LAST_POLL_S = 0.02, 1


class TaskId:
    """It holds the call's key, so it is known before the call is made, and is the same for a message that
    is sent again. It grants nothing: a key means something only to its own caller."""

    __slots__ = ("caller", "context", "key", "text", "user")

    def __init__(self, caller: Caller, key: str, context: str, user: str | None) -> None:
        self.caller, self.key, self.user = caller, key, user
        self.context = context or key_of("", caller.name, caller.user or user, key)[1]
        self.text = urlsafe_b64encode(encode([key, context, user])).decode().rstrip("=")

    @classmethod
    def parse(cls, caller: Caller, text: object) -> "TaskId":
        try:
            written = urlsafe_b64decode(f"{text}==")
            return cls(caller, *msgspec.json.decode(written, type=tuple[str, str, str | None]))
        except ValueError:
            raise _not_found() from None

    @property
    def place(self) -> Key:
        return key_of("a2a-answer", self.caller.name, self.caller.user or self.user, self.key)


class Tasks:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._board = gateway, gateway.cluster.board
        self._ttl_ms = gateway.config.settings.results.ttl_ms

    async def keep(self, id: TaskId, answer: InvocationResponse | None) -> None:
        """For an answer that the ledger may not have under the task's key. None forgets the last one."""
        fits = answer and size_up_to(answer.payload, _MAX_KEPT_BYTES) <= _MAX_KEPT_BYTES
        text = encode(answer) if fits else None
        with suppress(CutOff):
            if text and len(text) <= _MAX_KEPT_BYTES:
                await self._board.write(id.place, {"": text}, self._ttl_ms)
            else:
                await self._board.drop(id.place)

    async def find(self, id: TaskId) -> InvocationResponse:
        """Raises `A2AError`."""
        calls = self._gateway.calls
        if not id.caller.acts_for(id.user):
            raise _not_found()
        if isinstance(record := await calls.by_key(id.key, id.caller, id.user), CallRecord):
            return record
        try:
            [kept] = await self._board.read(id.place)
        except CutOff:
            raise InternalError("The gateway can't look tasks up now. Ask again.") from None
        answer = decode_answer(kept[""]) if kept else None
        tool = answer and self._gateway.registry.find(answer.tool)
        if answer and tool and not tool.refusal(id.caller):
            # A write that met its twin was answered by that call.
            is_open = answer.status in ("pending", "unknown") and answer.call_id
            twin = is_open and await calls.own(answer.call_id, id.caller, id.user)
            return twin if isinstance(twin, CallRecord) else answer
        if record.error and record.error.code != "not_found":
            raise InternalError(record.error.message)
        raise _not_found()

    async def changes(
        self, id: TaskId, last: InvocationResponse, until: float
    ) -> AsyncGenerator[InvocationResponse]:
        """Each answer that differs from the one before. It polls, since the call may be another node's."""
        pause_s = _FIRST_POLL_S
        while monotonic() + pause_s < until and not self._gateway.draining:
            await asyncio.sleep(pause_s)
            pause_s = min(1.5 * pause_s, _LAST_POLL_S)
            with suppress(InternalError):
                if ((answer := await self.find(id)).status, answer.error) != (last.status, last.error):
                    yield (last := answer)


def _not_found() -> TaskNotFoundError:
    return TaskNotFoundError("No such task is on record for this caller. Tasks expire.")
