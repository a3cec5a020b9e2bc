"""Text as the terms that are matched: English stems, and pairs of Chinese characters."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

import Stemmer

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"  # Chinese, Japanese, Korean
_RUNS = re.compile(rf"([{_UNSPACED}]+)|(\d+|[^\W\d_{_UNSPACED}]+)")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-rt-z]|[A-Z]s[a-z])")  # "URLs" has none

_FILLER = frozenset(
    """a able about again also am an and any are as at be because been being between both but by can could d
    did do does doing don during each few for from further give had has have having he hello help her here
    hers hey hi him his how i if into is it its just kindly know let like ll looking m me more most myself
    need nor now of once only or other our ours own please re really s same she should so some such t tell
    than thank thanks that the their them then there these they this those through to too trying until ve
    very want was we were what when where which while who whom why will with wondering would you your
    yours""".split()  # noqa: SIM905
)
# They say little, but are all that tells `turn_on` from `turn_off`.
_PARTICLES = frozenset("above after all before below down in my no not off on out over under up".split())  # noqa: SIM905
_WEAK = 0.3
_PREFIX = 5


def terms(text: str) -> Iterator[str]:
    for unspaced, word in _RUNS.findall(unicodedata.normalize("NFKC", text)):
        if word:
            yield from _word_terms(word[:64])
        else:
            yield from unspaced
            yield from map(str.__add__, unspaced, unspaced[1:])


def strength(term: str) -> float:
    """How much a match of this term counts."""
    return _WEAK if len(term) == 1 or term[-1] == "*" or term.isdigit() or term in _PARTICLES else 1


def spaced(name: str) -> str:
    """`shop.getOrder` as words."""
    return re.sub(r"[\W_]+", " ", _HUMP.sub(" ", name)).strip()


@lru_cache(16_384)
def _word_terms(word: str) -> tuple[str, ...]:
    parts = _HUMP.sub(" ", word).casefold().split()
    found = [part for part in parts if part not in _FILLER]
    # A prefix joins what the stemmer keeps apart, such as "analyse" and "analytics".
    prefixes = [f"{part[:_PREFIX]}*" for part in found if len(part) >= _PREFIX and not part.isdigit()]
    if len(parts) > 1:
        found.append(word.casefold())  # "GitHub" is also written "github"
    return (*Stemmer.Stemmer("english", 0).stemWords(found), *prefixes)
