"""`insights`: what the records suggest."""

from textwrap import indent

import click

from . import common
from .records import window_option

_HEADINGS = {
    "timeouts": "Timeouts",
    "fields": "Fields that trip models",
    "descriptions": "Descriptions",
    "aliases": "Guessed names",
    "flows": "Pairs worth a flow",
}


@click.command()
@window_option("24h")
@common.url_option
@common.config_option
@common.json_option
def insights(window_s: int, url: str | None, config: str | None, as_json: bool) -> None:
    """Suggest timeouts, wording, aliases and flows. Nothing is changed."""
    found = common.ask(config, url, "/v1/insights", {"window_s": window_s})
    if as_json:
        common.print_json(found)
        return
    for kind, heading in _HEADINGS.items():
        if found[kind]:
            click.echo(heading)
        for entry in found[kind]:
            about = f"{entry['tool']}: " if entry.get("tool") else ""
            about += f"{entry['count']} times. " if kind == "fields" else ""
            click.echo(f"- {common.printable(about + entry['advice'])}")
            if entry.get("yaml"):
                click.echo(indent("\n".join(map(common.printable, entry["yaml"].splitlines())), "    "))
        if found[kind]:
            click.echo()
    if not any(found[kind] for kind in _HEADINGS):
        click.echo(f"The calls since {found['since']} suggest no change.")
    if not found["graph"]:
        click.echo("To see which tools follow which, give calls a session_id or a correlation_id.")
        return
    rows = [
        [e["source"], e["target"], str(e["follows"]), str(e["feeds"]), ", ".join(links)]
        for e in found["graph"][:20]
        for links in [[f"{link['path']} -> {link['argument']}" for link in e["links"][:3]]]
    ]
    common.print_table([["AFTER", "CAME", "NEXT", "FED", "WITH"], *rows])
