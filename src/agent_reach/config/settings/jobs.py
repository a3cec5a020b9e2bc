"""Calls that outlive their requests, and who is told of them."""

from typing import Annotated

from msgspec import Meta, field

from .section import Positive, Section, Text


class WebhookSettings(Section, kw_only=True):
    url: Text
    """Where the POST goes. It may be a secret reference."""
    secret: Text
    """A reference to the secret that signs each request."""
    tools: list[Text] = field(default_factory=lambda: ["*"])
    """Patterns for the tools whose calls are reported."""
    callers: list[Text] = field(default_factory=lambda: ["*"])
    """Patterns for the callers whose calls are reported."""
    max_retries: Annotated[int, Meta(ge=0, le=100)] = 16
    """Further tries after anything but a 2xx. Then `notify` is told."""
    backoff_ms: Positive = 1_000
    """The first pause between tries. It doubles, up to an hour."""


class JobSettings(Section, kw_only=True):
    concurrency: Annotated[int, Meta(ge=1, le=10_000)] = 32
    """Jobs at once, for each tool and process."""
    queue_ms: Positive = 86_400_000
    """A job that has not started by then ends `expired`."""
    defer_ms: Positive = 3_600_000
    """A deferred write that can't be sent by then ends `expired`."""
    max_waiting: Positive = 100_000
    """Open jobs for each tool, and deferred writes for each backend. One more gets `overloaded`."""
    webhooks: dict[str, WebhookSettings] = field(default_factory=dict)
    """By name: who is told when a job, an accepted call or a deferred write ends."""


class EmailSettings(Section, kw_only=True):
    to: Text
    """The address that is told."""
    sender: Text | None = None
    """The sender's address. Left out, it is `to`."""
    smtp_host: Text
    """The mail server. Mail goes over TLS unless it is on loopback."""
    smtp_port: Annotated[int, Meta(ge=1, le=65535)] = 587
    """Its port."""
    username: Text | None = None
    """The login, if the server needs one."""
    password: Text | None = None
    """A reference to the login's password."""


class NotifySettings(Section, kw_only=True):
    webhook: Text | None = None
    """A URL, or a secret reference to one. It gets JSON with `text`, `call_id`, `tool` and `caller`."""
    email: EmailSettings | None = None
    """Sends mail."""
