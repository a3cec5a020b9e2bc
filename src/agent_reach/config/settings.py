"""The sections of the config file. Tools are in `tool.py`, and each adapter has its backend's keys."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from .model import ModelRouterSettings, ModelSettings, ReachSettings

Positive = Annotated[int, Meta(gt=0, le=2**40)]
Count = Annotated[int, Meta(ge=0, le=2**40)]
Text = Annotated[str, Meta(min_length=1)]

DEFAULT_CONFIG = "reach-config.yaml"
DEFAULT_STREAM = "reach-events"


class Section(Struct, kw_only=True, forbid_unknown_fields=True):
    """A mapping in which an unknown key is a fault."""


class ListenerTls(Section, kw_only=True):
    cert: Text
    """A PEM file with the certificate and its chain. It is read again when it changes."""
    key: Text | None = None
    """A PEM file with the private key, without a passphrase. Left out, the key is in `cert`."""


class GrpcListenerSettings(Section, kw_only=True):
    port: Annotated[int, Meta(ge=0, le=65535)] = 50051
    """A second port on `server.host`. With several workers it can't be 0."""


class ServerSettings(Section, kw_only=True):
    host: Text = "127.0.0.1"
    """The address to listen on. On any but loopback, every request needs a key."""
    port: Annotated[int, Meta(ge=0, le=65535)] = 8080
    """The port. 0 takes a free one."""
    workers: Annotated[int, Meta(ge=1, le=256)] = 1
    """Processes on the one port. See docs/cluster.md."""
    drain_ms: Count = 0
    """How long `/readyz` fails, while calls are still served, before a shutdown begins."""
    shutdown_timeout_ms: Count = 30_000
    """How long a shutdown waits for calls in flight."""
    public_url: Annotated[str, Meta(pattern=r"^https?://[\w.:/~%\[\]-]+$")] | None = None
    """The URL at which others reach the gateway: the audience of tokens, and the start of links."""
    tls: ListenerTls | None = None
    """Serves HTTPS. See docs/access.md#tls."""
    grpc: GrpcListenerSettings | None = None
    """Adds the gRPC interface. See docs/grpc.md#the-grpc-interface."""
    client_timeout_ms: Annotated[int, Meta(ge=100, le=2**40)] = 10_000
    """How long a client may take over a request's head. See docs/security.md#hostile-input."""
    max_connections: Positive = 10_000
    """Past this many, an idle or slow connection is closed."""


class StoreSettings(Section, kw_only=True):
    database: Text | None = None
    """An `env:` or `file:` reference to a PostgreSQL URL. It needs the extra `postgres`."""
    redis: Text | None = None
    """An `env:` or `file:` reference to a Redis or Valkey URL. It needs the extra `redis`."""


class Limits(Section, kw_only=True):
    request_bytes: Positive = 4 * 2**20
    """The largest request."""
    reply_bytes: Positive = 64 * 2**20
    """The largest reply from a backend, after decompression."""
    nesting: Annotated[int, Meta(ge=8, le=200)] = 100
    """The deepest arguments or reply."""
    name_length: Annotated[int, Meta(ge=24, le=64)] = 64
    """The longest tool name that a model is shown."""
    schema_bytes: Annotated[int, Meta(ge=1024, le=2**30)] = 16 * 1024
    """The largest schema in a listing. Calls are validated in full. See docs/providers.md#schemas."""


class ResultSettings(Section, kw_only=True):
    max_tokens: Annotated[int, Meta(ge=100)] = 10_000
    """The budget for a result that a model reads, at four bytes a token. Binary results don't count."""
    ttl_ms: Positive = 900_000
    """How long the handle to the rest of a large result lasts."""
    stored_bytes: Positive = 256 * 2**20
    """Memory for those results. The oldest make room."""
    cache_bytes: Positive = 64 * 2**20
    """Memory for cached reads."""


class SessionSettings(Section, kw_only=True):
    ttl_ms: Positive = 1_800_000
    """How long a session lasts after its last call."""
    stored_bytes: Positive = 64 * 2**20
    """Memory for all sessions."""


