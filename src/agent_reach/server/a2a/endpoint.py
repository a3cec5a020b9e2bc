"""The routes of A2A, and the methods that are about a task."""

import asyncio
from contextlib import aclosing
from time import monotonic

from a2a.utils import errors

from ...access.authenticator import Authenticator
from ...adapters.a2a.protocol import CARD_PATH
from ...config.settings import A2aSettings
from ...core.caller import LOCAL, Caller
from ...core.calls import stamped
from ...core.jsontext import encode
from ...core.peer import Json
from ...core.response import CallRecord
from ...gateway import Gateway
from ..exchange import Exchange, Reply, answer
from ..routes import Route
from ..signin import public_url
from . import answers
from .card import agent_card
from .rpc import Rpc
from .sending import Sending
from .tasks import TaskId, Tasks

_PATH = "/a2a"
_OPEN = (answers.WORKING, "TASK_STATE_AUTH_REQUIRED", "TASK_STATE_UNSPECIFIED")
_CANCEL_WAIT_S = 2


class A2aEndpoint:
    def __init__(self, gateway: Gateway, authenticator: Authenticator, settings: A2aSettings) -> None:
        self._gateway, self._authenticator, self._settings = gateway, authenticator, settings
        self._tasks = Tasks(gateway)
        self._sending = Sending(gateway, self._tasks, settings.tools)
        self._methods = {
            "SendMessage": self._sending.send,
            "SendStreamingMessage": self._sending.stream,
            "GetTask": self._get,
            "CancelTask": self._cancel,
            "SubscribeToTask": self._subscribe,
            "GetExtendedAgentCard": self._extended_card,
        }
        self.routes = [
            Route("GET", CARD_PATH, "anyone", self._public_card, "The agent card."),
            Route("POST", _PATH, "caller", self._serve, "A2A, over JSON-RPC."),
        ]

    async def _serve(self, exchange: Exchange) -> Reply | None:
        rpc = Rpc(exchange)
        try:
            if method := self._methods.get(name := await rpc.read(self._gateway.limits)):
                return await method(rpc)
            if "pushnotification" in name.lower():
                raise errors.PushNotificationNotSupportedError("Poll with GetTask, or subscribe.")
            if name == "ListTasks":
                raise errors.UnsupportedOperationError("Tasks are not listed. Keep their ids.")
            raise errors.MethodNotFoundError(f"The methods are {', '.join(self._methods)}.")
        except errors.A2AError as error:
            return await rpc.fail(error)
        finally:
            if rpc.events.writer:
                rpc.events.writer.cancel()

    async def _card(self, exchange: Exchange, caller: Caller | None) -> Json:
        url, tools = (
            public_url(self._gateway, exchange) + _PATH,
            self._sending.skills(caller) if caller else [],
        )
        return await asyncio.to_thread(agent_card, self._settings, url, tools, needs_key=caller is not LOCAL)

    async def _public_card(self, exchange: Exchange) -> Reply:
        caller = await self._authenticator.caller(exchange.headers)
        if not isinstance(caller, Caller) and b"authorization" in exchange.headers:
            return answer(stamped(caller))  # an empty card would hide that the key is wrong
        card = await self._card(exchange, caller if isinstance(caller, Caller) else None)
        return Reply(200, encode(card), ((b"cache-control", b"private, no-cache"),))

    async def _extended_card(self, rpc: Rpc) -> Reply:
        return rpc.reply(await self._card(rpc.exchange, rpc.exchange.caller))

    async def _get(self, rpc: Rpc) -> Reply:
        id = TaskId.parse(rpc.exchange.caller, rpc.params.get("id"))
        return rpc.reply_task(answers.task(id, await self._tasks.find(id)))

    async def _subscribe(self, rpc: Rpc) -> None:
        id = TaskId.parse(rpc.exchange.caller, rpc.params.get("id"))
        if answers.state_of(now := await self._tasks.find(id)) not in _OPEN:
            raise errors.UnsupportedOperationError("The task has ended. Read it with GetTask.")
        rpc.emit({"task": answers.task(id, now)})
        await self._sending.relay(rpc, id, now, _OPEN)

    async def _cancel(self, rpc: Rpc) -> Reply:
        """A task is canceled only where that proves that it had no effect."""
        id = TaskId.parse(rpc.exchange.caller, rpc.params.get("id"))
        now = await self._tasks.find(id)
        if now.status == "pending":
            if isinstance(now, CallRecord):
                now = await self._gateway.jobs.cancel(now.call_id, id.caller, id.user)
            else:
                self._sending.cancel_read(id)
            tool = self._gateway.registry.find(now.tool)
            if now.status == "pending" and tool and tool.effect == "read":
                async with aclosing(self._tasks.changes(id, now, monotonic() + _CANCEL_WAIT_S)) as changes:
                    now = await anext(changes, now)
        if answers.state_of(now) != "TASK_STATE_CANCELED":
            raise errors.TaskNotCancelableError("It has ended, or was sent and may take effect. Use GetTask.")
        return rpc.reply_task(answers.task(id, now))
