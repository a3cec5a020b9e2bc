"""Turns the three other manifest spellings into canonical tools. Nothing else knows of them."""

import re
from typing import Any, Literal, NamedTuple

from ..core.paths import Path
from .settings import Count, Positive, Section, Text
from .source import Source
from .tool import JsonSchema, RetryPolicy, ToolKeys

_ENDPOINT = re.compile(r"([^:/?#]+://[^/?#]*)(.*)", re.DOTALL)


class Auth(Section, kw_only=True):
    type: Literal["service_token", "api_key", "bearer_token", "none"]
    """`service_token` names a caller's `scope`. `api_key` and `bearer_token` are the backend's credential."""
    scope: Text | None = None
    """A scope that a caller needs."""
    credential_ref: Text | None = None
    """A secret reference."""
    token_env: Text | None = None
    """In place of `credential_ref`: the variable that holds the secret."""
    header: Text | None = None
    """The header that carries the secret. For `api_key`, it is `X-API-Key` unless named."""


class Execution(Section, kw_only=True):
    endpoint: Text | None = None
    """The whole URL. It makes a backend with the tool's name."""
    method: Text | None = None
    """The HTTP method. Left out: POST."""
    timeout_ms: Positive | None = None
    """As the tool's own `timeout_ms`."""
    retry_policy: RetryPolicy | None = None
    """As the tool's own `retry_policy`."""


class _Spelled(ToolKeys, kw_only=True):
    auth: Auth | None = None
    """The scope that a caller needs, or the backend's credential."""


class Capability(_Spelled, kw_only=True):
    capability: Text
    """The tool's name."""
    idempotent: bool = False
    """`true` means `effect: idempotent`."""
    endpoint: Text | None = None
    """The whole URL. Without one, the backend has the capability's name, and instances register. See
    docs/routing.md#instances."""
    method: Text | None = None
    """The HTTP method. Left out: POST."""


class ToolName(_Spelled, kw_only=True):
    tool_name: Text
    """The tool's name."""
    parameters: JsonSchema | None = None
    """A JSON Schema for the arguments, or a bare map of properties."""
    execution: Execution | None = None
    """Where and how it is called."""


class Service(_Spelled, kw_only=True):
    name: Text | None = None
    """The tool's name."""
    service_name: Text | None = None
    """Another spelling of `name`."""
    endpoint: Text | None = None
    """The whole URL. It makes a backend with the tool's name."""
    method: Text | None = None
    """The HTTP method. Left out: POST."""
    request_schema: JsonSchema | None = None
    """Another spelling of `input_schema`."""
    response_schema: JsonSchema | None = None
    """Another spelling of `output_schema`."""
    capabilities: list[str] | None = None
    """Another spelling of `tags`."""
    health_check: Text | None = None
    """A path that is probed."""
    health_interval_ms: Positive = 30_000
    """How often it is probed."""
    retry_policy: Count | RetryPolicy | None = None  # type: ignore[assignment]
    """As a tool's, or just the number of retries."""


class Canonical(NamedTuple):
    tool: Source
    backend: Source | None  # one that the entry implies, named after the tool


def canonical(entry: Source, *, is_service: bool) -> Canonical | None:
    """The entry in canonical form; None if it is too faulty to read."""
    keys = entry.value if isinstance(entry.value, dict) else {}
    shape: type[_Spelled]
    if "capability" in keys:
        shape = Capability
    elif "tool_name" in keys:
        shape = ToolName
    elif is_service or "service_name" in keys:
        shape = Service
    else:
        return Canonical(entry, None)
    faults = len(entry.report.faults)
    spelled = entry.parse(shape)
    if spelled is None or len(entry.report.faults) > faults:
        return None
    return _Translation(entry).run(spelled)


