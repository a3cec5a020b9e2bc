"""The keys of an A2A backend, and of its tools' `request`."""

from typing import Annotated

from msgspec import Meta

from ...config.settings import Section, Text
from ..remote.adapter import RemoteSettings


class A2aSettings(RemoteSettings, kw_only=True):
    lacks = (*RemoteSettings.lacks, "instances", "lease_ms", "health_check")

    endpoint: Text | None = None
    """Where messages go, for a card that names a wrong URL."""
    refresh_ms: Annotated[int, Meta(ge=50, le=2**40)] = 60_000
    """How often the card is read. While it can't be, the last skills stay."""


class RequestSettings(Section, kw_only=True):
    skill: Text | None = None
    """The skill's id."""
