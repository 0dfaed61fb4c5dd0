"""Finds the legal forms, such as "inc" and "gmbh", among the normalized words of an organization's name."""

from cleanco.termdata import terms_by_type

from consense.core.text.abbreviations import parse_table
from consense.core.text.lexicon import fold_text, strip_accents

_MAX_TERM_WORDS = 5
# In front of a name, most other terms are part of it, as in "AB InBev" and "KB Home".
_LEADING_TERMS = frozenset((
    "llc", "llp", "ltd", "gmbh", "sarl", "jsc", "ojsc", "cjsc", "pjsc", "ooo", "oao", "zao", "pao", "tov", "uab", "oy",
    "pt", "ооо", "оао", "зао", "пао",
))  # fmt: skip
# cleanco's other short terms are as often words, initials or regions.
_SHORT_TERMS = frozenset(("ab", "ag", "as", "bv", "co", "ev", "kg", "kk", "lp", "nv", "sa", "se", "sl"))
_COMMON_WORDS = frozenset(("private", "unlimited", "ans", "dat", "fie", "fop", "sal", "ses", "teo", "vat"))
_SYNONYMS = parse_table("""
    incorporated=inc, corporation=corp, company andco andcompany=co, limited=ltd, limitedliabilitycompany=llc,
    publiclimitedcompany=plc, aktiengesellschaft=ag, pvt=pvt, pty=pty
""")
_CLEANCO_TERMS = {
    strip_accents(fold_text(term.replace("&", "and"))).replace(" ", "")
    for terms in terms_by_type.values()
    for term in terms
}
_FORM_BY_TERM = {
    term: term
    for term in {term for term in _CLEANCO_TERMS if len(term) > 2} - _COMMON_WORDS
    | _SHORT_TERMS
    | _LEADING_TERMS
} | _SYNONYMS
"""The keys have no spaces, so that "L. L. C." matches too."""


def split_legal_forms(words: list[str]) -> tuple[list[str], set[str]]:
    """Return `words` without the legal forms at their start and end, and the abbreviations of those forms."""
    start, end, legal_forms = 0, len(words), set()
    while count := _count_term_words(words[max(end - _MAX_TERM_WORDS, 1) : end]):
        legal_forms.add(_FORM_BY_TERM["".join(words[end - count : end])])
        end -= count
    if end > 1 and words[0] in _LEADING_TERMS:
        start = 1
    return words[start:end], legal_forms.union(words[:start])


def _count_term_words(words: list[str]) -> int:
    """Return the length of the longest legal term at the end of `words`, or 0."""
    return next((count for count in range(len(words), 0, -1) if "".join(words[-count:]) in _FORM_BY_TERM), 0)


def move_legal_form_last(words: list[str]) -> list[str]:
    """Return `words` with a first word that may be a legal form moved to the end: "AB Volvo" is "Volvo AB"."""
    return words[1:] + words[:1] if words and words[0] in _FORM_BY_TERM else words
