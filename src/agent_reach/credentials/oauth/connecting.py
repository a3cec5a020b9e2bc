"""How a person connects an account: a link, a confirmation, the issuer's own sign-in, and the way back.

Each step is kept in the vault, so any process on the state folder can take the next one.
"""

import secrets
from base64 import urlsafe_b64encode
from hashlib import sha256
from typing import TypeVar
from urllib.parse import urlencode

from msgspec import Struct, json
from msgspec.structs import asdict

from ...vault.base import Misconfigured
from ...vault.sealed import Kind
from ..http import Owner
from ..outbound import Outbound
from .account import StoredAccount
from .credential import EVERYONE, OAuth
from .issuer import Client

T = TypeVar("T")

LINK_PATH, CALLBACK_PATH = "/oauth/connect", "/oauth/callback"
LASTS_S = 600

_LAPSED = "This link has been used, or has expired. Ask for a new one."


class Refused(Exception):
    """The message is for the person in the browser."""


class Invitation(Struct, kw_only=True):
    version: int = 1
    credential: str
    owner: Owner
    base_url: str


class _SignIn(Invitation, kw_only=True):
    browser: str
    verifier: str
    client: Client | None


async def invite(outbound: Outbound, oauth: OAuth, owner: Owner) -> str:
    """A link that connects an account for this owner, once."""
    ticket, base_url = secrets.token_urlsafe(24), outbound.public_url
    invitation = Invitation(
        credential=oauth.id, owner=owner if oauth.per_user else EVERYONE, base_url=base_url
    )
    await outbound.sealed.put("link", _digest(ticket), json.encode(invitation), LASTS_S)
    return f"{base_url}{LINK_PATH}/{ticket}"


class Connecting:
    """Every method may raise `Refused` or `SecretUnavailable`. `browser` is a secret that only one holds."""

    def __init__(self, outbound: Outbound, credentials: list[OAuth]) -> None:
        self._store = outbound.sealed
        self._credentials = {oauth.id: oauth for oauth in credentials}

    async def invitation(self, ticket: str) -> tuple[OAuth, Invitation]:
        """It uses nothing up, since chat programs open links to preview them."""
        invitation = await self._read("link", ticket, Invitation)
        return self._credential(invitation), invitation

    async def begin(self, ticket: str, browser: str) -> str:
        """The URL of the issuer's sign-in."""
        oauth, invitation = await self.invitation(ticket)
        endpoints, request = await oauth.issuer.found()
        url, redirect_uri = endpoints.authorization_endpoint, invitation.base_url + CALLBACK_PATH
        if not url or "S256" not in endpoints.code_challenge_methods_supported:
            raise Misconfigured("The issuer doesn't offer a sign-in with PKCE (S256).")
        client = await oauth.issuer.registered(redirect_uri)
        await self._use_up("link", ticket)
        state, verifier = secrets.token_urlsafe(32), secrets.token_urlsafe(48)
        sign_in = _SignIn(**asdict(invitation), browser=_digest(browser), verifier=verifier, client=client)
        await self._store.put("sign-in", _digest(state), json.encode(sign_in), LASTS_S)
        query = request | {
            "response_type": "code",
            "client_id": client.id if client else oauth.client_id,
            "redirect_uri": redirect_uri,
            "state": state,
            "code_challenge": _digest(verifier),
            "code_challenge_method": "S256",
        }
        return f"{url}{'&' if '?' in url else '?'}{urlencode(query)}"

    async def finish(self, answer: dict[str, str], browser: str) -> tuple[OAuth, Invitation]:
        sign_in = await self._read("sign-in", state := answer.get("state", ""), _SignIn)
        oauth = self._credential(sign_in)
        if sign_in.browser != _digest(browser):
            raise Refused("This sign-in began in another browser, so nothing was connected.")
        await self._use_up("sign-in", state)
        endpoints, _ = await oauth.issuer.found()
        assumed = "" if endpoints.authorization_response_iss_parameter_supported else endpoints.issuer
        if endpoints.issuer and answer.get("iss", assumed).rstrip("/") != endpoints.issuer.rstrip("/"):
            raise Refused("The answer came from another issuer, so nothing was connected.")  # RFC 9207
        if "code" not in answer:
            raise Refused(
                f"The sign-in ended with {answer.get('error', 'no code')[:60]}, so nothing was connected."
            )
        form = {
            "grant_type": "authorization_code",
            "code": answer["code"],
            "redirect_uri": sign_in.base_url + CALLBACK_PATH,
            "code_verifier": sign_in.verifier,
        }
        account = oauth.account(sign_in.owner)
        assert isinstance(account, StoredAccount)
        await account.connect(await oauth.issuer.grant(form, sign_in.client))
        return oauth, sign_in

    def _credential(self, invitation: Invitation) -> OAuth:
        if invitation.credential not in self._credentials:
            raise Refused(_LAPSED)
        return self._credentials[invitation.credential]

    async def _read(self, kind: Kind, key: str, shape: type[T]) -> T:
        if (entry := await self._store.get(kind, _digest(key))) is None:
            raise Refused(_LAPSED)
        return json.decode(entry, type=shape)

    async def _use_up(self, kind: Kind, key: str) -> None:
        if not await self._store.remove(kind, _digest(key)):
            raise Refused(_LAPSED)


def _digest(text: str) -> str:
    return urlsafe_b64encode(sha256(text.encode(errors="replace")).digest()).rstrip(b"=").decode()
