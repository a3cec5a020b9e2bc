"""Removes secrets from what a backend sends back."""

import json
from collections.abc import Hashable
from urllib.parse import quote, quote_plus, unquote, unquote_plus

# Removing a shorter value would damage ordinary replies.
MIN_SCRUBBED_LENGTH = 6
# A call in flight may still echo a value that has since been replaced.
_KEPT_PER_SLOT = 4
_MAX_LOOSE = 64


class Scrubber:
    """Removes the values that it remembers, and those of its `parent`."""

    def __init__(self, parent: "Scrubber | None" = None) -> None:
        self._parent = parent
        self._slots: dict[Hashable, list[str]] = {}
        self._forms: list[bytes] = []

    def remember(self, value: str, slot: Hashable = None) -> None:
        """A `slot` is a place whose values succeed each other, so that only its last few are kept."""
        values = self._slots.get(slot, [])
        if value in values:
            return
        self._slots = self._slots | {slot: [*values, value][-(_KEPT_PER_SLOT if slot else _MAX_LOOSE) :]}
        forms = {form for values in self._slots.values() for value in values for form in echoed_forms(value)}
        self._forms = sorted((form.encode(errors="replace") for form in forms), key=len, reverse=True)

    def scrub(self, content: bytes) -> bytes:
        for form in self._forms:
            content = content.replace(form, b"[redacted]")
        return self._parent.scrub(content) if self._parent else content

    def scrub_text(self, text: str) -> str:
        return self.scrub(text.encode()).decode() if self._forms or self._parent else text

    def finds(self, part: str) -> bool:
        """Whether this part of a URL holds a secret, even a short one, or one in a URL within it."""
        readings = {part, unquote(part), unquote_plus(part), unquote(unquote(part))}
        values = {value for values in self._slots.values() for value in values}
        found = any(text in values or self.scrub_text(text) != text for text in readings)
        return found or bool(self._parent and self._parent.finds(part))


def echoed_forms(value: str) -> set[str]:
    """Each form in which a backend may echo it."""
    if len(value) < MIN_SCRUBBED_LENGTH:
        return set()
    escaped, raw = json.dumps(value)[1:-1], value.encode(errors="replace")
    return {value, quote(raw, safe=""), quote_plus(raw), escaped, escaped.replace("/", "\\/")}
