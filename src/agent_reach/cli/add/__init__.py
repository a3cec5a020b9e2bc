"""`add`: puts a backend into the config."""

import click


@click.group()
def add() -> None:
    """Add a backend to the config, and import its tools."""
