"""One connection to an instance.

gRPC reports a connection that never opened and one that was lost with the same status. So a call starts
only on a connection that is open already, and whatever goes wrong before that has provably sent nothing.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

import grpc
from grpc.aio import AioRpcError, Channel

from ...core.renewing import Unavailable
from ...core.version import __version__
from ...net.addresses import Origin, authority
from ...net.guard import Guard
from ...net.message import TransportFailure
from ...net.network import first_to_open

_READY = grpc.ChannelConnectivity.READY
_OPTIONS: dict[str, Any] = {
    "grpc.enable_retries": 0,  # transparent ones too
    "grpc.service_config_disable_resolution": 1,
    "grpc.enable_http_proxy": 0,  # the variables; `egress.proxy` is applied below
    "grpc.use_local_subchannel_pool": 1,  # or a new channel would inherit the last one's backoff
    "grpc.client_idle_timeout_ms": 60_000,  # before a firewall forgets the connection without a word
    "grpc.max_metadata_size": 2**18,  # a status carries its details there
    "grpc.primary_user_agent": f"agent-reach/{__version__}",
}


class Link:
    """With `address`, that IP is dialled in place of the origin's host, whose name TLS still checks."""

    def __init__(
        self,
        origin: Origin,
        address: str | None,
        guard: Guard,
        timeout_s: float,
        max_bytes: int,
        on_reopen: Callable[[], None],
    ) -> None:
        self._origin = origin
        self._address = address
        self._guard = guard
        self._timeout_s = timeout_s
        self._on_reopen = on_reopen
        self._options = _OPTIONS | {
            "grpc.default_authority": authority(origin.host, origin.port),
            "grpc.max_receive_message_length": min(max_bytes, 2**31 - 1),
        }
        self._channel: Channel | None = None
        self._opening: asyncio.Task[Channel | TransportFailure] | None = None

    async def channel(self, wait_s: float | None) -> Channel:
        """An open channel, to hold until the call has ended. Raises `TransportFailure`, never sent."""
        if self._channel and self._channel.get_state() is _READY:
            return self._channel
        if not self._opening or self._opening.done():
            self._opening = asyncio.create_task(self._open(is_first=not self._opening))
        opening = self._opening
        await asyncio.wait([opening], timeout=wait_s)
        if not opening.done() or opening.cancelled():
            raise TransportFailure(TimeoutError(), sent=False)
        if isinstance(opened := opening.result(), TransportFailure):
            raise opened.with_traceback(None)
        return opened

    async def _open(self, *, is_first: bool) -> Channel | TransportFailure:
        """Always a new channel, so that the name is resolved and checked again, and certificates reread."""
        self._channel = None
        try:
            async with asyncio.timeout(self._timeout_s):
                self._channel = channel = await self._connect(monotonic() + self._timeout_s)
        except TransportFailure as failure:
            return failure
        except (OSError, Unavailable) as error:
            return TransportFailure(error, sent=False)
        if not is_first:
            self._on_reopen()
        return channel

    async def _connect(self, until: float) -> Channel:
        scheme, host, port = self._origin
        credentials = grpc.ssl_channel_credentials(*await self._guard.pem()) if scheme == "https" else None
        addresses, proxy = await self._guard.route(host, port, self._timeout_s, self._address)
        resolver, options = self._guard.resolver, self._options
        routes = [(address, authority(address, port), options) for address in addresses]
        if proxy:
            if login := await proxy.authorization():
                options = options | {"grpc.http_connect_headers": f"Proxy-Authorization:{login}"}
            routes = [
                (address, authority(via, proxy.origin.port), options | {"grpc.http_connect_server": target})
                for address, target, _ in routes
                for via in await resolver.resolve(proxy.origin.host)
            ]
        ways = [
            (address, partial(_dial, target, credentials, options)) for address, target, options in routes
        ]
        return await first_to_open(resolver, host, ways, until)

    def doubt(self, channel: Channel) -> None:
        """A connection that gave no answer may be dead, so later calls get a new one."""
        if channel is self._channel:
            self._channel = None

    def retire(self) -> None:
        """A channel closes when the last call lets go of it."""
        self._channel = None
        if self._opening:
            self._opening.cancel()
            self._opening = None

    async def close(self) -> None:
        channel, opening = self._channel, self._opening
        self.retire()
        if opening:
            await asyncio.wait([opening])
        if channel:
            await channel.close()


async def _dial(target: str, credentials: grpc.ChannelCredentials | None, options: dict[str, Any]) -> Channel:
    """The target is an address in a form that gRPC never looks up, so it dials what the guard has checked."""
    target, listed = f"{'ipv6' if '[' in target else 'ipv4'}:{target}", list(options.items())
    if credentials:
        channel = grpc.aio.secure_channel(target, credentials, listed)
    else:
        channel = grpc.aio.insecure_channel(target, listed)
    try:
        while (state := channel.get_state(try_to_connect=True)) is not _READY:
            if state is grpc.ChannelConnectivity.TRANSIENT_FAILURE:
                raise OSError(await _reason(channel))
            await channel.wait_for_state_change(state)
    except BaseException:
        await channel.close()
        raise
    return channel


async def _reason(channel: Channel) -> str:
    """A channel tells why it failed only to a call, so a harmless one asks."""
    try:
        await channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=1)
    except AioRpcError as error:
        reason = (error.details() or "").rpartition("last error: ")[2].split(": ", 2)[-1][:300]
        reason = reason.removeprefix("Failed to connect to remote host: ").removesuffix(": OK").rstrip(". ")
        if "verif" in reason.lower():
            return f"its certificate is not trusted for this name ({reason}). Check `url` and `tls.ca`"
        if any(sign in reason.lower() for sign in ("closed", "handshake", "http")):
            return (
                f"{reason}. Check that it serves gRPC, with TLS (grpcs://) or without, and wants no tls.cert"
            )
        return reason
    return "it closed the connection at once"
