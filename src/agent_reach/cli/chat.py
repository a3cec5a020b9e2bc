"""`chat`."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from . import common

if TYPE_CHECKING:
    from ..agent import AgentReply, ReachAgent


@click.command()
@click.argument("message", required=False)
@click.option("--system", default="", metavar="TEXT", help="The system prompt.")
@click.option("--only", multiple=True, metavar="PATTERN", help="Offer only these tools.")
@click.option("--group", help="Offer only this group of tools.")
@click.option("--user", help="The end user that the calls are for.")
@common.caller_option
@common.url_option
@common.config_option
@common.json_option
def chat(
    message: str | None,
    system: str,
    only: tuple[str, ...],
    group: str | None,
    user: str | None,
    caller: str | None,
    url: str | None,
    config: str | None,
    as_json: bool,
) -> None:
    """Talk to the config's model, which can call the tools for real.

    With a MESSAGE it answers once, and exits with 0 only if it answered and every call succeeded.
    """
    from ..agent import ReachAgent
    from ..config.load import find_config, load
    from ..local import LocalToolRegistry
    from ..models import configured_model
    from .running import find_client

    loaded = load(config)
    loaded.report.raise_faults()
    if (model := configured_model(loaded)) is None:
        raise click.ClickException(
            "The config names no model. Add one, such as\n"
            "  model: {provider: openai_compatible, base_url: http://127.0.0.1:8000/v1, default_model: NAME}"
        )
    client = find_client(config, url, embedded=bool(caller))
    with client or LocalToolRegistry(find_config(config), caller=caller) as registry:
        agent = ReachAgent(registry, model, system, only=only, group=group)
        for text in _typed() if message is None else [message]:
            if as_json:
                common.print_json((reply := agent.chat(text, user=user)).as_json())
            else:
                reply = _answer(agent, text, user)
    sys.exit(0 if message is None or reply.ok else 1)


def _typed() -> Iterator[str]:
    if at_a_terminal := sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401  (it gives `input` editing and history)
        click.echo("Calls are real. Ctrl-D ends the chat.", err=True)
    with suppress(EOFError):
        while True:
            if text := input("> " if at_a_terminal else "").strip():
                yield text


def _answer(agent: "ReachAgent", message: str, user: str | None) -> "AgentReply":
    """The model's words go to standard output, and what really happened to standard error."""
    mid_line = False
    for event in agent.stream(message, user=user):
        if event.kind == "text":
            click.echo("\n".join(map(common.printable, event.text.expandtabs().split("\n"))), nl=False)
        elif mid_line:
            click.echo()
        mid_line = event.kind == "text"
        if event.kind == "discard":
            click.echo("[the text above is withdrawn]", err=True)
        elif call := event.call:
            error = f": {call.answer.error.message}" if call.answer.error else ""
            click.echo(common.printable(f"[{call.name} {call.status}{error}]"), err=True)
        elif event.reply is not None:
            reply = event.reply
    if reply.troubled:
        listed = ", ".join(f"{call.name} ({call.status})" for call in reply.troubled)
        click.echo(common.printable(f"[Not every call succeeded: {listed}]"), err=True)
    return reply
