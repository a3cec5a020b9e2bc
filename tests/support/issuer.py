"""A small OpenID Connect issuer: discovery, rotating keys, registration, and the three usual grants.

It is a `Backend`, so `at("/token")` has the requests and `script("/jwks", drop)` makes it fail.
"""

import base64
import hashlib
import secrets
import time
from urllib.parse import parse_qsl, unquote_plus, urlencode

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from .backend import Backend, reply

_NEW_KEY = {
    "RS256": lambda: rsa.generate_private_key(65537, 2048),
    "PS256": lambda: rsa.generate_private_key(65537, 2048),
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
}


class Issuer(Backend):
    def __init__(self, audience="reach", algorithm="ES256", tls=None):
        super().__init__(tls=tls)
        self.audience = audience  # unless a request names a `resource`
        self.user = "alice"  # who signs in and consents at /authorize
        self.lifetime_s = 3600
        self.clients = {}  # id: secret, or None for a public client
        self.keys = {}  # the published ones, by id: (algorithm, private key)
        self.refresh_tokens = {}  # each works once
        self._codes = {}
        self.default = self._serve
        self.rotate(algorithm)

    def rotate(self, algorithm="ES256", *, keep_old=True):
        """Signs with a new key from now on."""
        self.key_id = secrets.token_hex(4)
        self.keys = (self.keys if keep_old else {}) | {self.key_id: (algorithm, _NEW_KEY[algorithm]())}

    def claims(self, **claims):
        """A claim given as None is left out."""
        now = int(time.time())
        usual = {"iss": self.url, "aud": self.audience, "sub": self.user, "client_id": "app"}
        usual |= {"iat": now, "exp": now + self.lifetime_s, "jti": secrets.token_hex(8)}
        return {name: value for name, value in (usual | claims).items() if value is not None}

    def token(self, scope="", *, headers=None, **claims):
        algorithm, key = self.keys[self.key_id]
        headers = {"kid": self.key_id} if headers is None else headers
        return jwt.encode(self.claims(scope=scope, **claims), key, algorithm, headers)

    def verify(self, token):
        """The claims, for a backend that checks what it is shown. Raises unless the token is good."""
        algorithm, key = self.keys[jwt.get_unverified_header(token)["kid"]]
        return jwt.decode(token, key.public_key(), [algorithm], options={"verify_aud": False})

    def jwks(self):
        return {
            "keys": [
                jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
                | {"kid": key_id, "alg": algorithm, "use": "sig"}
                for key_id, (algorithm, key) in self.keys.items()
            ]
        }

    def _serve(self, handler, seen):
        endpoint = {
            "/.well-known/openid-configuration": self._metadata,
            "/.well-known/oauth-authorization-server": self._metadata,
            "/jwks": lambda seen: reply(self.jwks()),
            "/register": self._register,
            "/authorize": self._authorize,
            "/token": self._token,
        }.get(seen.path, lambda seen: reply({}, 404))
        endpoint(seen)(handler, seen)

    def _metadata(self, seen):
        return reply(
            {
                "issuer": self.url,
                "jwks_uri": f"{self.url}/jwks",
                "registration_endpoint": f"{self.url}/register",
                "authorization_endpoint": f"{self.url}/authorize",
                "token_endpoint": f"{self.url}/token",
                "response_types_supported": ["code"],
                "grant_types_supported": ["authorization_code", "client_credentials", "refresh_token"],
                "code_challenge_methods_supported": ["S256"],
                "token_endpoint_auth_methods_supported": [
                    "none",
                    "client_secret_basic",
                    "client_secret_post",
                ],
            }
        )

    def _register(self, seen):
        client_id = f"client-{secrets.token_hex(4)}"
        self.clients[client_id] = None
        return reply(seen.json | {"client_id": client_id, "token_endpoint_auth_method": "none"}, 201)

    def _authorize(self, seen):
        asked = {name: values[0] for name, values in seen.query.items()}
        if asked.get("client_id") not in self.clients or asked.get("code_challenge_method") != "S256":
            return _refusal("invalid_request")
        code = secrets.token_urlsafe()
        self._codes[code] = asked | {"sub": self.user}
        back = urlencode({"code": code, "state": asked.get("state", ""), "iss": self.url})
        return reply({}, 302, location=f"{asked['redirect_uri']}?{back}")

    def _token(self, seen):
        form = dict(parse_qsl(seen.body.decode()))
        client_id, secret = form.get("client_id"), form.get("client_secret")
        if basic := seen.headers.get("authorization", "").removeprefix("Basic "):
            client_id, secret = map(unquote_plus, base64.b64decode(basic).decode().split(":", 1))
        if client_id not in self.clients or self.clients[client_id] != secret:
            return _refusal("invalid_client", 401)
        kind, grant = form.get("grant_type"), None
        if kind == "client_credentials" and secret:
            grant = form | {"client_id": client_id, "sub": client_id}
        elif kind == "refresh_token":
            grant = self.refresh_tokens.pop(form.get("refresh_token"), None)
        elif kind == "authorization_code" and (asked := self._codes.pop(form.get("code"), None)):
            proof = hashlib.sha256(form.get("code_verifier", "").encode()).digest()
            proven = base64.urlsafe_b64encode(proof).rstrip(b"=").decode() == asked["code_challenge"]
            grant = asked if proven and form.get("redirect_uri") == asked["redirect_uri"] else None
        if grant is None or grant["client_id"] != client_id:
            return _refusal("invalid_grant")
        scope, audience = grant.get("scope", ""), grant.get("resource", self.audience)
        token = self.token(scope, aud=audience, sub=grant["sub"], client_id=client_id)
        issued = {
            "access_token": token,
            "token_type": "Bearer",
            "expires_in": self.lifetime_s,
            "scope": scope,
        }
        if kind != "client_credentials":
            issued["refresh_token"] = secrets.token_urlsafe()
            self.refresh_tokens[issued["refresh_token"]] = grant
        return reply(issued)


def _refusal(error, status=400):
    return reply({"error": error}, status)
