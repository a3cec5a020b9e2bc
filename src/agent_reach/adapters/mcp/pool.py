"""The sessions of one backend. Each belongs to a caller and its end user."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeVar

from ...core import verdicts
from ...core.tasks import Tasks
from ...core.verdicts import Failed
from ...core.waiting import within
from ...credentials.http import Owner
from .handshake import Connector, Unstarted
from .link import FOREVER_S, Expired
from .session import Session
from .settings import McpSettings
from .streamable import StreamableLink

T = TypeVar("T")


class _Seat:
    """A session from before it opens until it is closed."""

    def __init__(self) -> None:
        self.opened: asyncio.Future[Session | Unstarted] = asyncio.get_running_loop().create_future()
        self.users = 0
        self.last_used = monotonic()
        self.session: Session | None = None
        self.keeper: asyncio.Task[None]


class Pool:
    """`home` owns the session that lists the tools, which stays open."""

    def __init__(self, name: str, settings: McpSettings, connector: Connector, home: Owner) -> None:
        self.home = home
        self._name = name
        self._settings = settings
        self._connector = connector
        self._max_sessions = settings.max_sessions or (32 if settings.command else 1_000)
        self._one_for_all = settings.shared
        self._seats: dict[Owner, _Seat] = {}
        self._keepers = Tasks()
        self._failed_starts = 0
        self._resting: tuple[float, str] = (0, "")  # no child starts until then, for this reason

    async def use(self, owner: Owner, expires: float, work: Callable[[Session], Awaitable[T]]) -> T:
        """Does the work on the owner's session, which must be open by `expires`."""
        renewed = False
        while True:
            seat = self._seat(holder := self.home if self._one_for_all else owner)
            seat.users += 1
            try:
                session = seat.session or await self._opened(seat, expires)
                if holder == owner or self._one_for_all:  # else the server has begun to keep sessions
                    return await work(session)
            except Expired:
                if renewed:
                    raise
                renewed = True
            finally:
                seat.users -= 1
                seat.last_used = monotonic()

    def _seat(self, owner: Owner) -> _Seat:
        seat = self._seats.get(owner)
        if seat and not (seat.session and seat.session.link.ended.is_set()):
            return seat
        until, reason = self._resting
        if (wait_s := until - monotonic()) > 0:
            raise Failed(verdicts.never_sent("backend_unavailable", reason, int(wait_s * 1000) + 1))
        if not seat and owner != self.home and len(self._seats.keys() - {self.home}) >= self._max_sessions:
            self._make_room()
        self._seats[owner] = seat = _Seat()
        seat.keeper = self._keepers.start(self._keep(owner, seat))
        return seat

    def _make_room(self) -> None:
        """The caller that holds most gives way, so that one with many users can't push the others out."""
        held = Counter(caller for caller, _ in self._seats)
        idle = [owner for owner, seat in self._seats.items() if not seat.users and owner != self.home]
        if not idle:
            message = (
                f"All sessions of the backend {self._name!r} are busy (max_sessions). Try again shortly."
            )
            raise Failed(verdicts.never_sent("overloaded", message, 1000))
        self.retire(min(idle, key=lambda owner: (-held[owner[0]], self._seats[owner].last_used)))

    def retire(self, owner: Owner) -> None:
        """Closes an open session, unless it is in use."""
        if (seat := self._seats.get(owner)) and not seat.users:
            self._seats.pop(owner).keeper.cancel()

    def busy(self, owner: Owner) -> bool:
        return owner in self._seats and self._seats[owner].users > 0

    async def _opened(self, seat: _Seat, expires: float) -> Session:
        await asyncio.wait([seat.opened], timeout=max(expires - monotonic(), 0))
        if not seat.opened.done():
            raise Unstarted(f"The backend {self._name!r} has not finished its handshake yet.")
        if isinstance(outcome := seat.opened.result(), Unstarted):
            # One of its own for each caller, since the stages above write on a verdict.
            raise Unstarted(str(outcome), outcome.link, outcome.error.code)
        return outcome

    async def _keep(self, owner: Owner, seat: _Seat) -> None:
        try:
            seat.session = session = await self._connector.connect(owner)
            self._failed_starts = 0
            link = session.link
            # Without a session or a process, a server has nowhere to keep a caller's state.
            holds_no_state = isinstance(link, StreamableLink) and not link.session_id
            self._one_for_all = self._settings.shared or (holds_no_state and not self._connector.per_user)
            session.caller = None if self._one_for_all else owner[0] or None
            seat.opened.set_result(session)
            await self._until_idle(owner, seat, link.ended)
        except Unstarted as failed:
            seat.opened.set_result(failed)
            if self._settings.command:
                self._resting = monotonic() + backoff_s(self._failed_starts, 30), str(failed)
                self._failed_starts += 1
        finally:
            if self._seats.get(owner) is seat:
                del self._seats[owner]
            if not seat.opened.done():
                seat.opened.set_result(Unstarted(f"The backend {self._name!r} is being closed."))
            if seat.session:
                await seat.session.link.close()

    async def _until_idle(self, owner: Owner, seat: _Seat, ended: asyncio.Event) -> None:
        idle_s = self._settings.idle_ms / 1000
        while not ended.is_set():
            left_s = idle_s if seat.users or owner == self.home else seat.last_used + idle_s - monotonic()
            if left_s <= 0:
                return
            await within(left_s, ended)

    async def close(self) -> None:
        self._resting = monotonic() + FOREVER_S, f"The backend {self._name!r} is closed."
        while self._seats:
            self._seats.popitem()[1].keeper.cancel()
        await asyncio.gather(*self._keepers, return_exceptions=True)
        await self._connector.close()


def backoff_s(failures: int, most_s: float) -> float:
    return min(0.1 * 2.0 ** min(failures, 20), most_s)
