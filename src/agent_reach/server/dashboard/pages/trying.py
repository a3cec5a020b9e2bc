"""Sends the try-it form down the real call path."""

import asyncio
from typing import Any

from ....core.calls import bad_request, build_request, not_json, stamped
from ....core.jsontext import InvalidJson
from ....core.response import InvocationResponse
from ....registry.tool import Tool
from ...audit import acting
from ..form import Form, blank_form, callers_of, fill
from ..visit import Page, Visit
from . import tools


async def send(visit: Visit) -> Page:
    tool = visit.gateway.registry.find(visit.query.get("name", ""))
    if tool is None:
        return await tools.one(visit)
    form = blank_form(tool, as_json="json" in visit.query)
    try:
        arguments = fill(form, visit.form, tool, visit.gateway.limits.nesting)
    except InvalidJson as error:
        answer = stamped(not_json("What you typed", error))
    else:
        # Shielded: a second click ends the first request, whose audit entry must still be finished.
        answer = await asyncio.shield(_call(visit, tool, form, arguments))
    return await tools.one(visit, {"form": form, "answer": answer})


async def _call(visit: Visit, tool: Tool, form: Form, arguments: Any) -> InvocationResponse:
    gateway, by = visit.gateway, visit.session.name
    caller = (await callers_of(gateway)).get(form.caller)
    if caller is None or not (key := visit.form.get("key")):
        raise bad_request("This form is out of date, so nothing was sent. Open the tool's page again.")
    options: dict[str, Any] = {"user": form.user or None, "intent": f"Tried on the dashboard by {by}"}
    if earlier := visit.form.get("repeat_of"):
        options["repeat_of"] = earlier
    else:  # a generated key stops a second click, and the call still looks for a twin
        options |= {"idempotency_key": f"dashboard-{key}", "key_generated": True}
    request = build_request(visit.query["name"], arguments, options)
    if isinstance(request, InvocationResponse):
        return stamped(request)
    request.caller = caller
    with acting(visit.exchange, "dashboard"):
        async with gateway.audit.action("tool.try", tool.name, by=by, detail=f"as {caller.name}") as entry:
            answer = await gateway.invoke(request)
            entry.ends_with(answer)
    return answer
