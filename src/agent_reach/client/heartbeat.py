"""Keeps a service registered as an instance of a backend."""

import logging
import secrets
import threading
from contextlib import suppress
from typing import Self
from urllib.parse import quote

from ..core.response import CallFailed
from .blocking import Client
from .protocol import DEFAULT_URL

log = logging.getLogger("agent_reach")

_RETRY_S = 1
_TIMEOUT_S = 5


class Heartbeat:
    """`with Heartbeat("shelf.count", "http://127.0.0.1:9001"): serve()`

    It renews from a thread, so it suits blocking and asyncio services alike. A refusal at the start
    raises `CallFailed`. A gateway that is down is waited for.
    """

    def __init__(
        self,
        backend: str,
        url: str,
        *,
        gateway: str = DEFAULT_URL,
        api_key: str | None = None,
        id: str | None = None,
        weight: int = 1,
    ) -> None:
        self.id = id or secrets.token_hex(8)
        self._path = f"/v1/backends/{quote(backend, safe='')}/instances/{quote(self.id, safe='')}"
        self._registration = {"url": url, "weight": weight}
        self._client = Client(gateway, api_key, timeout_s=_TIMEOUT_S)
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        self._stopping.clear()
        self._thread = threading.Thread(target=self._beat, args=(self._renew(starting=True),), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping.set()
        self._thread.join()
        with suppress(CallFailed):  # then the lease lapses by itself
            self._client.fetch(self._path, method="DELETE")
        self._client.close()

    def _beat(self, pause_s: float) -> None:
        while not self._stopping.wait(pause_s):
            pause_s = self._renew()

    def _renew(self, *, starting: bool = False) -> float:
        """Gives the seconds until the next renewal."""
        try:
            return float(self._client.fetch(self._path, self._registration, method="PUT")["renew_ms"]) / 1000
        except CallFailed as failure:
            if starting and failure.response.call_id:  # the gateway itself said no
                raise
            log.warning("Could not renew the instance %s: %s", self.id, failure)
            return _RETRY_S
