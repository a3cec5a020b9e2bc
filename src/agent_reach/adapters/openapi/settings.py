"""The keys of an OpenAPI backend."""

from typing import Any

from msgspec import field

from ...config.settings import Section, Text
from ..http.settings import HttpSettings


class SchemeSecret(Section, kw_only=True):
    secret: Text
    """A secret reference."""
    username: str | None = None
    """For a basic scheme: the login."""


class DescribedSettings(HttpSettings, kw_only=True):
    spec: Text
    """The path or URL of the document that describes the service."""
    spec_root: Text | None = None
    """The folder that a local document's references may reach. Left out: the config's, and the one above the
    document's."""
    prefix: bool = True
    include: list[Text] = field(default_factory=list)
    exclude: list[Text] = field(default_factory=list)
    overrides: dict[str, Any] = field(default_factory=dict)


class OpenApiSettings(DescribedSettings, kw_only=True):
    credentials: dict[str, Text | SchemeSecret] = field(default_factory=dict)
    """A secret reference for each security scheme, by the scheme's name."""
    content_types: list[Text] = field(default_factory=list)
    """Media types to prefer for bodies. Otherwise: a form with a file, JSON, a form, the rest."""
