"""A master key in AWS KMS. botocore finds the credentials and signs; the request leaves through the guard."""

import asyncio
import json
from base64 import b64decode, b64encode
from typing import Any

from ..config.settings import KmsSettings
from ..net.fetch import fetch, json_in
from ..net.guard import Guard
from ..net.message import TransportFailure
from .base import SecretUnavailable

_FORMAT = b"kms1"
_CONTEXT = {"application": "agent-reach"}


class KmsKey:
    def __init__(self, settings: KmsSettings, guard: Guard) -> None:
        self._settings = settings
        self._guard = guard

    async def wrap(self, data_key: bytes) -> bytes:
        answer = await self._ask("Encrypt", Plaintext=b64encode(data_key).decode())
        return _FORMAT + b64decode(answer["CiphertextBlob"])

    async def unwrap(self, wrapped: bytes) -> bytes | None:
        if not wrapped.startswith(_FORMAT):
            return None
        answer = await self._ask("Decrypt", CiphertextBlob=b64encode(wrapped[len(_FORMAT) :]).decode())
        return b64decode(answer["Plaintext"])

    async def _ask(self, action: str, **fields: str) -> dict[str, Any]:
        body = json.dumps({"KeyId": self._settings.key_id, "EncryptionContext": _CONTEXT, **fields}).encode()
        url, headers = await asyncio.to_thread(self._sign, action, body)
        self._guard.declare(url)
        try:
            reply = await fetch(self._guard, "POST", url, headers, body)
        except TransportFailure as failure:
            raise SecretUnavailable(f"AWS KMS can't be reached: {failure}.", passing=True) from None
        answer = json_in(reply)
        if reply.status != 200 or "KeyId" not in answer:
            raise SecretUnavailable(
                f"AWS KMS answered {action} with {answer.get('__type') or f'HTTP {reply.status}'}. "
                "Check vault.kms.key_id, and that the gateway may use that key.",
                passing=True,
            )
        return answer

    def _sign(self, action: str, body: bytes) -> tuple[str, dict[str, str]]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import BotoCoreError, ClientError
        from botocore.session import Session

        settings, session = self._settings, Session()
        region = settings.key_id.split(":")[3] if settings.key_id.count(":") >= 5 else settings.region
        headers = {"content-type": "application/x-amz-json-1.1", "x-amz-target": f"TrentService.{action}"}
        try:
            service = session.create_client("kms", region, endpoint_url=settings.endpoint_url).meta
            request = AWSRequest("POST", service.endpoint_url, headers, body)
            found = session.get_credentials()
            SigV4Auth(found and found.get_frozen_credentials(), "kms", service.region_name).add_auth(request)
        except (BotoCoreError, ClientError) as error:
            raise SecretUnavailable(f"AWS KMS can't be used: {error}", passing=True) from None
        return service.endpoint_url, {name.lower(): value for name, value in request.headers.items()}
