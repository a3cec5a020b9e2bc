"""An action's `expected_result`."""

import re
from collections import ChainMap
from typing import Any

from ..config.source import SpecError
from ..core.jsontext import bounded, encode, excerpt
from ..core.response import InvocationResponse, failure
from ..mapping.condition import Condition, Undecidable
from ..registry.tool import compile_schema

_JSON_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_SCHEMA_KEYWORDS = {"$schema": str, "$ref": str, "properties": dict, "required": list} | dict.fromkeys(
    ("allOf", "anyOf", "oneOf"), list
)
_LOOP = re.compile(r"\.\s*(?:all|exists|exists_one|map|filter)\s*\(")
_MAX_CONDITION_LENGTH = 500
_MAX_SCHEMA_BYTES = 10_000
_REFERENCE = re.compile(rb'"\$(?:ref|dynamicRef|recursiveRef)":"')
_MAX_SHOWN_BYTES = 20_000


class Expectation:
    """Raises `SpecError`, before anything is sent, if it can't be understood."""

    def __init__(self, expected: dict[str, Any] | str) -> None:
        self._expected = expected
        if isinstance(expected, str):
            # A caller wrote it, so its cost must stay in proportion to the result.
            if len(expected) > _MAX_CONDITION_LENGTH or len(_LOOP.findall(expected)) > 1:
                raise SpecError(
                    f"A condition may have {_MAX_CONDITION_LENGTH} characters and one loop. Use a schema."
                )
            self._condition = Condition(expected)
            self._miss = self._unmet_condition
        elif _is_schema(expected):
            # References can double the work at each level.
            if len(text := encode(expected)) > _MAX_SCHEMA_BYTES or _REFERENCE.search(text):
                raise SpecError(
                    f"A schema here may have {_MAX_SCHEMA_BYTES:,} bytes and no $ref. Write it out."
                )
            self._schema = compile_schema(expected, "expected_result")
            self._miss = self._schema_problem
        else:
            self._miss = self._short_form_miss

    def judge(self, response: InvocationResponse) -> InvocationResponse:
        """A miss keeps the side effect: what was done stays done."""
        if not response.ok or not (miss := self._miss(response.payload)):
            return response
        applied = response.side_effect == "applied"
        advice = (
            "The write took effect, so do not send it again." if applied else "Do not rely on this result."
        )
        missed = failure(
            "unexpected_result",
            f"The result is not what was expected: {miss} {advice}",
            details={"result": bounded(response.payload, _MAX_SHOWN_BYTES)},
        )
        response.ok, response.status, response.payload, response.error = False, "failed", None, missed.error
        return response

    def _unmet_condition(self, data: Any) -> str | None:
        try:
            holds = self._condition.holds(ChainMap(data if isinstance(data, dict) else {}, {"result": data}))
        except Undecidable as error:
            return f"`{self._expected}` can't be decided: {error}."
        return None if holds else f"`{self._expected}` is false."

    def _schema_problem(self, data: Any) -> str | None:
        return " ".join(problem.sentence("it") for problem in self._schema.first_problems(data)[:3])

    def _short_form_miss(self, data: Any) -> str | None:
        assert isinstance(self._expected, dict)
        fields = data if isinstance(data, dict) else {}
        for key, wanted in self._expected.items():
            if key.startswith("has_") and isinstance(wanted, bool) and key not in fields:
                if (fields.get(key[4:]) is not None) != wanted:
                    return f"it has {'no' if wanted else 'a'} {key[4:]}."
            elif fields.get(key) != wanted or isinstance(fields.get(key), bool) != isinstance(wanted, bool):
                return f"{key} is {excerpt(fields.get(key))}, not {excerpt(wanted)}."
        return None


def _is_schema(expected: dict[str, Any]) -> bool:
    kind = expected.get("type")
    typed = (
        all(name in _JSON_TYPES for name in kind) if kind and isinstance(kind, list) else kind in _JSON_TYPES
    )
    return typed or any(isinstance(expected.get(keyword), of) for keyword, of in _SCHEMA_KEYWORDS.items())
