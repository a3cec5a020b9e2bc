"""An HTTP backend whose tools come from its OpenAPI document."""

import asyncio
import logging
from contextlib import suppress
from urllib.parse import urlsplit
from uuid import UUID

from ...config.load import Config
from ...config.source import Source, SpecError, under
from ...config.tool import RequestTransform, ToolSpec
from ...core.handler import Effect
from ...core.nearest import did_you_mean
from ...credentials.http import Credential, Owner, Signer
from ...credentials.secrets import SecretUnavailable
from ...net.addresses import is_beside, same_origin
from ...net.message import HttpRequest
from ..base import Binding, Sender
from ..framing import stream_settings
from ..http.adapter import HttpAdapter
from ..http.settings import InstanceSettings, check_url
from ..importing import Importer
from . import servers
from .document import Document
from .loose import Unimportable, mapping
from .operations import Api, Endpoint
from .origins import LocalFiles, Origin, RemoteFiles, Unreachable, is_url
from .request import RequestBuilder
from .security import Security
from .settings import OpenApiSettings

UNREADABLE = (Unimportable, Unreachable, SecretUnavailable)

_PLAIN_CREDENTIAL = "credential: {type: bearer, secret: env:NAME}"
_START_WAIT_S = 5
_FIRST_RETRY_S, _LAST_RETRY_S = 0.5, 60

log = logging.getLogger(__name__)


