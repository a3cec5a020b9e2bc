"""Asks a server to describe itself."""

from typing import Any

import grpc
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message import DecodeError
from grpc.aio import AioRpcError, Channel
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from .catalog import is_plumbing
from .descriptors import Undescribed, built_in
from .metadata import Metadata

_VERSIONS = ("v1", "v1alpha")  # their messages are the same
_TIMEOUT_S = 20
_MAX_BYTES = 64 * 2**20
_INSTEAD = "Set `proto` or `descriptor_set` instead."


async def reflect(channel: Channel, metadata: Metadata) -> tuple[list[str], dict[str, Any]]:
    """The services that it serves, and their files by name. Raises `Undescribed` or `AioRpcError`."""
    for version in _VERSIONS:
        try:
            return await _reflect(channel, metadata, version)
        except AioRpcError as error:
            if error.code() is not grpc.StatusCode.UNIMPLEMENTED:
                raise
        except DecodeError:
            raise Undescribed(f"Its reflection can't be read. {_INSTEAD}") from None
    raise Undescribed(f"It has no reflection. {_INSTEAD}")


async def _reflect(channel: Channel, metadata: Metadata, version: str) -> tuple[list[str], dict[str, Any]]:
    method = channel.unary_stream(f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo")
    files: dict[str, Any] = {}
    size = 0

    async def ask(**question: str) -> Any:
        """One call for each question: a refused write on a shared stream would hide the status."""
        nonlocal size
        content = ServerReflectionRequest(**question).SerializeToString()
        call = method(content, timeout=_TIMEOUT_S, metadata=metadata)
        try:
            reply = await call.read()
        finally:
            call.cancel()
        if not isinstance(reply, bytes) or (size := size + len(reply)) > _MAX_BYTES:
            raise Undescribed(f"Its reflection gives nothing, or too much. {_INSTEAD}")
        answer = ServerReflectionResponse.FromString(reply)
        for serialised in answer.file_descriptor_response.file_descriptor_proto:
            file = FileDescriptorProto.FromString(serialised)
            files[file.name] = file
        return answer

    listed = (await ask(list_services="")).list_services_response.service
    services = [service.name for service in listed if not is_plumbing(service.name)]
    for name in services:
        await ask(file_containing_symbol=name)
    while missing := {name for file in files.values() for name in file.dependency} - files.keys():
        for name in missing:
            if name not in files:
                await ask(file_by_filename=name)
            if not files.setdefault(name, built_in(name)):
                raise Undescribed(f"Its reflection lacks the file {name}. {_INSTEAD}")
    return services, files
