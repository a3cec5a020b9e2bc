"""A backend's description: from .proto files or a descriptor set, into a pool of its own."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from google.rpc import error_details_pb2

_PROTOC_TIMEOUT_S = 60
_GOOGLE = Path(error_details_pb2.__file__).parents[1]
_COMMON = ("api", "rpc", "type", "longrunning")  # of googleapis, which many files import and few vendor
_ERROR_DETAILS = "google/rpc/error_details.proto"


class Undescribed(Exception):
    """There is no usable description. The message says why, and what to do."""


def compile_protos(files: Sequence[Path], import_paths: Sequence[Path]) -> list[Any]:
    """With all that they import. It blocks. protoc has a process of its own, since it prints its errors."""
    includes = [f"-I{path}" for path in import_paths]
    includes += [f"-Igoogle/{name}={_GOOGLE / name}" for name in _COMMON]
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "set")
        flags = [*includes, "--include_imports", "--include_source_info", f"--descriptor_set_out={output}"]
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", *flags, *map(os.path.abspath, files)]
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROTOC_TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            raise Undescribed("protoc did not finish. Give a `descriptor_set` instead.") from None
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split())[:600]
            hint = " Name the folders that imports start from in `import_paths`." * ("not found" in said)
            raise Undescribed(f"protoc says: {said}{hint}")
        return read_set(output)


def read_set(path: Path) -> list[Any]:
    try:
        return list(FileDescriptorSet.FromString(path.read_bytes()).file)
    except OSError as error:
        raise Undescribed(f"{path} can't be read: {error.strerror}. Correct the path.") from None
    except DecodeError:
        how = "protoc --include_imports --descriptor_set_out=FILE, or buf build"
        raise Undescribed(f"{path} is not a binary descriptor set. Make one with {how}.") from None


def built_in(name: str) -> Any:
    """One of Google's own files, which a description may leave out; None for any other."""
    if not name.startswith(tuple(f"google/{folder}/" for folder in ("protobuf", *_COMMON))):
        return None
    try:
        module = import_module(name.removesuffix(".proto").replace("/", ".") + "_pb2")
    except (ImportError, ValueError):
        return None
    return FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)


class Description:
    """Its pool is apart from the process's own, so two backends may define one name differently."""

    def __init__(self, described: Iterable[Any]) -> None:
        files = {file.name: file for file in described}
        for file in (pending := list(files.values())):
            for name in file.dependency:
                if name not in files:
                    if not (found := built_in(name)):
                        advice = "Make the descriptor set with --include_imports"
                        raise Undescribed(f"{file.name} imports {name}, which is missing. {advice}.")
                    files[name] = found
                    pending.append(found)
        self.pool = descriptor_pool.DescriptorPool()
        try:
            for name in TopologicalSorter({n: f.dependency for n, f in files.items()}).static_order():
                self.pool.Add(files[name])
        except (TypeError, CycleError) as error:
            raise Undescribed(f"The description is not valid: {error}.") from None
        for name in ("google/protobuf/duration.proto", _ERROR_DETAILS):  # for the details of a status
            if name not in files:
                try:
                    self.pool.Add(built_in(name))
                except TypeError:  # it is there under another path
                    continue
        names = (f"{file.package}.{s.name}".lstrip(".") for file in files.values() for s in file.service)
        self.services = {name: self.pool.FindServiceByName(name) for name in names}
        self.comments = {name: text for file in files.values() for name, text in _comments(file)}

    def option(self, element: Any, extension: str) -> Any:
        """A custom option of a method or a field; None if the description doesn't define it."""
        try:
            known = self.pool.FindExtensionByName(extension)
        except KeyError:
            return None
        options = GetMessageClass(known.containing_type).FromString(element.GetOptions().SerializeToString())
        return options.Extensions[known]


def _comments(file: Any) -> Iterator[tuple[str, str]]:
    """By the full name of what they describe. A comment's path is field numbers, each with an index."""
    for location in file.source_code_info.location:
        text = " ".join((location.leading_comments or location.trailing_comments).strip("*").split())
        if not text or len(path := location.path) % 2:
            continue
        element, names = file, [file.package] if file.package else []
        try:
            for number, index in zip(path[::2], path[1::2], strict=True):
                element = getattr(element, element.DESCRIPTOR.fields_by_number[number].name)[index]
                names.append(element.name)
        except (AttributeError, LookupError, TypeError):  # on an import or an option
            continue
        yield ".".join(names), text
