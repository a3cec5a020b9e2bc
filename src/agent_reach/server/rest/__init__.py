"""The REST interface: every route that /openapi.json describes."""

from ...access.authenticator import Authenticator
from ...gateway import Gateway
from ..routes import Route
from .actions import ActionRoutes
from .calls import CallRoutes
from .federation import FederationRoutes
from .health import HealthRoutes
from .instances import InstanceRoutes
from .metrics import MetricsRoutes
from .operating import operator_routes
from .parsing import ParsingRoutes
from .publishing import PublishingRoutes
from .search import SearchRoutes
from .tools import ToolRoutes


def rest_routes(gateway: Gateway, authenticator: Authenticator) -> list[Route]:
    return [
        *ToolRoutes(gateway).routes,
        *SearchRoutes(gateway).routes,
        *ActionRoutes(gateway).routes,
        *ParsingRoutes(gateway).routes,
        *CallRoutes(gateway).routes,
        *operator_routes(gateway),
        *PublishingRoutes(gateway).routes,
        *InstanceRoutes(gateway).routes,
        *FederationRoutes(gateway).routes,
        *MetricsRoutes(gateway).routes,
        *HealthRoutes(gateway, authenticator).routes,
    ]
