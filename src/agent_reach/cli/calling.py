"""`call`."""

import sys
from typing import TYPE_CHECKING, Any

import click

from . import common

if TYPE_CHECKING:
    from ..core.response import InvocationResponse


@click.command()
@click.argument("tool")
@click.argument("arguments", default="{}", metavar="[JSON]")
@click.option("--user", help="The end user that the call is for.")
@click.option("--session-id")
@click.option("--step", metavar="NAME", help="Names this call in its session.")
@click.option("--timeout-ms", type=int, help="Shorten the deadline.")
@click.option("--max-tokens", type=int, help="Bound the result, as for a model.")
@click.option("--idempotency-key", help="The call acts at most once for this key.")
@click.option("--repeat-of", metavar="CALL_ID", help="Repeat this write on purpose.")
@click.option("--correlation-id", help="Names a chain of calls that `compensate` can undo.")
@common.caller_option
@common.url_option
@common.config_option
@common.verbose_option
@common.json_option
def call(
    tool: str,
    arguments: str,
    caller: str | None,
    url: str | None,
    config: str | None,
    verbose: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Call a tool. JSON is its arguments, or - to read them from standard input.

    Exits with 0 if the call is ok, 1 if it failed, and 3 if its outcome is unknown or pending.
    """
    import os

    from ..core import jsontext
    from ..core.calls import not_json
    from .running import find_client

    text = sys.stdin.buffer.read() if arguments == "-" else os.fsencode(arguments)
    try:
        value = jsontext.decode(text.removeprefix(b"\xef\xbb\xbf"), 250)
    except jsontext.InvalidJson as error:
        response = not_json("The arguments value", error)
    else:
        if client := find_client(config, url, embedded=bool(caller or verbose)):
            response = client.call(tool, value, **options)
        else:
            response = common.with_gateway(
                config, lambda gateway: gateway.call(tool, value, **options), caller=caller, verbose=verbose
            )
    show_answer(response, as_json)
    sys.exit(0 if response.ok else 1 if response.status == "failed" else 3)


def show_answer(response: "InvocationResponse", as_json: bool) -> None:
    """The data goes to standard output, and all else to standard error."""
    from ..core.jsontext import as_text

    if as_json:
        common.print_json(response)
        return
    notes = [f"warning: {warning}" for warning in response.warnings]
    if response.summary:
        notes.append(response.summary)
    if error := response.error:
        notes.append(f"{error.code}: {error.message}")
        if error.details.get("body") is not None:
            notes.append(as_text(error.details["body"]))
    else:
        common.print_json(response.payload)
    for note in notes:
        click.echo(common.printable(note), err=True)
