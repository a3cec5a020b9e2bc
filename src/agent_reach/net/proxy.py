"""A tunnel through an HTTP proxy."""

import asyncio
import base64
import re
import socket
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from .addresses import Origin, authority
from .hosts import HostPattern
from .message import is_loopback

_MAX_HEAD_BYTES = 16 * 1024
_STATUS = re.compile(rb"HTTP/1\.\d (\d{3})")


class Proxy(NamedTuple):
    origin: Origin
    bypass: list[HostPattern]
    resolves_names: bool
    login: Callable[[], Awaitable[str]] | None  # gives `username:password`

    def carries(self, host: str, port: int) -> bool:
        return not is_loopback(host) and not any(pattern.matches(host, port) for pattern in self.bypass)

    async def authorization(self) -> str | None:
        return f"Basic {base64.b64encode((await self.login()).encode()).decode()}" if self.login else None

    async def tunnel(self, connection: socket.socket, host: str, port: int) -> None:
        """Raises `OSError` unless the connection now leads to the host."""
        loop, target = asyncio.get_running_loop(), authority(host, port)
        request = f"CONNECT {target} HTTP/1.1\r\nhost: {target}\r\n"
        if authorization := await self.authorization():
            request += f"proxy-authorization: {authorization}\r\n"
        await loop.sock_sendall(connection, f"{request}\r\n".encode())
        head = b""
        while not head.endswith((b"\r\n\r\n", b"\n\n")):
            # One byte at a time: what follows the head is the host's, and a mail server speaks first.
            byte = await loop.sock_recv(connection, 1)
            if not byte or len(head) > _MAX_HEAD_BYTES:
                raise OSError("the proxy gave no answer")
            head += byte
        status = int(match[1]) if (match := _STATUS.match(head)) else None
        if status == 407:
            raise OSError("the proxy wants a login (HTTP 407). Check egress.proxy.username and password")
        if status is None or not 200 <= status < 300:
            by_name = status == 403 and not self.resolves_names
            hint = ". If it admits hosts by name, set egress.proxy.resolves_names" * by_name
            raise OSError(f"the proxy refused a tunnel to {target} (HTTP {status}){hint}")
