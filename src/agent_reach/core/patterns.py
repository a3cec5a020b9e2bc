"""Regular expressions that may backtrack, held to a budget of processor time."""

import re
import threading
from functools import lru_cache
from math import prod
from time import thread_time
from typing import Any

_BUDGET_S = 0.1
# What a match may spend for free, so that many honest ones never run out.
_FREE_S = 3e-6
_FREE_S_PER_CHARACTER = 1e-8
_MAX_LENGTH = 10_000
_MAX_REPEATS = 10_000

_TOKEN = re.compile(r"\\k<|\\u\{\w+\}|\\.|\[\^\]|\[(?:\\.|[^\]\\])*+\]|[$.]", re.DOTALL)
# Where ECMA-262 and I-Regexp differ from Python.
_ASCII = {r"\d": "0-9", r"\w": "0-9A-Za-z_"}
_SPELLINGS = {"$": r"\Z", ".": r"[^\r\n]", "[^]": r"[\s\S]", r"\k<": r"\g<"}
_SPELLINGS |= {name: f"[{members}]" for name, members in _ASCII.items()}
_SPELLINGS |= {name.upper(): f"[^{members}]" for name, members in _ASCII.items()}


class TooCostly(Exception):
    def __str__(self) -> str:
        return "a pattern takes too long to match"


class _Budget(threading.local):
    left_s = _BUDGET_S

    def renew(self) -> None:
        """Call it before each job, such as one validation. All of the job's matches share the budget."""
        self.left_s = _BUDGET_S

    @property
    def spent(self) -> bool:
        return self.left_s <= 0


budget = _Budget()


def search(pattern: str, text: str, *, whole: bool = False) -> bool:
    """Raises `TooCostly`, or `ValueError` if it is not a pattern."""
    if budget.spent or len(pattern) > _MAX_LENGTH:
        raise TooCostly
    started = thread_time()
    expression = compiled(pattern)
    budget.left_s += _FREE_S + len(text) * _FREE_S_PER_CHARACTER
    try:
        found = (expression.fullmatch if whole else expression.search)(text, timeout=budget.left_s)
    except (TimeoutError, MemoryError):
        budget.left_s = 0
        raise TooCostly from None
    budget.left_s -= thread_time() - started
    return found is not None


@lru_cache(64)
def compiled(pattern: str) -> Any:
    import regex  # unlike `re`, it can be given a timeout

    # It writes counted repeats out in full, so nested ones can take gigabytes to compile.
    groups, singles = (re.findall(rf"{before}\{{(\d+)", pattern) for before in (r"\)", r"(?<!\))(?<!\\u)"))
    if prod(max(int(count), 1) for count in groups) * max(sum(map(int, singles)), 1) > _MAX_REPEATS:
        raise TooCostly
    try:
        return regex.compile(_TOKEN.sub(_respelt, pattern), cache_pattern=False)
    except (regex.error, RecursionError) as error:
        raise ValueError(str(error)) from None


def _respelt(match: re.Match[str]) -> str:
    token = match[0]
    if token.startswith(r"\u{"):
        return f"\\U{token[3:-1]:0>8}"
    if token not in _SPELLINGS and token.startswith("["):
        return re.sub(r"\\.", lambda escape: _ASCII.get(escape[0], escape[0]), token)
    return _SPELLINGS.get(token, token)
