"""The keys of each type of backend. None of these imports needs an extra."""

from typing import NamedTuple

from ..adapters.a2a import settings as a2a
from ..adapters.command import settings as command
from ..adapters.events import adapter as events
from ..adapters.grpc import settings as grpc
from ..adapters.http import request as http
from ..adapters.http.settings import HttpSettings
from ..adapters.mcp import settings as mcp
from ..adapters.openapi.settings import OpenApiSettings
from ..adapters.python import adapter as python
from ..adapters.reach import adapter as reach
from ..adapters.remote.adapter import RemoteSettings
from ..adapters.soap.settings import SoapSettings
from ..adapters.sql import settings as sql
from ..adapters.xmlrpc import adapter as xmlrpc
from ..config.settings import BackendSettings, Section


class BackendType(NamedTuple):
    about: str
    settings: type[BackendSettings]
    request: type[Section] | None = None  # of a tool that is written by hand


TYPES = {
    "http": BackendType("An HTTP API. See docs/http.md.", HttpSettings, http.RequestSettings),
    "openapi": BackendType(
        "An API with an OpenAPI document. See docs/openapi.md.", OpenApiSettings, http.RequestSettings
    ),
    "mcp": BackendType("An MCP server. See docs/mcp-servers.md.", mcp.McpSettings, mcp.RequestSettings),
    "sql": BackendType("A database. See docs/sql.md.", sql.SqlSettings, sql.RequestSettings),
    "grpc": BackendType("A gRPC service. See docs/grpc.md.", grpc.GrpcSettings, grpc.RequestSettings),
    "soap": BackendType("A service with a WSDL. See docs/soap.md.", SoapSettings),
    "xmlrpc": BackendType("An XML-RPC server. See docs/xmlrpc.md.", HttpSettings, xmlrpc.RequestSettings),
    "command": BackendType(
        "A program that is run for each call. See docs/commands.md.",
        command.CommandSettings,
        command.RequestSettings,
    ),
    "python": BackendType(
        "A module's functions. See docs/python-tools.md.", python.PythonSettings, python.RequestSettings
    ),
    "events": BackendType("Tools that publish. See docs/events.md.", BackendSettings, events.RequestSettings),
    "a2a": BackendType("Another agent. See docs/a2a.md.", a2a.A2aSettings, a2a.RequestSettings),
    "reach": BackendType("Another gateway. See docs/federation.md.", RemoteSettings, reach.RequestSettings),
}
