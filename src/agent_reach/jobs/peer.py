"""Stands in for a job's caller: progress and questions go into the call's answer, for anyone who asks."""

import asyncio
import secrets
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any

from ..core.chunks import InvocationChunk
from ..core.jsontext import bounded
from ..core.peer import Json, Peer, Unanswered
from ..core.request import InvocationRequest
from ..ledger.row import Row
from ..pipeline.enrolment import Job
from ..pipeline.stage import Services
from ..pipeline.stages.completion import MAX_PROGRESS_BYTES
from ..store.database import StoreUnavailable
from ..work.kind import Kind

QUESTIONS = "input_requests"

_REPORT_EVERY_S = 0.25


class JobPeer(Peer):
    def __init__(
        self, services: Services, inputs: Kind[Json], row: Row, job: Job, request: InvocationRequest
    ) -> None:
        self.capabilities, self.takes_tasks = job.capabilities, job.takes_tasks
        self.last_input, self.log_level, self.progress_token = 0.0, None, row.id
        self._services, self._inputs, self._row, self._request = services, inputs, row, request
        self._news: dict[str, Any] = {}
        self._reporting: asyncio.Task[None] | None = None
        self._chunks = 0
        self._poked = asyncio.Event()
        self._abandoned = False

    def notify(self, method: str, params: Json) -> None:
        if method != "notifications/progress":
            return
        report = self._masked(
            {name: params[name] for name in ("progress", "total", "message") if name in params}
        )
        self._tell("progress", report)
        attendant = self._services.enrolment.attendants.get(self._row.id)
        if attendant and (token := attendant.peer.progress_token) is not None:
            attendant.peer.notify(method, report | {"progressToken": token})

    def _masked(self, value: Json) -> Json:
        """It will be stored, and may repeat a sensitive argument."""
        redaction = self._request.redaction
        return redaction.texts_in(value) if redaction else value

    async def take(self, chunk: InvocationChunk) -> None:
        if chunk.kind == "progress":
            self._tell("progress", chunk.data)
        elif chunk.kind == "data":
            self._chunks += 1
            self._tell("chunks", self._chunks)

    def _tell(self, name: str, value: Any) -> None:
        self._news[name] = value
        if self._reporting is None or self._reporting.done():
            self._reporting = asyncio.create_task(self._report())

    async def _report(self) -> None:
        while self._news:
            news, self._news = {k: bounded(v, MAX_PROGRESS_BYTES) for k, v in self._news.items()}, {}
            with suppress(StoreUnavailable):
                await self._services.ledger.annotate(self._row, news.__ror__)
            await asyncio.sleep(_REPORT_EVERY_S)

    async def ask(self, questions: dict[str, Json]) -> dict[str, Json]:
        if attendant := self._services.enrolment.attendants.get(self._row.id):
            attendant.last_input = inf
            try:
                return await attendant.peer.ask(questions)
            finally:
                attendant.last_input = monotonic()
        if not self.takes_tasks:
            raise Unanswered("it runs as a job, and only a client with the tasks extension can be asked then")
        keys = {secrets.token_hex(8): key for key in questions}  # a server may use its own in every round
        try:
            await self._set_questions(
                {ours: self._masked(questions[key]) for ours, key in keys.items()}, set()
            )
            return {key: await self._answer_to(ours) for ours, key in keys.items()}
        except StoreUnavailable as error:
            raise Unanswered(f"the gateway's store is unavailable ({error})") from None
        finally:
            with suppress(StoreUnavailable):
                await self._set_questions({}, set(keys))

    async def _set_questions(self, added: Json, removed: set[str]) -> None:
        await self._services.ledger.annotate(
            self._row, lambda details: with_questions(details, added, removed)
        )

    async def _answer_to(self, key: str) -> Json:
        while not self._abandoned:
            poked = self._poked
            if given := await self._inputs.get(f"{self._row.id} {key}"):
                return given.state
            await poked.wait()
        raise Unanswered("the job was cancelled")

    def poke(self, *, abandon: bool) -> None:
        """An answer may have come."""
        self._abandoned |= abandon
        self._poked.set()
        self._poked = asyncio.Event()

    def close(self) -> None:
        if self._reporting:
            self._reporting.cancel()


def with_questions(details: Json, added: Json, removed: set[str]) -> Json:
    left = {key: q for key, q in (details.get(QUESTIONS, {}) | added).items() if key not in removed}
    return {name: value for name, value in details.items() if name != QUESTIONS} | (
        {QUESTIONS: left} if left else {}
    )
