"""The sessions of handshake clients over HTTP. Most clients never close theirs.

Any process takes up a session from the board. What concerns a request in flight is relayed to all.
"""

import secrets
from collections import OrderedDict, defaultdict
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import json

from ...cluster.board import CutOff, Key, key_of
from ...cluster.cluster import Cluster
from ...core.caller import Caller
from .requests import Client

MAX_PER_CALLER = 5_000

_SHARED_MS = 86_400_000


class Sessions:
    def __init__(self, cluster: Cluster) -> None:
        # By caller, so that none can reach another's or push them out. The longest unused is first.
        self._clients: defaultdict[str, OrderedDict[bytes, Client]] = defaultdict(OrderedDict)
        self._cluster = cluster
        cluster.on("mcp session", self._hear)

    async def add(self, client: Client) -> bytes:
        self._keep(id := secrets.token_hex(16).encode(), client)
        await self.share(id, client)
        return id

    def _keep(self, id: bytes, client: Client) -> None:
        own, cluster = self._clients[client.caller.name], self._cluster
        if len(own) >= MAX_PER_CALLER:
            idle = (id for id, other in own.items() if not other.send and not other.requests)
            dropped = own.pop(dropped_id := next(idle, next(iter(own))))
            dropped.leave()
            if cluster.is_shared:
                cluster.soon(cluster.board.drop(_key(dropped.caller, dropped_id)))
        own[id] = client
        if cluster.is_shared:
            client.relay = partial(self._relay, client.caller.name, id.decode())

    async def share(self, id: bytes, client: Client) -> None:
        if self._cluster.is_shared:
            terms = json.encode([client.version, client.capabilities, client.log_level, client.session_id])
            with suppress(CutOff):
                await self._cluster.board.write(_key(client.caller, id), {"terms": terms}, _SHARED_MS)

    def find(self, caller: Caller, id: bytes) -> Client | None:
        own = self._clients[caller.name]
        client = own.get(id)
        if client is None or client.caller.user != caller.user:
            return None
        own.move_to_end(id)
        client.caller = caller  # the rights are those of this request's credential, not the first one's
        return client

    async def take_up(self, caller: Caller, id: bytes) -> Client | None:
        """A session that began on another process."""
        with suppress(CutOff):
            [entry] = await self._cluster.board.read(_key(caller, id))
            if entry and id not in self._clients[caller.name]:
                client = Client(caller)
                client.version, client.capabilities, client.log_level, client.session_id = json.decode(
                    entry["terms"]
                )
                self._keep(id, client)
        return self.find(caller, id)

    async def remove(self, caller: Caller, id: bytes) -> None:
        self._clients[caller.name].pop(id).leave()
        with suppress(CutOff):
            await self._cluster.board.drop(_key(caller, id))
            await self._cluster.announce("mcp session", [caller.name, id.decode(), "end", None])

    def _relay(self, caller: str, id: str, news: str, content: Any) -> None:
        self._cluster.tell("mcp session", [caller, id, news, content])

    def _hear(self, message: list[Any]) -> None:
        caller, id, news, content = message
        if client := self._clients[caller].get(id.encode()):
            client.hear_relayed(news, content)
            if news == "end":
                del self._clients[caller][id.encode()]

    def close(self) -> None:
        for own in self._clients.values():
            for client in own.values():
                client.leave()


def _key(caller: Caller, id: bytes) -> Key:
    return key_of("mcp", caller.name, caller.user, id)
