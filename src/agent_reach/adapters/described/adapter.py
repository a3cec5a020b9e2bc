"""An HTTP backend whose tools come from a document, which is a file or is fetched."""

import asyncio
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar
from urllib.parse import urlsplit

from ...config.load import Config
from ...config.source import Source, SpecError
from ...credentials.secrets import SecretUnavailable
from ...net.addresses import is_beside, is_under, same_origin
from ...net.message import HttpRequest
from ..http.adapter import HttpAdapter
from ..http.settings import InstanceSettings, check_url
from ..importing import Importer
from ..lookout import Lookout
from .origins import LocalFiles, Origin, RemoteFiles, Unimportable, Unreachable, is_url
from .settings import DescribedSettings

T = TypeVar("T")

UNREADABLE = (Unimportable, Unreachable, SecretUnavailable)


class DescribedAdapter(HttpAdapter):
    suffixes: ClassVar[tuple[str, ...]]  # of the local files that its document may refer to
    _settings: DescribedSettings

    def __init__(self, name: str, settings: DescribedSettings, source: Source, config: Config) -> None:
        super().__init__(name, settings, source, config)
        self._folder = config.folder
        self._importer = Importer(name, settings, source)
        self._files: LocalFiles | None = None
        self._lookout = Lookout(source)
        if is_url(settings.spec):
            try:
                check_url(settings.spec.partition("?")[0].partition("#")[0])
            except SpecError as error:
                source.at("spec").fault(str(error))

    @abstractmethod
    async def load(self, source: Source) -> Any:
        """Imports the document's tools, or raises one of `UNREADABLE`. Other findings go to `source`."""

    async def start(self) -> None:
        spec = self.source.at("spec")
        if not is_url(self._settings.spec):
            try:
                await self.load(self.source)
            except Unimportable as error:
                spec.fault(str(error))  # a local file is part of the config
            return
        self.trouble = f"{self._label} has a description that can't be read yet."
        async with self._lookout.start(self._import_when_reachable()) as in_time:
            if not in_time:
                spec.warn("The document is slow to arrive. Its tools appear when it has.")

    async def _import_when_reachable(self) -> None:
        """A backend often serves its own document, and may start after the gateway does."""
        source, lookout = self.source.lenient(), self._lookout
        while self.trouble:
            try:
                with lookout.reporting():
                    await self.load(source)
                self.trouble = None
            except UNREADABLE as error:
                if not lookout.is_late:
                    source.at("spec").warn(f"{error} Its tools appear once the document can be read.")
                await lookout.pause(60, has_failed=True)
        if lookout.is_late:
            self.on_change()
        lookout.tried.set()

    async def read_files(self, read_from: Callable[[Origin], T]) -> T:
        settings = self._settings
        if not is_url(settings.spec):
            self._files = LocalFiles(self._folder, settings.spec, settings.spec_root, self.suffixes)
            return await asyncio.to_thread(read_from, self._files)
        remote = RemoteFiles(settings.spec, self.guard.sibling(), self._sign_fetch)
        try:
            return await asyncio.to_thread(read_from, remote)
        finally:
            await remote.close()

    def is_outdated(self) -> bool:
        return bool(self._files and self._files.versions.have_changed())

    async def _sign_fetch(self, url: str, request: HttpRequest) -> None:
        """The credential goes with a fetch only if the file is under the backend's own URL."""
        for client in (instance.channel for instance in self.instances or ()):
            if same_origin(url, client.origin) and is_under(request.path, client.prefix):
                request.headers |= self._headers
                if sign := self.own_sign:
                    await sign(request, self.home, None)
                return

    def point_at(self, server: str, source: Source) -> None:
        """`server` is where the document says that the backend is: a URL, or only a path."""
        settings, base_path = self._settings, urlsplit(server).path
        origin = server.removesuffix(base_path)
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
        return self.secrets.in_use or bool(self.oauth or self._forwarding)

    async def close(self) -> None:
        await self._lookout.close()
        await super().close()
