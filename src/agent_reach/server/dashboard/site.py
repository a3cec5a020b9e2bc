"""Decides who is at the browser, and hands a request to its page or its action."""

import hmac
import re
from urllib.parse import parse_qsl

from ...access.authenticator import Authenticator
from ...access.keys import key_digest
from ...core.codes import CODES
from ...core.response import CallFailed
from ...gateway import Gateway
from ...store.database import StoreUnavailable
from ..audit import Auditor, acting
from ..exchange import Exchange, Reply
from ..routes import Route
from .actions import ACTIONS
from .pages import PAGES, waiting
from .rendering import STATIC, redirect, render
from .sessions import LASTS_S, Session, Sessions
from .visit import Page, Visit, link

_SIGN_IN_BYTES = 4096
_MAX_NAME = 100
_MAX_FIELDS = 2_000


class Site:
    def __init__(
        self, gateway: Gateway, authenticator: Authenticator, auditor: Auditor, rest: list[Route]
    ) -> None:
        self._gateway, self._authenticator, self._auditor = gateway, authenticator, auditor
        self._rest = {f"{route.method} {route.path}": route for route in rest}
        self._sessions = Sessions(gateway.config.store)

    async def serve(self, exchange: Exchange, name: str) -> Reply:
        is_form = exchange.method == "POST"
        if name in STATIC and not is_form:
            return STATIC[name]
        if name not in (("sign-in", "sign-out", *ACTIONS) if is_form else ("sign-in", *PAGES, *ACTIONS)):
            return await render(_trouble(404, "There is no such page."))
        if is_form and exchange.header(b"sec-fetch-site") not in (None, "same-origin"):
            return await render(_trouble(403, "Another site sent this form, so nothing was done."))
        try:
            if name == "sign-in":
                return await (self._sign_in(exchange) if is_form else render(_sign_in_page(exchange)))
            token = re.search(
                rf"(?:^|;\s*){_cookie_name(exchange)}=([\w-]+)", exchange.header(b"cookie") or ""
            )
            session = await self._sessions.find(token[1] if token else "", self._authenticator.operators)
            if session is None:
                back = "" if is_form else link(name, **exchange.query())
                return redirect(link("sign-in", next=back.removeprefix("./"), lapsed=is_form or None))
            visit = Visit(self._gateway, exchange, session, self._auditor, self._rest, exchange.query())
            return await (self._act(visit, name) if is_form else self._show(visit, name))
        except StoreUnavailable:  # its words may name a host, and this may be a stranger
            return await render(
                _trouble(503, "The gateway's store can't be used. `agent-reach doctor` says why.")
            )

    async def _act(self, visit: Visit, name: str) -> Reply:
        visit.form = await _form(visit.exchange, self._gateway.limits.request_bytes)
        if not hmac.compare_digest(visit.form.get("csrf", "").encode(), visit.session.csrf.encode()):
            return await render(_trouble(403, "This form is not from your session, so nothing was done."))
        if name == "sign-out":
            await self._sessions.end(visit.session)
            return redirect(link("sign-in"), self._cookie(visit.exchange, None))
        return await self._show(visit, name)

    async def _show(self, visit: Visit, name: str) -> Reply:
        if not (handler := (ACTIONS if visit.exchange.method == "POST" else PAGES).get(name)):
            return redirect(link(""))  # an action's address, from the browser's history
        try:
            page = await handler(visit)
        except CallFailed as refusal:
            error = refusal.response.error
            assert error is not None
            page = _trouble(CODES[error.code].http_status, error.message)
        if isinstance(page, str):
            return redirect(page)
        return await render(
            page, session=visit.session, query=visit.query, waiting=await waiting(self._gateway)
        )

    async def _sign_in(self, exchange: Exchange) -> Reply:
        form = await _form(exchange, _SIGN_IN_BYTES)
        digest = key_digest(form.get("key", "").strip().encode())
        name = "".join(filter(str.isprintable, form.get("name", ""))).strip()[:_MAX_NAME]
        if digest not in self._authenticator.operators:
            return await render(_sign_in_page(exchange, name, is_refused=True))
        name = name or "an operator"
        with acting(exchange, "dashboard"):
            async with self._gateway.audit.action("dashboard.sign_in", by=name):
                session = await self._sessions.begin(name, digest)
        page, _, query = exchange.query().get("next", "").partition("?")
        address = link(page, **dict(parse_qsl(query))) if page in PAGES else link("")
        return redirect(address, self._cookie(exchange, session))

    def _cookie(self, exchange: Exchange, session: Session | None) -> str:
        """Without a path, a browser sends it to the folder that set it: /ui, under any prefix."""
        # Behind a proxy that ends TLS, only the browser's own word says that it is in use.
        is_secure = exchange.connection.scheme == "https" or exchange.headers.get(b"origin", b"").startswith(
            b"https:"
        )
        value = f"{session.token}; Max-Age={LASTS_S}" if session else "; Max-Age=0"
        return f"{_cookie_name(exchange)}={value}; HttpOnly; SameSite=Lax{'; Secure' * is_secure}"

    async def close(self) -> None:
        await self._sessions.close()


def _cookie_name(exchange: Exchange) -> str:
    """Cookies know no ports, and two gateways on one host must not sign each other out."""
    port = re.search(r":([0-9]{1,5})$", exchange.header(b"host") or "")
    return f"reach_session_{port[1]}" if port else "reach_session"


async def _form(exchange: Exchange, max_bytes: int) -> dict[str, str]:
    body = await exchange.body(max_bytes)
    return dict(parse_qsl(body.decode(errors="replace"))) if body.count(b"&") < _MAX_FIELDS else {}


def _sign_in_page(exchange: Exchange, name: str = "", *, is_refused: bool = False) -> Page:
    query = exchange.query()
    values = {"next": query.get("next"), "lapsed": "lapsed" in query, "name": name, "is_refused": is_refused}
    return Page("sign_in", values, 403 if is_refused else 200)


def _trouble(status: int, message: str) -> Page:
    return Page("trouble", {"status": status, "message": message}, status)