class LedgerSettings(Section, kw_only=True):
    retention_ms: Positive = 86_400_000
    """How long a row, and so its key, lasts after its last change. An unknown call of a declared write lasts
    until it is settled."""
    twin_window_ms: Positive = 600_000
    """How long an equal call without a key counts as a twin."""
    late_answer_ms: Count = 60_000
    """How long the gateway listens on for a write's answer after its timeout."""
    approval_ms: Positive = 86_400_000
    """How long a call is held for approval before it is denied."""
    lease_ms: Annotated[int, Meta(ge=500, le=600_000)] = 10_000
    """On PostgreSQL: how long a silent node counts as alive."""


class RecordSettings(Section, kw_only=True):
    enabled: bool = True
    """Whether each call leaves a record."""
    retention_ms: Positive = 7 * 86_400_000
    """How long records are kept. Figures stay for 90 days."""
    stored_bytes: Annotated[int, Meta(ge=2**16, le=2**50)] = 2**30
    """The most that records take, after compression. Past it, the oldest go."""
    payloads: bool = True
    """Whether arguments, results, messages and intents are kept."""
    payload_bytes: Annotated[int, Meta(ge=256, le=2**16)] = 4096
    """A larger value is kept as the start of its JSON, ending in `…`."""


class MetricsSettings(Section, kw_only=True):
    enabled: bool = True
    """Whether there are figures, insights and `/metrics`."""
    interval_s: Annotated[float, Meta(ge=0.1, le=3600)] = 30
    """How often a process adds its figures to the stored ones. The process that is asked adds its own at
    once."""


class TraceSettings(Section, kw_only=True):
    url: Text
    """An OTLP/HTTP receiver. With no path, `/v1/traces` is added."""
    protocol: Literal["http/json", "http/protobuf"] = "http/json"
    """`http/protobuf` needs the extra `otlp`, and costs more. There is no OTLP over gRPC."""
    headers: dict[str, Text] = field(default_factory=dict)
    """Headers for the receiver. Each value is a secret reference."""
    service_name: Text = "agent-reach"
    """The spans' `service.name`."""
    sample: Annotated[float, Meta(ge=0, le=1)] = 1
    """The share of new traces that is kept. For a caller's trace, its own flag decides."""


class LogSettings(Section, kw_only=True):
    format: Literal["text", "json"] = "text"
    """`json` is one object a line, with `time`, `level`, `logger`, `message` and any `exception`."""
    level: Literal["debug", "info", "warning", "error"] = "warning"
    """The least severe messages that are logged. A reload is noted at any level but `error`."""
    calls: bool = False
    """A line for each call, with its ids, caller, user, tool, outcome and time. It goes to
    `agent_reach.calls` at the level `info`, with those in the log record's `fields`."""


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


class TlsSettings(Section, kw_only=True):
    ca: Text | None = None
    """A file of authorities to trust, beside the system's."""
    cert: Text | None = None
    """A PEM file with the gateway's client certificate and its chain. A backend's token issuer is shown it
    too."""
    key: Text | None = None
    """A secret reference to the certificate's key. Left out, the key is in `cert`."""
    key_password: Text | None = None
    """A secret reference to the key's password."""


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


class DnsSettings(Section, kw_only=True):
    cache_ms: Count = 30_000
    """How long an answer is kept. A name is also looked up again when none of its addresses answers. If no
    resolver does, the last answer serves for ten minutes more."""
    hosts: dict[str, Text | Annotated[list[Text], Meta(min_length=1)]] = field(default_factory=dict)
    """Names with fixed addresses."""
    backup: list[Text] = field(default_factory=list)
    """Name servers, as `ADDRESS[:PORT]`, for when the system's fails. It needs the extra `dns`."""
    backup_after_ms: Count = 1_000
    """How long the system's resolver has to itself."""


