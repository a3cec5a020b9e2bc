"""The keys of a gRPC backend."""

from typing import Any, Literal

from msgspec import field

from ...config.settings import Section, Text
from ..fleet import HealthCheck
from ..http.settings import HttpSettings

Doubtful = Literal["CANCELLED", "INTERNAL", "RESOURCE_EXHAUSTED", "UNAVAILABLE", "UNKNOWN"]


class ServiceCheck(HealthCheck, kw_only=True):
    path: Literal["/grpc.health.v1.Health/Check"] = "/grpc.health.v1.Health/Check"
    """The standard health service. A server without one counts as healthy while it answers."""
    service: str = ""
    """The service to ask about. Left out: the server as a whole."""


class GrpcSettings(HttpSettings, kw_only=True):
    proto: Text | list[Text] = field(default_factory=list)
    """The .proto files. Google's well-known, `api`, `rpc` and `type` files are built in. With neither this
    nor `descriptor_set`, the server is asked by reflection."""
    import_paths: list[Text] = field(default_factory=list)
    """The folders that imports start from. Left out: each file's own."""
    descriptor_set: Text | None = None
    """The output of `protoc --include_imports --descriptor_set_out`, or of `buf build`."""

    health_check: ServiceCheck | None = None
    """Probes each instance."""
    not_processed_statuses: list[Doubtful] = field(default_factory=list)  # type: ignore[assignment]
    """Statuses that this backend sends only before it does anything. A write may then be retried."""

    prefix: bool = True
    include: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    overrides: dict[str, Any] = field(default_factory=dict)


class RequestSettings(Section, kw_only=True):
    """The `request` of a tool that a gRPC backend serves."""

    method: Text
    """The method, such as `shop.v1.Stock/Count`."""
