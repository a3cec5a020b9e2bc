"""The keys of a SQL backend and of its tools, and where its URL points."""

import os
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from msgspec import field

from ...config.settings import BackendSettings, Positive, Section, Text
from ...config.source import SpecError
from ...net.addresses import canonical_host

Engine = Literal["sqlite", "postgres", "mysql"]

_ENGINES: dict[str, Engine] = {
    "sqlite": "sqlite",
    "postgresql": "postgres",
    "postgres": "postgres",
    "mysql": "mysql",
    "mariadb": "mysql",
}
_FILE_OPTIONS = ("sslrootcert", "sslcert", "sslkey")
_OPTIONS = {
    "sqlite": (),
    "postgres": (
        *("socket", "sslmode", *_FILE_OPTIONS),
        *("application_name", "channel_binding", "options", "target_session_attrs"),
    ),
    "mysql": ("socket", "sslmode", *_FILE_OPTIONS),
}
_SSL_MODES = ("disable", "prefer", "require", "verify-ca", "verify-full")
_FORMS = "Write it like sqlite:///stock.db, postgresql://user@host/database or mysql://user@host/database."


class SqlSettings(BackendSettings, kw_only=True):
    url: Text
    """`sqlite:///relative.db`, `sqlite:////absolute.db`, `postgresql://user@host/name` or
    `mysql://user@host/name`. Or a secret reference, and only then may it hold a password."""
    password: Text | None = None
    """A secret reference. It is read again after a failed login."""
    max_concurrency: Positive = 10
    """Calls at once, and so connections."""
    connect_timeout_ms: Positive = 4_000
    """How long a connection may take to open."""
    max_rows: Positive | None = None
    """A longer result is cut, and a warning says so. Left out: 100,000, and 1,000 for free-form SQL."""
    allow_hosts: list[Text] = field(default_factory=list)
    """Further hosts and ranges that it may reach. See docs/egress.md#hosts."""

    free_form: Literal["read", "write"] | None = None
    """Adds tools that take a caller's own SQL. See docs/sql.md#free-form-sql."""
    prefix: bool = True
    include: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    overrides: dict[str, Any] = field(default_factory=dict)


class RequestSettings(Section, kw_only=True):
    sql: Text | None = None
    """One statement. `:name` takes the argument of that name, as a value."""
    free_form: Literal["statement", "describe"] | None = None
    """Marks the tools that the backend's `free_form` brings."""
    max_rows: Positive | None = None
    """Replaces the backend's `max_rows`."""


class Target(NamedTuple):
    engine: Engine
    database: str  # for SQLite, the file
    host: str = ""
    port: int = 0
    user: str = ""
    password: str = ""
    options: dict[str, str] = {}  # noqa: RUF012


def parse_url(url: str, folder: Path) -> Target:
    """Raises `SpecError`, whose message never repeats the URL."""
    try:
        parts = urlsplit(url)
        engine, port = _ENGINES[parts.scheme.partition("+")[0]], parts.port
        host = canonical_host(parts.hostname or "localhost")
    except (KeyError, ValueError):
        raise SpecError(f"This is not a database's URL. {_FORMS}", "url") from None
    if parts.fragment or "," in host:
        raise SpecError("A URL names one host, and writes # as %23. Correct it.", "url")
    options, database = dict(parse_qsl(parts.query)), unquote(parts.path[1:])
    if options.keys() - _OPTIONS[engine]:
        allowed = ", ".join(_OPTIONS[engine]) or "none"
        raise SpecError(f"The URL has an option that is not supported. Its options are: {allowed}.", "url")
    if options.get("sslmode", "prefer") not in _SSL_MODES:
        raise SpecError(f"sslmode must be one of {', '.join(_SSL_MODES)}. Correct it.", "url")
    if authority := options.get("sslrootcert"):  # `prefer` would go on in the clear if the check failed
        options.setdefault("sslmode", "verify-full" if authority == "system" else "verify-ca")
    for name in options.keys() & {"socket", *_FILE_OPTIONS}:
        if options[name] != "system":
            options[name] = os.path.abspath(folder / os.path.expanduser(options[name]))
    if engine == "sqlite":
        if parts.netloc or database in ("", ":memory:"):
            forms = "sqlite:///stock.db, or sqlite:////var/lib/stock.db for an absolute path"
            raise SpecError(f"SQLite needs a file. Write {forms}.", "url")
        return Target(engine, os.path.abspath(folder / os.path.expanduser(database)))
    port = port or (5432 if engine == "postgres" else 3306)
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    return Target(engine, database, host, port, user, password, options)
