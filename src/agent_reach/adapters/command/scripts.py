"""Knows where the common interpreters take their script, so that a caller never writes one."""

import os
import re

# A program's name; its options that take a value; and the words after those that lead to its script.
_INTERPRETERS = [
    (re.compile(name), re.compile(rf"(?:(?:{valued}) \S* |[-+]\S* )*(?:{script})"))
    for name, valued, script in [
        (r"(a|ba|da|z|k|fi)?sh", r"[-+][a-z]*[oO]", r"(-[a-zA-Z]*c[a-zA-Z]*|--command)([ =](-\S* )*)"),
        (r"python[\d.]*", r"-[WX]", r"-[a-zA-Z]*c( |\S.*)?"),
        (r"node|perl|ruby", r"-[rIM]", r"(-[a-zA-Z\d]*[eE]|--eval|--print)( |\S.*)?"),
        (r"node", r"-r", r"-p "),
        (r"php[\d.]*", r"-d", r"-r( |\S.*)?"),
        (r"pwsh|powershell", r"-\w+", r"(?i:-c|-command) .*"),
        (r"[gm]?awk", r"-[Fv]", r"(?<!-[Fvf] )"),
    ]
]


def is_code(before: list[str], lead: str) -> bool:
    """Whether text after these words, and after `lead` in its own, is the script of `sh -c` or the like."""
    words = [re.sub(r"\s", "_", word) for word in before]
    for place, word in enumerate(words):
        between = "".join(f"{each} " for each in words[place + 1 :])
        for name, to_script in _INTERPRETERS:
            if name.fullmatch(os.path.basename(word)) and to_script.fullmatch(
                between + lead if lead.startswith("-") else between
            ):
                return True
    return False
