"""The keys of an MCP backend."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from ...config.settings import BackendSettings, Count, Positive, Section, Text, TlsSettings
from ...credentials.secrets import Secret, Secrets
from ...credentials.settings import CredentialSettings

Feature = Literal["elicitation", "sampling", "roots"]
# Not roots: a server may take them in place of the folders that the operator gave it.
_DEFAULT_FEATURES: list[Feature] = ["elicitation", "sampling"]


class SecretArgument(Section):
    secret: Text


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


def is_reference(text: str) -> bool:
    return text.startswith(("env:", "file:", "vault:")) and not text.startswith("file://")


def text_or_secret(value: str | int | bool, secrets: Secrets) -> str | Secret:
    if isinstance(value, str):
        return secrets.reference(value) if is_reference(value) else value
    return str(value).lower()


async def revealed(value: str | Secret, wait_s: float | None = None) -> str:
    return value if isinstance(value, str) else await value.fetch(wait_s)
