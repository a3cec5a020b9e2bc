"""Turns a server into a backend's entry that holds no secret.

Nothing marks a secret in a desktop client's config, so each value is judged by its name and its looks.
A secret is removed from every reply, which is why paths and plain words are not simply all kept as secrets.
"""

import os
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from ...audit.log import audited
from ...config.load import Config
from ...core.references import is_reference
from ...credentials.outbound import Outbound
from ...credentials.secrets import SecretUnavailable
from .mcp_clients import Filled, Reference, Server

_SECRET_NAME = re.compile(
    r"(?i)token|secret|passw|passphrase|credential|cookie|bearer|signature|key(?![a-z])|authoriz"
    r"|(?<![a-z])(auth|pass|pwd?|pat|dsn|sig|jwt|pin)(?![a-z])"
).search
_ABOUT_A_SECRET = re.compile(r"(?i)[_-](mode|type|method|path|file|dir)$").search
_LABEL = re.compile(r"""([\w.-]{1,80})["']?\s*[=:]\s*\S""").findall
_PASSWORD_IN_URL = re.compile(r"://[^/\s]*@").search
_RUN = re.compile(r"[A-Za-z0-9_+=-]{16,}").findall
_SCRAMBLED = re.compile(r"[A-Za-z][0-9]|[0-9][A-Za-z]|[a-z][A-Z]").findall
_IS_HARMLESS = re.compile(r"(?i)|true|false|yes|no|on|off|none|\d{1,9}").fullmatch


class Keeper:
    """Puts secrets into the vault, and takes them back out if the block that it guards fails."""

    def __init__(self, config: Config) -> None:
        self._outbound = Outbound.of(config)
        self._store = config.store
        self.moved: dict[str, str] = {}  # by their path in the vault

    def keep(self, backend: str, label: str, value: str) -> str:
        """Gives the reference. Its path is new, so that no other secret is replaced."""
        names = (re.sub(r"[^\w-]+", "_", name)[:100] for name in (backend, label))
        self.moved[path := f"mcp/{'/'.join(names)}-{secrets.token_hex(3)}"] = value
        return f"vault:{path}"

    @asynccontextmanager
    async def storing(self) -> AsyncIterator[None]:
        vault = self._outbound.vault
        try:
            for path, value in self.moved.items():
                async with audited(self._store, "secret.set", path, "by add mcp"):
                    await vault.write(path, value)
            yield
        except BaseException:
            with suppress(SecretUnavailable):
                for path in self.moved:
                    await vault.remove(path)
            raise
        finally:
            await self._outbound.close()


def entry_for(backend: str, server: Server, keeper: Keeper) -> dict[str, Any]:
    def secret(label: str, value: str) -> str:
        return str(value) if isinstance(value, Reference) else keeper.keep(backend, label, value)

    def held(name: str, value: str) -> str:
        # Text that looks like a reference is stored too, so that it arrives as it is.
        return secret(name, value) if is_reference(value) or is_secret(name, value) else str(value)

    entry: dict[str, Any] = {"type": "mcp"}
    if server.command:
        entry["command"] = [
            {"secret": secret(f"argument{index}", word)}
            if is_secret(_option(before, word), word)
            else str(word)
            for index, (before, word) in enumerate(zip(["", *server.command], server.command, strict=False))
        ]
    headers, bearer, url = dict(server.headers), server.bearer, server.url
    for name, value in server.headers.items():
        token = re.sub(r"(?i)^bearer\s+", "", value)
        if name.lower() == "authorization" and token != value:
            del headers[name]
            bearer = Reference(token) if is_reference(token) else token
    if bearer:
        entry["credential"] = {"type": "bearer", "secret": secret("token", bearer)}
    elif (login := urlsplit(url).netloc.rpartition("@")[0]) and not isinstance(url, Reference):
        entry["credential"] = {"type": "basic", "secret": secret("login", unquote(login))}
        url = type(url)(url.replace(f"{login}@", "", 1))
    if url:
        entry = {"type": "mcp", "url": held("url", url)} | entry
    for key, values in (("env", server.env), ("headers", headers)):
        if values:
            entry[key] = {name: held(name, value) for name, value in values.items()}
    return entry | server.keys


def _option(before: str, word: str) -> str:
    """The option that a word is the value of, as in `--api-key VALUE`."""
    takes_it = before.startswith("-") and "=" not in before and not word.startswith("-")
    return before if takes_it else ""


def is_secret(name: str, value: str) -> bool:
    if isinstance(value, Reference | Filled):
        return True
    if not value.strip() or (_IS_HARMLESS(value) and not re.search("(?i)pass|pin|secret", name)):
        return False
    named = _SECRET_NAME(name) and not _ABOUT_A_SECRET(name)
    if named or any(map(_SECRET_NAME, _LABEL(value))) or _PASSWORD_IN_URL(value):
        return True
    is_path = value.startswith(("/", "~", ".")) or value[1:3] == ":\\" or os.path.exists(value)
    return not is_path and any(len(_SCRAMBLED(run)) >= 4 or run.isdigit() for run in _RUN(value))
