"""The `agent-reach` command. Commands import the gateway when they run, so `--help` stays quick."""

import click

from ..core.version import __version__
from . import (
    add,
    audit,
    calling,
    chat,
    doctor,
    events,
    flows,
    insights,
    inspecting,
    job,
    key,
    records,
    review,
    search,
    secret,
    serving,
    setup,
    store,
)
from .common import Commands


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="agent-reach")
def main() -> None:
    """A gateway that lets AI agents call tools safely and get truthful results."""


for command in (
    setup.demo,
    setup.init,
    add.add,
    inspecting.check,
    setup.schema,
    serving.start,
    serving.stdio,
    inspecting.tools,
    search.search,
    calling.call,
    job.job,
    chat.chat,
    inspecting.explain,
    records.calls,
    records.stats,
    insights.insights,
    doctor.doctor,
    review.review,
    flows.flows,
    events.subscribers,
    events.dead_letters,
    secret.secret,
    key.key,
    audit.audit,
    store.store,
):
    main.add_command(command)
