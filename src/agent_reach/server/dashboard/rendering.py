"""Turns a page into a reply. Every value is escaped, and the policy would stop any markup that was not."""

import asyncio
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from ...core.version import __version__
from ..exchange import Reply
from . import charts, wording
from .visit import WINDOWS, Page, link

_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    b"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_GUARDS = (
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
)
_PRIVATE = (*_GUARDS, (b"cache-control", b"no-store"))
_LASTING = (*_GUARDS, (b"cache-control", b"max-age=31536000, immutable"))  # its address holds its hash
_TYPES = {
    "dashboard.css": b"text/css; charset=utf-8",
    "dashboard.js": b"text/javascript; charset=utf-8",
    "icon.svg": b"image/svg+xml",
}

STATIC = {
    name: Reply(200, files(__package__).joinpath("static", name).read_bytes(), _LASTING, content_type=kind)
    for name, kind in _TYPES.items()
}

_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=wording.visible,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(wording.FILTERS)
_templates.globals.update(
    link=link,
    charts=charts,
    windows=WINDOWS,
    version=__version__,
    static={name: link(name, v=sha256(reply.body).hexdigest()[:10]) for name, reply in STATIC.items()},
    session=None,
)


async def render(page: Page, **around: object) -> Reply:
    def fill() -> bytes:
        return _templates.get_template(f"{page.template}.html").render(page.values | around).encode()

    return Reply(
        page.status, await asyncio.to_thread(fill), _PRIVATE, content_type=b"text/html; charset=utf-8"
    )


def redirect(address: str, cookie: str | None = None) -> Reply:
    cookies = [(b"set-cookie", cookie.encode())] if cookie else []
    return Reply(303, b"", (*_PRIVATE, (b"location", address.encode()), *cookies))
