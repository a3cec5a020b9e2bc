"""The checks on an issuer's settings that their types can't make."""

from msgspec.structs import replace

from ..config.load import Config
from ..config.settings import IssuerSettings
from ..net.addresses import origin_of
from ..net.message import is_loopback


def checked_issuers(config: Config) -> dict[str, IssuerSettings]:
    """Reports faults, and fills in the audience."""
    issuers: dict[str, IssuerSettings] = {}
    public_url = (config.settings.server.public_url or "").rstrip("/")
    for name, settings in config.issuers.items():
        source = config.source.at("issuers", name)
        key, url = ("jwks_url", settings.jwks_url) if settings.jwks_url else ("url", settings.url)
        if not _is_safe(url):
            source.at(key).fault("Keys are fetched from here, so it must be an https URL, or a loopback one.")
        if any(other.url == settings.url for other in issuers.values()):
            source.at("url").fault("Another issuer has this URL. Keep one, with a list as its `audience`.")
        if not settings.audience and not public_url:
            source.fault(
                "Without an audience, a token for any other service would work here. "
                "Set `audience`, or server.public_url."
            )
        ours = [public_url + path for path in ("", "/", "/mcp")]
        issuers[name] = replace(settings, audience=settings.audience or ours)
    return issuers


def _is_safe(url: str) -> bool:
    try:
        origin = origin_of(url)
    except ValueError:
        return False
    return origin.scheme == "https" or is_loopback(origin.host)
