"""The keys of an HTTP backend."""

import ipaddress
from typing import Annotated
from urllib.parse import urlsplit

from msgspec import Meta, field

from ...config.settings import BackendSettings, Positive, Section, Text, TlsSettings
from ...config.source import SpecError
from ...credentials.settings import CredentialSettings
from ...net.addresses import origin_of
from ..fleet import HealthCheck


class InstanceSettings(Section, kw_only=True):
    url: Text
    """Its base URL."""
    weight: Positive = 1
    """Its share of the calls."""
    address: Text | None = None
    """An IP address to dial, in place of what DNS says."""

    def check(self) -> None:
        check_url(self.url)
        try:
            ipaddress.ip_address(self.address or "::")
        except ValueError:
            raise SpecError(f"{self.address!r} is not an IP address. Correct it.", "address") from None


class HttpSettings(BackendSettings, kw_only=True):
    url: Text | None = None
    """The base URL."""
    instances: list[InstanceSettings] = field(default_factory=list)
    """Several servers, in place of `url`. See docs/routing.md#instances."""
    credential: CredentialSettings | None = None
    """What the gateway presents to the backend."""
    headers: dict[str, str | int] = field(default_factory=dict)
    """Fixed headers. They can't hold secrets."""
    forward_headers: list[Text] | dict[str, Text] = field(default_factory=list)
    """The caller's headers to pass on, or a map of them to new names. See
    docs/egress.md#the-callers-headers."""
    allow_hosts: list[Text] = field(default_factory=list)
    """Further hosts and ranges that it may reach, or register from. See docs/egress.md#hosts."""
    tls: TlsSettings | None = None
    """Certificates for this backend."""
    health_check: HealthCheck | None = None
    """Probes each instance."""
    lease_ms: Annotated[int, Meta(ge=30, le=2**40)] = 30_000
    """How long a registered instance stays without a renewal."""
    connect_timeout_ms: Positive = 4_000
    """How long a connection may take to open."""
    idempotency_header: Text = "Idempotency-Key"
    """Where a `keyed` tool's key goes."""
    not_processed_statuses: list[Annotated[int, Meta(ge=400, le=599)]] = field(default_factory=list)
    """Statuses, such as 503, that this backend gives only when it did nothing. A write may then be
    retried."""


def check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = "@" in parts.netloc or bool(origin_of(url))
    except ValueError:
        valid = False
    if not valid or any(character in url for character in " {}\\\t\n"):
        raise SpecError("This is not a fixed HTTP URL. Write it like http://127.0.0.1:9000/api.", "url")
    if "@" in parts.netloc:
        raise SpecError("A URL must not hold a password. Use credential: {type: basic, ...}.", "url")
    if "?" in url or "#" in url:
        raise SpecError("A base URL has no query. Use request.query, or an api_key credential.", "url")
