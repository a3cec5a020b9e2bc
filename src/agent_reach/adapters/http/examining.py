"""Examines an HTTP instance. Even a GET may act, so the only request is the operator's own health check."""

from collections.abc import AsyncIterator

from ...credentials.http import Owner, Signer
from ...net.client import HttpClient
from ..examining import WAIT_S, Check
from ..fleet import HealthCheck

_REFUSALS = (401, 403)


async def examine_http(
    client: HttpClient, check: HealthCheck | None, sign: Signer | None, owner: Owner
) -> AsyncIterator[Check]:
    await client.knock(WAIT_S)
    if check is None:
        untried = " Without a health_check, no request is sent, and the credential is not tried." * bool(sign)
        yield Check("reachability", True, f"It takes connections.{untried}")
        return
    request = check.request()
    status = (await client.send(request, WAIT_S, 2**16, is_write=True)).status
    said, asks = f"Its health check answers HTTP {status}.", status in _REFUSALS
    yield Check("reachability", status < 400 or asks, said, "Mend the service, or correct health_check.path.")
    if sign and asks:  # elsewhere an answer would prove nothing of the credential
        await sign(request, owner, WAIT_S)
        status = (await client.send(request, WAIT_S, 2**16, is_write=True)).status
        said = f"With the credential, its health check answers HTTP {status}."
        yield Check(
            "credentials", status not in _REFUSALS, said, "Renew the secret, or correct `credential`."
        )
