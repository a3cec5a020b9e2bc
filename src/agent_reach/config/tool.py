"""A tool in its canonical form."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from ..core.handler import Effect
from .settings import Count, Positive, RateLimit, Section, Text

JsonSchema = dict[str, Any]

DEFERRED_SYNC = "deferred_sync"  # a fallback


class RetryPolicy(Section, kw_only=True):
    max_retries: Annotated[int, Meta(ge=0, le=100)] = 2
    backoff_ms: Count | Annotated[list[Count], Meta(min_length=1)] = field(
        default_factory=lambda: [100, 300, 700]
    )


class OutputProfile(Section, kw_only=True):
    success_indicator: Text | None = None
    data_path: Text | None = None
    fields: list[Text] | None = None
    summary: Text | None = None
    max_tokens: Annotated[int, Meta(ge=100)] | None = None


class Reshape(Section, kw_only=True):
    """The steps of a transform, in the order in which they apply."""

    enums: dict[str, dict[str, Any]] = field(default_factory=dict)
    unnest: list[Text] = field(default_factory=list)
    nest: dict[str, list[Text]] = field(default_factory=dict)
    rename: dict[str, Text] = field(default_factory=dict)
    case: Literal["snake", "camel"] | None = None
    keep_case: list[Text] = field(default_factory=list)


class RequestTransform(Reshape, kw_only=True):
    fixed: dict[str, Any] = field(default_factory=dict)
    hidden: list[Text] = field(default_factory=list)
    secrets: dict[str, Text] = field(default_factory=dict)


class Transform(Section, kw_only=True):
    request: RequestTransform | None = None
    response: Reshape | None = None


class Lookup(Section, kw_only=True):
    """A read, and a condition on its result."""

    tool: Text
    arguments: dict[str, Any] = field(default_factory=dict)
    condition: Text


class Precondition(Lookup, kw_only=True):
    if_match: bool = True


class Substitute(Section, kw_only=True):
    tool: Text
    arguments: dict[str, Any] | None = None  # left out: the same arguments
    expires_ms: Positive | None = None  # of deferred_sync


class Background(Section, kw_only=True):
    after_ms: Count = 0  # a job that ends sooner is answered directly
    needs_tasks: bool = False  # an MCP client without the tasks extension is refused


class FollowUp(Section, kw_only=True):
    tool: Text
    arguments: dict[str, Any] = field(default_factory=dict)


class Callback(Section, kw_only=True):
    argument: Text = "callback_url"
    secret: Text | None = None


class Completion(Section, kw_only=True):
    """How to learn the end of work that a backend has only accepted."""

    accepted: Text | None = None  # a condition on a reply, beside the status 202
    poll: FollowUp | None = None  # left out: the reply's Location
    callback: Callback | None = None
    done: Text | None = None
    failed: Text | None = None
    progress: Text | None = None
    cancel: FollowUp | None = None
    interval_ms: Positive = 500
    max_interval_ms: Positive = 30_000
    give_up_ms: Positive = 86_400_000


class BoundCall(Section, kw_only=True):
    """A call whose arguments select from what has gone before."""

    arguments: dict[str, Any] | Text = field(default_factory=dict)
    optional: list[Text] = field(default_factory=list)  # arguments that a result need not supply


class Compensation(BoundCall, kw_only=True):
    """Either a `tool` that undoes an effect, or what to tell a person who must `keep` it."""

    tool: Text | None = None
    keep: Text | None = None


class Cache(Section, kw_only=True):
    ttl_ms: Positive


class Canary(Section, kw_only=True):
    callers: list[Text] = field(default_factory=list)
    users: list[Text] = field(default_factory=list)
    percent: Annotated[float, Meta(ge=0, le=100)] = 0


class StreamSettings(Section, kw_only=True):
    """How a stream of bytes is cut into chunks."""

    format: Literal["auto", "sse", "ndjson", "lines", "text", "bytes"] = "auto"
    end_marker: Text | None = None  # an event or a line without which the stream counts as cut


class ToolKeys(Section, kw_only=True):
    """The keys that work in every spelling of a manifest."""

    description: str = ""
    backend: Text | None = None
    effect: Effect | None = None
    scopes: list[Text] = field(default_factory=list)
    aliases: list[Text] = field(default_factory=list)
    examples: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    group: Text | None = None
    owner: str | None = None
    version: str | int | float | None = None
    enabled: bool = True
    input_schema: JsonSchema | None = None
    output_schema: JsonSchema | None = None
    request: dict[str, Any] | None = None
    transform: Transform = field(default_factory=Transform)
    output_profile: OutputProfile = field(default_factory=OutputProfile)
    stream: bool | StreamSettings = False
    background: bool | Background = False
    completion: bool | Completion = False
    timeout_ms: Positive | None = None
    deadline_ms: Positive | None = None
    retry_policy: RetryPolicy | None = None
    rate_limit: RateLimit | None = None
    on_repeat: Literal["allow", "confirm"] | None = None
    identity_fields: list[Text] = field(default_factory=list)
    sensitive: list[Text] = field(default_factory=list)
    not_sensitive: list[Text] = field(default_factory=list)  # although a schema marks them
    record_payloads: bool | None = None  # left out: as records.payloads says
    approval: Text | None = None  # "required", or a condition on the arguments
    precondition: Precondition | None = None
    reconcile: Lookup | None = None
    fallback: list[Text | Substitute] = field(default_factory=list)
    compensation: list[Compensation] | None = None  # an empty list: there is nothing to undo
    cache: Cache | None = None
    cost: Annotated[float, Meta(ge=0, le=1e9)] = 0
    canary: bool | Canary = False
    bind: dict[str, Text] = field(default_factory=dict)  # arguments, and the earlier steps that fill them


class ToolSpec(ToolKeys, kw_only=True):
    name: Text

    @property
    def defers_writes(self) -> bool:
        return any(getattr(entry, "tool", entry) == DEFERRED_SYNC for entry in self.fallback)


def is_sensitive(schema: dict[str, Any]) -> bool:
    marked = schema.get("writeOnly") is True or schema.get("x-sensitive") is True
    return marked or schema.get("format") == "password"
