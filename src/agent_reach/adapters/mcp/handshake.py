"""Opens a session: finds the transport and the revision that a server speaks."""

import asyncio
from contextlib import suppress
from pathlib import Path

from ...config.source import SpecError
from ...core import verdicts
from ...core.peer import Json, Unanswered
from ...core.verdicts import Failed
from ...core.waiting import within
from ...credentials.http import Owner
from ...credentials.refusals import judge_missing
from ...credentials.secrets import SecretUnavailable
from ...net.message import HttpRequest
from ..base import Adapter
from ..child.program import Program
from . import protocol
from .child import ChildLink
from .endpoint import Endpoint
from .link import FOREVER_S, Call, Link
from .protocol import HANDSHAKE_VERSIONS, STATELESS_VERSION, RpcError, part
from .session import ListChange, Session
from .settings import McpSettings
from .sse import SseLink
from .streamable import StreamableLink

_PROBE_S = 1
_NO_MCP_HERE = (400, 404, 405)
_OFFERED: Json = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}


class Unstarted(Failed):
    """No session could be opened. `last_words` are for the operator alone."""

    def __init__(self, message: str, link: Link | None = None, code: str = "") -> None:
        denial = verdicts.refused(code, message) if code == "egress_denied" else None
        super().__init__(denial or verdicts.never_sent("backend_unavailable", message))
        self.link = link
        self.last_words = " | ".join(filter(None, link.last_words if link else ()))


class Connector:
    def __init__(
        self, settings: McpSettings, backend: Adapter, folder: Path, on_list_change: ListChange
    ) -> None:
        self._settings = settings
        self._backend = backend
        self._on_list_change = on_list_change
        self.place = Program(settings, backend, folder) if settings.command else Endpoint(settings, backend)
        self.per_user = bool(backend.oauth and backend.oauth.per_user)
        if self.per_user and settings.shared:
            raise SpecError("Users with their own accounts can't share a session. Remove it.", "shared")
        self._found: tuple[bool, str] | None = None  # what worked last time: SSE or not, and the revision

    async def prepare(self, owner: Owner, wait_s: float) -> None:
        """Raises `SecretUnavailable` before anything is sent, if this owner's credential can't be had."""
        if isinstance(self.place, Endpoint):
            await self.place.sign(HttpRequest("POST", ""), owner, wait_s)

    async def connect(self, owner: Owner) -> Session:
        """Raises `Unstarted`."""
        settings, label = self._settings, f"The backend {self._backend.name!r}"
        links: list[Link] = []
        session, code = None, ""
        try:
            async with asyncio.timeout(settings.start_timeout_ms / 1000):
                session = await self._find(links, owner)
            self._found = isinstance(session.link, SseLink), "stateless" if session.stateless else "handshake"
            return session
        except TimeoutError:
            message = f"{label} did not finish its handshake in {settings.start_timeout_ms} ms."
        except (RpcError, Unanswered) as error:
            message = f"{label} refused the handshake: {str(error)[:500]}"
        except SecretUnavailable as error:
            message = str(Failed(judge_missing(error)))
        except Failed as error:
            message, code = str(error), error.error.code
            if (status := error.error.details.get("status")) in _NO_MCP_HERE:
                message = (
                    f"{label} answered its handshake with HTTP {status}. Check that `url` is its MCP URL."
                )
        finally:
            for link in links:
                if session is None or link is not session.link:
                    await link.close()
        self._found = None
        raise Unstarted(message, links[-1] if links else None, code)

    async def _find(self, links: list[Link], owner: Owner) -> Session:
        if isinstance(self.place, Endpoint):
            await self.place.locate()
            await self.prepare(owner, FOREVER_S)

        async def attempt(sse: bool, revision: str) -> Session:
            links.append(link := self._link(sse))
            link.owner = owner
            await link.open()
            session = Session(link, self._settings.client_features, self._on_list_change)
            await _negotiate(session, "handshake" if sse else revision)
            return session

        transport = self._settings.transport
        sse, revision = self._found or (transport == "sse", self._settings.revision)
        try:
            return await attempt(sse, revision)
        except Failed as failed:
            if isinstance(self.place, Program):
                if revision == "auto" and links[-1].ended.is_set():
                    await links[-1].close()  # some servers exit on a first request that they don't know
                    return await attempt(False, "handshake")
            elif transport == "auto" and not sse and failed.error.details.get("status") in _NO_MCP_HERE:
                with suppress(Failed):
                    return await attempt(True, "handshake")
            raise

    def _link(self, sse: bool) -> Link:
        if isinstance(self.place, Program):
            return ChildLink(self._backend, self.place)
        return (SseLink if sse else StreamableLink)(self._backend, self.place)

    async def close(self) -> None:
        if isinstance(self.place, Endpoint):
            await self.place.close()


async def _negotiate(session: Session, revision: str) -> None:
    link = session.link
    if revision == "handshake":
        return await _initialize(session)
    link.version = STATELESS_VERSION
    probe = asyncio.create_task(session.request(Call("server/discover", {}, FOREVER_S)))
    probe.add_done_callback(lambda _: probe.cancelled() or probe.exception())

    def discovered() -> bool:
        offer = probe.result() if probe.done() and not probe.exception() else {}
        if STATELESS_VERSION not in str(offer.get("supportedVersions")):
            return False
        link.version, session.capabilities = STATELESS_VERSION, part(offer, "capabilities")
        return True

    try:
        # A child that says nothing may be slow to start, or may ignore what it doesn't know.
        silence_s = _PROBE_S if revision == "auto" and isinstance(link, ChildLink) else None
        await asyncio.wait([probe], timeout=silence_s)
        if discovered():
            return None
        if revision == "stateless":
            probe.result()
            raise RpcError(protocol.UNSUPPORTED_VERSION, f"It doesn't offer {STATELESS_VERSION}.")
        try:
            await _initialize(session)
        except RpcError:
            await asyncio.wait([probe], timeout=_PROBE_S)
            if not discovered():
                raise
    finally:
        probe.cancel()


async def _initialize(session: Session) -> None:
    link = session.link
    link.version = ""
    offered = {name: _OFFERED[name] for name in session.features}
    hello = {
        "protocolVersion": HANDSHAKE_VERSIONS[-1],
        "capabilities": offered,
        "clientInfo": protocol.IDENTITY,
    }
    result = await session.request(Call("initialize", hello, FOREVER_S))
    version = result.get("protocolVersion")
    if version not in HANDSHAKE_VERSIONS:
        raise RpcError(protocol.UNSUPPORTED_VERSION, f"It speaks the unknown revision {version!r}.")
    link.version, session.capabilities = version, part(result, "capabilities")
    await link.send(protocol.notification("notifications/initialized", {}))
    if isinstance(link, StreamableLink) and link.session_id:
        opened = asyncio.Event()
        link.spawn(link.listen(opened.set))
        await within(0.25, opened)  # some servers send no headers until they have something to say
