"""The listener's certificate, read again when its files are renewed."""

import asyncio
import logging
import ssl
from pathlib import Path

from ..config.load import Config

log = logging.getLogger("agent_reach")

_CHECK_S = 1


def _files(config: Config) -> list[Path]:
    tls = config.settings.server.tls
    assert tls is not None
    return [config.folder / Path(name).expanduser() for name in (tls.cert, tls.key or tls.cert)]


def pinned(config: Config) -> ssl.SSLContext:
    """For a command on this machine, which dials loopback, a name that the certificate rarely has.
    It trusts the gateway's own certificate, and nothing else."""
    text = _files(config)[0].read_text("ascii", "ignore")
    leaf = ssl.PEM_HEADER + text.partition(ssl.PEM_HEADER)[2].partition(ssl.PEM_FOOTER)[0] + ssl.PEM_FOOTER
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=leaf)
    return context


class Certificate:
    def __init__(self, config: Config) -> None:
        self._files = _files(config)
        self._stamp = self._stamp_now()
        self.context = self._current = self._load()
        self.context.sni_callback = self._choose  # runs at every handshake, with or without a name

    def _choose(self, connection: ssl.SSLObject | ssl.SSLSocket, name: str | None, context: object) -> None:
        connection.context = self._current

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        context.set_alpn_protocols(["http/1.1"])
        try:
            context.load_cert_chain(self._files[0], self._files[1], password="")  # never prompt
            self.pair = self._files[1].read_bytes(), self._files[0].read_bytes()  # for gRPC: key and chain
        except OSError as error:
            reason = "they are not a matching pair" if isinstance(error, ssl.SSLError) else error.strerror
            raise OSError(
                f"server.tls can't use {self._files[0]} with {self._files[1]}: {reason}. "
                "Name a PEM certificate chain, and its PEM key without a passphrase."
            ) from None
        return context

    def _stamp_now(self) -> list[tuple[int, int, int]]:
        return [(s.st_ino, s.st_mtime_ns, s.st_size) for s in (f.stat() for f in self._files if f.exists())]

    async def keep_fresh(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_S)
            try:
                if (stamp := await asyncio.to_thread(self._stamp_now)) != self._stamp:
                    self._stamp = stamp
                    self._current = await asyncio.to_thread(self._load)
            except OSError as error:
                log.error("%s The last certificate stays in use.", error)
