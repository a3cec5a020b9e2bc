"""What an agent wants done, when it leaves the choice of tool to the gateway."""

from typing import Any

from msgspec import Struct, ValidationError, convert, field

from .calls import OPTIONS, build_request
from .options import Label
from .request import InvocationRequest
from .response import InvocationResponse, failure


class ActionSpec(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    action_type: Label
    params: dict[str, Any] = field(default_factory=dict)
    # A JSON Schema, a CEL condition, or short forms such as {"has_price": true}.
    expected_result: dict[str, Any] | str | None = None
    correlation_id: Label | None = None


def action_request(fields: dict[str, Any]) -> tuple[ActionSpec, InvocationRequest] | InvocationResponse:
    """An action, and the request for it, from an action's fields and a call's options side by side."""
    options = {name: fields[name] for name in OPTIONS.intersection(fields) if name != "max_tokens"}
    only_options = options.keys() - ActionSpec.__struct_fields__
    try:
        action = convert(
            {name: value for name, value in fields.items() if name not in only_options}, ActionSpec
        )
    except ValidationError as error:
        problem = str(error).replace("$.", "")[:300]
        return failure(
            "invalid_request", f"{problem}. An action has {', '.join(ActionSpec.__struct_fields__)}."
        )
    request = build_request(action.action_type, action.params, options)
    return request if isinstance(request, InvocationResponse) else (action, request)
