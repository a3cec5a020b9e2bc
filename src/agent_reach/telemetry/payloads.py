"""What a record may keep of a call's values: nothing sensitive, and no more than a set size."""

from ..core.bulk import pieces
from ..core.jsontext import encode
from ..core.request import InvocationRequest
from ..redaction.answers import Redaction
from ..redaction.marks import MASK, Marks
from ..registry.tool import Tool
from .record import Correction, Record

_PAYLOADS = ("arguments", "data", "reply", "details")
_MAX_REDACTED_BYTES = 64 * 1024  # more would hold up the event loop
_MAX_TEXT = 1_000
_MAX_WARNINGS = 10


def withhold(record: Record) -> None:
    """Leaves no value, and no text that could quote one."""
    had_data = record.data is not None or "data" in record.incomplete  # 0 and [] are answers too
    record.incomplete = tuple(
        name for name in _PAYLOADS if getattr(record, name) or (name == "data" and had_data)
    )
    record.arguments = record.data = record.reply = record.details = record.message = record.intent = None
    record.warnings = ()


def redact(record: Record, request: InvocationRequest, tool: Tool) -> None:
    """The answer has passed the redact stage. What the caller sent has not."""
    marks, given, schema = tool.marks_for(request), record.arguments, tool.validator
    record.corrections = tuple(_discreet(correction, marks) for correction in record.corrections)
    # Outside the schema, a sensitive value may stand under any name. An action has no schema.
    if (
        type(given) is dict
        and not request.route
        and len(encode(given)) <= _MAX_REDACTED_BYTES
        and schema.accepts(given)
        and schema.outline.declares_all_of(given)
    ):
        redaction = Redaction(marks, given)
        record.arguments = redaction.value(marks.mask_arguments(given, []))
        record.intent = record.intent and redaction.text(record.intent)
    else:
        keep_names(record)
        if record.code == "invalid_arguments":  # they quote values, and `corrections` tell the rest
            record.message = record.details = None


def keep_names(record: Record) -> None:
    """For arguments of which nothing says what is sensitive."""
    given = record.arguments
    record.arguments = dict.fromkeys(given, MASK) if type(given) is dict else None
    record.intent = None
    record.incomplete += ("arguments",) if given else ()


def _discreet(correction: Correction, marks: Marks) -> Correction:
    """The keys inside a sensitive field are part of its value."""
    steps = correction.field.replace("[", ".[").split(".")
    for index, step in enumerate(steps):
        if marks.names(step):
            correction.field = ".".join(steps[: index + 1]).replace(".[", "[")
            break
    return correction


def cut(record: Record, max_bytes: int) -> None:
    """A value that is too large becomes the start of its JSON. The cost doesn't grow with its size."""
    for name in _PAYLOADS:
        text, value = b"", getattr(record, name)
        for piece in pieces(value, max_bytes) if value else ():
            if len(text := text + piece) > max_bytes:
                setattr(record, name, text[:max_bytes].decode(errors="ignore") + "…")
                record.incomplete += (name,) * (name not in record.incomplete)
                break
    record.message = record.message and record.message[:_MAX_TEXT]
    record.warnings = tuple(warning[:_MAX_TEXT] for warning in record.warnings[:_MAX_WARNINGS])
