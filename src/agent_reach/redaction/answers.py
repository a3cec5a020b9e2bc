"""Removes a call's sensitive values from its answer: marked fields by name, and their echoes by value."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from ..core.binary import is_binary
from ..core.jsontext import as_text, encode
from ..core.response import InvocationResponse
from ..credentials.scrubber import MIN_SCRUBBED_LENGTH, echoed_forms
from .marks import MASK, Marks

_MIN_WORD_LENGTH = 3  # a shorter value than can be searched for everywhere is still taken out of errors
_MAX_ECHOES = 200
_MAX_SEARCHED_BYTES = 2**32
_JSON_FIELD = re.compile(r'("([^"\\]{1,100})"\s*+:\s*+)(?:"(?:[^"\\]++|\\.)*+"?|-?[\d.]++)')


class _TooMany(Exception):
    pass


class Redaction:
    def __init__(self, marks: Marks, arguments: dict[str, Any]) -> None:
        self._marks = marks
        taken: list[Any] = []
        marks.mask_arguments(arguments, taken)
        self.holds_mask = MASK in taken
        self._values = set(_leaves(taken)) - {MASK}
        self._forms = sorted(
            {f for value in self._values for f in echoed_forms(value)}, key=len, reverse=True
        )

    def apply(self, response: InvocationResponse) -> InvocationResponse:
        if response.status == "pending":  # all of it is the gateway's own words
            return response
        response.warnings = list(map(self.text, response.warnings))
        if error := response.error:
            error.message = self.text(error.message)
            error.details = {
                key: value if type(value) is int else self._failure(value)  # such as an HTTP status
                for key, value in error.details.items()
            }
        if response.payload is not None and not is_binary(response.payload):
            try:
                cleaned = self._clean(response.payload, as_words=False)
            except _TooMany:
                cleaned = None
                response.warnings.append("The result is withheld: it may repeat too many sensitive values.")
            if cleaned is not None and cleaned != response.payload:
                response.warnings.append(f"Sensitive values in the result were replaced with {MASK}.")
            response.payload = cleaned
        return response

    def text(self, text: str) -> str:
        return str(self._failure(text))

    def _failure(self, value: Any) -> Any:
        try:
            return self._clean(value, as_words=True)
        except _TooMany:
            return MASK

    def _clean(self, value: Any, *, as_words: bool) -> Any:
        value = self._marks.mask(value, [])
        content = encode(value)
        if len(content) * len(self._forms) > _MAX_SEARCHED_BYTES:
            raise _TooMany
        # By their start, since an excerpt may end inside one.
        forms = [form for form in self._forms if encode(form[:MIN_SCRUBBED_LENGTH])[1:-1] in content]
        words = [
            word
            for word in (self._values if as_words else ())
            if _MIN_WORD_LENGTH <= len(word) < MIN_SCRUBBED_LENGTH and encode(word)[1:-1] in content
        ]
        if len(forms) + len(words) > _MAX_ECHOES:
            raise _TooMany
        if not forms and not words and b'\\"' not in content:
            return value
        pattern = words and re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, words))})(?![^\W_])")

        def scrub(text: str) -> str:
            for form in forms:
                text = _without(text, form)
            if '":' in text or '" :' in text:  # JSON as text: an MCP result, or the start of a large body
                text = _JSON_FIELD.sub(lambda m: f'{m[1]}"{MASK}"' if self._marks.names(m[2]) else m[0], text)
            return pattern.sub(MASK, text) if pattern else text

        return _each_text(value, scrub, {*forms, *words})


def _without(text: str, form: str) -> str:
    text = text.replace(form, MASK)
    if text.endswith("…"):
        start = text.find(form[:MIN_SCRUBBED_LENGTH], max(len(text) - len(form), 0))
        if start >= 0:
            return f"{text[:start]}{MASK}…"
    return text


def _each_text(value: Any, scrub: Callable[[str], str], numbers: set[str]) -> Any:
    if type(value) is str:
        return scrub(value)
    if type(value) is list:
        return [_each_text(item, scrub, numbers) for item in value]
    if type(value) is dict:
        return {scrub(name): _each_text(item, scrub, numbers) for name, item in value.items()}
    return MASK if numbers and str(value) in numbers else value


def _leaves(values: list[Any]) -> Iterator[str]:
    for value in values:
        if type(value) in (dict, list):
            values += value.values() if type(value) is dict else value
        elif value is not None and type(value) is not bool:
            yield as_text(value)