class _Translation:
    def __init__(self, entry: Source) -> None:
        self._entry = entry
        self._tool = {key: value for key, value in entry.value.items() if key in ToolKeys.__struct_fields__}
        self._written_at: dict[str, Path] = {}

    def run(self, spelled: _Spelled) -> Canonical:
        for key in ("name", "capability", "tool_name", "service_name"):
            self._move("name", key)
        self._move("input_schema", "request_schema")
        self._move("output_schema", "response_schema")
        self._move("tags", "capabilities")
        self._move("timeout_ms", "execution", "timeout_ms")
        self._move("retry_policy", "execution", "retry_policy")
        if isinstance(spelled, ToolName) and spelled.parameters is not None:
            self._set("input_schema", _as_schema(self._entry.at("parameters")), "parameters")
        if isinstance(spelled, Capability) and spelled.idempotent:
            if spelled.effect == "write":
                self._entry.at("idempotent").fault(
                    "`idempotent: true` contradicts `effect: write`. Keep one."
                )
            self._tool.setdefault("effect", "idempotent")
        if isinstance(spelled.retry_policy, int):
            self._tool["retry_policy"] = {"max_retries": spelled.retry_policy}
        if spelled.auth and spelled.auth.scope:
            self._tool["scopes"] = [*spelled.scopes, spelled.auth.scope]
        backend = self._backend(spelled, ("execution",) if isinstance(spelled, ToolName) else ())
        return Canonical(self._entry.rewritten(self._tool, **self._written_at), backend)

    def _move(self, key: str, *path: str) -> None:
        if (value := self._entry.at(*path).value) is not None:
            self._set(key, value, *path)

    def _set(self, key: str, value: Any, *path: str) -> None:
        if self._tool.get(key) is not None:
            self._entry.at(*path).fault(f"`{'.'.join(path)}` and `{key}` say the same thing. Keep one.")
        self._tool[key] = value
        self._written_at[key] = path

    def _backend(self, spelled: _Spelled, section: Path) -> Source | None:
        endpoint, method = (self._entry.at(*section, key).value for key in ("endpoint", "method"))
        backend: dict[str, Any] = {"type": "http"}
        request = {"method": method} if method else {}
        if endpoint:
            parts = _ENDPOINT.fullmatch(endpoint)
            backend["url"], path = parts.groups() if parts else (endpoint, "")
            request = {"method": method or "POST", "path": path}
        if request and spelled.request is None:
            self._set("request", request, *map(str, section), "endpoint")
        elif request and spelled.request is not None:
            self._tool["request"] = request | spelled.request
        if credential := self._credential(spelled.auth):
            backend["credential"] = credential
        if isinstance(spelled, Service) and spelled.health_check:
            backend["health_check"] = {
                "path": spelled.health_check,
                "interval_ms": spelled.health_interval_ms,
            }
        if spelled.backend:
            if len(backend) > 1:
                message = (
                    "A named `backend` has its own URL, credential and health check. Remove it, or those."
                )
                self._entry.at("backend").fault(message)
            return None
        if not endpoint and not isinstance(spelled, Capability):
            return None
        self._tool["backend"] = self._tool.get("name")
        return self._entry.rewritten(backend, url=(*section, "endpoint"), credential=("auth",))

    def _credential(self, auth: Auth | None) -> dict[str, Any] | None:
        if auth is None or auth.type == "none":
            return None
        secret = f"env:{auth.token_env}" if auth.token_env else auth.credential_ref
        if secret is None:
            if auth.type != "service_token" or not auth.scope:
                needed = "scope" if auth.type == "service_token" else "credential_ref` or `token_env"
                self._entry.at("auth").fault(f"auth of type {auth.type} needs `{needed}`. Add it.")
            return None
        return {
            "type": "api_key" if auth.type == "api_key" else "bearer",
            "secret": secret,
            "header": auth.header,
        }


def _as_schema(parameters: Source) -> JsonSchema:
    """`parameters` is a JSON Schema, or a bare map of properties."""
    written = parameters.value
    nested = written.get("properties")
    is_schema = (
        written.get("type") == "object"
        or any(
            isinstance(written.get(key), str | list) for key in ("$schema", "$ref", "allOf", "anyOf", "oneOf")
        )
        or (isinstance(nested, dict) and all(isinstance(p, dict) for p in nested.values()))
    )
    schema = dict(written) if is_schema else {"type": "object", "properties": written}
    if not isinstance(schema.get("properties"), dict):
        return schema
    properties, required = {}, []
    for name, declared in schema["properties"].items():
        field = {"type": declared} if isinstance(declared, str) else declared
        if isinstance(field, dict):
            field = dict(field)
            if isinstance(field.get("required"), bool) and field.pop("required"):
                required.append(name)
        properties[name] = field
    schema["properties"] = properties
    if required:
        schema["required"] = list(dict.fromkeys([*schema.get("required", ()), *required]))
    return schema
