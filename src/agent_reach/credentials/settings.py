"""The keys of a backend's `credential`."""

from typing import Literal

from msgspec import field

from ..config.settings import Section, Text
from ..config.source import SpecError

Grant = Literal["client_credentials", "refresh_token", "authorization_code"]
ClientAuth = Literal["basic", "post"]


class OAuthSettings(Section, kw_only=True):
    grant: Grant | None = None
    """For `oauth2`. Left out, it is `refresh_token` with that key; `authorization_code` with `authorize_url`
    or `per_user`; `client_credentials` with a `client_secret` or `token_url`; else `authorization_code`."""
    issuer: Text | None = None
    """Looks the endpoints up, in place of `token_url` and `authorize_url`."""
    token_url: Text | None = None
    """The issuer's token endpoint."""
    authorize_url: Text | None = None
    """The issuer's page for signing in."""
    client_id: Text | None = None
    """The gateway's id at the issuer. Left out, the gateway registers itself."""
    client_secret: Text | None = None
    """A secret reference. Left out, the client is public, or is known by its certificate."""
    client_auth: ClientAuth | None = None
    """`basic`, or `post` for an issuer that wants the secret in the form."""
    refresh_token: Text | None = None
    """A secret reference to the first refresh token. Its successors are kept in the vault, until this secret
    changes."""
    scopes: list[Text] = field(default_factory=list)
    """The scopes to ask the issuer for."""
    params: dict[str, str] = field(default_factory=dict)
    """Plain extra fields for the issuer, such as `audience` or `access_type: offline`."""
    per_user: bool | None = None
    """`false` makes all callers share one account, which only an operator can connect. Left out, each end
    user signs in."""


class CredentialSettings(OAuthSettings, kw_only=True):
    type: Literal["bearer", "basic", "api_key", "oauth2"]
    """How the secret is presented. See docs/oauth.md for `oauth2`."""
    secret: Text | None = None
    """A reference to the token, password or key: `env:NAME`, `file:PATH` or `vault:PATH`."""
    username: str | None = None
    """For `basic`: the login."""
    header: Text | None = None
    """The header that carries it. Left out: `X-API-Key` for `api_key`, and else `Authorization`."""
    query: Text | None = None
    """For `api_key`: a query parameter, in place of a header."""
    cookie: Text | None = None
    """For `api_key`: a cookie, in place of a header."""

    def check(self) -> None:
        """Refuses the keys that belong to another type."""
        is_oauth = self.type == "oauth2"
        for key in ("secret", "username") if is_oauth else OAuthSettings.__struct_fields__:
            if getattr(self, key) not in (None, [], {}):
                advice = "Use `client_id` and `client_secret`" if is_oauth else "Remove it, or use oauth2"
                raise SpecError(f"A credential of type {self.type} has no `{key}`. {advice}.", key)
        if not is_oauth and not self.secret:
            raise SpecError("The credential's `secret` is missing. Add it, like secret: env:NAME.")
