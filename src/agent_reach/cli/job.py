"""`job`."""

import sys
from typing import TYPE_CHECKING

import click

from . import common
from .calling import finish, see_through, show_answer

if TYPE_CHECKING:
    from ..core.response import InvocationResponse
    from ..gateway import Gateway


@click.command()
@click.argument("call_id")
@click.option("--wait", is_flag=True, help="Wait for as long as it is pending.")
@click.option("--cancel", is_flag=True, help="Cancel it, unless it has been sent. A flow is rolled back.")
@click.option("--user", help="The end user that the call was for.")
@common.caller_option
@common.url_option
@common.config_option
@common.json_option
def job(
    call_id: str,
    wait: bool,
    cancel: bool,
    user: str | None,
    caller: str | None,
    url: str | None,
    config: str | None,
    as_json: bool,
) -> None:
    """Show how a job, a flow or a deferred write stands, or its result.

    Exits as `call` does. With --cancel it exits with 0 only if the call is cancelled.
    """
    from .running import find_client

    async def look_here(gateway: "Gateway") -> "InvocationResponse":
        answer = await (gateway.cancel if cancel else gateway.get_call)(call_id, user=user)
        return await see_through(gateway, answer, user, wait=True) if wait else answer

    if client := find_client(config, url, embedded=bool(caller)):
        response = (client.cancel if cancel else client.get_call)(call_id, user=user)
        if wait and response.status == "pending":
            response = client.wait(call_id, user=user)
    else:
        response = common.with_gateway(config, look_here, caller=caller)
    if cancel:
        show_answer(response, as_json)
        sys.exit(0 if response.error and response.error.code == "cancelled" else 1)
    finish(response, as_json)
