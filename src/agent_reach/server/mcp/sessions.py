"""The sessions of handshake clients over HTTP. Most clients never close theirs."""

import secrets
from collections import OrderedDict, defaultdict

from ...core.caller import Caller
from .requests import Client

MAX_PER_CALLER = 5_000


class Sessions:
    def __init__(self) -> None:
        # By caller, so that none can reach another's or push them out. The longest unused is first.
        self._clients: defaultdict[str, OrderedDict[bytes, Client]] = defaultdict(OrderedDict)

    def add(self, client: Client) -> bytes:
        own = self._clients[client.caller.name]
        if len(own) >= MAX_PER_CALLER:
            idle = (id for id, other in own.items() if not other.send and not other.requests)
            own.pop(next(idle, next(iter(own)))).leave()
        id = secrets.token_hex(16).encode()
        own[id] = client
        return id

    def find(self, caller: Caller, id: bytes) -> Client | None:
        own = self._clients[caller.name]
        client = own.get(id)
        if client is None or client.caller.user != caller.user:
            return None
        own.move_to_end(id)
        client.caller = caller  # the rights are those of this request's credential, not the first one's
        return client

    def remove(self, caller: Caller, id: bytes) -> None:
        self._clients[caller.name].pop(id).leave()

    def close(self) -> None:
        for own in self._clients.values():
            for client in own.values():
                client.leave()
