"""The methods of a backend's services, and the operations that they make."""

from collections import Counter
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from google.protobuf.descriptor_pb2 import MethodOptions

from ...core.handler import Effect
from ..importing import Operation
from . import fields
from .descriptors import Description
from .reading import Reader
from .schemas import Schemas
from .writing import Writer


def is_plumbing(service: str) -> bool:
    return service.startswith(("grpc.health.", "grpc.reflection.", "grpc.channelz.", "envoy.service.status."))


class Method(NamedTuple):
    path: str
    takes: Any
    gives: Any
    streams: bool
    effect: Effect
    may_recurse: bool  # so the depth of a reply has to be measured
    reader: Reader
    writer: Writer


class Catalog:
    """`methods` go by `package.Service/Method`. Building it takes time, so it is done off the loop."""

    def __init__(self, description: Description, services: list[str]) -> None:
        self._description = description
        self._codec = Reader(description.pool), Writer(description.pool)
        self.methods: dict[str, Method] = {}
        self.left_out: list[Operation] = []  # they take a stream, and a call has one set of arguments
        self.undescribed = [name for name in services if name not in description.services]
        served = [description.services[name] for name in services if name in description.services]
        self.operations = list(self._operations(served))

    def _operations(self, services: list[Any]) -> Iterator[Operation]:
        comments, short_names = self._description.comments, Counter(service.name for service in services)
        inputs, outputs = (Schemas(self._description, of_results=results) for results in (False, True))
        for service in services:
            prefix = service.name if short_names[service.name] == 1 else service.full_name
            for method in service.methods:
                name, key = f"{prefix}.{method.name}", f"{service.full_name}/{method.name}"
                effect, labels = self._effect(method), (key, method.name)
                if method.client_streaming:
                    self.left_out.append(Operation(name, effect, {}, labels))
                    continue
                takes, gives, streams = method.input_type, method.output_type, method.server_streaming
                self.methods[key] = Method(
                    f"/{key}", takes, gives, streams, effect, _may_recurse(gives), *self._codec
                )
                keys: dict[str, Any] = {
                    "description": comments.get(method.full_name)
                    or f"Calls {method.name} of {service.name}.",
                    "input_schema": inputs.of(takes),
                    "request": {"method": key},
                }
                keys |= {"stream": True} if streams else {"output_schema": outputs.of(gives)}
                yield Operation(name, effect, keys, labels)

    def _effect(self, method: Any) -> Effect:
        route = self._description.option(method, "google.api.http")
        is_read = method.GetOptions().idempotency_level == MethodOptions.NO_SIDE_EFFECTS
        return "read" if is_read or (route and route.get) else "write"


def _may_recurse(kind: Any) -> bool:
    holds: dict[Any, list[Any]] = {}
    for other in (pending := [kind]):
        if other not in holds:
            holds[other] = [field.message_type for field in other.fields if field.message_type]
            pending += holds[other]
    try:
        return any(other.full_name == fields.ANY for other in TopologicalSorter(holds).static_order())
    except CycleError:
        return True
