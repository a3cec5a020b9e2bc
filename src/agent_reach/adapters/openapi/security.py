"""Maps a document's security schemes to the operator's secrets."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from ...config.source import Source, SpecError
from ...core.nearest import did_you_mean
from ...credentials.http import Credential
from ...credentials.secrets import Secrets
from ...credentials.settings import CredentialSettings
from ..described.origins import Unimportable
from .document import Document
from .loose import Json, listing, mapping, text
from .settings import OpenApiSettings, SchemeSecret

_PLACES = ("header", "query", "cookie")


def presentation(name: str, scheme: Json) -> Json | None:
    """The keys of a credential that meets this scheme, apart from its secret. None if none does."""
    kind, http = text(scheme.get("type")).lower(), text(scheme.get("scheme")).lower()
    place, key = text(scheme.get("in")).lower(), text(scheme.get("name"))
    if kind == "basic" or (kind, http) == ("http", "basic"):
        return {"type": "basic"}
    if kind in ("oauth2", "openidconnect") or (kind, http) == ("http", "bearer"):
        return {"type": "bearer"}
    if kind != "apikey" or place not in _PLACES or not key:
        return None
    # Swagger 2.0 has no other way to declare a bearer token.
    if key.lower() == "authorization" and "bearer" in f"{name} {text(scheme.get('description'))}".lower():
        return {"type": "bearer"}
    return {"type": "api_key", place: key}


def schemes_of(document: Document) -> dict[str, Json | None]:
    found = {}
    for name, scheme in document.component("securitySchemes", "securityDefinitions").items():
        try:
            found[name] = presentation(name, document.follow(scheme))
        except Unimportable:
            found[name] = None
    return found


class Security:
    """`credential` goes with every request. Each of `credentials` goes where its scheme is asked for."""

    def __init__(
        self,
        document: Document,
        settings: OpenApiSettings,
        secrets: Secrets,
        oauth: Credential | None,
        source: Source,
    ) -> None:
        self.schemes = schemes_of(document)
        self.always: list[Credential] = []
        self._by_scheme: dict[str, Credential] = {}
        if settings.credential:
            with source.at("credential").catching():
                self.always = [oauth or Credential(self._placed(settings.credential), secrets)]
        for name, given in settings.credentials.items():
            with source.at("credentials", name).catching():
                given = given if isinstance(given, SchemeSecret) else SchemeSecret(secret=given)
                keys: Json = self._keys(name) | {"secret": given.secret, "username": given.username}
                self._by_scheme[name] = Credential(CredentialSettings(**keys), secrets)

    def _placed(self, credential: CredentialSettings) -> CredentialSettings:
        """An API key that names no place goes where the document wants it."""
        keys = [keys for keys in self.schemes.values() if keys and keys["type"] == "api_key"]
        if credential.type != "api_key" or not keys or any(getattr(credential, place) for place in _PLACES):
            return credential
        return replace(credential, **keys[0])

    def _keys(self, name: str) -> Json:
        if name not in self.schemes:
            hint = did_you_mean(name, self.schemes) or f" It has: {', '.join(self.schemes) or 'none'}."
            raise SpecError(f"The document has no security scheme {name!r}.{hint}")
        if (keys := self.schemes[name]) is None:
            raise SpecError(
                f"The scheme {name!r} is not a bearer, basic or API key scheme. Use `credential`."
            )
        return keys

    def usable_schemes(self, requirements: Iterable[Any]) -> list[str]:
        """Those that a secret can meet, the most asked for first. A token beats a password."""
        asked = Counter(name for each in requirements for option in listing(each) for name in mapping(option))
        usable = {name: keys for name, keys in self.schemes.items() if keys}
        return sorted(usable, key=lambda name: (-asked[name], usable[name]["type"] == "basic"))

    def credentials(self, requirements: Any) -> list[Credential]:
        """For the first alternative that the operator's secrets meet in full, else for the closest."""
        alternatives = [list(mapping(each)) for each in listing(requirements) if each]

        def fit(names: list[str]) -> tuple[bool, int]:
            held = sum(name in self._by_scheme for name in names)
            return held == len(names), 0 if held == len(names) else held

        best = max(alternatives, key=fit, default=[])
        return [*self.always, *(self._by_scheme[name] for name in best if name in self._by_scheme)]


def needs_credential(requirements: Any) -> bool:
    return bool(alternatives := listing(requirements)) and all(alternatives)
