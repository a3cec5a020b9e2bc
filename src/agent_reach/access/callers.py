"""The callers that a config declares, with their keys and rate limits."""

from ..config.load import Config
from ..core.caller import LOCAL, Caller
from ..core.nearest import did_you_mean
from ..credentials.outbound import Outbound
from ..credentials.secrets import Secret
from ..resilience.bucket import TokenBucket


class UnknownCaller(LookupError):
    pass


class Callers:
    def __init__(self, config: Config) -> None:
        self.by_name: dict[str, Caller] = {}
        self.keys: dict[str, Secret] = {}
        self.buckets: dict[str, TokenBucket] = {}
        secrets = Outbound.of(config).secrets()
        for name, settings in config.callers.items():
            self.by_name[name] = Caller(name, settings.scopes, settings.tools)
            if settings.rate_limit:
                self.buckets[name] = TokenBucket(settings.rate_limit)
            if settings.key:
                with config.source.at("callers", name, "key").catching():
                    self.keys[name] = secrets.reference(settings.key)

    def named(self, name: str | None) -> Caller:
        """The caller that an interface without credentials acts as."""
        known = {LOCAL.name: LOCAL} | self.by_name
        name = name or LOCAL.name
        if name not in known:
            raise UnknownCaller(f"The config has no caller named {name!r}.{did_you_mean(name, known)}")
        return known[name]
