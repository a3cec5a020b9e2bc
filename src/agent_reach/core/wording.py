"""What a model reads about an answer beside its data, the same over MCP and in a provider's messages."""

from .binary import described, is_binary
from .jsontext import as_text
from .response import InvocationResponse

_SAID_IN_THE_MESSAGE = ("problems", "suggestions")
_MEANINGS = {
    "pending": "The call has not run to its end. Do not report success, and do not send it again.",
    "degraded": "A substitute, or an earlier answer, stands in for the tool's own.",
}


def outcome(response: InvocationResponse) -> list[str]:
    """Whatever makes the answer other than a plain success, each text with its code first."""
    texts = []
    if error := response.error:
        details = {
            name: described(value) if is_binary(value) else value
            for name, value in error.details.items()
            if name not in _SAID_IN_THE_MESSAGE and value is not None
        }
        texts.append(f"{error.code}: {error.message}" + (f"\n{as_text(details)}" if details else ""))
    elif response.status != "succeeded":
        texts.append(f"{response.status}: {_MEANINGS[response.status]} Its call id is {response.call_id}.")
    if response.replayed:
        texts.append("replayed: This is the answer to an earlier, identical call. Nothing was sent again.")
    return texts


def remarks(response: InvocationResponse) -> list[str]:
    """The texts that follow the data."""
    texts = [response.summary] if response.summary else []
    if response.warnings:
        texts.append("\n".join(f"warning: {warning}" for warning in response.warnings))
    return texts
