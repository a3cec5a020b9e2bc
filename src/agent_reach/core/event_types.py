"""What may be the type of an event."""

import re

OWN = "reach."  # starts the types that only the gateway publishes

_MAX_LENGTH = 200

# A type is also the end of a NATS subject, in which spaces and these two signs mean something.
is_type = re.compile(r"[^\s.*>]+(?:\.[^\s.*>]+)*").fullmatch


def type_fault(type: object) -> str | None:
    """Why a program, a tool or a broker may not publish this."""
    if not (isinstance(type, str) and len(type) <= _MAX_LENGTH and type.isprintable() and is_type(type)):
        return (
            f"An event's type is a name of up to {_MAX_LENGTH} characters without spaces, `*` or `>`, "
            "such as LoanCreated or loan.created."
        )
    if type.casefold().startswith(OWN):
        return f"Only the gateway publishes types that start with `{OWN}`. Choose another name."
    return None
