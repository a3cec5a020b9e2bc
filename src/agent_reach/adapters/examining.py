"""What an adapter tells `agent-reach doctor` of one instance. Finding it out never sends a write."""

from typing import Literal, NamedTuple

from ..core.renewing import Unavailable
from ..net.addresses import Origin, as_address
from ..net.guard import Guard
from ..net.message import TransportFailure

WAIT_S = 4  # for each step


class Check(NamedTuple):
    topic: Literal["dns", "reachability", "credentials"]
    passed: bool
    said: str  # empty if there was nothing to check
    fix: str = ""


async def look_up(guard: Guard, origin: Origin, address: str | None = None) -> Check:
    """Raises `EgressDenied`."""
    host = address or origin.host
    if as_address(host):
        return Check("dns", True, "")
    try:
        found, _ = await guard.route(origin.host, origin.port, WAIT_S)
    except TransportFailure as failure:
        if not isinstance(failure.__context__, Unavailable | OSError):
            raise
        said = f"The lookup of {host} timed out" if failure.timed_out else str(failure)
        return Check("dns", False, f"{said}.", "Correct the URL, or map the name in egress.dns.hosts.")
    if found == [host]:
        return Check("dns", True, f"The proxy resolves {host}.")
    return Check("dns", True, f"{host} resolves to {', '.join(found)}.")