class ProxySettings(Section, kw_only=True):
    url: Text
    """The proxy, as `http://HOST:PORT`."""
    username: Text | None = None
    """A basic login."""
    password: Text | None = None
    """A secret reference. With a remote vault or KMS, it can't be a `vault:` one."""
    bypass: list[Text] = field(default_factory=list)
    """Hosts to reach directly, written as in `allow_hosts`. Ranges match addresses, not names."""
    resolves_names: bool = False
    """By default the tunnel leads to the checked address. `true` sends the name, for a proxy that admits by
    name or alone can resolve it; where names lead is then the proxy's to check."""


class EgressSettings(Section, kw_only=True):
    allow_hosts: list[Text] = field(default_factory=list)
    """Further hosts and ranges for the services that the gateway itself uses, such as webhooks."""
    ca: Text | None = None
    """A file of authorities to trust everywhere, beside the system's."""
    proxy: ProxySettings | None = None
    """Sends all but loopback through a `CONNECT` tunnel."""
    dns: DnsSettings = field(default_factory=DnsSettings)
    """How names are resolved."""


class KmsSettings(Section, kw_only=True):
    key_id: Text
    """The key's id, ARN or alias."""
    region: Text | None = None
    """Left out, the AWS SDK finds it."""
    endpoint_url: Text | None = None
    """Replaces the region's endpoint."""


class MasterKeySettings(Section, kw_only=True):
    key: Text | None = None
    """An `env:` or `file:` reference to a master key of 32 random characters or more."""
    kms: KmsSettings | None = None
    """A master key in AWS KMS. It needs the extra `aws`."""


class HashicorpSettings(Section, kw_only=True):
    url: Text
    """The Vault server."""
    token: Text | None = None
    """An `env:` or `file:` reference, read again when Vault refuses it. The gateway doesn't renew it."""
    role_id: Text | None = None
    """An AppRole at `auth/approle`, in place of `token`. The gateway signs in again as needed."""
    secret_id: Text | None = None
    """An `env:` or `file:` reference to the AppRole's secret."""
    namespace: Text | None = None
    """The Vault namespace."""
    mount: Text = "secret"
    """The KV engine. Paths start below it."""
    kv_version: Annotated[int, Meta(ge=1, le=2)] = 2
    """The engine's version."""
    cache_ms: Count = 60_000
    """How long a secret is used before it is read again."""
    tls: TlsSettings | None = None
    """Certificates for reaching the server."""


class VaultSettings(MasterKeySettings, kw_only=True):
    previous: MasterKeySettings | None = None
    """The former master key, until `agent-reach secret rotate` has run."""
    hashicorp: HashicorpSettings | None = None
    """Takes `vault:` references from HashiCorp Vault."""


class EmbeddingSettings(Section, kw_only=True):
    model: Text | None = None
    """A name on the Hugging Face hub, a folder, or with `url` the endpoint's model. It reads all queries,
    unless `multilingual_model` is set."""
    multilingual_model: Text | None = None
    """The model for queries that are not in Latin script. Set it if `model` knows only English."""
    url: Text | None = None
    """An OpenAI-compatible endpoint. It is sent the queries and all tools' descriptions."""
    api_key: Text | None = None
    """A secret reference to the endpoint's key."""
    query_prefix: str = ""
    """Put before each query, for models that want it, such as E5's `"query: "`."""
    tool_prefix: str = ""
    """Put before each tool's text, such as E5's `"passage: "`."""
    wait_ms: Annotated[int, Meta(gt=0, le=20_000)] = 3_000
    """How long queries wait for the tools' vectors, and each for its own."""


class SearchSettings(Section, kw_only=True):
    above_tools: Count = 100
    """A caller with more tools than this is shown the three of search mode. 0 means always."""
    always_listed: list[Text] = field(default_factory=list)
    """Patterns for the tools that stay listed in search mode."""
    embeddings: bool | EmbeddingSettings = False
    """Also searches by meaning. A local model needs the extra `embeddings`."""


class RateLimit(Section, kw_only=True):
    per_second: Annotated[float, Meta(ge=1e-9, le=1e9)]
    """Calls a second. It may be a fraction."""
    burst: Positive | None = None
    """The most calls at once after a pause. Left out, a second's worth."""


