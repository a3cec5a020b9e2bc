"""`cancel_call`: withdraws a call that has not taken effect."""

from ..config.tool import ToolSpec
from .get_call import CALL_ID

SPEC = ToolSpec(
    name="cancel_call",
    description="Cancel an earlier call that is still pending. Read the result: it was stopped only if "
    "`error.code` is `cancelled`. A call that has been sent goes on; a flow is rolled back.",
    effect="idempotent",
    input_schema={"type": "object", "required": ["call_id"], "properties": CALL_ID},
)
