"""Decides who sent an HTTP request."""

import logging
import os
import secrets
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlsplit

from ..config.load import Config
from ..core.caller import LOCAL, Caller
from ..core.response import InvocationResponse, failure
from ..core.state import CALLER_KEY_FILE, OPERATOR_KEY_FILE, ensure_key
from ..credentials.secrets import SecretUnavailable
from ..net.message import is_loopback
from .callers import Callers

log = logging.getLogger("agent_reach")

Headers = dict[bytes, bytes]

_PROXY_HEADERS = frozenset(
    {b"forwarded", b"via", b"x-real-ip", b"cf-connecting-ip", b"true-client-ip"}
    | {b"x-forwarded-" + part for part in (b"for", b"host", b"proto", b"port", b"server")}
)


def caller_keys(config: Config, callers: Callers) -> dict[bytes, Caller]:
    """Callers by the digest of their key. Looking up a digest leaks nothing through timing."""
    by_digest: dict[bytes, Caller] = {}
    for name, secret in callers.keys.items():
        source = config.source.at("callers", name, "key")
        try:
            digest = sha256(secret.value().encode()).digest()
        except SecretUnavailable as error:
            source.fault(f"{error} Give it the key of the caller {name!r}.")
            continue
        if digest in by_digest:
            source.fault(f"{name!r} and {by_digest[digest].name!r} have the same key. Give each its own.")
        by_digest[digest] = callers.by_name[name]
    return by_digest


def operator_key(config: Config) -> str:
    if key := os.environ.get("AGENT_REACH_OPERATOR_KEY", "").strip():
        return key
    try:
        return ensure_key(config.state_dir / OPERATOR_KEY_FILE)
    except OSError as error:  # a gateway that only reads can run on a read-only disk
        log.warning("No operator can sign in (%s). Set AGENT_REACH_OPERATOR_KEY.", error)
        return secrets.token_hex()


class Authenticator:
    def __init__(self, config: Config, callers: Callers, host: str) -> None:
        self._callers = caller_keys(config, callers)
        config.report.raise_faults()
        self.trusts_local = not config.callers and is_loopback(host)
        self.key_file: Path | None = None
        if not config.callers and not self.trusts_local:
            self.key_file = config.state_dir / CALLER_KEY_FILE
            self._callers[sha256(ensure_key(self.key_file).encode()).digest()] = LOCAL
        self._operator = sha256(operator_key(config).encode()).digest()
        if clash := self._callers.get(self._operator):
            raise OSError(
                f"The caller {clash.name!r} has the operator's key, so it could approve its own calls."
            )

    def is_operator(self, headers: Headers) -> bool:
        return _presented(headers) == self._operator

    def operator_refusal(self, headers: Headers) -> InvocationResponse:
        code = "forbidden" if _presented(headers) in self._callers else "unauthenticated"
        where = f"AGENT_REACH_OPERATOR_KEY, or else {OPERATOR_KEY_FILE} in the state folder"
        return failure(
            code, f"Only an operator may do this. Send the operator's key ({where}) as a bearer token."
        )

    def caller(self, headers: Headers) -> Caller | InvocationResponse:
        if self.trusts_local:
            return _as_local(headers)
        if caller := self._callers.get(_presented(headers)):
            return caller
        problem = "The key is not valid." if b"authorization" in headers else "This gateway needs a key."
        return failure("unauthenticated", f"{problem} Send a caller's key as 'Authorization: Bearer KEY'.")


def _presented(headers: Headers) -> bytes:
    scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
    return sha256(key.strip()).digest() if scheme.lower() == b"bearer" else b""


def _as_local(headers: Headers) -> Caller | InvocationResponse:
    """A web page, or a proxy in front, can reach loopback too. Neither is the local user."""
    if not _PROXY_HEADERS.isdisjoint(headers):
        reason = "it came through a proxy"
    elif not _is_local(b"//" + headers.get(b"host", b"")):
        reason = "its Host is not local"
    elif b"origin" in headers and not _is_local(headers[b"origin"]):
        reason = "its Origin is not local"
    else:
        return LOCAL
    return failure(
        "unauthenticated",
        f"This gateway has no callers, so it serves local requests only, and {reason}. "
        "Add `callers` to its config, and send a caller's key.",
    )


@lru_cache(64)
def _is_local(url: bytes) -> bool:
    try:
        return is_loopback(urlsplit(url.decode()).hostname)
    except ValueError:
        return False
