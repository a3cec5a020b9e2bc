"""The pages on which a person connects an account to a backend."""

import re
import secrets
from collections.abc import Awaitable, Callable
from html import escape
from typing import NamedTuple

from ..credentials.oauth.connecting import CALLBACK_PATH, LASTS_S, LINK_PATH, Connecting, Invitation, Refused
from ..credentials.secrets import SecretUnavailable
from ..gateway import Gateway
from .exchange import Exchange, Reply
from .routes import Route

_COOKIE = re.compile(r"(?:^|;\s*)reach_browser=([\w-]{43})(?:;|$)", re.ASCII)
_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
    "cache-control": "no-store",
    "referrer-policy": "no-referrer",
}
_PAGE = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1"><title>{title}</title>
<body style="font: 1.1rem/1.5 system-ui; max-width: 34rem; margin: 4rem auto; padding: 0 1rem">
<h1>{title}</h1><p>{text}</p>{form}</body></html>"""
_FORM = '<form method="post"><button name="browser" value="{}" style="font: inherit">Continue</button></form>'


class _Page(NamedTuple):
    status: int
    title: str
    text: str = ""
    form: str = ""
    headers: tuple[tuple[str, str], ...] = ()


class ConnectRoutes:
    """Open to anyone: a browser has no key. The link is the credential."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        link = LINK_PATH + "/{ticket}"
        self.routes = [
            Route("GET", link, "anyone", _served(self._ask), "Asks a person to connect an account."),
            Route("POST", link, "anyone", _served(self._begin), "Sends that person to the issuer."),
            Route("GET", CALLBACK_PATH, "anyone", _served(self._finish), "Takes the issuer's answer."),
        ]

    @property
    def _connecting(self) -> Connecting:
        backends = self._gateway.backends.values()
        return Connecting(self._gateway.outbound, [backend.oauth for backend in backends if backend.oauth])

    async def _ask(self, exchange: Exchange, ticket: str) -> _Page:
        oauth, invitation = await self._connecting.invitation(ticket)
        browser = _browser(exchange) or secrets.token_urlsafe(32)
        secure = "; Secure" * invitation.base_url.startswith("https:")
        cookie = f"reach_browser={browser}; Path=/; Max-Age={2 * LASTS_S}; HttpOnly; SameSite=Lax{secure}"
        text = (
            f"The account that you sign in with will be used by {_user_of(invitation)}. "
            "Continue only if you asked for this yourself. If someone else sent you here, close this page."
        )
        title = f"Connect your {oauth.backend} account"
        return _Page(200, title, text, _FORM.format(browser), (("set-cookie", cookie),))

    async def _begin(self, exchange: Exchange, ticket: str) -> _Page:
        browser = _browser(exchange)
        # Another site can post this form, but can't know the cookie.
        if not browser or not secrets.compare_digest(
            await exchange.body(1024), f"browser={browser}".encode()
        ):
            raise Refused("Open the link itself, with cookies allowed, and continue from its page.")
        return _Page(303, "Sign in", headers=(("location", await self._connecting.begin(ticket, browser)),))

    async def _finish(self, exchange: Exchange) -> _Page:
        oauth, invitation = await self._connecting.finish(exchange.query(), _browser(exchange))
        text = f"Your {oauth.backend} account is now used by {_user_of(invitation)}. You can close this page."
        return _Page(200, "Connected", text)


def _served(handler: Callable[..., Awaitable[_Page]]) -> Callable[..., Awaitable[Reply]]:
    async def serve(exchange: Exchange, *parameters: str) -> Reply:
        try:
            page = await handler(exchange, *parameters)
        except (Refused, SecretUnavailable) as error:
            page = _Page(400 if isinstance(error, Refused) else 502, "Not connected", str(error))
        body = _PAGE.format(title=escape(page.title), text=escape(page.text), form=page.form).encode()
        headers = tuple((name.encode(), value.encode()) for name, value in (*_HEADERS.items(), *page.headers))
        return Reply(page.status, body, headers, content_type=b"text/html; charset=utf-8")

    return serve


def _browser(exchange: Exchange) -> str:
    match = _COOKIE.search(exchange.header(b"cookie") or "")
    return match[1] if match else ""


def _user_of(invitation: Invitation) -> str:
    caller, user = invitation.owner
    if not caller:
        return "the gateway itself"
    return f"the agent “{caller}”" + (f" when it acts for “{user}”" if user else "")
