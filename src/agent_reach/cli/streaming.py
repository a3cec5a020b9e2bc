"""`call --stream`."""

import base64
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from ..client import Client
from ..core.binary import described, is_binary
from ..core.chunks import InvocationChunk
from ..core.jsontext import as_text, encode
from ..core.response import InvocationResponse
from . import common

if TYPE_CHECKING:
    from ..gateway import Gateway


def print_stream(
    client: Client | None,
    config: str | None,
    caller: str | None,
    verbose: bool,
    as_json: bool,
    tool: str,
    arguments: Any,
    options: dict[str, Any],
) -> InvocationResponse:
    async def embedded(gateway: "Gateway") -> InvocationChunk:
        import asyncio

        async with aclosing(gateway.stream(tool, arguments, **options).chunks) as chunks:
            async for chunk in chunks:
                await asyncio.to_thread(_print, chunk, as_json, output)  # a full pipe must not stop the loop
        return chunk

    with common.prints_aside() as output:
        if client:
            for last in client.stream(tool, arguments, **options).chunks:
                _print(last, as_json, output)
        else:
            last = common.with_gateway(config, embedded, caller=caller, verbose=verbose)
    assert last.response is not None
    return last.response


def _print(chunk: InvocationChunk, as_json: bool, output: BinaryIO) -> None:
    """Text and files go out as they are, and each value as a line of JSON."""
    data, on_screen = chunk.response.payload if chunk.response else chunk.data, output.isatty()
    if as_json:
        content = encode(chunk) + b"\n"
    elif chunk.kind == "progress":
        click.echo(common.printable(as_text(data)), err=True)
        return
    elif not chunk.partial:
        content = b"" if chunk.response and data is None else encode(data) + b"\n"
    elif is_binary(data):
        content = f"{described(data)}\n".encode() if on_screen else base64.b64decode(data["data"])
    else:
        content = ("".join(map(_on_screen, data)) if on_screen else data).encode()
    output.write(content)
    output.flush()


def _on_screen(character: str) -> str:
    return character if character in "\n\t" else common.printable(character)
