"""TLS for outbound connections: private authorities, and the gateway's own certificate."""

import asyncio
import secrets
import ssl
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..core.renewing import Lease, Renewing, Unavailable

_RECHECK_S = 1  # so that a renewed certificate needs no restart


class Identity(NamedTuple):
    cert: Path
    key: Callable[[], Awaitable[str]] | None  # None where the certificate's file holds it
    password: Callable[[], Awaitable[str]] | None


class Pem(NamedTuple):
    authorities: bytes
    key: bytes | None
    chain: bytes | None


class Tls:
    """`authorities` are trusted beside the system's."""

    def __init__(self, authorities: Sequence[Path] = (), identity: Identity | None = None) -> None:
        self.authorities = authorities
        self._identity = identity
        self._context = Renewing(self._load)
        self._made_from: tuple[list[bytes], tuple[str | None, str | None]] = [], (None, None)

    @cached_property
    def anonymous(self) -> "Tls":
        return Tls(self.authorities) if self._identity else self

    async def context(self) -> ssl.SSLContext:
        """Raises `Unavailable`."""
        return await self._context.get()

    def pem(self, context: ssl.SSLContext) -> Pem:
        """What that context trusts and shows. It blocks."""
        trusted = "".join(map(ssl.DER_cert_to_PEM_cert, context.get_ca_certs(binary_form=True))).encode()
        files, (key, password) = self._made_from
        # The context lists authorities alone, and a server's own certificate may be trusted too.
        for content in files[: len(self.authorities)]:
            trusted += (
                content + b"\n" if b"-----BEGIN" in content else ssl.DER_cert_to_PEM_cert(content).encode()
            )
        if not self._identity:
            return Pem(trusted, None, None)
        return Pem(trusted, *_pair(files[-1], key.encode() if key else files[-1], password, None))

    async def _load(self) -> Lease[ssl.SSLContext]:
        cert, key, password = self._identity or (None, None, None)
        secret = (await key() if key else None, await password() if password else None)
        context = self._context.value
        try:
            files = await asyncio.to_thread(lambda: [p.read_bytes() for p in (*self.authorities, cert) if p])
            if context is None or (files, secret) != self._made_from:
                context = await asyncio.to_thread(self._build, files, *secret)
                self._made_from = files, secret
        except OSError as error:
            # A renewal replaces the certificate and its key one after the other, so the old pair stays.
            problem = f"{error.filename} can't be read: {error.strerror}" if error.filename else error
            raise Unavailable(f"{problem}.", passing=True) from None
        return Lease(context, _RECHECK_S)

    def _build(self, files: list[bytes], key: str | None, password: str | None) -> ssl.SSLContext:
        context = ssl.create_default_context()
        for path, content in zip(self.authorities, files, strict=False):
            is_pem = b"-----BEGIN" in content
            try:
                context.load_verify_locations(cadata=content.decode("ascii", "ignore") if is_pem else content)
            except (ssl.SSLError, ValueError):
                raise OSError(f"{path} holds no certificate, in PEM or DER") from None
        if self._identity:
            try:
                _present(context, files[-1], key.encode() if key else files[-1], password)
            except (ssl.SSLError, ValueError, TypeError):
                raise OSError(
                    f"{self._identity.cert} and its key can't be used. "
                    "Check that both are PEM, that they belong together, and tls.key_password"
                ) from None
        return context


def _present(context: ssl.SSLContext, chain: bytes, key: bytes, password: str | None) -> None:
    """`ssl` takes a key only from a file, so the key goes there under a password that is used once."""
    once = secrets.token_hex().encode()
    locked, certificates = _pair(chain, key, password, once)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pair").write_bytes(certificates + locked)
        context.load_cert_chain(Path(folder, "pair"), password=once)


def _pair(chain: bytes, key: bytes, password: str | None, new_password: bytes | None) -> tuple[bytes, bytes]:
    """The key and the chain, each alone."""
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization as forms

    pem, private = (
        forms.Encoding.PEM,
        forms.load_pem_private_key(key, password.encode() if password else None),
    )
    lock = forms.BestAvailableEncryption(new_password) if new_password else forms.NoEncryption()
    certificates = [certificate.public_bytes(pem) for certificate in x509.load_pem_x509_certificates(chain)]
    return private.private_bytes(pem, forms.PrivateFormat.PKCS8, lock), b"".join(certificates)
