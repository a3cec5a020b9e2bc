"""How a secret is presented to an HTTP backend."""

import base64
from typing import Literal
from urllib.parse import quote

from ..config.settings import Section, Text
from ..config.source import SpecError, under
from ..net.message import HttpRequest, is_header_name
from .secrets import Secrets, SecretUnavailable


class CredentialSettings(Section, kw_only=True):
    type: Literal["bearer", "basic", "api_key"]
    secret: Text
    username: str | None = None
    header: Text | None = None
    query: Text | None = None


class Credential:
    def __init__(self, settings: CredentialSettings, secrets: Secrets) -> None:
        if settings.query and (settings.header or settings.type != "api_key"):
            raise SpecError("Only an api_key with no `header` can go in the query. Remove one.", "query")
        if settings.username is not None and settings.type != "basic":
            raise SpecError("Only a basic credential has a username. Remove it.", "username")
        default_header = "x-api-key" if settings.type == "api_key" else "authorization"
        self.header = None if settings.query else (settings.header or default_header).lower()
        if self.header and not is_header_name(self.header):
            raise SpecError(f"{settings.header!r} is not a header name. Correct it.", "header")
        with under("secret"):
            self._secret = secrets.reference(settings.secret)
        self._settings = settings
        self._secrets = secrets
        self._presented = ("", "")  # the secret, and its form on the wire

    def sign(self, request: HttpRequest) -> None:
        secret = self._secret.value()
        if secret is not self._presented[0]:
            self._presented = (secret, self._present(secret))
        if self.header:
            request.headers[self.header] = self._presented[1]
        else:
            request.query.append(self._presented[1])

    def _present(self, secret: str) -> str:
        settings = self._settings
        if settings.query:
            return f"{quote(settings.query, safe='')}={quote(secret, safe='')}"
        if settings.type == "basic":
            pair = secret if settings.username is None else f"{settings.username}:{secret}"
            token = base64.b64encode(pair.encode()).decode()
            self._secrets.remember(token)
            return f"Basic {token}"
        if not secret.isprintable():
            raise SecretUnavailable(f"The secret {settings.secret} has a line break or a control character.")
        return f"Bearer {secret}" if settings.type == "bearer" else secret
