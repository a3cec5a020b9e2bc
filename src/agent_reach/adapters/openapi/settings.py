"""The keys of an OpenAPI backend."""

from typing import Any

from msgspec import field

from ...config.settings import Section, Text
from ..http.settings import HttpSettings


class SchemeSecret(Section, kw_only=True):
    secret: Text
    username: str | None = None


class DescribedSettings(HttpSettings, kw_only=True):
    spec: Text
    spec_root: Text | None = None
    prefix: bool = True
    include: list[Text] = field(default_factory=list)
    exclude: list[Text] = field(default_factory=list)
    overrides: dict[str, Any] = field(default_factory=dict)


class OpenApiSettings(DescribedSettings, kw_only=True):
    credentials: dict[str, Text | SchemeSecret] = field(default_factory=dict)
    content_types: list[Text] = field(default_factory=list)