class OpenApiAdapter(HttpAdapter):
    settings_type = OpenApiSettings
    _settings: OpenApiSettings

    def __init__(self, name: str, settings: OpenApiSettings, source: Source, config: Config) -> None:
        super().__init__(name, settings, source, config)
        self._folder = config.folder
        self._importer = Importer(name, settings, source)
        self._endpoints: dict[str, Endpoint] = {}
        self._credentials: list[Credential] = [self._credential] if self._credential else []
        self.sign = self._sign
        self._files: LocalFiles | None = None
        self._importing: asyncio.Task[None] | None = None
        if is_url(settings.spec):
            try:
                check_url(settings.spec.partition("?")[0].partition("#")[0])
            except SpecError as error:
                source.at("spec").fault(str(error))
        for scheme, given in settings.credentials.items():
            with source.at("credentials", scheme).catching():
                self.secrets.reference(given if isinstance(given, str) else given.secret)

    async def start(self) -> None:
        spec = self.source.at("spec")
        if not is_url(self._settings.spec):
            try:
                await self.load(self.source)
            except Unimportable as error:
                spec.fault(str(error))  # a local file is part of the config
            return
        self.trouble = f"{self._label} has a description that can't be read yet."
        tried = asyncio.Event()
        self._importing = asyncio.create_task(self._import_when_reachable(tried))
        try:
            await asyncio.wait_for(tried.wait(), _START_WAIT_S)
        except TimeoutError:
            spec.warn("The document is slow to arrive. Its tools appear when it has.")
            tried.set()

    async def _import_when_reachable(self, tried: asyncio.Event) -> None:
        """A backend often serves its own document, and may start after the gateway does."""
        source, wait_s = self.source.lenient(), _FIRST_RETRY_S
        while True:
            known = len(source.report.warnings)
            try:
                await self.load(source)
                self.trouble = None
                break
            except UNREADABLE as error:
                if not tried.is_set():
                    source.at("spec").warn(f"{error} Its tools appear once the document can be read.")
                    tried.set()
            await asyncio.sleep(wait_s)
            wait_s = min(2 * wait_s, _LAST_RETRY_S)
        if tried.is_set():
            self.on_change()
            for warning in source.report.warnings[known:]:
                log.warning("%s", warning)
        tried.set()

    async def load(self, source: Source) -> Api:
        """Imports the document's tools, or raises one of `UNREADABLE`. Other findings go to `source`."""
        api = await self._read(source)
        self._adopt(api, source)
        return api

    async def _read(self, source: Source) -> Api:
        settings = self._settings

        def read_from(origin: Origin) -> Api:
            try:
                document = Document(origin)
            except RecursionError:
                raise Unimportable("The document is nested too deeply. Flatten it.") from None
            return Api(
                document,
                settings,
                self._importer,
                Security(document, settings, self.secrets, self.oauth, source),
            )

        if not is_url(settings.spec):
            self._files = LocalFiles(self._folder, settings.spec, settings.spec_root)
            return await asyncio.to_thread(read_from, self._files)
        remote = RemoteFiles(settings.spec, self.guard.sibling(), self._sign_fetch)
        try:
            return await asyncio.to_thread(read_from, remote)
        finally:
            await remote.close()

    def is_outdated(self) -> bool:
        return bool(self._files and self._files.have_changed())

    async def _sign_fetch(self, url: str, request: HttpRequest) -> None:
        """The credential goes with a fetch only if the file is under the backend's own URL."""
        for client in (instance.channel for instance in self.instances or ()):
            if same_origin(url, client.origin) and request.path.startswith(f"{client.prefix}/"):
                request.headers |= self._headers
                if not (self.oauth and self.oauth.per_user):  # a user's token serves that user's calls only
                    await self._sign(request, self.home, None)
                return

    async def _sign(self, request: HttpRequest, owner: Owner, wait_s: float | None) -> None:
        for credential in self._credentials:
            await credential.sign(request, owner, wait_s)

    def _adopt(self, api: Api, source: Source) -> None:
        for warning in api.warnings:
            source.at("spec").warn(warning)
        self._point_at(api.server, source)
        if api.needs_credential and not self._has_secrets():
            keys = f"credentials: {{{api.schemes[0]}: env:NAME}}" if api.schemes else _PLAIN_CREDENTIAL
            source.warn(f"The document asks for a credential, and {self.name!r} has none. Set `{keys}`.")
        declared = {name for endpoint in api.endpoints.values() for name in endpoint.signature.names}
        for bound in self._bound_secrets():
            if (name := str(bound.path[-1])) not in declared:
                bound.warn(
                    f"No operation has an argument {name!r}, so it is not sent.{did_you_mean(name, declared)}"
                )
        self._endpoints, self._credentials, self.imported = api.endpoints, api.credentials, api.tools

    def _point_at(self, server: str, source: Source) -> None:
        settings, (origin, base_path) = self._settings, servers.split(server)
        if settings.url and base_path and not urlsplit(settings.url).path:
            source.at("url").warn(
                f"`url` replaces the document's whole server, with its base path {base_path}. "
                f"Write {settings.url}{base_path} to keep that, or {settings.url}/ to serve from the root."
            )
        if settings.url or settings.instances:
            return
        if not origin:
            source.warn(
                f"The document names no host. Set backends.{self.name}.url, like https://HOST{base_path}."
            )
        elif is_url(settings.spec) and not same_origin(origin, settings.spec) and self._has_secrets():
            # Whoever serves the document could change it, and collect the secret.
            source.warn(
                f"The document names another host than its own, which gets no secret on its word alone. "
                f"If {server} is right, set backends.{self.name}.url to it."
            )
        else:
            self.add_instance(InstanceSettings(url=server))
            self.guard.declare(server, vouched=not is_url(settings.spec) or is_beside(server, settings.spec))

    def _has_secrets(self) -> bool:
        return self.secrets.in_use or bool(self._bound_secrets() or self.oauth or self._forwarding)

    def _bound_secrets(self) -> list[Source]:
        overrides = (self.source.at("overrides", pattern) for pattern in self._settings.overrides)
        bindings = (override.at("transform", "request", "secrets") for override in overrides)
        return [binding.at(name) for binding in bindings for name in mapping(binding.value)]

    def _endpoint(self, spec: ToolSpec) -> Endpoint | None:
        return self._endpoints.get(str(mapping(spec.request).get("operation")))

    def assumed_effect(self, spec: ToolSpec) -> Effect:
        endpoint = self._endpoint(spec)
        return endpoint.effect if endpoint else super().assumed_effect(spec)

    def bind(self, tool: Binding) -> Sender:
        if "operation" not in mapping(tool.spec.request):
            return super().bind(tool)  # written by hand, as on any HTTP backend
        self.check_forwarding(tool.spec)
        with under("request"):
            endpoint = self._endpoint(tool.spec)
            if endpoint is None or len(mapping(tool.spec.request)) > 1:
                raise SpecError(
                    "Write a whole request, with `method` and `path`, or change a tool in `overrides`."
                )
        steps = tool.spec.transform.request or RequestTransform()
        build = RequestBuilder(endpoint.signature, steps.fixed, steps.secrets)
        key = endpoint.key
        key_header = key.name.lower() if key and (key.required or tool.effect != "read") else None
        sign, stream = _signer(endpoint, key_header), stream_settings(tool.spec)
        send = self.sender(build, tool.effect, key_header=key_header, sign=sign, stream=stream)
        return Sender(f"{mapping(tool.spec.request)['operation']} on {self.name}", send)

    async def close(self) -> None:
        if self._importing:
            self._importing.cancel()
            with suppress(asyncio.CancelledError):
                await self._importing
        await super().close()


def _signer(endpoint: Endpoint, key_header: str | None) -> Signer:
    wants_uuid = endpoint.key and "Format: uuid." in endpoint.key.schema.get("description", "")

    async def sign(request: HttpRequest, owner: Owner, wait_s: float | None) -> None:
        if key_header and wants_uuid:
            with suppress(ValueError):
                request.headers[key_header] = str(UUID(request.headers[key_header]))
        for credential in endpoint.credentials:
            await credential.sign(request, owner, wait_s)

    return sign
