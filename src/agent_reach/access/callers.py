"""Every caller and its rights: those of the config, those with a stored key, and those with a token."""

from collections.abc import Iterable

import msgspec

from ..cluster.cluster import Cluster
from ..cluster.limits import bucket_for
from ..config.load import Config
from ..config.settings import IssuerSettings
from ..core.caller import LOCAL, Caller, wildcards
from ..core.nearest import did_you_mean
from ..credentials.outbound import Outbound
from ..credentials.secrets import Secret
from ..resilience.bucket import TokenBucket
from ..store.database import StoreUnavailable
from .issuers import checked_issuers
from .keys import KeyStore, StoredKey

# Joins an issuer's name to a client's. No other name may hold it, so a token can't pass for another caller.
SEPARATOR = "/"

_MAX_TOKEN_BUCKETS = 10_000


class UnknownCaller(LookupError):
    pass


class TokenCaller(Caller):
    """A client of an issuer, acting for the token's user. The issuer's settings bound what it may do."""

    from_token = True

    def __init__(
        self, name: str, user: str | None, scopes: list[str], issued: float, settings: IssuerSettings
    ) -> None:
        self.issuer = name.partition(SEPARATOR)[0]
        super().__init__(name, settings.scopes, settings.tools, f"issuers.{self.issuer}.")
        self.user, self.issued = user, issued
        if user:  # an MCP client may register anew at each sign-in, which must not let a write go twice
            self.family = self.issuer + SEPARATOR
        self.grant = msgspec.json.encode((issued, scopes)).decode()
        self._carried = frozenset(scopes)  # taken literally: a client may be free to ask for `*`
        self._is_default = wildcards(settings.default_scopes).fullmatch

    def holds(self, scope: str) -> bool:
        return super().holds(scope) and not self._missing([scope])

    def refusal(self, tool: str, scopes: Iterable[str]) -> str | None:
        reason = Caller.refusal(self, tool, scopes)
        if reason or self._carried.issuperset(scopes) or not (missing := self._missing(scopes)):
            return reason
        return f"it needs the scope {missing[0]!r}, which the token lacks"

    def obtainable(self, tool: str, scopes: Iterable[str]) -> list[str]:
        return [] if super().refusal(tool, scopes) else self._missing(scopes)

    def _missing(self, scopes: Iterable[str]) -> list[str]:
        return [scope for scope in scopes if scope not in self._carried and not self._is_default(scope)]


class Callers:
    def __init__(self, config: Config) -> None:
        self.by_name: dict[str, Caller] = {}
        self.keys: dict[str, Secret] = {}
        self.issuers = checked_issuers(config)
        self.stored = KeyStore(config.store)
        self.await_restart = False
        self._cluster = Cluster.of(config)
        self._configured = config.callers
        self._buckets: dict[str, TokenBucket] = {}
        self._token_buckets: dict[tuple[str, str | None], TokenBucket] = {}
        self.budgets = {name: settings.budget for name, settings in config.callers.items() if settings.budget}
        secrets = Outbound.of(config).secrets()
        for name, settings in config.callers.items():
            self.by_name[name] = Caller(name, settings.scopes, settings.tools)
            if settings.rate_limit:
                self._buckets[name] = bucket_for(self._cluster, settings.rate_limit, "caller", name)
            if settings.key:
                with config.source.at("callers", name, "key").catching():
                    self.keys[name] = secrets.reference(settings.key)
        for section, names in (("callers", config.callers), ("issuers", config.issuers)):
            for name in names:
                if SEPARATOR in name or not name:
                    config.source.at(section, name).fault("A name can't be empty or hold a slash. Rename it.")
        self.rate_limited = bool(self._buckets) or any(i.rate_limit for i in self.issuers.values())

    @property
    def exist(self) -> bool:
        """Whether anyone has been given a way in. From then on, nobody is trusted without one."""
        return bool(self.by_name or self.issuers or self.stored.used or self.await_restart)

    def notice(self, changed: Config) -> None:
        """New callers need a restart. A gateway that had none must not stay open until then."""
        self.await_restart |= not self.exist and bool(changed.settings.callers or changed.settings.issuers)

    def named(self, name: str | None) -> Caller:
        """The caller that an interface without credentials acts as."""
        known = {LOCAL.name: LOCAL} | self.by_name
        name = name or LOCAL.name
        if name not in known:
            stored = "To act as the holder of a stored key, list it under `callers`."
            raise UnknownCaller(
                f"The config has no caller named {name!r}.{did_you_mean(name, known)} {stored}"
            )
        return known[name]

    def holder_of(self, key: StoredKey) -> Caller | None:
        """The config has the last word on a caller that it names."""
        if settings := self._configured.get(key.caller):
            caller = Caller(key.caller, settings.scopes, settings.tools)
        elif key.scopes is not None:
            caller = Caller(key.caller, key.scopes, key.tools, "the key's ")
        else:
            return None
        caller.grant = key.lineage
        return caller

    def is_revoked(self, caller: TokenCaller) -> bool:
        revoked = self.stored.revocations
        users = ("", caller.user or "")
        return any(caller.issued <= revoked.get((caller.name, u), -1) for u in users)

    async def restore(self, name: str, user: str | None, grant: str) -> Caller | None:
        """The caller of an earlier call, with the rights that are left to it; None if it is gone."""
        if not grant:
            return self.by_name.get(name, LOCAL if name == LOCAL.name else None)
        await self.stored.refresh()
        if not self.stored.readable:
            raise StoreUnavailable("the stored keys can't be read")
        if SEPARATOR in name:  # the token's expiry doesn't count: an approval may take longer
            settings = self.issuers.get(name.partition(SEPARATOR)[0])
            issued, scopes = msgspec.json.decode(grant)
            caller = settings and TokenCaller(name, user, scopes, issued, settings)
            return caller if caller and not self.is_revoked(caller) else None
        now = self.stored.now()
        working = (key for key in self.stored.keys.values() if key.lineage == grant and key.works_at(now))
        return next(map(self.holder_of, working), None)

    def bucket(self, caller: Caller) -> TokenBucket | None:
        """An issuer's limit holds for each client and user, however many tokens they have."""
        if not isinstance(caller, TokenCaller):
            return self._buckets.get(caller.name)
        if not (limit := self.issuers[caller.issuer].rate_limit):
            return None
        buckets, owner = self._token_buckets, (caller.name, caller.user)
        buckets[owner] = bucket = buckets.pop(owner, None) or bucket_for(
            self._cluster, limit, "token", *owner
        )
        if len(buckets) > _MAX_TOKEN_BUCKETS:
            del buckets[next(iter(buckets))]
        return bucket
