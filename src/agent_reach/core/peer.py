"""The client at the far end of a call, where it can be told and asked things while the call runs."""

from abc import ABC, abstractmethod
from typing import Any

Json = dict[str, Any]


class Unanswered(Exception):
    """The client can't or won't answer. The message says why."""


class Peer(ABC):
    """Notices, questions and capabilities have MCP's form."""

    __slots__ = ("capabilities", "last_input", "log_level", "progress_token")

    capabilities: Json
    last_input: float  # when it last answered, on the monotonic clock; infinite while it is being asked
    log_level: str | None  # None: it wants no log messages
    progress_token: str | int | None
    takes_tasks = False  # it can be given a task in place of a result, and be asked through that

    def rpc(self) -> tuple[str | int, str] | None:
        """The id and the protocol version of its MCP request, for a span."""
        return None

    @abstractmethod
    def notify(self, method: str, params: Json) -> None:
        """Never waits and never fails: a client that has gone misses it."""

    async def drained(self) -> None:  # noqa: B027
        """Waits while the client is behind with its notices."""

    @abstractmethod
    async def ask(self, questions: dict[str, Json]) -> dict[str, Json]:
        """An answer under each question's key. The call stays in flight, however the client is asked."""
