"""Python clients of a running gateway."""

from .asynchronous import AsyncClient
from .blocking import Client
from .heartbeat import Heartbeat

__all__ = ["AsyncClient", "Client", "Heartbeat"]
