"""What was said in each session, within bounds."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager
from threading import Lock

from ..core.ids import new_call_id
from ..core.memory import Memory
from ..models.messages import Json

_RENAMED_BYTES = 2**25
_RENAMED_MS = 7 * 86_400_000


class Session:
    def __init__(self, id: str | None, max_characters: int) -> None:
        self.id = id or new_call_id()  # the gateway's name for it
        self._max_characters = max_characters
        self._turns: deque[tuple[list[Json], int]] = deque()
        self._last_in_line: Future[None] = Future()
        self._last_in_line.set_result(None)
        self._lock = Lock()

    @property
    def messages(self) -> list[Json]:
        return [message for messages, _ in list(self._turns) for message in messages]

    @property
    def busy(self) -> bool:
        return not self._last_in_line.done()

    def remember(self, turn: list[Json]) -> None:
        """Whole turns go, so that no call loses its result. The last always stays."""
        self._turns.append((turn, len(repr(turn))))
        total = sum(size for _, size in self._turns)
        while total > self._max_characters and len(self._turns) > 1:
            total -= self._turns.popleft()[1]

    @asynccontextmanager
    async def in_turn(self) -> AsyncIterator[None]:
        """One turn at a time, from any thread or loop, so that each knows what the one before did."""
        mine: Future[None] = Future()
        mine.set_running_or_notify_cancel()  # a waiter that gives up must not cancel it
        with self._lock:
            ahead, self._last_in_line = self._last_in_line, mine
        try:
            if not ahead.done():
                await asyncio.wrap_future(ahead)
            yield
        finally:
            ahead.add_done_callback(lambda _: mine.set_result(None))


class Sessions:
    """A session belongs to its end user. The one unused for longest is forgotten first."""

    def __init__(self, max_sessions: int, max_characters: int) -> None:
        self._max_sessions, self._max_characters = max_sessions, max_characters
        self._sessions: OrderedDict[tuple[str | None, str | None], Session] = OrderedDict()
        self._renamed = Memory[str](_RENAMED_BYTES)
        self._lock = Lock()

    def open(self, user: str | None, id: str | None) -> Session:
        with self._lock:
            name = self._renamed.get((user, id)) or id
            session = self._sessions.pop((user, id), None) or Session(name, self._max_characters)
            while len(self._sessions) >= self._max_sessions:
                if (idle := next((key for key, s in self._sessions.items() if not s.busy), None)) is None:
                    break
                del self._sessions[idle]
            self._sessions[user, id] = session
            return session

    def find(self, user: str | None, id: str | None) -> Session | None:
        return self._sessions.get((user, id))

    def forget(self, user: str | None, id: str | None) -> None:
        """The gateway binds arguments and continues conversations by a session's name, so that changes."""
        with self._lock:
            self._sessions.pop((user, id), None)
            if id:
                self._renamed.put((user, id), f"{id[:200]}#{new_call_id()}", 2 * len(id), _RENAMED_MS)
