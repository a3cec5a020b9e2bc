"""What the words around a call say about it, in English or Chinese."""

import re
from typing import NamedTuple

_NEAR = 300  # characters; it bounds the work for each call

_SYNTAX = re.compile(
    r"""(?mix) ```[\w+-]*+ | </?[^\s<>][^<>\n]{0,80}> | \[/?[A-Z_]{3,20}\] | \b(?:await|return)\b
    | ^[ \t]*+(?: \d{1,3}[.)] | step\ \d{1,3}[.:] | (?:const\ |let\ |var\ )?[\w.]++[ \t]*+=
                | [*]*+(?:action|tool|function)(?:[ _](?:call|name))?[*]*+: )
    | \b(?:assistant|commentary|analysis)?[ ]?to="""
)
_COMMENT = re.compile(r"(?m)(?:^|[ \t])(?:#|//).*\n")
_IN_A_COMMENT = re.compile(r"(?m)(?:^|[ \t])(?:#|//).*\Z").search
_WORD = re.compile(r"[^\W_]").search
_CLAUSE_END = re.compile(
    r"(?i)(?<!e\.g)[.!?;](?:\s|$)|\n|[。！？；，—]|,\s|\b(?:but|so|then)\b|\binstead\b(?! of)"
)
_SENTENCE_END = re.compile(r"(?i)(?<!e\.g)[.!?](?:\s|$)|\n|[。！？]")

_VERB = r"(?:call|run|us|invok|execut|send|try|writ|mak|do|issu|output|emit|perform)(?:e|ing|ning)?"
_REFUSED = re.compile(
    rf"""(?ix)
    (?: \b(?:(?<!why\ )not|never|cannot|avoid|refuse\ to|unable\ to|no\ need\ (?:to|for)
          |instead\ of|rather\ than) | n['’]t )
    (?: [\s*_]++(?:ever|just|yet|actually|simply|going|need|want|have|to|be|able|allowed|safe|safely) )*+
    (?: [\s*_]++{_VERB}\b (?:\W++(?!I\b|we\b|let\b|please\b|just\b)\w++){{0,6}} )? \W*+$
    | ^\W*+(?:wrong|incorrect|bad|invalid)(?:\ \w++)?\W*+$
    | (?: (?:不要|不能|不会|不应该?|不可以?|不需要|不必|不用|无需|无法
             |禁止|请勿|切勿|避免|(?<![分特类识区级])别)
          [再去]?(?:直接)?(?:(?:调用|使用|执行|运行).{{0,12}})?
        | 而不是.{{0,4}} | 错误示例 ) \W*+$"""
).search
_AN_EXAMPLE = re.compile(
    r"(?i)(?:\b(?:for example|for instance|e\.g\.|such as)|例如|比如)(?:\W++(?:you|one) \w++ \w++)?\W*+$"
).search
_NOT_NOW = re.compile(
    r"""(?ix) \b(?:I|we|you)(?:['’]ve|\ have|\ had|\ already|\ just|\ previously)*+
                \ (?:called|ran|used|invoked|executed|tried)\b(?!.*\b(?:now|next|will|let)\b)
    | \b(?:call|request)s?(?:\ I\ \w++)?\ (?:was|were)\W*+$
    | \b(?:shall|should|may)\ I\b | \b(?:want|like)\ me\ to\b | \b(?:result|output|response)\ (?:of|from)\W*+$
    | \b(?:user|page|file|e-?mail|message|document)\ (?:wrote|said|says|contains|mentions)\b[^,]*+$
    | \b(?:if|once|when|after)\ you\ (?:confirm|agree|approve|want|wish|like)\b
    | (?:已经?|刚才?)(?:调用|执行|使用)(?!.*(?:现在|接下来)) | (?:调用|执行)[了过]\W*+$ | 是否需?要"""
).search
_DEFINED = re.compile(r"\b(?:def|class)\s\Z").search
_DISOWNED = re.compile(
    r"""(?ix) [ `*"']*+ (?: (?:should|must|will|would|can|is|was)(?:\ not|n['’]t|\ never)
            \ (?:be\ )?(?:called|run|used|needed|necessary|allowed|right|correct|safe|appropriate|work)
        | (?:would\ be|is|was)\ (?:wrong|incorrect|unsafe|unnecessary|a\ mistake)
        | \s*+(?:wait|oops|sorry|actually|no)\b[^\n]{0,20}?\b(?:wrong|incorrect|a\ mistake)
        | returned | failed | succeeded | 是错 | 不应 | 返回了 )"""
).match
_CONJUNCTION = re.compile(r"(?i)[ ,`'\"]*+(?:or|nor|and|或者?|和)\W*+").fullmatch
says_again = re.compile(r"(?i)\b(?:again|once more|(?:second|third) time)\b(?!,)|再次|再一次").search


class Setting(NamedTuple):
    joined: bool = False  # no words and no fence part it from the call before
    alone: bool = False  # it is not in a sentence
    meant: bool = True  # it is not refused, recounted or offered
    again: bool = False
    wordless: bool = False  # no words come before it, since the call before
    commented: bool = False


def has_words(text: str) -> bool:
    return _WORD(_SYNTAX.sub("", text)) is not None


def setting(before: str, after: str, previous: Setting | None, *, in_code: bool, marked: bool) -> Setting:
    """`before` is the text since the previous call, and `after` a little of what follows."""
    near = before[-_NEAR:]
    commented = in_code and _IN_A_COMMENT(near) is not None
    prose = _SYNTAX.sub("", _COMMENT.sub("\n", near) if in_code else near)
    wordless = len(before) <= _NEAR and not _WORD(prose)
    if previous and wordless and "```" not in near and not (commented or previous.commented):
        parted = "\n\n" in near if previous.alone else _SENTENCE_END.search(prose)
        if previous.meant or in_code or not parted:
            return previous._replace(joined=True, wordless=True)
    same_line = previous is not None and "\n" not in near
    alone = marked or not (_WORD(prose.rpartition("\n")[2]) or (same_line and not wordless))
    # A sentence that has ended says nothing of what follows it. One that ends in a colon does.
    lead = prose.rstrip(" \t\r\n`\"'[(*-")
    sentence, clause = _SENTENCE_END.split(lead)[-1], _CLAUSE_END.split(lead)[-1]
    mentioned = (
        commented
        or _REFUSED(clause)
        or _DEFINED(near)
        or (previous and not previous.meant and _CONJUNCTION(prose))
        or (not marked and (_AN_EXAMPLE(sentence) or _DISOWNED(after)))
        or (not alone and _NOT_NOW(sentence))
    )
    again = says_again(sentence) or says_again(after[:12])
    return Setting(False, alone, not mentioned, bool(again), wordless, commented)
