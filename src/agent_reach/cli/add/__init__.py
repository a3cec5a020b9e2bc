"""`add`: puts a backend into the config."""

import click

from .mcp import mcp
from .openapi import openapi


@click.group()
def add() -> None:
    """Add a backend to the config, and import its tools."""


add.add_command(openapi)
add.add_command(mcp)
