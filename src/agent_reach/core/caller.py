"""Who is calling, and what they may use."""

import re
from collections.abc import Iterable, Sequence


class Caller:
    """An authenticated agent. `*` in a scope or a tool pattern stands for any text."""

    def __init__(self, name: str, scopes: Sequence[str], tools: Sequence[str] | None = None) -> None:
        self.name = name
        self.holds = wildcards(scopes).fullmatch
        self._lists = wildcards(["*"] if tools is None else tools).fullmatch

    def refusal(self, tool: str, scopes: Iterable[str]) -> str | None:
        """Why this caller may not use the tool, or None if it may."""
        if not self._lists(tool):
            return f"it is not among callers.{self.name}.tools"
        for scope in scopes:
            if not self.holds(scope):
                return f"it needs the scope {scope!r}, which is not among callers.{self.name}.scopes"
        return None

    def __repr__(self) -> str:
        return f"Caller({self.name!r})"


def wildcards(patterns: Iterable[str]) -> re.Pattern[str]:
    """One expression for names in which `*` is the only special character."""
    return re.compile("|".join(re.escape(p).replace(r"\*", ".*") for p in patterns) or "(?!)")


LOCAL = Caller("local", ["*"])
NOBODY = Caller("nobody", [], [])
