"""The keys of an MCP backend."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from ...config.settings import BackendSettings, Count, Positive, Section, Text, TlsSettings
from ...credentials.settings import CredentialSettings
from ..programs import SecretArgument

Feature = Literal["elicitation", "sampling", "roots"]
# Not roots: a server may take them in place of the folders that the operator gave it.
_DEFAULT_FEATURES: list[Feature] = ["elicitation", "sampling"]


class McpSettings(BackendSettings, kw_only=True):
    command: Annotated[list[str | int | SecretArgument], Meta(min_length=1)] | None = None
    env: dict[str, str | int | bool] = field(default_factory=dict)
    cwd: Text | None = None

    url: Text | None = None
    transport: Literal["auto", "http", "sse"] = "auto"
    credential: CredentialSettings | None = None
    headers: dict[str, str | int] = field(default_factory=dict)
    allow_hosts: list[Text] = field(default_factory=list)
    tls: TlsSettings | None = None
    connect_timeout_ms: Positive = 4_000

    revision: Literal["auto", "handshake", "stateless"] = "auto"
    timeout_ms: Positive = 60_000
    start_wait_ms: Count = 3_000
    start_timeout_ms: Positive = 60_000
    client_features: list[Feature] = field(default_factory=_DEFAULT_FEATURES.copy)

    shared: bool = False
    max_sessions: Positive | None = None
    idle_ms: Positive = 900_000

    prefix: bool = True
    include: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    overrides: dict[str, Any] = field(default_factory=dict)
    pin: bool | list[Text] = False
    accept: list[Text] = field(default_factory=list)


class RequestSettings(Section, kw_only=True):
    """The `request` of a tool that an MCP backend serves."""

    tool: Text
