"""`secret`: what the vault keeps."""

import json
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import click

from . import common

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
    """Store or replace a secret, from a prompt or from standard input."""
    if click.get_current_context().args:  # click's own message would print the value
        raise click.UsageError(
            "An argument stays in the shell's history. Leave the value out to be asked, or pipe it in."
        )
    value = click.prompt("Value", hide_input=True, err=True).strip() if sys.stdin.isatty() else _piped()
    if not value:
        raise click.ClickException("The value is empty, so nothing was stored.")
    with_vault(config, lambda outbound: outbound.vault.write(path, value))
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
    from ..ledger.answers import timestamp

    listed = with_vault(config, lambda outbound: outbound.vault.listing())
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
    if not with_vault(config, lambda outbound: outbound.vault.remove(path)):
        raise click.ClickException(f"The vault has no secret {path}. See `agent-reach secret list`.")
    click.echo(f"Removed {path}")


@secret.command()
@common.config_option
def rotate(config: str | None) -> None:
    """Encrypt the vault in the state folder under new keys."""
    count = with_vault(config, lambda outbound: outbound.sealed.rotate())
    click.echo(f"Encrypted {count} {'entry' if count == 1 else 'entries'} under a new key.")


def with_vault(config_path: str | None, use: "Callable[[Outbound], Awaitable[T]]") -> T:
    from ..config.load import load
    from ..credentials.outbound import Outbound
    from ..vault.base import SecretUnavailable

    config = load(config_path)
    outbound = Outbound.of(config)
    config.report.raise_faults()

    async def main() -> T:
        try:
            return await use(outbound)
        finally:
            await outbound.close()

    try:
        return common.run(main())
    except SecretUnavailable as error:
        raise click.ClickException(str(error)) from None
