"""`subscribers` and `dead-letters`: an operator's view of events, and decisions on those that failed."""

import sys
from typing import Any

import click

from . import common

_STATES = ("queued", "retrying", "waiting", "dead")


@click.command()
@common.url_option
@common.config_option
@common.json_option
def subscribers(url: str | None, config: str | None, as_json: bool) -> None:
    """List the subscribers to events, and what waits for each."""
    found = common.ask(config, url, "/v1/subscribers", {})
    if as_json:
        common.print_json(found)
    elif found["subscribers"]:
        rows = [
            [each["name"], each["kind"], " ".join(each["events"]), *(str(each[state]) for state in _STATES)]
            for each in found["subscribers"]
        ]
        common.print_table([["SUBSCRIBER", "KIND", "EVENTS", *map(str.upper, _STATES)], *rows])
    else:
        click.echo("No subscribers.")


@click.command("dead-letters")
@click.argument("id", required=False)
@click.option("--replay", is_flag=True, help="Give the event to its subscriber again.")
@click.option("--discard", is_flag=True, help="Give it up.")
@click.option("--force", is_flag=True, help="Replay it although the subscriber may have acted.")
@click.option("--subscriber", metavar="NAME", help="List, replay or discard all of this one's.")
@click.option("--by", metavar="NAME", help="Who decides, for the audit log.")
@click.option("--note", help="Why.")
@common.limit_option
@click.option("--before", metavar="ID", help="Continue a list after this one.")
@common.url_option
@common.config_option
@common.json_option
def dead_letters(
    id: str | None,
    replay: bool,
    discard: bool,
    url: str | None,
    config: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """List the events that a subscriber has given up on, show one, or replay or discard them."""
    verb = "replay" if replay else "discard" if discard else None
    if (replay and discard) or (verb and bool(id) == bool(given["subscriber"])):
        raise click.UsageError("Give one of --replay and --discard, with either an ID or --subscriber.")
    if given["force"] and not (replay and id):
        raise click.UsageError("--force goes with one ID and --replay.")
    keys = ("subscriber", "by", "note", "force") if verb else ("subscriber", "before", "limit")
    found = common.ask(
        config, url, "/v1/dead-letters", {key: given[key] for key in keys if given[key]}, id, verb
    )
    if as_json:
        common.print_json(found)
    elif id:
        from ..core.jsontext import as_text

        common.print_table([[key, as_text(value)] for key, value in found.items() if value != ""])
    elif verb:
        click.echo(f"{verb.title()}ed {found['count']}, and left {found['left']}.")
    elif found["dead_letters"]:
        rows = [
            [each["id"], each["failed_at"][:19], each["subscriber"], each["type"], each["reason"][:80]]
            for each in found["dead_letters"]
        ]
        common.print_table([["ID", "FAILED (UTC)", "SUBSCRIBER", "EVENT", "REASON"], *rows])
    else:
        click.echo("No dead letters.")
    sys.exit(1 if replay and found.get("state") == "dead" else 0)
