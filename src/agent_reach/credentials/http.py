"""How a secret is presented to an HTTP backend."""

import base64
from collections.abc import Awaitable, Callable
from urllib.parse import quote

from ..config.source import SpecError, under
from ..net.message import HttpRequest, is_header_name
from .secrets import Secrets, SecretUnavailable
from .settings import CredentialSettings

Owner = tuple[str, str | None]  # a caller, and its end user
Signer = Callable[[HttpRequest, Owner, float | None], Awaitable[None]]


class Credential:
    def __init__(self, settings: CredentialSettings, secrets: Secrets) -> None:
        settings.check()
        places = [place for place in ("header", "query", "cookie") if getattr(settings, place)]
        if len(places) > 1:
            raise SpecError(f"A credential goes in a {' or a '.join(places)}. Remove one.", places[-1])
        if places and places != ["header"] and settings.type != "api_key":
            raise SpecError(f"Only an api_key can go in the {places[0]}. Remove it.", places[0])
        if settings.cookie and not is_header_name(settings.cookie):
            raise SpecError(f"{settings.cookie!r} is not a cookie name. Correct it.", "cookie")
        if settings.username is not None and settings.type != "basic":
            raise SpecError("Only a basic credential has a username. Remove it.", "username")
        default_header = "x-api-key" if settings.type == "api_key" else "authorization"
        self.place = places[0] if places else "header"
        self.name = settings.query or settings.cookie or (settings.header or default_header).lower()
        self.header = self.name if self.place == "header" else None
        if self.header and not is_header_name(self.header):
            raise SpecError(f"{settings.header!r} is not a header name. Correct it.", "header")
        with under("secret"):
            self._secret = secrets.reference(settings.secret) if settings.secret else None
        self._settings = settings
        self._secrets = secrets
        self._presented = ("", "")  # the secret, and its form on the wire

    async def sign(self, request: HttpRequest, owner: Owner, wait_s: float | None) -> None:
        """Raises `SecretUnavailable`. A redirected request is signed again, so signing twice does no harm."""
        assert self._secret is not None
        secret = await self._secret.fetch(wait_s)
        if secret != self._presented[0]:
            self._presented = (secret, self._present(secret))
        if self.header:
            request.headers[self.header] = self._presented[1]
        elif self.place == "query":
            if self._presented[1] not in request.query:
                request.query.append(self._presented[1])
        else:
            cookies = request.headers.get("cookie", "").split("; ")
            others = [cookie for cookie in cookies if cookie and not cookie.startswith(f"{self.name}=")]
            request.headers["cookie"] = "; ".join([*others, f"{self.name}={self._presented[1]}"])

    def _present(self, secret: str) -> str:
        settings = self._settings
        if settings.query:
            return f"{quote(settings.query, safe='')}={quote(secret, safe='')}"
        if settings.type == "basic":
            pair = secret if settings.username is None else f"{settings.username}:{secret}"
            token = base64.b64encode(pair.encode()).decode()
            self._secrets.remember(token, (settings.secret, settings.username))
            return f"Basic {token}"
        if not secret.isprintable():
            raise SecretUnavailable(f"The secret {settings.secret} has a line break or a control character.")
        return f"Bearer {secret}" if settings.type == "bearer" else secret
