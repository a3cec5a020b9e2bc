"""`flows`: an operator's view of runs, and decisions on those in review."""

import sys
from typing import Any

import click

from . import common

_STATES = ["running", "compensating", "parked", "review", "completed", "compensated"]


@click.command()
@click.argument("run_id", required=False)
@click.option("--retry", is_flag=True, help="Make the run's failed undo again.")
@click.option("--dismiss", is_flag=True, help="Give that undo up, and undo the rest.")
@click.option("--by", metavar="NAME", help="Who decides, for the run's timeline.")
@click.option("--note", help="Why. The caller sees it too.")
@click.option("--state", type=click.Choice(_STATES))
@click.option("--flow", metavar="NAME")
@common.limit_option
@click.option("--before", metavar="RUN_ID", help="Continue a list after this run.")
@common.url_option
@common.config_option
@common.json_option
def flows(
    run_id: str | None,
    retry: bool,
    dismiss: bool,
    by: str | None,
    note: str | None,
    url: str | None,
    config: str | None,
    as_json: bool,
    **query: Any,
) -> None:
    """List the runs of flows, newest first, show one, or decide on its failed undo."""
    verb = "retry" if retry else "dismiss" if dismiss else None
    if (retry and dismiss) or (verb and not run_id):
        raise click.UsageError("Give one RUN_ID and one of --retry and --dismiss.")
    found = common.ask(config, url, "/v1/runs", {"by": by, "note": note} if verb else query, run_id, verb)
    if as_json:
        common.print_json(found)
    elif run_id:
        _print_run(found)
    elif found["runs"]:
        print_runs(found["runs"])
    else:
        click.echo("No runs.")
    sys.exit(1 if retry and found["state"] == "review" else 0)


def print_runs(runs: list[dict[str, Any]]) -> None:
    rows = [
        [
            run["id"],
            run["timeline"][0]["at"][:19],
            run["state"],
            run["flow"],
            run["caller"],
            run["reason"][:80],
        ]
        for run in runs
    ]
    common.print_table([["RUN", "AT (UTC)", "STATE", "FLOW", "CALLER", "REASON"], *rows])


def _print_run(run: dict[str, Any]) -> None:
    from ..core.jsontext import as_text

    facts = ("id", "flow", "caller", "user", "state", "reason", "awaits", "side_effect", "input")
    common.print_table([[key, as_text(run[key])] for key in facts if run[key]])
    rows = [["STEP", "TOOL", "STATE", "CALL", ""]]
    for step in run["steps"]:
        for label, call in [(step["id"], step), *(("  undo", undo) for undo in step["undos"])]:
            said = call["why_kept"] or (call["error"] or {}).get("code", "")
            rows.append([label, call["tool"], call["state"], call["call_id"], said])
    click.echo()
    common.print_table(rows)
    click.echo()
    common.print_table([[event["at"], event["what"]] for event in run["timeline"]])
