"""An HTTP backend whose tools come from its OpenAPI document."""

from contextlib import suppress
from urllib.parse import urlsplit
from uuid import UUID

from ...config.load import Config
from ...config.source import Source, SpecError, under
from ...config.tool import RequestTransform, ToolSpec
from ...core.handler import Effect
from ...core.nearest import did_you_mean
from ...credentials.http import Credential, Owner, Signer
from ...net.message import HttpRequest
from ..base import Binding, Sender
from ..described.adapter import DescribedAdapter
from ..described.origins import Origin, Unimportable
from ..framing import stream_settings
from . import servers
from .document import Document
from .loose import mapping
from .operations import Api, Endpoint
from .request import RequestBuilder
from .security import Security
from .settings import OpenApiSettings

_PLAIN_CREDENTIAL = "credential: {type: bearer, secret: env:NAME}"


class OpenApiAdapter(DescribedAdapter):
    settings_type = OpenApiSettings
    suffixes = (".json", ".yaml", ".yml")
    _settings: OpenApiSettings

    def __init__(self, name: str, settings: OpenApiSettings, source: Source, config: Config) -> None:
        super().__init__(name, settings, source, config)
        self._endpoints: dict[str, Endpoint] = {}
        self._credentials: list[Credential] = [self._credential] if self._credential else []
        self.sign = self._sign
        for scheme, given in settings.credentials.items():
            with source.at("credentials", scheme).catching():
                self.secrets.reference(given if isinstance(given, str) else given.secret)

    async def load(self, source: Source) -> Api:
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

        return await self.read_files(read_from)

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
        settings, base_path = self._settings, servers.split(server)[1]
        if settings.url and base_path and not urlsplit(settings.url).path:
            source.at("url").warn(
                f"`url` replaces the document's whole server, with its base path {base_path}. "
                f"Write {settings.url}{base_path} to keep that, or {settings.url}/ to serve from the root."
            )
        self.point_at(server, source)

    def _has_secrets(self) -> bool:
        return super()._has_secrets() or bool(self._bound_secrets())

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


def _signer(endpoint: Endpoint, key_header: str | None) -> Signer:
    wants_uuid = endpoint.key and "Format: uuid." in endpoint.key.schema.get("description", "")

    async def sign(request: HttpRequest, owner: Owner, wait_s: float | None) -> None:
        if key_header and wants_uuid:
            with suppress(ValueError):
                request.headers[key_header] = str(UUID(request.headers[key_header]))
        for credential in endpoint.credentials:
            await credential.sign(request, owner, wait_s)

    return sign
