"""An HTTP backend whose tools are the operations in its WSDL."""

import re
from functools import partial
from typing import Any

from ...config.load import Config
from ...config.source import Source, SpecError, under
from ...config.tool import ToolSpec
from ...core.handler import Effect
from ...core.nearest import did_you_mean
from ...core.references import is_reference
from ...core.request import InvocationRequest
from ...credentials.secrets import Secret
from ..base import Binding, Sender
from ..described.adapter import DescribedAdapter
from ..described.origins import Unimportable
from ..http.envelopes import envelope_sender
from ..http.settings import check_url
from ..importing import Operation
from .messages import Completed, Messages
from .settings import SoapSettings
from .wsdl import read_service

_NAMES_A_SECRET = re.compile(r"(?i)(password|passwd|secret|token|api_?key)$").search


class SoapAdapter(DescribedAdapter):
    settings_type = SoapSettings
    suffixes = (".wsdl", ".xsd", ".xml")
    can_stream = False
    _settings: SoapSettings

    def __init__(self, name: str, settings: SoapSettings, source: Source, config: Config) -> None:
        super().__init__(name, settings, source, config)
        self._operations: dict[str, Messages] = {}
        with under("soap_headers"):
            self._soap_headers = self._with_references(settings.soap_headers)
        with under("username_token", "password"):
            token = settings.username_token
            self._password = self.secrets.reference(token.password) if token else None

    def _with_references(self, value: Any, *path: str) -> Any:
        if isinstance(value, dict):
            return {name: self._with_references(item, *path, name) for name, item in value.items()}
        if isinstance(value, list):  # an element that repeats
            return [self._with_references(item, *path) for item in value]
        with under(*path):
            is_secret = (isinstance(value, str) and is_reference(value)) or _NAMES_A_SECRET(path[-1])
            return self.secrets.reference(str(value)) if is_secret else value

    async def load(self, source: Source) -> None:
        settings = self._settings
        service = await self.read_files(
            partial(read_service, port=settings.port, url=settings.url, fixed=settings.soap_headers)
        )
        for warning in service.warnings:
            source.at("spec").warn(warning)
        declared = {name for operation in service.operations.values() for name in operation.header_names}
        if unknown := settings.soap_headers.keys() - declared:
            hint = did_you_mean(min(unknown), declared)
            raise Unimportable(f"No operation has the header {min(unknown)!r} of `soap_headers`.{hint}")
        try:
            check_url(address := service.address)
        except SpecError:
            address = ""
        self.point_at(address, source)
        self._operations = service.operations
        self.imported = self._importer.tools(
            Operation(name, "write", messages.keys | {"request": {"operation": name}})
            for name, messages in service.operations.items()
        )

    def assumed_effect(self, spec: ToolSpec) -> Effect:
        return "write"

    def bind(self, tool: Binding) -> Sender:
        self.check_forwarding(tool.spec)
        request = tool.spec.request or {}
        if len(request) != 1 or not (messages := self._operations.get(str(request.get("operation")))):
            raise SpecError(
                "A SOAP backend's tools come from its WSDL. Change one in `overrides`.", "request"
            )
        complete = self._complete if self._soap_headers or self._password else None
        send = envelope_sender(self, messages, tool.effect, self._settings.not_processed_statuses, complete)
        return Sender(f"SOAP {request['operation']} on {self.name}", send)

    async def _complete(self, call: InvocationRequest) -> dict[str, Any]:
        async def revealed(value: Any) -> Any:
            if isinstance(value, dict):
                return {name: await revealed(item) for name, item in value.items()}
            if isinstance(value, list):
                return [await revealed(item) for item in value]
            return await value.fetch(call.credential_wait_s) if isinstance(value, Secret) else value

        arguments = Completed(call.arguments)
        arguments.headers = await revealed(self._soap_headers)
        if token := self._settings.username_token:
            arguments.token = token.username, await revealed(self._password), token.digest
        return arguments
