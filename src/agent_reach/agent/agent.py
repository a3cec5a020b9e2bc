"""`ReachAgent`."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from copy import deepcopy
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from ..config.settings.model import IntentParserSettings
from ..core.calls import build_request, stamped
from ..core.response import CallFailed, InvocationResponse
from ..core.waiting import in_background, result_of
from ..models import ModelRouter, Usage, configured_model
from ..models.messages import Json
from .calling import Calling
from .history import Sessions
from .reach import Reach
from .reply import AgentCall, AgentEvent, AgentReply
from .turn import Limits, Listener, Turn

if TYPE_CHECKING:
    from .reach import Source


class ReachAgent:
    """Lets a model use a gateway's tools. Threads and tasks can share one.

    `model_client` is any object with `complete` and `complete_with_tools`. Left out, the config names it.
    """

    def __init__(
        self,
        registry: "Source",
        model_client: Any = None,
        system_prompt: str = "",
        *,
        only: Sequence[str] = (),
        group: str | None = None,
        mode: str | None = None,
        max_steps: int = 12,
        max_repeats: int = 3,
        max_history_characters: int = 200_000,
        max_sessions: int = 1_000,
    ) -> None:
        if min(max_steps, max_repeats, max_history_characters, max_sessions) < 1:
            raise ValueError("Each of an agent's limits must be at least 1.")
        self._reach = Reach(registry)
        config = self._reach.gateway.config if self._reach.gateway else None
        if model_client is None and not (model_client := config and configured_model(config)):
            raise ValueError(
                "The agent has no model. Pass model_client, or add `model` to an embedded config."
            )
        self._models = ModelRouter.of(model_client)
        self._system = [{"role": "system", "content": system_prompt}] if system_prompt else []
        self._listing: Json = {"only": only, "group": group, "mode": mode}
        parser = config.settings.reach.intent_parser if config else IntentParserSettings()
        self._limits = Limits(max_steps, max_repeats, parser.max_retries)
        self._sessions = Sessions(max_sessions, max_history_characters)

    @property
    def usage(self) -> dict[str, Usage]:
        """Requests and tokens for each model, since the start."""
        return dict(self._models.usage)

    def chat(self, message: str, session_id: str | None = None, *, user: str | None = None) -> AgentReply:
        """A failure of the model or of a tool is on the reply. Raises `CallFailed` if listing tools fails."""
        self._reach.check_blocking()
        return result_of(in_background(self.achat(message, session_id, user=user)))

    async def achat(
        self, message: str, session_id: str | None = None, *, user: str | None = None
    ) -> AgentReply:
        return await self._turn(message, session_id, user, None)

    def stream(
        self, message: str, session_id: str | None = None, *, user: str | None = None
    ) -> Iterator[AgentEvent]:
        """Text as it comes, each call as it ends, and then the reply. Closing it ends the turn."""
        self._reach.check_blocking()
        events: SimpleQueue[AgentEvent | None] = SimpleQueue()
        turn = in_background(self._turn(message, session_id, user, events.put))
        turn.add_done_callback(lambda _: events.put(None))
        try:
            yield from iter(events.get, None)
            yield AgentEvent("reply", reply=turn.result())
        finally:
            turn.cancel()

    async def astream(
        self, message: str, session_id: str | None = None, *, user: str | None = None
    ) -> AsyncIterator[AgentEvent]:
        events: asyncio.Queue[AgentEvent | None] = asyncio.Queue()
        turn = asyncio.create_task(self._turn(message, session_id, user, events.put_nowait))
        turn.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            yield AgentEvent("reply", reply=turn.result())
        finally:
            turn.cancel()

    def history(self, session_id: str | None = None, *, user: str | None = None) -> list[Json]:
        session = self._sessions.find(user, session_id)
        return [deepcopy(dict(message)) for message in session.messages] if session else []

    def reset(self, session_id: str | None = None, *, user: str | None = None) -> None:
        self._sessions.forget(user, session_id)

    async def _turn(
        self, message: str, session_id: str | None, user: str | None, listener: Listener | None
    ) -> AgentReply:
        if not isinstance(message, str):
            raise TypeError(f"Pass the user's message as text, not as a {type(message).__name__}.")
        if isinstance(
            bad := build_request("", {}, {"user": user, "session_id": session_id}), InvocationResponse
        ):
            raise CallFailed(stamped(bad))
        session = self._sessions.open(user, session_id)
        async with session.in_turn():
            tools = await self._reach.use("tools", "openai", **self._listing)
            narrowed = bool(self._listing["only"] or self._listing["group"])
            calling = Calling(self._reach, tools, {"user": user, "session_id": session.id}, narrowed=narrowed)
            messages = [*self._system, *session.messages, {"role": "user", "content": message}]
            first = len(messages) - 1
            turn = Turn(self._models, calling, messages, self._limits, listener)
            try:
                reply = await turn.run()
            finally:
                if len(messages) > first + 1:  # a message that got nowhere can simply be sent again
                    if messages[-1]["role"] != "assistant":
                        messages.append(
                            {"role": "assistant", "content": "(I was stopped before I could answer.)"}
                        )
                    session.remember(messages[first:])
        if turn.unreadable:
            held = await self._reach.use("parse", turn.unreadable, on_failure="review", user=user)
            if held.status == "pending":
                reply.calls.append(AgentCall(held.tool, {"text": turn.unreadable}, held))
        return reply
