"""The keys of a backend's `credential`."""

from typing import Literal

from msgspec import field

from ..config.settings import Section, Text
from ..config.source import SpecError

Grant = Literal["client_credentials", "refresh_token", "authorization_code"]
ClientAuth = Literal["basic", "post"]


class OAuthSettings(Section, kw_only=True):
    grant: Grant | None = None
    issuer: Text | None = None
    token_url: Text | None = None
    authorize_url: Text | None = None
    client_id: Text | None = None
    client_secret: Text | None = None
    client_auth: ClientAuth | None = None
    refresh_token: Text | None = None
    scopes: list[Text] = field(default_factory=list)
    params: dict[str, str] = field(default_factory=dict)
    per_user: bool | None = None


class CredentialSettings(OAuthSettings, kw_only=True):
    type: Literal["bearer", "basic", "api_key", "oauth2"]
    secret: Text | None = None
    username: str | None = None
    header: Text | None = None
    query: Text | None = None
    cookie: Text | None = None

    def check(self) -> None:
        """Refuses the keys that belong to another type."""
        is_oauth = self.type == "oauth2"
        for key in ("secret", "username") if is_oauth else OAuthSettings.__struct_fields__:
            if getattr(self, key) not in (None, [], {}):
                advice = "Use `client_id` and `client_secret`" if is_oauth else "Remove it, or use oauth2"
                raise SpecError(f"A credential of type {self.type} has no `{key}`. {advice}.", key)
        if not is_oauth and not self.secret:
            raise SpecError("The credential's `secret` is missing. Add it, like secret: env:NAME.")
