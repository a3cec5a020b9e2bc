"""Stretches of a text in which a call is not simply to be made."""

import re
from bisect import bisect

_LABEL = re.compile(r"(?im)^[ \t*]{0,10}+(thought|action|final answer)[*]{0,2}:[*\s`\[]*+")
_CALL = re.compile(r"\{|[\w.\\]{1,200}+\(").match
_BRANCH = re.compile(
    r"""(?mx) ^([ \t]{0,40}+) (?:\}\ ?)?
    (?: (?:if|elif|while)[ (](?!__name__) | else\b | for\ ?\( | for\ [\w, ]{1,60}?\ in\ )
    [^\n:{]{0,200}+ [:{] [^\n]*+ (?: \n++ \1[ \t] [^\n]*+ )*+"""
)


class Regions:
    def __init__(self, edges: list[int]) -> None:
        self._edges = edges  # a start, its end, the next start…

    def __contains__(self, position: int) -> bool:
        return bisect(self._edges, position) % 2 == 1


def asides(text: str) -> Regions:
    """ReAct's thoughts that lead up to an action or an answer, and the words of its answer."""
    labels, edges = list(_LABEL.finditer(text)), []
    for label, following in zip(labels, [*labels[1:], None], strict=False):
        if label[1].lower() == "thought" and following:
            edges += [label.start(), following.start()]
        elif label[1].lower() == "final answer":  # which may itself be a call
            end = following.start() if following else len(text)
            if not _CALL(text, label.end()):
                edges += [label.start(), end]
    return Regions(edges)


def branches(text: str) -> Regions:
    """Conditions and loops, with their bodies."""
    return Regions([edge for branch in _BRANCH.finditer(text) for edge in branch.span()])
