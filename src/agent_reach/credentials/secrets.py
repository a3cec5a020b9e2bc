"""References to secrets, and the removal of their values from what a backend sends back."""

import json
import os
from pathlib import Path
from urllib.parse import quote, quote_plus

from ..config.source import SpecError

# Removing a shorter value would damage ordinary replies.
_MIN_SCRUBBED_LENGTH = 6


class SecretUnavailable(Exception):
    """The message names the reference, never a value."""


class Secret:
    def __init__(self, reference: str, secrets: "Secrets") -> None:
        self._kind, _, self._name = reference.partition(":")
        if self._kind == "vault":
            raise SpecError("vault: references are not supported by this version. Use env:NAME or file:PATH.")
        if self._kind not in ("env", "file") or not self._name.strip():
            raise SpecError("A literal secret is not allowed. Write env:NAME or file:PATH instead.")
        self._name = self._name.strip()
        self._secrets = secrets
        self._value: str | None = None

    def value(self) -> str:
        if self._value is None:
            self._value = self._read()
            self._secrets.remember(self._value)
        return self._value

    def forget(self) -> None:
        """Makes the next use read the secret again, in case it was rotated."""
        self._value = None

    def _read(self) -> str:
        if self._kind == "env":
            what, value = f"The environment variable {self._name}", os.environ.get(self._name, "")
        else:
            what = f"The secret file {self._name}"
            try:
                value = (self._secrets.folder / os.path.expanduser(self._name)).read_text("utf-8-sig")
            except (OSError, UnicodeDecodeError) as error:
                reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
                raise SecretUnavailable(f"{what} can't be read: {reason}.") from None
        value = value.strip()
        if not value:
            raise SecretUnavailable(f"{what} is not set, or is empty.")
        return value


class Secrets:
    """The secrets of one backend."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._known: list[Secret] = []
        self._revealed: list[bytes] = []

    def reference(self, reference: str) -> Secret:
        self._known.append(Secret(reference, self))
        return self._known[-1]

    @property
    def in_use(self) -> bool:
        return bool(self._known)

    def unavailable(self) -> list[str]:
        reasons = []
        for secret in self._known:
            try:
                secret.value()
            except SecretUnavailable as error:
                reasons.append(str(error))
        return list(dict.fromkeys(reasons))

    def refresh(self) -> None:
        for secret in self._known:
            secret.forget()

    def remember(self, value: str) -> None:
        """Notes a value to scrub, in each form in which a backend may echo it."""
        if len(value) >= _MIN_SCRUBBED_LENGTH:
            escaped = json.dumps(value)[1:-1]
            forms = {value, quote(value, safe=""), quote_plus(value), escaped, escaped.replace("/", "\\/")}
            self._revealed = sorted({*self._revealed, *(f.encode() for f in forms)}, key=len, reverse=True)

    def scrub(self, content: bytes) -> bytes:
        for secret in self._revealed:
            content = content.replace(secret, b"[redacted]")
        return content

    def scrub_text(self, text: str) -> str:
        return self.scrub(text.encode()).decode() if self._revealed else text
