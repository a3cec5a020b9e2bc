"""The sections of the config file. Tools are in `tool.py`, and each adapter has its backend's keys."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from .model import ModelRouterSettings, ModelSettings, ReachSettings

Positive = Annotated[int, Meta(gt=0, le=2**40)]
Count = Annotated[int, Meta(ge=0, le=2**40)]
Text = Annotated[str, Meta(min_length=1)]

DEFAULT_CONFIG = "reach-config.yaml"


class Section(Struct, kw_only=True, forbid_unknown_fields=True):
    """A mapping in which an unknown key is a fault."""


class ListenerTls(Section, kw_only=True):
    cert: Text
    key: Text | None = None  # left out: it is in `cert`


class GrpcListenerSettings(Section, kw_only=True):
    port: Annotated[int, Meta(ge=0, le=65535)] = 50051


class ServerSettings(Section, kw_only=True):
    host: Text = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8080
    workers: Annotated[int, Meta(ge=1, le=256)] = 1
    drain_ms: Count = 0
    shutdown_timeout_ms: Count = 30_000
    public_url: Annotated[str, Meta(pattern=r"^https?://[\w.:/~%\[\]-]+$")] | None = None
    tls: ListenerTls | None = None
    grpc: GrpcListenerSettings | None = None
    client_timeout_ms: Annotated[int, Meta(ge=100, le=2**40)] = 10_000
    max_connections: Positive = 10_000


class StoreSettings(Section, kw_only=True):
    database: Text | None = None
    redis: Text | None = None


class Limits(Section, kw_only=True):
    request_bytes: Positive = 4 * 2**20
    reply_bytes: Positive = 64 * 2**20
    nesting: Annotated[int, Meta(ge=8, le=200)] = 100
    name_length: Annotated[int, Meta(ge=24, le=64)] = 64
    schema_bytes: Annotated[int, Meta(ge=1024, le=2**30)] = 16 * 1024


class ResultSettings(Section, kw_only=True):
    max_tokens: Annotated[int, Meta(ge=100)] = 10_000
    ttl_ms: Positive = 900_000
    stored_bytes: Positive = 256 * 2**20
    cache_bytes: Positive = 64 * 2**20


class SessionSettings(Section, kw_only=True):
    ttl_ms: Positive = 1_800_000
    stored_bytes: Positive = 64 * 2**20


class LedgerSettings(Section, kw_only=True):
    retention_ms: Positive = 86_400_000
    twin_window_ms: Positive = 600_000
    late_answer_ms: Count = 60_000
    approval_ms: Positive = 86_400_000
    lease_ms: Annotated[int, Meta(ge=500, le=600_000)] = 10_000


class RecordSettings(Section, kw_only=True):
    enabled: bool = True
    retention_ms: Positive = 7 * 86_400_000
    stored_bytes: Annotated[int, Meta(ge=2**16, le=2**50)] = 2**30
    payloads: bool = True
    payload_bytes: Annotated[int, Meta(ge=256, le=2**16)] = 4096


class MetricsSettings(Section, kw_only=True):
    enabled: bool = True
    interval_s: Annotated[float, Meta(ge=0.1, le=3600)] = 30


class TraceSettings(Section, kw_only=True):
    url: Text
    protocol: Literal["http/json", "http/protobuf"] = "http/json"
    headers: dict[str, Text] = field(default_factory=dict)
    service_name: Text = "agent-reach"
    sample: Annotated[float, Meta(ge=0, le=1)] = 1


class LogSettings(Section, kw_only=True):
    format: Literal["text", "json"] = "text"
    level: Literal["debug", "info", "warning", "error"] = "warning"
    calls: bool = False


class WebhookSettings(Section, kw_only=True):
    url: Text
    secret: Text
    tools: list[Text] = field(default_factory=lambda: ["*"])
    callers: list[Text] = field(default_factory=lambda: ["*"])
    max_retries: Annotated[int, Meta(ge=0, le=100)] = 16
    backoff_ms: Positive = 1_000


class JobSettings(Section, kw_only=True):
    concurrency: Annotated[int, Meta(ge=1, le=10_000)] = 32
    queue_ms: Positive = 86_400_000
    defer_ms: Positive = 3_600_000
    webhooks: dict[str, WebhookSettings] = field(default_factory=dict)


class EmailSettings(Section, kw_only=True):
    to: Text
    sender: Text | None = None
    smtp_host: Text
    smtp_port: Annotated[int, Meta(ge=1, le=65535)] = 587
    username: Text | None = None
    password: Text | None = None


class NotifySettings(Section, kw_only=True):
    webhook: Text | None = None
    email: EmailSettings | None = None


class TlsSettings(Section, kw_only=True):
    ca: Text | None = None
    cert: Text | None = None
    key: Text | None = None
    key_password: Text | None = None


class DnsSettings(Section, kw_only=True):
    cache_ms: Count = 30_000
    hosts: dict[str, Text | Annotated[list[Text], Meta(min_length=1)]] = field(default_factory=dict)
    backup: list[Text] = field(default_factory=list)
    backup_after_ms: Count = 1_000


class ProxySettings(Section, kw_only=True):
    url: Text
    username: Text | None = None
    password: Text | None = None
    bypass: list[Text] = field(default_factory=list)
    resolves_names: bool = False


class EgressSettings(Section, kw_only=True):
    allow_hosts: list[Text] = field(default_factory=list)
    ca: Text | None = None
    proxy: ProxySettings | None = None
    dns: DnsSettings = field(default_factory=DnsSettings)


class KmsSettings(Section, kw_only=True):
    key_id: Text
    region: Text | None = None
    endpoint_url: Text | None = None


class MasterKeySettings(Section, kw_only=True):
    key: Text | None = None
    kms: KmsSettings | None = None


class HashicorpSettings(Section, kw_only=True):
    url: Text
    token: Text | None = None
    role_id: Text | None = None
    secret_id: Text | None = None
    namespace: Text | None = None
    mount: Text = "secret"
    kv_version: Annotated[int, Meta(ge=1, le=2)] = 2
    cache_ms: Count = 60_000
    tls: TlsSettings | None = None


class VaultSettings(MasterKeySettings, kw_only=True):
    previous: MasterKeySettings | None = None
    hashicorp: HashicorpSettings | None = None


class EmbeddingSettings(Section, kw_only=True):
    model: Text | None = None
    multilingual_model: Text | None = None
    url: Text | None = None
    api_key: Text | None = None
    query_prefix: str = ""
    tool_prefix: str = ""
    wait_ms: Annotated[int, Meta(gt=0, le=20_000)] = 3_000


class SearchSettings(Section, kw_only=True):
    above_tools: Count = 100
    always_listed: list[Text] = field(default_factory=list)
    embeddings: bool | EmbeddingSettings = False


class RateLimit(Section, kw_only=True):
    per_second: Annotated[float, Meta(ge=1e-9, le=1e9)]
    burst: Positive | None = None


class Budget(Section, kw_only=True):
    amount: Annotated[float, Meta(ge=0, le=1e9)]
    period: Literal["hour", "day", "week", "month"] = "day"


class CallerSettings(Section, kw_only=True):
    budget: Budget | None = None
    key: Text | None = None
    scopes: list[Text] = field(default_factory=list)
    tools: list[Text] = field(default_factory=lambda: ["*"])
    rate_limit: RateLimit | None = None


class ClaimNames(Section, kw_only=True):
    caller: Text | None = None
    user: Text | None = None
    scopes: Text | None = None


class IssuerSettings(Section, kw_only=True):
    url: Text
    audience: Text | list[Text] = field(default_factory=list)
    jwks_url: Text | None = None
    refresh_ms: Annotated[int, Meta(ge=100, le=2**40)] = 300_000
    claims: ClaimNames = field(default_factory=ClaimNames)
    scopes: list[Text] = field(default_factory=lambda: ["*"])
    default_scopes: list[Text] = field(default_factory=list)
    request_scopes: list[Text] | None = None
    tools: list[Text] = field(default_factory=lambda: ["*"])
    rate_limit: RateLimit | None = None


class A2aSettings(Section, kw_only=True):
    tools: Annotated[list[Text], Meta(min_length=1)]
    name: Text = "Agent-Reach"
    description: str = ""


class Settings(Section, kw_only=True):
    server: ServerSettings = field(default_factory=ServerSettings)
    state_dir: Text = ".reach"
    tools_dir: Text | None = None
    store: StoreSettings = field(default_factory=StoreSettings)
    limits: Limits = field(default_factory=Limits)
    results: ResultSettings = field(default_factory=ResultSettings)
    sessions: SessionSettings = field(default_factory=SessionSettings)
    ledger: LedgerSettings = field(default_factory=LedgerSettings)
    records: RecordSettings = field(default_factory=RecordSettings)
    metrics: MetricsSettings = field(default_factory=MetricsSettings)
    traces: TraceSettings | None = None
    logs: LogSettings = field(default_factory=LogSettings)
    jobs: JobSettings = field(default_factory=JobSettings)
    notify: NotifySettings = field(default_factory=NotifySettings)
    egress: EgressSettings = field(default_factory=EgressSettings)
    vault: VaultSettings = field(default_factory=VaultSettings)
    model: ModelSettings | None = None
    model_router: ModelRouterSettings | None = None
    reach: ReachSettings = field(default_factory=ReachSettings)
    search: SearchSettings = field(default_factory=SearchSettings)
    a2a: A2aSettings | None = None
    # Entries are parsed one by one, so that a fault in one doesn't hide the faults of the rest.
    callers: dict[str, Any] = field(default_factory=dict)
    issuers: dict[str, Any] = field(default_factory=dict)
    backends: dict[str, Any] = field(default_factory=dict)
    tools: list[Any] = field(default_factory=list)
    services: list[Any] = field(default_factory=list)
    flows: list[Any] = field(default_factory=list)
    policies: list[Any] = field(default_factory=list)
    rules: list[Any] = field(default_factory=list)


class BreakerSettings(Section, kw_only=True):
    failure_ratio: Annotated[float, Meta(gt=0, le=1)] = 0.5
    min_calls: Positive = 10
    window_ms: Positive = 60_000
    open_ms: Positive = 5_000
    max_open_ms: Positive = 60_000


class BackendSettings(Section, kw_only=True):
    """The keys that every type of backend has."""

    type: Text
    balance: Literal["round_robin", "affinity"] = "round_robin"
    max_concurrency: Positive = 100
    max_streams: Positive = 2_000  # beside max_concurrency, so that open streams leave plain calls room
    max_queue: Count = 1_000
    breaker: BreakerSettings = field(default_factory=BreakerSettings)
