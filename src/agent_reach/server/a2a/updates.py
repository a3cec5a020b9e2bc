"""A running call's chunks as the updates of its task."""

from typing import Any

from ...core.chunks import InvocationChunk
from ...core.response import InvocationResponse
from . import answers
from .rpc import Rpc
from .tasks import TaskId


class Updates:
    def __init__(self, rpc: Rpc, id: TaskId) -> None:
        self._rpc, self._id = rpc, id
        self._has_data = False
        self.whole: Any = None  # the result, if it came in one chunk
        self.answer: InvocationResponse | None = None

    def announce(self) -> None:
        """A stream begins with its task."""
        if self._rpc.events.writer is None:
            status = {"state": answers.WORKING}
            self._rpc.emit({"task": {"id": self._id.text, "contextId": self._id.context, "status": status}})

    async def take(self, chunk: InvocationChunk) -> None:
        if chunk.response:
            self.answer = chunk.response
            return
        self.announce()
        if chunk.kind == "data":
            form = {"append": self._has_data, "partial": chunk.partial, "whole": chunk.whole}
            self._rpc.emit(answers.artifact_update(self._id, chunk.data, **form))
            self._has_data, self.whole = True, chunk.data if chunk.whole else None
        else:
            self._rpc.emit(answers.progress_update(self._id, chunk.data))
        await self._rpc.events.drained()
