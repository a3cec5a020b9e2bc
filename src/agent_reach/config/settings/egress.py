"""Outbound connections."""

from typing import Annotated

from msgspec import Meta, field

from .section import Count, Section, Text


class TlsSettings(Section, kw_only=True):
    ca: Text | None = None
    """A file of authorities to trust, beside the system's."""
    cert: Text | None = None
    """A PEM file with the gateway's client certificate and its chain. A backend's token issuer is shown it
    too."""
    key: Text | None = None
    """A secret reference to the certificate's key. Left out, the key is in `cert`."""
    key_password: Text | None = None
    """A secret reference to the key's password."""


class DnsSettings(Section, kw_only=True):
    cache_ms: Count = 30_000
    """How long an answer is kept. A name is also looked up again when none of its addresses answers. If no
    resolver does, the last answer serves for ten minutes more."""
    hosts: dict[str, Text | Annotated[list[Text], Meta(min_length=1)]] = field(default_factory=dict)
    """Names with fixed addresses."""
    backup: list[Text] = field(default_factory=list)
    """Name servers, as `ADDRESS[:PORT]`, for when the system's fails. It needs the extra `dns`."""
    backup_after_ms: Count = 1_000
    """How long the system's resolver has to itself."""


class ProxySettings(Section, kw_only=True):
    url: Text
    """The proxy, as `http://HOST:PORT`."""
    username: Text | None = None
    """A basic login."""
    password: Text | None = None
    """A secret reference. With a remote vault or KMS, it can't be a `vault:` one."""
    bypass: list[Text] = field(default_factory=list)
    """Hosts to reach directly, written as in `allow_hosts`. Ranges match addresses, not names."""
    resolves_names: bool = False
    """By default the tunnel leads to the checked address. `true` sends the name, for a proxy that admits by
    name or alone can resolve it; where names lead is then the proxy's to check."""


class EgressSettings(Section, kw_only=True):
    allow_hosts: list[Text] = field(default_factory=list)
    """Further hosts and ranges for the services that the gateway itself uses, such as webhooks."""
    ca: Text | None = None
    """A file of authorities to trust everywhere, beside the system's."""
    proxy: ProxySettings | None = None
    """Sends all but loopback through a `CONNECT` tunnel."""
    dns: DnsSettings = field(default_factory=DnsSettings)
    """How names are resolved."""
