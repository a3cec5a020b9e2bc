"""What a mistyped name probably meant."""

import re
from collections.abc import Iterable

_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])")


def _words(name: str) -> str:
    return _WORD_BREAK.sub(" ", name[:200]).lower()


def nearest(name: str, known: Iterable[str], limit: int = 3) -> list[str]:
    """The known names that resemble `name`, best first."""
    from rapidfuzz import fuzz

    wanted = _words(name)
    scored = []
    for candidate in known:
        words = _words(candidate)
        # Spelling catches typos; shared words catch a dropped prefix or another word order.
        spelling = fuzz.ratio(wanted, words)
        score = max(spelling, 0.9 * fuzz.token_set_ratio(wanted, words))
        if score >= 55:
            scored.append((-score, -spelling, candidate))
    return [candidate for _, _, candidate in sorted(scored)[:limit]]


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message: the nearest name, else a few of the choices."""
    choices = list(known)
    if match := nearest(name, choices, 1):
        return f" Did you mean {match[0]!r}?"
    if not choices:
        return ""
    return f" The choices are {', '.join(choices[:30])}{', …' if len(choices) > 30 else ''}."
