"""`audit`."""

from typing import Any

import click

from . import common


@click.command()
@click.option("--action", help="Only actions that start so, such as `key` or `call.approve`.")
@click.option("--target", help="Only those on this call, caller or secret.")
@common.limit_option
@click.option(
    "--before", type=click.IntRange(1, 2**62), metavar="ID", help="Continue a list after this entry."
)
@common.url_option
@common.config_option
@common.json_option
def audit(url: str | None, config: str | None, as_json: bool, **query: Any) -> None:
    """List what operators did, newest first."""
    from urllib.parse import urlencode

    from msgspec import to_builtins

    from ..audit.log import AuditLog, AuditQuery
    from ..config.load import load
    from .running import operator_client

    async def read() -> Any:
        log = AuditLog(load(config).store)
        try:
            return {"entries": to_builtins(await log.newest(AuditQuery(**query)))}
        finally:
            await log.close()

    query = {name: value for name, value in query.items() if value}
    client = operator_client(config, url) if url else None
    found = client.fetch(f"/v1/audit?{urlencode(query)}") if client else common.run(read())
    if as_json:
        common.print_json(found)
    elif found["entries"]:
        columns = ["id", "at", "action", "target", "outcome", "by", "origin", "detail"]
        rows = [[str(entry[column]) for column in columns] for entry in found["entries"]]
        common.print_table([[column.upper() for column in columns], *rows])
    else:
        click.echo("No entries.")
