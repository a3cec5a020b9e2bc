"""Charges a tool's cost to its caller's budget, and gives it back if the tool did not serve the call."""

import time
from contextlib import suppress

from ...access.budgets import period_end
from ...core.clock import timestamp
from ...core.handler import Handler
from ...core.request import InvocationRequest
from ...core.response import InvocationResponse, failure
from ...ledger import answers
from ...registry.tool import Tool
from ...store.database import StoreUnavailable
from ..stage import Services, Stage


def stage(tool: Tool, services: Services) -> Stage | None:
    cost = tool.spec.cost
    if not cost:
        return None

    def wrap(inner: Handler) -> Handler:
        async def pay(request: InvocationRequest) -> InvocationResponse:
            caller = request.caller.name
            budget = services.callers.budgets.get(caller)
            if budget is None:
                return await inner(request)
            try:
                charge = await services.budgets.charge(caller, budget, cost)
            except StoreUnavailable as error:  # as with the ledger, reads go on
                return await inner(request) if tool.effect == "read" else answers.store_unavailable(error)
            if charge is None:
                renewal = period_end(budget.period, time.time())
                message = (
                    f"{tool.name} costs {cost:g}, more than is left of this caller's {budget.amount:g} for "
                    f"the {budget.period}. Nothing was sent. It renews at {timestamp(renewal)}."
                )
                return failure("budget_exceeded", message, retry_after_ms=int((renewal - time.time()) * 1000))
            response = await inner(request)
            if response.never_sent or response.served_by:
                with suppress(StoreUnavailable):
                    await services.budgets.refund(charge)
            return response

        return pay

    return Stage("budget", f"costs {cost:g}", wrap)
