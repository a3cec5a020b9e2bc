"""The answer to a call whose credential can't be had. Nothing was sent."""

from ..core import verdicts
from ..core.response import InvocationResponse
from ..vault.base import Misconfigured
from .http import Owner
from .oauth.account import NotConnected
from .oauth.connecting import LASTS_S, invite
from .oauth.credential import OAuth
from .outbound import Outbound
from .secrets import SecretUnavailable


def judge_missing(error: SecretUnavailable) -> InvocationResponse:
    if isinstance(error, Misconfigured):
        return verdicts.refused(error.code, str(error))
    if error.passing:
        return verdicts.never_sent("credential_unavailable", f"{error} Nothing was sent.", 1000)
    return verdicts.refused("backend_unavailable", f"{error} An operator must provide it.")


async def refuse(
    error: SecretUnavailable, outbound: Outbound, oauth: OAuth | None, owner: Owner
) -> InvocationResponse:
    """A caller gets a link only for its own account. One that all share is the operator's to connect."""
    if not (isinstance(error, NotConnected) and oauth and oauth.per_user):
        return judge_missing(error)
    try:
        link = await invite(outbound, oauth, owner)
    except SecretUnavailable as trouble:
        return judge_missing(trouble)
    message = (
        f"Nothing was sent: the user must first connect their {oauth.backend} account. Give this link to "
        f"that user alone, and call again when they have finished: {link} (it works once, "
        f"within {LASTS_S // 60} minutes)."
    )
    if not outbound.served_at:
        message += " The link needs `agent-reach start` running for this config."
    return verdicts.refused("not_connected", message, connect_url=link)
