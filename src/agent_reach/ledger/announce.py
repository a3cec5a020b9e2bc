"""Tells the configured contact that a call awaits approval. The arguments stay in the gateway."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from urllib.parse import quote, urlsplit

from ..config.load import Config
from ..config.settings import EmailSettings
from ..core.jsontext import encode
from ..credentials.secrets import Secret, Secrets, SecretUnavailable
from ..net.client import HttpClient, default_tls
from ..net.message import URL_SYNTAX, HttpRequest, TransportFailure, is_loopback
from .answers import timestamp
from .row import Row

log = logging.getLogger("agent_reach")

_TIMEOUT_S = 10
_PAUSES_S = (0.5, 2, None)


class Announcer:
    def __init__(self, config: Config) -> None:
        self._settings = settings = config.settings.notify
        self.secrets = Secrets(config.folder)
        self._webhook: Secret | None = None
        self._password: Secret | None = None
        if settings.webhook and not settings.webhook.startswith(("http://", "https://")):
            with config.source.at("notify", "webhook").catching():
                self._webhook = self.secrets.reference(settings.webhook)
        if settings.email and settings.email.password:
            with config.source.at("notify", "email", "password").catching():
                self._password = self.secrets.reference(settings.email.password)

    async def held(self, row: Row) -> None:
        subject = f"{row.tool} awaits approval"
        text = (
            f"{row.caller} asks to call {row.tool}. To see the arguments and decide, "
            f"run `agent-reach review {row.id}` before {timestamp(row.due)}."
        )
        facts = {"call_id": row.id, "tool": row.tool, "caller": row.caller, "expires_at": timestamp(row.due)}
        await self.send(subject, text, {"event": "approval_requested", **facts})

    async def send(self, subject: str, text: str, facts: dict[str, str]) -> None:
        deliveries = []
        if self._settings.webhook:
            deliveries.append(self._persist("webhook", lambda: self._post(encode(facts | {"text": text}))))
        if email := self._settings.email:
            deliveries.append(
                self._persist("email", lambda: asyncio.to_thread(self._mail, email, subject, text))
            )
        await asyncio.gather(*deliveries)

    async def _persist(self, channel: str, deliver: Callable[[], Awaitable[None]]) -> None:
        for pause in _PAUSES_S:
            try:
                return await deliver()
            except (OSError, ValueError, TransportFailure, SecretUnavailable) as error:
                if pause is None:
                    log.error("notify.%s failed: %s", channel, self.secrets.scrub_text(str(error)))
                else:
                    await asyncio.sleep(pause)
        return None

    async def _post(self, body: bytes) -> None:
        url = self._webhook.value() if self._webhook else self._settings.webhook or ""
        query, client = quote(urlsplit(url).query, URL_SYNTAX), HttpClient(url)
        request = HttpRequest(
            "POST", "", [query] if query else [], {"content-type": "application/json"}, body
        )
        try:
            reply = await client.send(request, _TIMEOUT_S, 2**16, is_write=True)
        finally:
            await client.close()
        if not 200 <= reply.status < 300:
            raise OSError(f"it answered HTTP {reply.status}")

    def _mail(self, settings: EmailSettings, subject: str, text: str) -> None:
        import smtplib
        from email.message import EmailMessage
        from email.utils import formatdate

        message = EmailMessage()
        message["To"], message["From"] = settings.to, settings.sender or settings.to
        message["Subject"], message["Date"] = f"Agent-Reach: {subject}", formatdate()
        message.set_content(text)
        host, port = settings.smtp_host, settings.smtp_port
        server: smtplib.SMTP
        if port == smtplib.SMTP_SSL_PORT:
            server = smtplib.SMTP_SSL(host, port, timeout=_TIMEOUT_S, context=default_tls())
        else:
            server = smtplib.SMTP(host, port, timeout=_TIMEOUT_S)
        with server:
            if port != smtplib.SMTP_SSL_PORT and not is_loopback(host):
                server.starttls(context=default_tls())
            if self._password:
                server.login(settings.username or message["From"], self._password.value())
            server.send_message(message)
