"""`start` and `stdio`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from . import common

if TYPE_CHECKING:
    from ..gateway import Gateway


@click.command()
@click.option("--host", help="Overrides server.host.")
@click.option("--port", type=click.IntRange(0, 65535), help="Overrides server.port; 0 takes a free one.")
@common.config_option
@common.verbose_option
def start(host: str | None, port: int | None, config: str | None, verbose: bool) -> None:
    """Serve REST and MCP over HTTP."""
    import asyncio

    from ..server.listener import listen
    from .running import announced

    async def serve(gateway: "Gateway") -> None:
        stopping = asyncio.Event()
        _prepare(gateway, stopping.set)
        async with listen(gateway, host, port) as (url, key_file):
            with announced(gateway.config, url):
                if key_file:
                    click.echo(f"This listener is not loopback, so it needs the key in {key_file}", err=True)
                count = sum(not tool.built_in for tool in gateway.registry.tools)
                click.echo(f"Agent-Reach serves {count} tools at {url} (MCP: {url}/mcp)")
                await stopping.wait()

    common.with_gateway(config, serve, verbose=verbose)


@click.command()
@common.mode_option
@common.caller_option
@common.config_option
@common.verbose_option
def stdio(mode: str | None, caller: str | None, config: str | None, verbose: bool) -> None:
    """Serve MCP over standard input and output."""
    from ..server.mcp.stdio import StdioServer

    async def serve(gateway: "Gateway") -> None:
        server = StdioServer(gateway, mode or "auto")
        _prepare(gateway, server.stop)
        await server.run()

    common.with_gateway(config, serve, caller=caller, verbose=verbose)


def _prepare(gateway: "Gateway", stop: Callable[[], None]) -> None:
    import gc

    from .advice import advise

    advise(gateway)
    for warning in sorted(set(gateway.config.report.warnings)):
        click.echo(f"warning: {warning}", err=True)
    gateway.watch()
    on_stop_signal(stop)
    # What is loaded stays, and a call's garbage is freed by reference counting, so collect rarely.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


def on_stop_signal(stop: Callable[[], None]) -> None:
    """The first SIGINT or SIGTERM calls `stop`. A second one ends the process at once."""
    import asyncio
    import signal

    loop, signals = asyncio.get_running_loop(), (signal.SIGINT, signal.SIGTERM)

    def handle(*_: object) -> None:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(stop)

    for number in signals:
        signal.signal(number, handle)
