"""Subscriptions and brokers."""

from typing import Annotated, Any

from msgspec import Meta, field

from .egress import TlsSettings
from .section import Positive, Section, Text

DEFAULT_STREAM = "reach-events"


class DeliverySettings(Section, kw_only=True):
    max_retries: Annotated[int, Meta(ge=0, le=100)] = 16
    """Further tries after a failure that may pass. Then the event is a dead letter."""
    backoff_ms: Positive = 1_000
    """The first pause between tries. It doubles, up to an hour."""
    concurrency: Annotated[int, Meta(ge=1, le=10_000)] = 16
    """Deliveries at once in each process. With 1, they keep their order unless one is retried."""


class SignedUrl(Section, kw_only=True):
    url: Text
    """Where the POST goes. It may be a secret reference."""
    secret: Text
    """A reference to the secret that signs each request. See docs/jobs.md#webhooks."""


class SubscriptionSettings(DeliverySettings, kw_only=True):
    event: Text | Annotated[list[Text], Meta(min_length=1)]
    """A type of event, or a list of them. `*` stands for any text."""
    tool: Text | None = None
    """The tool to call, under a key that derives from the event."""
    caller: Text | None = None
    """Whose rights the tool is called with. A config with `callers` must name one; else it is `local`."""
    user: Text | None = None
    """The end user of the call, or a path to one."""
    arguments: dict[str, Any] | Text | None = None
    """A mapping, or one path. Paths start at `$.data`, `$.type`, `$.event_id`, `$.timestamp`, `$.caller` or
    `$.user`. Left out, they are the event's data."""
    optional: list[Text] = field(default_factory=list)
    """Arguments that an event need not supply. Any other path that finds nothing makes a dead letter."""
    webhook: SignedUrl | None = None
    """In place of a tool. It gets `type`, `event_id`, `timestamp` and `data`, and must answer 2xx."""


class BrokerSettings(DeliverySettings, kw_only=True):
    url: Text
    """NATS JetStream (the extra `nats`): `nats://` or `tls://`. Redis Streams (the extra `redis`):
    `redis://` or `rediss://`. It may be a secret reference, which may then hold a login."""
    username: Text | None = None
    """The login, if the broker needs one."""
    password: Text | None = None
    """A reference to its password. For NATS, one without a `username` is a token."""
    tls: TlsSettings | None = None
    """Authorities to trust and a client certificate. It turns TLS on."""
    stream: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_:-]{1,100}$")] = DEFAULT_STREAM
    """The stream, which is made if it is missing."""
    group: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,100}$")] | None = None
    """The durable consumer, which starts at the time when the broker was first configured. Left out, it is
    a name that the nodes of one store share."""
    keep_ms: Positive | None = None
    """The age at which Redis entries are trimmed, and the `max_age` of a new NATS stream. Left out, it is
    seven days for the default `stream`, and unlimited for any other."""
    publish: list[Text] = field(default_factory=lambda: ["*"])
    """Patterns for the types that go out. `[]` sends none."""
    consume: list[Text] = field(default_factory=lambda: ["*"])
    """Patterns for the types that come in. `[]` reads none."""


class EventSettings(Section, kw_only=True):
    dedupe_ms: Positive = 86_400_000
    """How long after its delivery an event's id keeps a copy out."""
    dead_letter_ms: Positive = 14 * 86_400_000
    """How long a dead letter is kept. Events for a subscriber that no process has run for so long become
    dead letters."""
    max_bytes: Positive = 1_000_000
    """The largest data of one event."""
    max_hops: Annotated[int, Meta(ge=1, le=1000)] = 8
    """Events in a row that each led to the next. One more is refused with `hop_limit`."""
    sensitive: list[Text] = field(default_factory=list)
    """Names of fields that dead letters hide, beside those that subscribed tools mark."""
    subscriptions: dict[str, SubscriptionSettings] = field(default_factory=dict)
    """By name: the tools and webhooks that get events."""
    brokers: dict[str, BrokerSettings] = field(default_factory=dict)
    """By name: the brokers that events go to and come from. See docs/events.md#brokers."""
