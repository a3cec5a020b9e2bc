"""What all that reaches out from one config shares: the network, the trusted authorities and the vault."""

import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

from ..config.load import Config
from ..config.settings import DnsSettings, HashicorpSettings, MasterKeySettings, ProxySettings, TlsSettings
from ..config.source import SpecError, under
from ..net.addresses import origin_of
from ..net.guard import Guard
from ..net.hosts import HostPattern
from ..net.network import Network
from ..net.proxy import Proxy
from ..net.resolver import Resolver
from ..net.tls import Identity, Tls
from ..vault.base import Reveal, Vault
from ..vault.hashicorp import HashicorpVault
from ..vault.kms import KmsKey
from ..vault.master import GivenKey, MasterKey
from ..vault.sealed import LocalVault, SealedStore
from .secrets import Secrets

_KEY_VARIABLE = "AGENT_REACH_VAULT_KEY"


class Outbound:
    """Building it does no I/O. Faults in the `egress` and `vault` sections go on the config's report."""

    @classmethod
    def of(cls, config: Config) -> "Outbound":
        if not isinstance(config.outbound, cls):
            config.outbound = cls(config)
        return config.outbound

    def __init__(self, config: Config) -> None:
        egress, vault, source = config.settings.egress, config.settings.vault, config.source
        self._folder = config.folder
        self.store = config.store
        self._server = config.settings.server
        self.is_shared = self._server.workers > 1 or config.store.shared  # with other processes
        self.served_at = self._server.public_url  # else where a listener says it is
        self._keys = Secrets(config.folder, None)  # those that open the vault
        self.network = Network(Resolver(DnsSettings()), None)
        self.on_close: list[Callable[[], None]] = []
        self._tls = Tls()
        self._allowed: list[HostPattern] = []
        with source.at("egress", "dns").catching():
            self.network.resolver = Resolver(egress.dns)
        with source.at("egress", "allow_hosts").catching():
            self._allowed = _patterns(egress.allow_hosts)
        with source.at("egress", "ca").catching():
            self._tls = Tls([self._file(egress.ca)] if egress.ca else [])
        if egress.proxy:
            with source.at("egress", "proxy").catching():
                is_remote = vault.hashicorp or vault.kms  # the proxy may be the way to the vault
                self.network.proxy = _proxy(egress.proxy, self._keys if is_remote else self.secrets())

        master = former = None
        with source.at("vault").catching():
            master = self._master_key(vault)
        with source.at("vault", "previous").catching():
            former = self._master_key(vault.previous) if vault.previous else None
        if os.environ.get(_KEY_VARIABLE):
            given = GivenKey(self._afresh(f"env:{_KEY_VARIABLE}"))
            master, former = (master, former or given) if master else (given, former)
        self.sealed = SealedStore(config.store, master, [former] if former else [])
        self.vault: Vault = LocalVault(self.sealed)
        if vault.hashicorp:
            with source.at("vault", "hashicorp").catching():
                self.vault = self._hashicorp(vault.hashicorp)

    @property
    def public_url(self) -> str:
        """Where a person's browser finds the gateway."""
        return (self.served_at or f"http://127.0.0.1:{self._server.port}").rstrip("/")

    def secrets(self) -> Secrets:
        return Secrets(self._folder, lambda: self.vault)

    def guard(self, *urls: str, tls: TlsSettings | None = None, secrets: Secrets | None = None) -> Guard:
        """For a service that the gateway itself uses, at these URLs. Raises `SpecError`."""
        guard = Guard(self.network, self._allowed, self._tls_for(tls, secrets), "egress.allow_hosts")
        for url in urls:
            guard.declare(checked_url(url))
        return guard

    def backend_guard(
        self, name: str, allow_hosts: list[str], tls: TlsSettings | None, secrets: Secrets
    ) -> Guard:
        """For a backend, which then declares its own URLs. Raises `SpecError`."""
        with under("allow_hosts"):
            allowed = _patterns(allow_hosts)
        return Guard(self.network, allowed, self._tls_for(tls, secrets), f"backends.{name}.allow_hosts")

    async def close(self) -> None:
        for hang_up in self.on_close:
            hang_up()
        await self.sealed.close()

    def _tls_for(self, settings: TlsSettings | None, secrets: Secrets | None) -> Tls:
        if settings is None:
            return self._tls
        held = secrets or self.secrets()

        def reveal(key: str, reference: str | None) -> Reveal | None:
            if reference and not settings.cert:
                raise SpecError("A key needs its certificate. Add `cert`.", key)
            with under(key):
                return self._afresh(reference, held) if reference else None

        with under("tls"):
            key, password = reveal("key", settings.key), reveal("key_password", settings.key_password)
            identity = Identity(self._file(settings.cert, "cert"), key, password) if settings.cert else None
            own = [self._file(settings.ca, "ca")] if settings.ca else []
        return Tls([*self._tls.authorities, *own], identity)

    def _file(self, written: str, *key: str) -> Path:
        path = self._folder / os.path.expanduser(written)
        if not os.path.isfile(path):
            raise SpecError("There is no such file. Give the path of a PEM certificate.", *key)
        return path

    def _afresh(self, reference: str, secrets: Secrets | None = None) -> Reveal:
        """For a secret that is needed rarely, and must then be current."""
        secret = (secrets or self._keys).reference(reference)

        async def reveal() -> str:
            secret.forget()
            return await secret.fetch()

        return reveal

    def _master_key(self, settings: MasterKeySettings) -> MasterKey | None:
        if settings.key and settings.kms:
            raise SpecError("The master key is `key` or `kms`. Move the old one under `previous`.", "kms")
        if settings.kms:
            if not find_spec("botocore"):
                raise SpecError("AWS KMS needs botocore. Install the extra `aws`.", "kms")
            with under("kms", "endpoint_url"):
                return KmsKey(settings.kms, self.guard(*filter(None, [settings.kms.endpoint_url])))
        with under("key"):
            return GivenKey(self._afresh(settings.key)) if settings.key else None

    def _hashicorp(self, settings: HashicorpSettings) -> Vault:
        if bool(settings.token) == bool(settings.role_id) or bool(settings.role_id) != bool(
            settings.secret_id
        ):
            raise SpecError("Give either `token`, or `role_id` and `secret_id`.")
        with under("token" if settings.token else "secret_id"):
            proof = self._afresh(settings.token or settings.secret_id or "")
        with under("url"):
            checked_url(settings.url)
        return HashicorpVault(settings, self.guard(settings.url, tls=settings.tls, secrets=self._keys), proof)


