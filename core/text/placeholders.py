"""Recognizes the placeholders and refusals that data frames, spreadsheets and language models write for no answer.

The patterns match a filler's lower-case words. Each repetition is bounded or possessive, so matching takes linear time.
"""

import re

_MAX_CHARS = 400
"""Only the start of a longer filler is examined."""
# "Nan", "Nat", "Na" and "N.D." are names, so these are matched with their letter case.
_SYMBOLS = frozenset((
    "nan", "NaN", "NAN", "NaT", "NA", "na", "<NA>", "pd.NA", "np.nan", "\\N", "n.d.", "k.A.", "k. A.", "0000-00-00",
    "0001-01-01", "0001-01-01T00:00:00", "0001-01-01T00:00:00Z", "0000-00-00 00:00:00", "N/D", "n/d", "UNK", "#ERROR!",
    "#VALUE!", "#REF!", "#NAME?", "#DIV/0!", "#NUM!", "[object Object]",
))  # fmt: skip
CANDIDATE_PATTERN = (
    r"(?i)^[^a-z0-9]*$|^000[01]-|^\s*[<\[(#\\]|\b(?:no[nt]?|none|nothing|nil|null|na[nt]?|[nk]\W+[ad]|tb[acd]"
    r"|to be|unk|please|impossible|ai|keine"
    r"|as of my|sorry|missing|empty|insufficient|inconnue?|desconocid[oa]|noanswer|notfound|cannot|dont|t"
    r"|un(?:known|def|spec|stated|ment|answ|able|avail|clear|cert|sure|det|disc|bek)[a-z]*)\b|_|不明|未知|未提及"
)
"""Every placeholder contains a match of this RE2 pattern, which selects the candidates from a whole column."""
_PUNCTUATION = re.compile(r"""[-‐‑‒–—―−_.…?¿,;:/"'`“”‘’()\[\]{}\s\u200b\ufeff]*+""")
_WORD = re.compile(r"[^\W_]+")
_CLAUSE_END = re.compile(r"[,;:(\n]|\s[-–—]\s|(?<=[a-z]{3})\.\s")

_SOURCE_NOUN = (
    "(?:text|document|context|passage|article|source|input|information|data|excerpt|snippet|page|image|sentence"
    "|filing|report|content|paragraph|record)s?"
)
_SOURCE = (
    f"(?:(?:the|this|these|your|any) )?(?:(?:given|provided|supplied|above|available|source|input) ){{0,2}}"
    rf"(?:\d{{4}} )?(?:annual )?{_SOURCE_NOUN}(?: (?:provided|given|above))?"
)
_ADVERB = "(?:(?:explicitly|clearly|directly|specifically|publicly|currently|yet) )?"
_STATED = "(?:mentioned|specified|stated|provided|given|listed|available|disclosed|indicated)"
_FOUND = f"(?:{_STATED}|found|known|reported|identified|determined|recorded|extracted|named)"
_IN_SOURCE = f" (?:in|from|by|within|based on) {_SOURCE}"
_SUBJECT = "(?:information|info|data|answer|value|date|name|mention|response)"
_DETERMINE = "(?:determine|answer|extract|provide|verify|identify|ascertain|infer|confirm)"
_CANNOT = (
    "(?:can ?not|can t|could not|couldn t|(?:am |m |was )?(?:unable|not able) to|wasn t able to"
    "|it is (?:not |im)possible to)"
)
_APOLOGY = "(?:(?:i m |i am )?sorry |i apologi[sz]e |unfortunately |i m afraid )?(?:but )?"

