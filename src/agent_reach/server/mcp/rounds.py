"""Asks a stateless client for input, which takes an `input_required` result and a second request.

The call itself waits here in between. So it passes the call path once, has one row in the ledger, and is
never sent again, whichever revision its server speaks and however often a round is repeated. A round that
comes to another process is passed on to this one.
"""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Callable, Coroutine
from typing import Any

from ...adapters.mcp import protocol
from ...adapters.mcp.protocol import INVALID_PARAMS, RpcError
from ...cluster.board import CutOff
from ...cluster.cluster import Cluster
from ...core.caller import Caller
from ...core.peer import Json, Peer, Unanswered
from .requests import Client, Request, check_input_responses

Work = Callable[[Peer], Coroutine[Any, Any, Json]]

_MAX_PER_CALLER = 64  # fewer than a backend's default slots, which waiting calls hold
_KEPT_S = 600  # after the call has ended, for a last round that was lost on the way
_LOST = (
    "This requestState has expired, or is not from this caller's call with these arguments. That call may "
    "have done part of its work: check before starting it again."
)


class _Waiting(Peer):
    """One call, and its peer through all rounds."""

    def __init__(self, request: Request, work: Work, process: str) -> None:
        self.id = f"{process}~{secrets.token_urlsafe(24)}"
        self.subject = _subject(request)
        self.round, self.last_input = 0, 0.0
        self.answers: dict[str, Json] = {}
        self._questions: dict[str, Json] = {}
        self._abandoned = False
        self._asked, self._answered = asyncio.Event(), asyncio.Event()
        self._attach(request)
        self.task = asyncio.create_task(work(self))
        self.task.add_done_callback(self._done)

    def _done(self, task: "asyncio.Task[Json]") -> None:
        self._asked.set()
        if not task.cancelled():
            task.exception()  # its client may never come back for it

    def _attach(self, request: Request) -> None:
        self._request = request
        self.capabilities, self.log_level = request.capabilities, request.log_level
        self.progress_token, self.takes_tasks = request.progress_token, request.takes_tasks

    def rpc(self) -> tuple[str | int, str] | None:
        return self._request.rpc()

    def notify(self, method: str, params: Json) -> None:
        self._request.notify(method, params)

    async def drained(self) -> None:
        await self._request.drained()

    async def ask(self, questions: dict[str, Json]) -> dict[str, Json]:
        self._questions |= questions
        try:
            while not questions.keys() <= self.answers.keys():
                if self._abandoned:
                    raise Unanswered("the client has given up the call")
                self._asked.set()
                self._answered.clear()
                await self._answered.wait()
            return {key: self.answers.pop(key) for key in questions}
        finally:
            for key in questions:
                del self._questions[key]

    async def play(self, request: Request, answers: dict[str, Json]) -> Json | None:
        """Runs until the call ends, which gives None, or has questions."""
        self._attach(request)
        self.answers = answers or self.answers
        self._answered.set()
        while not self.task.done():
            if unanswered := {key: q for key, q in self._questions.items() if key not in self.answers}:
                return unanswered
            self._asked.clear()
            await self._asked.wait()
        return None

    def abandon(self) -> None:
        self._abandoned = True
        self._answered.set()


class Rounds:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._passed_on: dict[str, Request] = {}
        cluster.on("mcp round", self._play_for_another)
        cluster.on("mcp round notice", self._hear_notice)
        self._waiting: defaultdict[str, dict[str, _Waiting]] = defaultdict(dict)  # by caller, oldest first

    async def run(self, request: Request, work: Work | None, *, is_write: bool = False) -> Json:
        answers = check_input_responses(request.params.get("inputResponses", {}))
        state = request.params.get("requestState")
        if state is None:
            assert work is not None
            call = _Waiting(request, work, self._cluster.id)
        elif work and self._cluster.is_shared and not str(state).startswith(f"{self._cluster.id}~"):
            return await self._pass_on(request, str(state).partition("~")[0][:40], is_write)
        else:
            call, round = self._find(request, state)
            if round == call.round:
                call.round += 1
            else:  # a repeat, whose answers were for earlier questions
                answers = {}
        try:
            questions = await call.play(request, answers)
        except asyncio.CancelledError:
            if state is None or not is_write:  # else the client can repeat the round, and get the result
                call.abandon()
                call.task.cancel()
                self._waiting[request.caller.name].pop(call.id, None)
            raise
        if questions is None:
            return call.task.result()
        if state is None:
            self._keep(request.caller.name, call)
        return {
            "resultType": "input_required",
            "inputRequests": questions,
            "requestState": f"{call.id}.{call.round}",
        }

    def _find(self, request: Request, state: Any) -> tuple[_Waiting, int]:
        id, _, round = str(state).partition(".")
        call = self._waiting[request.caller.name].get(id)
        if call and call.subject == _subject(request) and round in map(str, range(call.round + 1)):
            return call, int(round)
        raise RpcError(INVALID_PARAMS, _LOST)

    async def _pass_on(self, request: Request, process: str, is_write: bool) -> Json:
        params = request.params | {"_meta": request.params["_meta"] | {"user": request.user}}
        message = {"id": (tag := secrets.token_hex(8)), "method": request.method, "params": params}
        self._passed_on[tag] = request
        try:
            asking = [self._cluster.id, request.caller.name, message, is_write]
            outcome = await self._cluster.ask(process, "mcp round", asking)
        except CutOff:
            outcome = None
        finally:
            del self._passed_on[tag]
        if outcome is None:
            raise RpcError(INVALID_PARAMS, _LOST)
        return protocol.result_of(outcome)

    async def _play_for_another(self, asking: list[Any]) -> Json:
        """The other process has checked the credential. The call's rights are those that it began with."""
        process, caller, message, is_write = asking

        def send(notice: bytes) -> None:
            self._cluster.tell("mcp round notice", [message["id"], notice.decode()], process)

        try:
            request = Request(message, Client(Caller(caller, [], [])), send, True)
            return {"result": await self.run(request, None, is_write=is_write)}
        except RpcError as error:
            return {"error": {"code": error.code, "message": str(error), "data": error.data}}

    def _hear_notice(self, message: list[str]) -> None:
        if (request := self._passed_on.get(message[0])) and request.send:
            request.send(message[1].encode())

    def _keep(self, caller: str, call: _Waiting) -> None:
        kept = self._waiting[caller]
        if len(kept) >= _MAX_PER_CALLER:
            kept.pop(min(kept, key=lambda id: not kept[id].task.done())).abandon()
        kept[call.id], id = call, call.id
        call.task.add_done_callback(lambda task: task.get_loop().call_later(_KEPT_S, kept.pop, id, None))

    def close(self) -> None:
        for kept in self._waiting.values():
            for call in kept.values():
                call.abandon()


def _subject(request: Request) -> tuple[Any, ...]:
    params = request.params
    return request.user, request.method, params.get("name"), params.get("uri"), params.get("arguments") or {}