def checked_url(url: str) -> str:
    try:
        origin_of(url)
    except ValueError:
        raise SpecError(
            "This is not an HTTP URL without a password. Write it like https://host/path."
        ) from None
    return url


def _patterns(written: Sequence[str]) -> list[HostPattern]:
    patterns = []
    for index, text in enumerate(written):
        try:
            patterns.append(HostPattern.parse(text))
        except ValueError:
            forms = "api.example.com, api.example.com:8443, *.example.com, 10.0.0.5 or 10.0.0.0/8"
            raise SpecError(f"{text!r} is not a host. Write it like {forms}.", index) from None
    return patterns


def _proxy(settings: ProxySettings, secrets: Secrets) -> Proxy:
    with under("url"):
        origin = origin_of(checked_url(settings.url))
        if origin.scheme != "http":
            raise SpecError("Write the proxy's URL with http://. TLS runs through it, to each backend.")
    if bool(settings.username) != bool(settings.password):
        raise SpecError("A proxy's login needs both `username` and `password`.")
    with under("password"):
        password = secrets.reference(settings.password) if settings.password else None
    with under("bypass"):
        bypass = _patterns(settings.bypass)

    async def login() -> str:
        return f"{settings.username}:{password and await password.fetch()}"

    return Proxy(origin, bypass, settings.resolves_names, login if password else None)
