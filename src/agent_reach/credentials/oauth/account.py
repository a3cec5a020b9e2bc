"""One identity's tokens, renewed ahead of their expiry by one refresher at a time."""

import logging
import time
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from hashlib import sha256
from math import inf
from zlib import crc32

from msgspec import json

from ...core.renewing import Lease, Renewing
from ...vault.sealed import SealedStore
from ..scrubber import Scrubber
from ..secrets import Secret, SecretUnavailable
from .issuer import GrantRefused, Issuer, Tokens

log = logging.getLogger("agent_reach")

_MAX_REST_S = 10
_REREAD_S = 1  # another process may have refreshed, connected or disconnected the account
_BETWEEN_REJECTIONS_S = 5  # or a backend that rejects every token would cost a refresh for each call
_GRUDGE_S = 60  # for how long a refusal is believed without asking again
_LOCKS = 64
_BY_CLIENT = {"grant_type": "client_credentials"}


class NotConnected(SecretUnavailable):
    """A person must sign in."""


class Account:
    """The gateway's own, by client credentials. Its token can be had again, so it needn't be stored."""

    def __init__(self, issuer: Issuer, scrubber: Scrubber) -> None:
        self.scrubber = scrubber
        self.access = Renewing(self._renew, _MAX_REST_S)
        self._issuer = issuer
        self._rejected = ("", -inf)

    def rejected(self, token: str) -> None:
        now = time.monotonic()
        if token == self.access.value and now > self._rejected[1] + _BETWEEN_REJECTIONS_S:
            self._rejected = token, now
            self.access.expire()

    async def _renew(self) -> Lease[str]:
        return self._lease(await self._issuer.grant(_BY_CLIENT), inf)

    def _works(self, tokens: Tokens) -> bool:
        rejected, when = self._rejected
        is_rejected = tokens.access == rejected and time.monotonic() < when + _GRUDGE_S
        return time.time() < tokens.expires_at and not is_rejected

    def _lease(self, tokens: Tokens, at_most_s: float) -> Lease[str]:
        now = time.time()
        self.scrubber.remember(tokens.access, "access token")
        self.scrubber.remember(tokens.refresh or "", "refresh token")
        fresh_until = tokens.renew_at if now < tokens.renew_at else tokens.expires_at
        return Lease(tokens.access, min(fresh_until - now, at_most_s), tokens.expires_at - now)


class SharedAccount(Account):
    """The same, for several processes: an issuer may end a token when it gives the next."""

    def __init__(self, issuer: Issuer, scrubber: Scrubber, store: SealedStore, name: str) -> None:
        super().__init__(issuer, scrubber)
        self._store = store
        self._name = name

    async def _renew(self) -> Lease[str]:
        async with AsyncExitStack() as held:
            try:
                await held.enter_async_context(_locked(self._store, self._name))
                entry = await self._store.get("token", self._name)
            except SecretUnavailable:  # reads must go on without the store
                return await super()._renew()
            tokens = json.decode(entry, type=Tokens) if entry else Tokens()
            if time.time() >= tokens.renew_at or not self._works(tokens):
                tokens = await self._issuer.grant(_BY_CLIENT)
                with suppress(SecretUnavailable):
                    await self._store.put("token", self._name, json.encode(tokens))
            return self._lease(tokens, inf)


class StoredAccount(Account):
    """One with a refresh token, which may work only once. `seed` is the first, where the operator gave it."""

    def __init__(
        self, issuer: Issuer, scrubber: Scrubber, store: SealedStore, name: str, seed: Secret | None
    ) -> None:
        super().__init__(issuer, scrubber)
        self._store = store
        self._name = name
        self._seed = seed
        self._unsaved: tuple[bytes | None, Tokens] | None = None  # with the entry that they succeed
        self._refused: tuple[str | None, float, str] = (None, -inf, "")

    async def connected_at(self) -> float:
        entry = await self._stored()
        return json.decode(entry, type=Tokens).connected_at if entry else 0

    async def _stored(self) -> bytes | None:
        return await self._store.get("token", self._name)

    async def connect(self, tokens: Tokens) -> None:
        tokens.connected_at = time.time()
        async with _locked(self._store, self._name):
            await self._store.put("token", self._name, json.encode(tokens))
            self.access.keep(self._lease(tokens, _REREAD_S))

    async def disconnect(self) -> bool:
        async with _locked(self._store, self._name):
            self.access.expire()
            return await self._store.remove("token", self._name)

    async def _renew(self) -> Lease[str]:
        tokens = await self._latest(await self._stored())
        if self._unsaved or self._is_due(tokens):
            try:
                tokens = await self._refresh_alone()
            except SecretUnavailable as error:
                if not self._works(tokens):
                    raise
                log.warning("A token could not be renewed, and serves until it expires. %s", error)
                return self._lease(tokens, _MAX_REST_S)
        if not self._works(tokens):
            raise NotConnected("Its sign-in has run out.")
        return self._lease(tokens, _REREAD_S)

    async def _refresh_alone(self) -> Tokens:
        async with _locked(self._store, self._name):
            tokens = await self._latest(entry := await self._stored())  # another may have just done it
            if self._is_due(tokens):
                tokens = await self._refresh(tokens)
                self._unsaved = entry, tokens
            if self._unsaved:
                try:
                    await self._store.put("token", self._name, json.encode(tokens))
                    self._unsaved = None
                except SecretUnavailable as error:
                    log.error("A new refresh token is held in memory only, until it can be saved. %s", error)
            return tokens

    async def _latest(self, entry: bytes | None) -> Tokens:
        if self._unsaved and self._unsaved[0] != entry:
            self._unsaved = None
        tokens = self._unsaved[1] if self._unsaved else json.decode(entry, type=Tokens) if entry else None
        if self._seed:
            digest = sha256((seed := await self._seed.fetch()).encode()).hexdigest()
            return tokens if tokens and tokens.seed == digest else Tokens(refresh=seed, seed=digest)
        if tokens is None:
            raise NotConnected("Nobody has signed in.")
        return tokens

    async def _refresh(self, old: Tokens) -> Tokens:
        refused, when, reason = self._refused
        if old.token_url not in ("", (await self._issuer.found()).endpoints.token_endpoint):
            reason = "Its token issuer has changed."
        elif refused != old.refresh or time.monotonic() > when + _GRUDGE_S:
            try:
                form = {"grant_type": "refresh_token", "refresh_token": old.refresh or ""}
                tokens = await self._issuer.grant(form, old.client)
            except GrantRefused as error:
                reason = str(error)
                self._refused = old.refresh, time.monotonic(), reason
            else:
                tokens.seed, tokens.connected_at = old.seed, old.connected_at
                return tokens
        raise (
            SecretUnavailable(f"The `refresh_token` no longer works. {reason}")
            if self._seed
            else NotConnected(reason)
        )

    def _is_due(self, tokens: Tokens) -> bool:
        return bool(tokens.refresh) and (time.time() >= tokens.renew_at or not self._works(tokens))


def _locked(store: SealedStore, name: str) -> AbstractAsyncContextManager[None]:
    return store.locked(f"tokens-{crc32(name.encode()) % _LOCKS}")