_PHRASE = re.compile(
    rf"""(?:(?:answer|value|result) )?(?:(?:th(?:is|at|e) )?{_SUBJECT} (?:is )?)?(?:
    unknown|none|null|nil|n a|undefined|unspecified|unstated|unmentioned|unanswerable|tb[acd]
    |(?:nan |none |null )+(?:nan|none|null)|noanswer|notfound
    |not (?:applicable|sure|in {_SOURCE})|to be (?:determined|announced|confirmed)|(?:missing|empty) {_SUBJECT}
    |(?:not|none|nothing) {_ADVERB}{_FOUND}(?: or {_FOUND})?
    |(?:no|insufficient|not enough) (?:(?:relevant|such|specific) )?(?:{_SUBJECT}|context)(?: (?:is |was )?{_FOUND})?
    |no (?:\w++ ){{1,3}}{_STATED}|no (?:result|match|record)(?:e?s)?(?: found)?
    |{_SUBJECT} (?:unavailable|missing)|no idea
    |{_APOLOGY}(?:i )?(?:don t know|do not know|dont know|(?:m|am) not (?:sure|certain)|{_CANNOT} (?:say|tell))
    |{_CANNOT} (?:be (?:determined|found|answered|inferred|extracted|verified)|{_DETERMINE})
    |unbekannt|keine angaben?|inconnue?|non (?:précisé|disponible)|desconocid[oa]|no disponible|不明|未知|未提及
    )(?:{_IN_SOURCE}| here| (?:as of|for|in) (?:fy ?)?\d{{4}})?""".replace("\n    ", "")
)
_SENTENCE = re.compile(
    rf"""{_APOLOGY}(?:based on {_SOURCE} )?(?:
    as an ai|as of my (?:last|knowledge)|please provide {_SOURCE}
    |{_SOURCE} (?:does not|doesn t|do not|don t|did not) {_ADVERB}
    (?:mention|say|state|specify|provide|contain|include|give|indicate|name|list|disclose|identify)
    |(?:there (?:is|s|was) )?(?:no|not enough|insufficient) (?:(?:relevant|specific|explicit) )?(?:information|mention)
    |(?:i )?{_CANNOT} (?:{_DETERMINE}|(?:find|locate|help with|assist with|access) (?:\w++ ){{0,8}}
    (?:{_SOURCE_NOUN}|answer|mention|request|that$|this$))
    |i (?:don t|do not) (?:have|know) (?:\w++ ){{0,4}}(?:information|data|access|context|answer)
    |(?:\w++ ){{0,10}}(?:not|no (?:\w++ ){{0,3}}\w++|{_CANNOT} be) {_ADVERB}(?:{_FOUND}|present|included){_IN_SOURCE}
    |(?:\w++ ){{1,8}}(?:(?:is|are|was) not {_ADVERB}(?:mentioned|specified|stated)|{_CANNOT} be determined)$
    )\b""".replace("\n    ", "")
)
_NON_VALUE = re.compile(
    rf"""(?:missing|empty|unclear|uncertain|unsure|unavailable|undetermined|undisclosed|not present)$
    |(?:i m |i am )?sorry (?:but|i)\b|{_APOLOGY}i (?:{_CANNOT}|don t|do not|(?:m|am) not) \w
    |(?:\w++ ){{1,8}}(?:is|are|was) (?:unknown|not {_ADVERB}{_FOUND})$|no (?:\w++ ){{1,3}}{_FOUND}$
    |(?:unknown|none) (?:{_SUBJECT}|person|author|location|place|city|country|company)$""".replace(
        "\n    ", ""
    )
)
_BRACKETED = re.compile(
    r"[<\[(](?:blank|empty|missing|not set|redacted|illegible|nan|unk)[>\])]", re.IGNORECASE
)


def is_placeholder(text: str, *, is_free_text: bool) -> bool:
    """Return whether the filler `text` stands for no answer.

    Unless `is_free_text`, that includes wording that could be a label, a title or a transcript, such as "missing".
    """
    text = text.strip()
    if text in _SYMBOLS or _PUNCTUATION.fullmatch(text) or _BRACKETED.fullmatch(text):
        return True
    words = _join_words(text := text[:_MAX_CHARS])
    if _PHRASE.fullmatch(words) or _SENTENCE.match(words) or (not is_free_text and _NON_VALUE.match(words)):
        return True
    # An explanation may follow a phrase, as in "N/A (privately held)". One word may be a surname: "Null, Ann".
    if not (end := _CLAUSE_END.search(text)):
        return False
    clause = _join_words(text[: end.start()])
    if is_free_text and clause.startswith("i ") and not re.search(rf"\b{_SOURCE_NOUN}\b", words):
        return False
    return (" " in clause or end[0] != ",") and bool(_PHRASE.fullmatch(clause))


def _join_words(text: str) -> str:
    return " ".join(_WORD.findall(text.casefold()))
