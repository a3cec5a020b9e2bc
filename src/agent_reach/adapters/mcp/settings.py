"""The keys of an MCP backend."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from ...config.settings import BackendSettings, Count, Positive, Section, Text, TlsSettings
from ...credentials.settings import CredentialSettings
from ..child.program import SecretArgument

Feature = Literal["elicitation", "sampling", "roots"]
# Not roots: a server may take them in place of the folders that the operator gave it.
_DEFAULT_FEATURES: list[Feature] = ["elicitation", "sampling"]


class McpSettings(BackendSettings, kw_only=True):
    command: Annotated[list[str | int | SecretArgument], Meta(min_length=1)] | None = None
    """The server's program and its arguments. No shell reads them."""
    env: dict[str, str | int | bool] = field(default_factory=dict)
    """The child's variables: text, or a secret reference, which is whatever starts with `env:`, `vault:` or
    `file:` (but not `file://`)."""
    cwd: Text | None = None
    """Where the child runs. Left out: the config's folder."""

    url: Text | None = None
    """In place of `command`: the server's URL, or a secret reference if the URL holds a secret."""
    transport: Literal["auto", "http", "sse"] = "auto"
    """`http` is streamable HTTP, and `sse` the transport of 2024."""
    credential: CredentialSettings | None = None
    """What the gateway presents at `url`."""
    headers: dict[str, str | int] = field(default_factory=dict)
    """Fixed headers. A value may be a secret reference."""
    allow_hosts: list[Text] = field(default_factory=list)
    """Further hosts and ranges that it may reach. See docs/egress.md#hosts."""
    tls: TlsSettings | None = None
    """Certificates for this backend."""
    connect_timeout_ms: Positive = 4_000
    """How long a connection may take to open."""

    revision: Literal["auto", "handshake", "stateless"] = "auto"
    """`stateless` is 2026-07-28, and `handshake` the earlier ones. `auto` prefers the first."""
    timeout_ms: Positive = 60_000
    """For each tool, prompt and resource."""
    start_wait_ms: Count = 3_000
    """How long the gateway's start waits for the tool list."""
    start_timeout_ms: Positive = 60_000
    """For a handshake, and for a tool list."""
    client_features: list[Feature] = field(default_factory=_DEFAULT_FEATURES.copy)
    """What the server may ask of callers. Add `roots` with care: a server may take a caller's roots in place
    of the folders in its `command`."""

    shared: bool = False
    """One session for all callers, for a server that can't run twice or holds no caller's state."""
    max_sessions: Positive | None = None
    """Sessions at once, beside the one that lists the tools. Left out: 32 children, or 1,000 at a URL."""
    idle_ms: Positive = 900_000
    """An unused session is closed after this."""

    prefix: bool = True
    include: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    overrides: dict[str, Any] = field(default_factory=dict)
    pin: bool | list[Text] = False
    """Withholds a tool that is new or has changed: any, or those that match these patterns. See
    docs/mcp-servers.md#changed-tools."""
    accept: list[Text] = field(default_factory=list)
    """The digests of changed tools that are served all the same."""


class RequestSettings(Section, kw_only=True):
    """The `request` of a tool that an MCP backend serves."""

    tool: Text
    """The server's own name for the tool."""
