"""The keys of a backend that has a document."""

from typing import Any

from msgspec import field

from ...config.settings import Text
from ..http.settings import HttpSettings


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
