"""Serves a gateway on a socket, and drains it at shutdown."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import NamedTuple

import uvicorn

from ..access.authenticator import Authenticator
from ..gateway import Gateway
from .app import App
from .connection import WatchedProtocol


class Listening(NamedTuple):
    url: str
    key_file: Path | None  # where the key is, if the gateway had to make one


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals belong to whoever runs the event loop."""
        yield


@asynccontextmanager
async def listen(
    gateway: Gateway, host: str | None = None, port: int | None = None
) -> AsyncIterator[Listening]:
    """Serves an open gateway. Leaving the block stops taking calls and waits for those in flight."""
    settings = gateway.config.settings.server
    host, port = host or settings.host, settings.port if port is None else port
    authenticator = Authenticator(gateway.config, gateway.callers, host)
    app = App(gateway, authenticator)
    config = uvicorn.Config(
        app,
        http=WatchedProtocol,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        # Longer than clients and load balancers keep a connection, so that it is they who close it.
        timeout_keep_alive=120,
        timeout_graceful_shutdown=-(-settings.shutdown_timeout_ms // 1000),
    )
    server = _Server(config)
    with _bind(host, port) as listener:
        shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        url = f"http://{f'[{shown}]' if ':' in shown else shown}:{listener.getsockname()[1]}"
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield Listening(url, authenticator.key_file)
        finally:
            server.should_exit = True
            app.close()
            await serving


def _bind(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (")[0]
        raise OSError(
            f"Can't listen on {host}:{port}: {reason}. Change server.port or server.host."
        ) from None
