"""The keys of a gRPC backend."""

from typing import Any, Literal

from msgspec import field

from ...config.settings import Section, Text
from ..fleet import HealthCheck
from ..http.settings import HttpSettings

Doubtful = Literal["CANCELLED", "INTERNAL", "RESOURCE_EXHAUSTED", "UNAVAILABLE", "UNKNOWN"]


class ServiceCheck(HealthCheck, kw_only=True):
    path: Literal["/grpc.health.v1.Health/Check"] = "/grpc.health.v1.Health/Check"
    service: str = ""  # empty: the server as a whole


class GrpcSettings(HttpSettings, kw_only=True):
    proto: Text | list[Text] = field(default_factory=list)
    import_paths: list[Text] = field(default_factory=list)
    descriptor_set: Text | None = None

    health_check: ServiceCheck | None = None
    not_processed_statuses: list[Doubtful] = field(default_factory=list)  # type: ignore[assignment]

    prefix: bool = True
    include: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    overrides: dict[str, Any] = field(default_factory=dict)


class RequestSettings(Section, kw_only=True):
    """The `request` of a tool that a gRPC backend serves."""

    method: Text
