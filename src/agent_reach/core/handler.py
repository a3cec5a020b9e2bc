"""The one interface of the call path. Expected failures are values, never exceptions."""

from collections.abc import Awaitable, Callable
from typing import Literal

from .request import InvocationRequest
from .response import InvocationResponse

Handler = Callable[[InvocationRequest], Awaitable[InvocationResponse]]

Effect = Literal["read", "idempotent", "keyed", "write"]


async def at_once(response: InvocationResponse) -> InvocationResponse:
    """For a handler that only passes calls on, and saves them the cost of a coroutine."""
    return response
