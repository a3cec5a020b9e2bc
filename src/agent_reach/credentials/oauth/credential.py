"""A backend's OAuth credential: which account a call uses, and its token on the request."""

import asyncio
from collections.abc import Awaitable, Callable
from hashlib import sha256

from msgspec import json

from ...config.source import SpecError, under
from ...net.guard import Guard
from ...net.message import HttpRequest
from ..http import Credential, Owner
from ..outbound import Outbound
from ..scrubber import Scrubber
from ..secrets import Secrets, SecretUnavailable
from ..settings import CredentialSettings, Grant
from .account import Account, NotConnected, SharedAccount, StoredAccount
from .issuer import Issuer

# A backend that can say who its issuer is: its URL as written, and as it really is.
Server = tuple[str, Callable[[], Awaitable[str]]]

EVERYONE: Owner = ("", None)

_MAX_ACCOUNTS = 10_000  # in memory; the others are read again from the vault


class OAuth(Credential):
    def __init__(
        self,
        backend: str,
        settings: CredentialSettings,
        secrets: Secrets,
        guard: Guard,
        outbound: Outbound,
        server: Server | None,
    ) -> None:
        super().__init__(settings, secrets)
        self.backend = backend
        self.grant = _grant(settings, discovers=server is not None)
        self.per_user = self.grant == "authorization_code" and settings.per_user is not False
        self.issuer = Issuer(settings, guard, secrets, outbound.sealed, server[1] if server else None)
        self.client_id = settings.client_id
        # Tokens got under other terms are never used under these.
        where = settings.token_url or settings.issuer, server and server[0]
        terms = json.encode([where, self.grant, settings.client_id, sorted(settings.scopes), settings.params])
        self.id = f"{backend} {sha256(terms).hexdigest()[:16]}"
        with under("refresh_token"):
            self._seed = secrets.reference(settings.refresh_token) if settings.refresh_token else None
        self._store, self._is_shared = outbound.sealed, outbound.is_shared
        self._accounts: dict[Owner, Account] = {}

    def account(self, owner: Owner) -> Account:
        owner = owner if self.per_user else EVERYONE
        self._accounts[owner] = account = self._accounts.pop(owner, None) or self._open(owner)
        if len(self._accounts) > _MAX_ACCOUNTS:
            del self._accounts[next(iter(self._accounts))]
        return account

    async def token(self, owner: Owner, wait_s: float | None) -> str:
        """Raises `SecretUnavailable`."""
        try:
            return await self.account(owner).access.get(wait_s)
        except TimeoutError:
            message = f"The token for the backend {self.backend!r} did not arrive in time."
            raise SecretUnavailable(message, passing=True) from None
        except NotConnected:
            raise NotConnected(
                f"The backend {self.backend!r} has no connected account, or its sign-in has run out "
                f"(`agent-reach secret connect {self.backend}` connects one)."
            ) from None

    async def sign(self, request: HttpRequest, owner: Owner, wait_s: float | None) -> None:
        request.headers[self.name] = f"Bearer {await self.token(owner, wait_s)}"

    def rejected(self, request: HttpRequest, owner: Owner) -> None:
        """The backend answered this request with 401."""
        self.account(owner).rejected(request.headers.get(self.name, "").removeprefix("Bearer "))

    async def close(self) -> None:
        """Lets refreshes finish, since the old refresh token is spent and the new one is yet to be saved."""
        stored = (account for account in self._accounts.values() if isinstance(account, StoredAccount))
        if flights := [flight for a in stored if (flight := a.access.flight) and not flight.done()]:
            await asyncio.wait(flights)

    def _open(self, owner: Owner) -> Account:
        # Each reply is searched for its own user's tokens only, so the cost doesn't grow with the users.
        scrubber = Scrubber(self._secrets) if self.per_user else self._secrets
        name = f"{self.id} {json.encode(owner).decode()}"
        if self.grant == "client_credentials":
            if self._is_shared:
                return SharedAccount(self.issuer, scrubber, self._store, name)
            return Account(self.issuer, scrubber)
        return StoredAccount(self.issuer, scrubber, self._store, name, self._seed)


def _grant(settings: CredentialSettings, *, discovers: bool) -> Grant:
    signs_in = settings.authorize_url or settings.per_user is not None
    is_machine = settings.client_secret or settings.token_url
    grant = settings.grant or (
        "refresh_token"
        if settings.refresh_token
        else "client_credentials"
        if is_machine and not signs_in
        else "authorization_code"
    )
    # A secret is never sent to an issuer on the backend's word alone.
    holds_secret = settings.client_secret or settings.refresh_token
    if not (settings.issuer or settings.token_url) and (holds_secret or not discovers):
        raise SpecError("This credential needs `token_url`, or `issuer` to look it up. Add one.")
    if not settings.client_id and (grant != "authorization_code" or is_machine):
        raise SpecError("This credential needs `client_id`. Add it.")
    if (grant == "refresh_token") != bool(settings.refresh_token):
        raise SpecError("`refresh_token` and the grant of that name go together.", "refresh_token")
    if grant != "authorization_code" and signs_in:
        raise SpecError("`authorize_url` and `per_user` are for the grant authorization_code.", "grant")
    if grant == "authorization_code" and settings.token_url and not settings.authorize_url:
        raise SpecError("To sign people in, this credential needs `authorize_url` too. Add it.")
    return grant
