"""The `match` of a policy or a rule."""

from collections.abc import Callable
from typing import Any

from ..config.source import SpecError
from ..core.caller import wildcards
from ..core.nearest import did_you_mean
from ..core.paths import value_at


class Match:
    """Every key must fit. A list is a choice, and `*` in text stands for any text."""

    def __init__(self, written: dict[str, Any], facts: tuple[str, ...]) -> None:
        self._tests: list[tuple[list[str], Callable[[Any], bool]]] = []
        for key, wanted in _flattened(written):
            if key not in facts and not key.startswith("params."):
                hint = did_you_mean(key, [*facts, f"params.{key}"])
                raise SpecError(f"Nothing named {key!r} can be matched.{hint}", "match", key)
            self._tests.append((key.split("."), _test(wanted if isinstance(wanted, list) else [wanted])))
        self.params = {path[1] for path, _ in self._tests if path[0] == "params"}

    def fits(self, **facts: Any) -> bool:
        return all(test(value_at(facts, path)) for path, test in self._tests)


def _flattened(written: dict[str, Any], prefix: str = "") -> list[tuple[str, Any]]:
    return [
        pair
        for key, value in written.items()
        for pair in (
            _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
        )
    ]


def _test(choices: list[Any]) -> Callable[[Any], bool]:
    fits_text = wildcards(choice for choice in choices if isinstance(choice, str)).fullmatch

    def test(value: Any) -> bool:
        if isinstance(value, str):
            return fits_text(value) is not None
        # In Python, True equals 1.
        equal = any(
            value == choice and isinstance(value, bool) is isinstance(choice, bool) for choice in choices
        )
        return equal or (value is not None and "*" in choices)

    return test
