"""Conditions in the Common Expression Language."""

from typing import Any

from ..config.source import SpecError


class Undecidable(Exception):
    """The data doesn't make the condition true or false. Callers take the safe side."""


class Condition:
    def __init__(self, expression: str) -> None:
        import cel

        try:
            self._program = cel.compile(expression)
        except ValueError as error:
            reason = str(error).splitlines()[0].partition("Syntax error: ")[2].partition(" expecting")[0]
            raise SpecError(
                f"{expression!r} is not a CEL condition ({reason or error}). "
                "Write it like: code == 0 && status != 'error'"
            ) from None
        self.expression = expression
        self.names: list[str] = self._program.variables()

    def holds(self, fields: Any, **named: Any) -> bool:
        """The top-level `fields` of an object are variables, and so is each `named` value."""
        fields = fields if isinstance(fields, dict) else {}
        # Only what the expression mentions is converted: the rest may be megabytes.
        variables = {
            n: named[n] if n in named else fields[n] for n in self.names if n in named or n in fields
        }
        try:
            verdict = self._program.execute(variables)
        except Exception as error:
            raise Undecidable(str(error).partition(". ")[0]) from None
        if not isinstance(verdict, bool):
            raise Undecidable("it is neither true nor false")
        return verdict
