"""Finds a backend's methods, in its files or by reflection, and keeps its tools current."""

import asyncio
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from grpc.aio import AioRpcError

from ...config.source import Source, SpecError
from ...credentials.secrets import SecretUnavailable
from ...net.message import TransportFailure
from ..http.wire import Unsendable
from ..importing import Importer
from ..lookout import Lookout
from ..versions import FileVersions
from .catalog import Catalog, is_plumbing
from .descriptors import Description, Undescribed, compile_protos, read_set
from .reflection import reflect
from .settings import GrpcSettings

if TYPE_CHECKING:
    from .adapter import GrpcAdapter


class Discovery:
    def __init__(self, backend: "GrpcAdapter", settings: GrpcSettings, folder: Path) -> None:
        if settings.proto and settings.descriptor_set:
            raise SpecError(
                "A backend has `proto` or `descriptor_set`, not both. Keep one.", "descriptor_set"
            )
        if settings.import_paths and not settings.proto:
            raise SpecError("`import_paths` is for .proto files. Add `proto`, or remove it.", "import_paths")

        def located(written: str) -> Path:
            return Path(os.path.abspath(folder / os.path.expanduser(written)))

        written = [settings.proto] if isinstance(settings.proto, str) else settings.proto
        self._protos = list(map(located, written))
        self._roots = list(map(located, settings.import_paths))
        self._roots += [p.parent for p in self._protos if not any(map(p.is_relative_to, self._roots))]
        self._set = located(settings.descriptor_set) if settings.descriptor_set else None
        self._backend = backend
        self._importer = Importer(backend.name, settings, backend.source)
        self.versions = FileVersions()
        self._reflected: object = None
        self._lookout = Lookout(backend.source)
        self.catalog: Catalog | None = None
        self.stale = asyncio.Event()  # set it to have the server asked again

    async def start(self) -> None:
        backend = self._backend
        if self._protos or self._set:
            source = backend.source.at("proto" if self._protos else "descriptor_set")
            try:
                self._adopt(await asyncio.to_thread(self._from_files), source)
            except Undescribed as error:
                source.fault(str(error))  # a local file is part of the config
            return
        backend.trouble = f"The backend {backend.name!r} has not described itself yet."
        async with self._lookout.start(self._follow()):
            if backend.trouble:
                backend.source.warn(f"{backend.trouble} Its tools appear once its reflection answers.")

    def _from_files(self) -> Catalog:
        if missing := [path for path in self._protos if not path.is_file()]:
            raise Undescribed(f"There is no file {missing[0]}. Correct the path.")
        files = read_set(self._set) if self._set else compile_protos(self._protos, self._roots)
        read = [self._set] if self._set else [root / file.name for root in self._roots for file in files]
        self.versions.note(*read)
        description = Description(files)
        # A file that is only imported may declare services that this backend doesn't serve.
        services = [
            name
            for name, service in description.services.items()
            if not is_plumbing(name)
            if self._set or any(root / service.file.name in self._protos for root in self._roots)
        ]
        if not services:
            raise Undescribed("It declares no service. Name the file that has the `service`.")
        return Catalog(description, services)

    async def _follow(self) -> None:
        """A backend may start after the gateway, and may come back from a restart with other messages."""
        backend, lookout = self._backend, self._lookout
        while True:
            self.stale.clear()
            has_failed = False
            try:
                catalog = await self._from_server()
            except Undescribed as error:
                has_failed = True
                self.stale.set()
                if not self.catalog:
                    backend.trouble = f"The backend {backend.name!r} has not described itself. {error}"
            else:
                backend.trouble = None
                if catalog:
                    with lookout.reporting():
                        self._adopt(catalog, backend.source)
                        backend.on_change()
            await lookout.pause(10, has_failed=has_failed)
            await self.stale.wait()

    async def _from_server(self) -> Catalog | None:
        """From the first instance that answers; None if nothing has changed. Raises `Undescribed`."""
        backend = self._backend
        problem = f"It has no instance. Set backends.{backend.name}.url, or register one."
        for instance in backend.instances or ():
            try:
                metadata = await backend.own_metadata()
                reflected = await reflect(await instance.channel.first.channel(None), metadata)
            except TransportFailure as failure:
                problem = f"It can't be reached: {failure}."
            except AioRpcError as error:
                backend.secrets.refresh()
                said = backend.scrubber(backend.home).scrub_text(error.details() or "")[:200]
                problem = f"Its reflection ended with {error.code().name}: {said!r}."
            except (SecretUnavailable, Unsendable, Undescribed) as error:
                problem = str(error)
            else:
                if reflected == self._reflected:
                    return None
                catalog = await asyncio.to_thread(_catalog, *reflected)
                self._reflected = reflected
                return catalog
        raise Undescribed(problem)

    def _adopt(self, catalog: Catalog, source: Source) -> None:
        self.catalog = catalog
        selected = self._importer.tools([*catalog.operations, *catalog.left_out])  # a pattern may name either
        self._backend.imported = [tool for tool in selected if tool.spec.request]
        if names := [operation.name for operation in catalog.left_out if self._importer.selects(operation)]:
            source.warn(f"A method that takes a stream can't be a tool. Left out: {', '.join(names[:20])}.")
        for name in catalog.undescribed:
            source.warn(f"The server lists {name} without describing it. Set `proto` or `descriptor_set`.")

    async def close(self) -> None:
        await self._lookout.close()


def _catalog(services: list[str], files: dict[str, Any]) -> Catalog:
    return Catalog(Description(files.values()), services)