class Budget(Section, kw_only=True):
    amount: Annotated[float, Meta(ge=0, le=1e9)]
    """The most that the `cost` of its calls may add up to in a period."""
    period: Literal["hour", "day", "week", "month"] = "day"
    """By the UTC calendar."""


class CallerSettings(Section, kw_only=True):
    budget: Budget | None = None
    """What it may spend. See docs/routing.md#costs-and-budgets."""
    key: Text | None = None
    """A secret reference to its key. Or leave it out, and run `agent-reach key create NAME`."""
    scopes: list[Text] = field(default_factory=list)
    """The scopes that it holds. `*` stands for any text."""
    tools: list[Text] = field(default_factory=lambda: ["*"])
    """Patterns for the tools that it may use, if its scopes cover them too."""
    rate_limit: RateLimit | None = None
    """For all its calls together."""


class ClaimNames(Section, kw_only=True):
    caller: Text | None = None
    """The client. Left out: `client_id`, `azp`, `cid`, `appid`, else `sub`."""
    user: Text | None = None
    """The end user. Left out: `sub`. If you set it, a token without it is refused."""
    scopes: Text | None = None
    """Text with spaces, or a list. Left out: `scope`, else `scp`."""


class IssuerSettings(Section, kw_only=True):
    url: Text
    """Exactly the tokens' `iss`. Keys are found through its OpenID or RFC 8414 metadata."""
    audience: Text | list[Text] = field(default_factory=list)
    """A token's `aud` must hold one of these. Left out: `server.public_url`, with or without `/mcp`."""
    jwks_url: Text | None = None
    """Must be https, or loopback. Set it if the keys are at a private address on another host."""
    refresh_ms: Annotated[int, Meta(ge=100, le=2**40)] = 300_000
    """How often the keys are fetched, and so how long a withdrawn key still works."""
    claims: ClaimNames = field(default_factory=ClaimNames)
    """Which claim says what: a name, or a dotted path such as `realm_access.roles`."""
    scopes: list[Text] = field(default_factory=lambda: ["*"])
    """The most that any token may hold. In a token itself, `*` is only a character."""
    default_scopes: list[Text] = field(default_factory=list)
    """Held by every token, for an issuer that knows nothing of your scopes."""
    request_scopes: list[Text] | None = None
    """What clients are told to ask for. Left out: those that its tools need."""
    tools: list[Text] = field(default_factory=lambda: ["*"])
    """Patterns for the tools that its tokens may use."""
    rate_limit: RateLimit | None = None
    """For each client and user."""


class A2aSettings(Section, kw_only=True):
    tools: Annotated[list[Text], Meta(min_length=1)]
    """Patterns for the tools and flows that are served as skills."""
    name: Text = "Agent-Reach"
    """The agent's name on its card."""
    description: str = ""
    """What its card says of it."""


