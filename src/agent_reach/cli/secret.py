"""`secret`: what the vault keeps."""

import json
import sys
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, TypeVar

import click

from . import accounts, common

if TYPE_CHECKING:
    from ..credentials.outbound import Outbound

T = TypeVar("T")


@click.group(cls=common.Commands)
def secret() -> None:
    """Keep secrets in the vault, for `vault:PATH` references."""


def _path(context: click.Context, parameter: click.Parameter, written: str) -> str:
    from ..vault.base import vault_path

    try:
        return vault_path(written)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@secret.command("set", context_settings={"allow_extra_args": True})
@click.argument("path", callback=_path)
@common.config_option
def set_secret(path: str, config: str | None) -> None:
    """Store or replace a secret. It is asked for, or read from standard input."""
    if click.get_current_context().args:  # click's own message would print the value
        raise click.UsageError(
            "An argument stays in the shell's history. Leave the value out to be asked, or pipe it in."
        )
    value = click.prompt("Value", hide_input=True, err=True).strip() if sys.stdin.isatty() else _piped()
    if not value:
        raise click.ClickException("The value is empty, so nothing was stored.")
    _with_vault(config, lambda outbound: outbound.vault.write(path, value), "secret.set", path)
    click.echo(f"Stored. Refer to it as vault:{path}")


def _piped() -> str:
    from ..vault.base import MAX_SECRET_BYTES

    content = sys.stdin.buffer.read(MAX_SECRET_BYTES + 1)
    if len(content) > MAX_SECRET_BYTES:
        raise click.ClickException(f"A secret has at most {MAX_SECRET_BYTES:,} bytes, so nothing was stored.")
    try:
        return content.decode(json.detect_encoding(content)).strip()
    except UnicodeDecodeError:
        raise click.ClickException("A secret is text, and this is not UTF-8. Store it as base64.") from None


@secret.command("list")
@common.config_option
@common.json_option
def list_secrets(config: str | None, as_json: bool) -> None:
    """List the paths of the secrets. No command shows a value."""
    from ..core.clock import timestamp

    listed = _with_vault(config, lambda outbound: outbound.vault.listing())
    rows = [(path, timestamp(updated) if updated else None) for path, updated in listed]
    if as_json:
        common.print_json({"secrets": [{"path": path, "updated_at": at} for path, at in rows]})
    else:
        common.print_table([["PATH", "UPDATED"], *([path, at or ""] for path, at in rows)])


@secret.command()
@click.argument("path", callback=_path)
@common.config_option
def remove(path: str, config: str | None) -> None:
    """Remove a secret."""

    async def removing(outbound: "Outbound") -> None:
        if not await outbound.vault.remove(path):
            raise click.ClickException(f"The vault has no secret {path}. See `agent-reach secret list`.")

    _with_vault(config, removing, "secret.remove", path)
    click.echo(f"Removed {path}")


@secret.command()
@common.config_option
def rotate(config: str | None) -> None:
    """Encrypt the vault under new keys."""
    count = _with_vault(config, lambda outbound: outbound.sealed.rotate(), "secret.rotate", "")
    click.echo(f"Encrypted {count} {'entry' if count == 1 else 'entries'} under a new key.")


secret.add_command(accounts.connect)
secret.add_command(accounts.disconnect)


def _with_vault(config_path: str | None, use: "Callable[[Outbound], Awaitable[T]]", *audit: str) -> T:
    """`audit` is the action and its target, for a change."""
    from ..audit.log import audited
    from ..config.load import load
    from ..credentials.outbound import Outbound

    outbound = Outbound.of(config := load(config_path))
    config.report.raise_faults()  # a faulty section might lead to the wrong vault

    async def main() -> T:
        try:
            async with audited(config.store, *audit) if audit else nullcontext():
                return await use(outbound)
        finally:
            await outbound.close()

    return common.run(main())
