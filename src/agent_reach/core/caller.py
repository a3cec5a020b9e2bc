"""Who is calling, and what they may use."""

import re
from collections.abc import Iterable, Sequence


class Caller:
    """An authenticated agent. `*` in a scope or a tool pattern stands for any text."""

    from_token = False  # then `user` is the end user, and a request can't name another
    user: str | None = None
    grant = ""  # kept with a call, to find out later what is left of this caller's rights

    def __init__(
        self, name: str, scopes: Sequence[str], tools: Sequence[str] | None = None, set_in: str = ""
    ) -> None:
        self.name = name
        self.family = name  # callers of one family are guarded against each other's twin writes
        self._set_in = set_in or f"callers.{name}."
        # The scopes of each tool that it has passed for. Its rights never change.
        self.cleared: dict[str, object] = {}
        self._holds = wildcards(scopes).fullmatch
        self._lists = wildcards(["*"] if tools is None else tools).fullmatch

    def holds(self, scope: str) -> bool:
        return bool(self._holds(scope))

    def refusal(self, tool: str, scopes: Iterable[str]) -> str | None:
        """Why this caller may not use the tool, or None if it may."""
        if not self._lists(tool):
            return f"it is not among {self._set_in}tools"
        for scope in scopes:
            if not self._holds(scope):
                return f"it needs the scope {scope!r}, which is not among {self._set_in}scopes"
        return None

    def obtainable(self, tool: str, scopes: Iterable[str]) -> list[str]:
        """The scopes that stand between this caller and the tool, if another token could bring them."""
        return []

    def acts_for(self, named: str | None) -> bool:
        """Whether a request of this caller may name this end user."""
        return not self.from_token or named in (None, self.user)

    def __repr__(self) -> str:
        return f"Caller({self.name!r})"


def wildcards(patterns: Iterable[str]) -> re.Pattern[str]:
    """One expression for names in which `*` is the only special character."""
    return re.compile("|".join(re.escape(p).replace(r"\*", ".*") for p in patterns) or "(?!)")


LOCAL = Caller("local", ["*"])
NOBODY = Caller("nobody", [], [])
