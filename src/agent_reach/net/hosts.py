"""Patterns for hosts, as `allow_hosts` and a proxy's `bypass` list them."""

import re
from ipaddress import ip_network
from typing import NamedTuple

from .addresses import SENSITIVE, Address, Range, as_address, canonical_host, destination

_WITH_PORT = re.compile(r"(?:\[(.+)\]|([^:]+))(?::(\d{1,5}))?")


class HostPattern(NamedTuple):
    """A name, the names below a domain (`*.example.com`), any host (`*`), an address or a range."""

    hosts: str | Range
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "HostPattern":
        """Raises `ValueError`."""
        match = _WITH_PORT.fullmatch(text)
        host, port = (match[1] or match[2], int(match[3]) if match[3] else None) if match else (text, None)
        if port is not None and not 0 < port < 2**16:
            raise ValueError("not a port")
        if "/" in host:
            return cls(ip_network(host, strict=False), port)
        if host == "*":
            return cls(host, port)
        if host.startswith("*."):
            return cls(f"*.{canonical_host(host[2:])}", port)
        address = as_address(host := canonical_host(host))
        return cls(ip_network(address.packed) if address else host, port)

    @property
    def is_wildcard(self) -> bool:
        return isinstance(self.hosts, str) and self.hosts.startswith("*")

    @property
    def is_sensitive(self) -> bool:
        """Whether it names link-local or metadata addresses, and doesn't merely include them."""
        hosts = self.hosts
        return not isinstance(hosts, str) and any(hosts[0] in s and hosts[-1] in s for s in SENSITIVE)

    def matches(self, host: str, port: int) -> bool:
        if not isinstance(self.hosts, str):
            address = as_address(host)
            return address is not None and self.covers(address, port)
        named = host.endswith(self.hosts[1:]) if self.is_wildcard else host == self.hosts
        return named and self.port in (None, port)

    def covers(self, address: Address, port: int) -> bool:
        if isinstance(self.hosts, str) or self.port not in (None, port):
            return False
        return address in self.hosts or destination(address) in self.hosts
