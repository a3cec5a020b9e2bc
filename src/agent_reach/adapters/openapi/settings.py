"""The keys of an OpenAPI backend."""

from msgspec import field

from ...config.settings import Section, Text
from ..described.settings import DescribedSettings


class SchemeSecret(Section, kw_only=True):
    secret: Text
    """A secret reference."""
    username: str | None = None
    """For a basic scheme: the login."""


class OpenApiSettings(DescribedSettings, kw_only=True):
    credentials: dict[str, Text | SchemeSecret] = field(default_factory=dict)
    """A secret reference for each security scheme, by the scheme's name."""
    content_types: list[Text] = field(default_factory=list)
    """Media types to prefer for bodies. Otherwise: a form with a file, JSON, a form, the rest."""
