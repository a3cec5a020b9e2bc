"""`secret connect` and `secret disconnect`: the accounts of backends that use OAuth."""

from typing import TYPE_CHECKING

import click

from . import common

if TYPE_CHECKING:
    from ..credentials.http import Owner
    from ..credentials.oauth.account import StoredAccount
    from ..credentials.oauth.credential import OAuth
    from ..gateway import Gateway

_user_option = click.option("--user", metavar="NAME", help="The end user whose account it is.")
_owner_option = click.option("--caller", metavar="NAME", help="The caller whose account it is.")


@click.command()
@click.argument("backend")
@_owner_option
@_user_option
@common.config_option
def connect(backend: str, caller: str | None, user: str | None, config: str | None) -> None:
    """Sign in to a backend that uses OAuth. It prints a link, and waits until that has been used."""
    import asyncio
    from contextlib import AsyncExitStack

    from ..credentials.oauth.connecting import LASTS_S, invite
    from ..server.listener import listen
    from .running import running_url

    async def main(gateway: "Gateway") -> None:
        oauth, owner, account = _account(gateway, backend, caller, user)
        outbound = gateway.outbound
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(
                gateway.audit.action("secret.connect", backend, detail=_named(owner))
            )
            if url := running_url(gateway.config):
                outbound.served_at = outbound.served_at or url
            else:
                await stack.enter_async_context(listen(gateway))
            before = await account.connected_at()
            click.echo(f"Open this link, and sign in: {await invite(outbound, oauth, owner)}")
            for _ in range(2 * LASTS_S * 4):
                await asyncio.sleep(0.25)
                if await account.connected_at() > before:
                    return click.echo("Connected.")
            raise click.ClickException("The link has expired, and nothing was connected.")

    common.with_gateway(config, main)


@click.command()
@click.argument("backend")
@_owner_option
@_user_option
@common.config_option
def disconnect(backend: str, caller: str | None, user: str | None, config: str | None) -> None:
    """Forget the tokens of a connected account."""

    async def main(gateway: "Gateway") -> None:
        _, owner, account = _account(gateway, backend, caller, user)
        async with gateway.audit.action("secret.disconnect", backend, detail=_named(owner)):
            if not await account.disconnect():
                raise click.ClickException("No such account is connected. Name its --caller and --user.")
        click.echo("Disconnected. The issuer still lists the grant, until it is revoked there.")

    common.with_gateway(config, main)


def _named(owner: "Owner") -> str:
    return ", ".join(f"{role} {name}" for role, name in zip(("caller", "user"), owner, strict=True) if name)


def _account(
    gateway: "Gateway", name: str, caller: str | None, user: str | None
) -> "tuple[OAuth, Owner, StoredAccount]":
    from ..core.nearest import did_you_mean
    from ..credentials.oauth.account import StoredAccount
    from ..credentials.oauth.credential import EVERYONE

    backend = gateway.backends.get(name)
    if backend is None:
        raise click.ClickException(f"There is no backend {name!r}.{did_you_mean(name, gateway.backends)}")
    if backend.oauth is None or backend.oauth.grant != "authorization_code":
        raise click.ClickException(
            f"{name!r} has no credential that a person signs in to. See docs/oauth.md."
        )
    if (caller or user) and not backend.oauth.per_user:
        raise click.UsageError(f"All callers share one account on {name!r}. Leave out --caller and --user.")
    if user and not (caller or backend.home[0]):
        raise click.UsageError("A user belongs to a caller. Add --caller.")
    owner = (caller or backend.home[0], user) if backend.oauth.per_user else EVERYONE
    account = backend.oauth.account(owner)
    assert isinstance(account, StoredAccount)
    return backend.oauth, owner, account
