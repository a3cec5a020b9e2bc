"""What a mistyped name probably meant."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from unicodedata import normalize

_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])")
_ENOUGH = 55


@lru_cache(2**15)
def words_of(name: str) -> str:
    return _WORD_BREAK.sub(" ", name).lower()


def ranked(name: str, known: Iterable[str]) -> Iterator[str]:
    """The known names that resemble `name`, best first."""
    from rapidfuzz import fuzz, process

    wanted, names = words_of.__wrapped__(name[:200]), list(known)
    words = [words_of(candidate[:200]) for candidate in names]
    # Spelling catches typos; shared words catch a dropped prefix or another word order.
    by_spelling = process.extract(wanted, words, scorer=fuzz.ratio, limit=None, score_cutoff=_ENOUGH)
    by_words = process.extract(
        wanted, words, scorer=fuzz.token_set_ratio, limit=None, score_cutoff=_ENOUGH / 0.9
    )
    scores = {index: score for _, score, index in by_spelling}
    scores |= {index: max(0.9 * score, scores.get(index, 0)) for _, score, index in by_words}
    order = sorted(
        (-score, -fuzz.ratio(wanted, words[index]), names[index]) for index, score in scores.items()
    )
    return (candidate for _, _, candidate in order)


def nearest(name: str, known: Iterable[str], limit: int = 3) -> list[str]:
    return list(islice(ranked(name, known), limit))


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message: the nearest name, else a few of the choices."""
    choices = list(known)
    plain = normalize("NFKC", name[:200])
    if twin := next((c for c in choices if c != name and normalize("NFKC", c) == plain), None):
        return f" It looks like {twin!r}, but has other characters: {name!a}, not {twin!a}."
    if match := nearest(name, choices, 1):
        return f" Did you mean {match[0]!r}?"
    if not choices:
        return ""
    return f" The choices are {', '.join(choices[:30])}{', …' if len(choices) > 30 else ''}."
