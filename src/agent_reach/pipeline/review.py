"""`manual_review`: leaves a call for a person to run, to do by hand, or to deny."""

from typing import Any

from msgspec.structs import replace

from ..config.policy import MANUAL_REVIEW
from ..core.ids import new_call_id
from ..core.jsontext import encode
from ..core.request import InvocationRequest
from ..core.response import InvocationResponse
from ..ledger import answers
from ..ledger.admission import Answered, admit
from ..ledger.identity import canonical, digest
from ..ledger.origin import origin_for
from ..ledger.row import Row
from ..registry.tool import Tool
from .drafting import sealed
from .entry import LEASE_GRACE_S
from .stage import Services


async def hold_for_review(
    services: Services,
    request: InvocationRequest,
    tool: Tool | None,
    arguments: Any,
    contact: str | None = None,
) -> InvocationResponse:
    """With a `tool`, approval runs it. Without one, a person can only resolve or deny the call."""
    ledger, name, now = services.ledger, tool.name if tool else request.tool, services.ledger.clock()
    if tool:
        fingerprint, twin = tool.identify(request.caller, request.user, arguments)
    else:
        fingerprint = twin = digest(
            (request.caller.name, request.user, MANUAL_REVIEW, name), canonical(arguments)
        )
    draft = Row(
        id=new_call_id(),
        caller=request.caller.name,
        user=request.user,
        caller_grant=request.caller.grant,
        tool=name,
        backend=tool.adapter.name if tool else MANUAL_REVIEW,
        effect=tool.effect if tool else "write",
        declared=True,
        on_repeat=tool.on_repeat if tool else "free",
        revision=tool.revision if tool else "",
        fingerprint=fingerprint,
        twin=twin,
        # A write's own row has looked already, and would itself be found.
        looks_for_twin=not request.entry or bool(request.route and not request.has_own_key),
        arguments=encode(arguments),
        origin=origin_for(
            request, "", counted_as=request.tool if request.record and not request.entry else ""
        ),
        created=now,
        state="claimed",
        owner=ledger.store.owner,
        due=now + LEASE_GRACE_S,
    )
    if marks := tool.marks_for(request) if tool else request.marks:
        draft = await sealed(services, draft, marks, arguments)
    claim = await admit(ledger, ledger.steps.begin(draft), request.deadline)
    if isinstance(claim, Answered):
        return claim.response
    expires = now + ledger.settings.approval_ms / 1000
    answer = answers.awaiting_approval(claim.id, "it was passed to a person for review", expires)
    answer.call_id = claim.id
    held = await ledger.record(replace(claim, due=expires), answer)
    if held is None:
        return answers.interrupted(claim)
    services.keeper.answered()
    services.keeper.finish(services.announcer.held(held, contact))
    return answer
