"""`add`: puts a backend into the config."""

import click

from .openapi import openapi


@click.group()
def add() -> None:
    """Add a backend to the config, and import its tools."""


add.add_command(openapi)
