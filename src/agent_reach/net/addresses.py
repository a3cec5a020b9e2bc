"""What a host really names, however it is spelled, and how exposed that address is."""

import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from .message import is_loopback

Address = IPv4Address | IPv6Address
Range = IPv4Network | IPv6Network
Kind = Literal["public", "private", "link-local or metadata"]

SENSITIVE = [
    ip_network(text)
    for text in (
        *("169.254.0.0/16", "fe80::/10"),
        *("fd00:ec2::/32", "fd20:ce::254/128", "fd00:c1::a9fe:a9fe/128"),  # AWS, Google, Oracle
        *("100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32"),  # Alibaba, Azure, Oracle
    )
]
_LOCAL_NAT64 = ip_network("64:ff9b:1::/48")
# Their last 32 bits are an IPv4 address: mapped, translated, compatible and NAT64.
_CARRIERS = [*map(ip_network, ("::ffff:0:0/96", "::ffff:0:0:0/96", "::/96", "64:ff9b::/96")), _LOCAL_NAT64]


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.scheme}://{authority(self.host, self.port)}"


def origin_of(url: str) -> Origin:
    """Raises `ValueError` unless this is an HTTP URL that every parser would read alike."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or parts.port == 0 or {"@", "\\"} & set(parts.netloc):
        raise ValueError("not an HTTP URL")
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return Origin(parts.scheme, canonical_host(parts.hostname or ""), port)


def same_origin(url: str, other: str) -> bool:
    try:
        return origin_of(url) == origin_of(other)
    except ValueError:
        return False


def is_beside(url: str, source: str) -> bool:
    """Whether a URL that `source` named stays on that host, so that whoever chose one vouches for both."""
    hosts = {origin_of(url).host, origin_of(source).host}
    return len(hosts) == 1 or all(map(is_loopback, hosts))


def is_under(path: str, prefix: str) -> bool:
    """Whether a URL's path stays below the prefix, however a server reads dots and backslashes."""
    return path.startswith(f"{prefix}/") and ".." not in unquote(path).replace("\\", "/").split("/")


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def canonical_host(host: str) -> str:
    """One spelling for each host. The system reads `0x7f.1` and `2130706433` as addresses, so we do too."""
    if ":" in host:
        address = IPv6Address(host)
        return str(address.ipv4_mapped or address)
    name = host.encode("idna").decode().lower().removesuffix(".")
    if not name or not all(character.isalnum() or character in "-._" for character in name):
        raise ValueError("not a host")
    with suppress(OSError):
        return socket.inet_ntoa(socket.inet_aton(name))
    return name


def as_address(host: str) -> Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def destination(address: Address) -> Address:
    """The IPv4 address that an IPv6 one leads to, if any."""
    if isinstance(address, IPv4Address) or address.is_loopback:
        return address
    if any(address in carrier for carrier in _CARRIERS):
        return IPv4Address(address.packed[-4:])
    return address.sixtofour or (address.teredo[1] if address.teredo else address)


def kind_of(address: Address) -> Kind:
    real = destination(address)
    if any(real in sensitive for sensitive in SENSITIVE):
        return "link-local or metadata"
    site_local = address in _LOCAL_NAT64 or (isinstance(real, IPv6Address) and real.is_site_local)
    return "public" if real.is_global and not real.is_multicast and not site_local else "private"
