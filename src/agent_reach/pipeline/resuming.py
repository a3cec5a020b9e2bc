"""Makes the request of a call that has waited in the ledger, with the rights that its caller has now."""

from typing import Any

from ..core.request import InvocationRequest
from ..ledger.origin import continued
from ..ledger.row import Row
from ..redaction.marks import Marks
from ..registry.tool import Tool
from .stage import Services


async def resumed(
    services: Services, row: Row, tool: Tool, fields: dict[str, Any], *, approved: bool
) -> InvocationRequest | str:
    """Or else why it can no longer run. Raises `StoreUnavailable`."""
    caller = await services.callers.restore(row.caller, row.user, row.caller_grant)
    # An approval is for the tool as it was. Any other call is checked against the tool as it is.
    if tool.revision != row.revision and (approved or (tool.effect == "read") != (row.effect == "read")):
        return "the tool was changed while it waited"
    if caller is None or tool.refusal(caller):
        return "its caller may no longer use the tool"
    if (arguments := await services.sealer.real_arguments(row)) is None:
        return "the vault has lost the key to its sensitive arguments"
    fields = fields | continued(row)
    request = InvocationRequest(
        tool=tool.name, arguments=arguments, user=row.user, caller=caller, headers=None, **fields
    )
    request.marks = Marks.masked_in(row.given_arguments()) if row.sealed else None
    request.hops, request.resumed, request.approved = tuple(request.hops), True, approved
    return request
