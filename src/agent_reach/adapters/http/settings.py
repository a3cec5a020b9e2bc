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
    weight: Positive = 1
    address: Text | None = None

    def check(self) -> None:
        check_url(self.url)
        try:
            ipaddress.ip_address(self.address or "::")
        except ValueError:
            raise SpecError(f"{self.address!r} is not an IP address. Correct it.", "address") from None


class HttpSettings(BackendSettings, kw_only=True):
    url: Text | None = None
    instances: list[InstanceSettings] = field(default_factory=list)
    credential: CredentialSettings | None = None
    headers: dict[str, str | int] = field(default_factory=dict)
    forward_headers: list[Text] | dict[str, Text] = field(default_factory=list)
    allow_hosts: list[Text] = field(default_factory=list)
    tls: TlsSettings | None = None
    health_check: HealthCheck | None = None
    lease_ms: Annotated[int, Meta(ge=30, le=2**40)] = 30_000
    connect_timeout_ms: Positive = 4_000
    idempotency_header: Text = "Idempotency-Key"
    not_processed_statuses: list[Annotated[int, Meta(ge=400, le=599)]] = field(default_factory=list)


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