class Settings(Section, kw_only=True):
    server: ServerSettings = field(default_factory=ServerSettings)
    """Where and how the gateway listens."""
    state_dir: Text = ".reach"
    """The folder for SQLite and key files. It is made with mode 0700, and must be on a local disk."""
    tools_dir: Text | None = None
    """The folder of manifests: every `.yaml`, `.yml` and `.json` file below it, except hidden ones. Left out:
    `tools`, if there is one."""
    store: StoreSettings = field(default_factory=StoreSettings)
    """PostgreSQL and Redis, for several machines. See docs/store.md and docs/cluster.md."""
    limits: Limits = field(default_factory=Limits)
    """Bounds on size and nesting."""
    results: ResultSettings = field(default_factory=ResultSettings)
    """Results that are too large for a model, and the cache. See docs/results.md."""
    sessions: SessionSettings = field(default_factory=SessionSettings)
    """Earlier results that later calls take arguments from. See docs/routing.md#sessions."""
    ledger: LedgerSettings = field(default_factory=LedgerSettings)
    """How long writes are remembered and waited for. See docs/writes.md."""
    records: RecordSettings = field(default_factory=RecordSettings)
    """What is kept of each call. See docs/records.md."""
    metrics: MetricsSettings = field(default_factory=MetricsSettings)
    """Counts and latencies. See docs/monitoring.md#metrics."""
    traces: TraceSettings | None = None
    """Sends OpenTelemetry spans. See docs/monitoring.md#spans."""
    logs: LogSettings = field(default_factory=LogSettings)
    """What `start` and `stdio` log. See docs/monitoring.md#logs."""
    jobs: JobSettings = field(default_factory=JobSettings)
    """Calls that outlive their request. See docs/jobs.md."""
    events: EventSettings = field(default_factory=EventSettings)
    """Who gets which events, and the brokers that they pass through. See docs/events.md."""
    notify: NotifySettings = field(default_factory=NotifySettings)
    """Who is told of calls that wait for a person. See docs/writes.md#approval."""
    egress: EgressSettings = field(default_factory=EgressSettings)
    """Outbound connections. See docs/egress.md."""
    vault: VaultSettings = field(default_factory=VaultSettings)
    """Where secrets are kept, and under which key. See docs/secrets.md."""
    model: ModelSettings | None = None
    """The language model for the agent, the parser and the router. See docs/agent.md#models."""
    model_router: ModelRouterSettings | None = None
    """Several models, in place of `model`. See docs/agent.md#the-router."""
    reach: ReachSettings = field(default_factory=ReachSettings)
    """Reading calls from a model's text. See docs/parsing.md#through-a-gateway."""
    search: SearchSettings = field(default_factory=SearchSettings)
    """Finding tools. See docs/search.md."""
    a2a: A2aSettings | None = None
    """Serves tools as an A2A agent. It needs the extra `a2a`. See docs/a2a-front.md."""
    # Entries are parsed one by one, so that a fault in one doesn't hide the faults of the rest.
    callers: dict[str, Any] = field(default_factory=dict)
    """By name: the agents that may call. With any, every request needs a key. See docs/access.md."""
    issuers: dict[str, Any] = field(default_factory=dict)
    """By name: whose JWTs are taken. See docs/access.md#tokens."""
    backends: dict[str, Any] = field(default_factory=dict)
    """By name: what serves the tools."""
    tools: list[Any] = field(default_factory=list)
    """Tools, as in a manifest."""
    services: list[Any] = field(default_factory=list)
    """Tools that each have an endpoint of their own. See docs/configuration.md#other-spellings."""
    flows: list[Any] = field(default_factory=list)
    """Steps that run as one tool. See docs/flows.md."""
    policies: list[Any] = field(default_factory=list)
    """Which tool serves an action. See docs/policies.md."""
    rules: list[Any] = field(default_factory=list)
    """Which tools may serve which calls, whatever a policy or a fallback says. See docs/policies.md#rules."""


class BreakerSettings(Section, kw_only=True):
    failure_ratio: Annotated[float, Meta(gt=0, le=1)] = 0.5
    """It opens when more than this share of the calls in the window have failed."""
    min_calls: Positive = 10
    """It stays closed while the window has fewer calls."""
    window_ms: Positive = 60_000
    """How far back calls count."""
    open_ms: Positive = 5_000
    """Its first rest. The rest doubles each time that the trial call fails."""
    max_open_ms: Positive = 60_000
    """Its longest rest."""


class BackendSettings(Section, kw_only=True):
    """The keys that every type of backend has."""

    type: Text
    """What kind of backend this is."""
    balance: Literal["round_robin", "affinity"] = "round_robin"
    """How an instance is chosen. With `affinity`, a tool and a `session_id` keep theirs."""
    max_concurrency: Positive = 100
    """Calls in flight to each instance."""
    max_streams: Positive = 2_000
    """Open streams for each instance. They take none of the slots of `max_concurrency`."""
    max_queue: Count = 1_000
    """Calls that may wait for a slot. Further ones get `overloaded`."""
    breaker: BreakerSettings = field(default_factory=BreakerSettings)
    """The circuit breaker of each instance. See docs/call-path.md#time-retries-and-load."""
