"""An issuer's public keys: found by discovery, kept fresh, and kept while the issuer is down."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import jwt

from ..config.settings import IssuerSettings, RateLimit
from ..net.fetch import fetch, json_in
from ..net.guard import Guard
from ..net.message import TransportFailure, is_loopback
from ..resilience.bucket import TokenBucket

log = logging.getLogger("agent_reach")

# No HMAC and no `none`: whoever can read a public key could sign with those.
_BY_KIND = {
    "RSA": ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    "P-256": ("ES256",),
    "P-384": ("ES384",),
    "P-521": ("ES512",),
    "Ed25519": ("EdDSA",),
    "Ed448": ("EdDSA",),
}
ALGORITHMS = tuple(dict.fromkeys(name for names in _BY_KIND.values() for name in names))

_MIN_RSA_BITS = 2048
_MAX_KEYS = 100
_TIMEOUT_S = 4
_RETRY_S = 10
# Anyone can send a token with an unknown key id, so those may cause only this many fetches.
_FETCHES_ON_DEMAND = RateLimit(per_second=1 / _RETRY_S, burst=3)


class Key(NamedTuple):
    id: str | None
    algorithms: tuple[str, ...]
    public: Any


class KeySet:
    def __init__(
        self, name: str, settings: IssuerSettings, guard: Guard, on_change: Callable[[], None]
    ) -> None:
        self._name = name
        self._settings = settings
        self._guard = guard
        self._on_change = on_change
        self._url = settings.jwks_url
        self._published: Any = None
        self._keys: list[Key] = []
        self._allowance = TokenBucket(_FETCHES_ON_DEMAND)
        self._fetching: asyncio.Task[None] | None = None
        self.reachable = True

    async def keep_fresh(self) -> None:
        """So that a key that the issuer withdraws stops working, and no call waits for a routine fetch."""
        period_s = self._settings.refresh_ms / 1000
        while True:
            await self._start_fetch()
            await asyncio.sleep(period_s if self.reachable else min(period_s, _RETRY_S))

    def matching(self, key_id: str | None) -> list[Key]:
        return [key for key in self._keys if key_id is None or key.id == key_id]

    async def fetch_again(self) -> bool:
        """Joins the fetch in flight, or starts one if that is allowed. False if neither."""
        if self._fetching is None or self._fetching.done():
            if self._allowance.wait(monotonic()):
                return False
            self._allowance.take()
        await asyncio.shield(self._start_fetch())
        return True

    def _start_fetch(self) -> asyncio.Task[None]:
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
        return self._fetching

    async def _fetch(self) -> None:
        try:
            self._url = self._url or await self._discover()
            published = (await self._get(self._url)).get("keys")
            if not isinstance(published, list):
                raise ValueError(f"{self._url} has no list of `keys`")
        except (TransportFailure, ValueError) as error:
            if self.reachable:
                log.error("The keys of issuers.%s can't be fetched: %s", self._name, error)
            self._url, self.reachable = self._settings.jwks_url, False
            return
        self.reachable = True
        if published != self._published:
            self._published = published
            self._keys = [key for entry in published[:_MAX_KEYS] if (key := _usable(entry))]
            self._on_change()

    async def _discover(self) -> str:
        issuer = self._settings.url
        parts = urlsplit(issuer.rstrip("/"))
        try:
            metadata = await self._get(f"{parts.geturl()}/.well-known/openid-configuration")
        except ValueError:  # RFC 8414 has another place for it
            path = f"/.well-known/oauth-authorization-server{parts.path}"
            metadata = await self._get(parts._replace(path=path).geturl())
        if metadata.get("issuer") != issuer:
            raise ValueError(f"it calls itself {metadata.get('issuer')!r}. Write `url` exactly so")
        url = str(metadata.get("jwks_uri"))
        both_local = is_loopback(parts.hostname) and is_loopback(urlsplit(url).hostname)
        if not url.startswith("https://") and not both_local:
            raise ValueError(f"its jwks_uri, {url!r}, is not https. Set `jwks_url`")
        self._guard.declare(url, vouched=False)
        return url

    async def _get(self, url: str) -> dict[str, Any]:
        reply = await fetch(self._guard, "GET", url, {"accept": "application/json"}, timeout_s=_TIMEOUT_S)
        if reply.status != 200:
            raise ValueError(f"{url} answered HTTP {reply.status}")
        return json_in(reply)


def _usable(entry: Any) -> Key | None:
    """The key decides the algorithm, never the token alone. Keys of other kinds and uses are passed over."""
    with suppress(jwt.PyJWTError, AttributeError, LookupError, TypeError, ValueError):
        fitting = _BY_KIND["RSA" if entry["kty"] == "RSA" else entry["crv"]]
        algorithms = tuple(name for name in fitting if entry.get("alg", name) == name)
        public = jwt.PyJWK({k: v for k, v in entry.items() if k != "d"}, algorithms[0]).key
        strong = entry["kty"] != "RSA" or public.key_size >= _MIN_RSA_BITS
        if strong and entry.get("use", "sig") == "sig" and "verify" in entry.get("key_ops", ["verify"]):
            return Key(entry.get("kid"), algorithms, public)
    return None
