"""Tokenizes the three parts of an answer's statement: the entity, the filler, and the cues.

The cues are the words of the slot's template. Each part recurs in many statements, so the parts are analyzed and
cached separately. A part is packed as its distinct tokens, sorted by checksum and tagged with the flags below.
"""

import html
import re
from collections.abc import Set
from functools import lru_cache

from consense.core.methods.adaptive.evidence.tokens import analyze_chunk, compute_checksum, pack_tokens
from consense.core.text.lexicon import LanguageResources
from consense.core.text.normalization import normalize_filler
from consense.core.text.numeric_expressions import RANGE_SEPARATOR, find_unmatched
from consense.core.text.values.dates import DATE_FORM, MONTHS

LITERAL_FLAG = 1
"""The token occurs in the part's text."""
CONTENT_FLAG = 2
"""The token is a content word of the part."""
MENTION_FLAG = 4
"""An occurrence of the token in a passage is a mention of the part."""
_RELATED_WORDS = {"born": "birth", "die": "death killed", "found": "founder", "marri": "marriage"}
"""Maps the stem of a cue to words for the same event that have a different stem."""
_DECIMAL = re.compile(r"-?\d+(?:\.\d+)?")
_AMBIGUOUS_MONTH_AND_DAY = re.compile(r"(\d\d)/(\d\d)")


def _pack_part(
    text: str, resources: LanguageResources, aliases: Set[str] = frozenset(), *, is_name: bool = True
) -> bytes:
    """Pack the tokens of `text`, and the tokens `aliases`, which also count as mentions.

    If `is_name` is true and `text` has no content word, as in "The Who", all its tokens count as content words.
    """
    chunks = [analyze_chunk(chunk, resources) for chunk in html.unescape(text).split()]
    tokens = {token for chunk in chunks for token in chunk.tokens}
    content_words = {word for chunk in chunks for word in chunk.words} or (tokens if is_name else set())
    flags = dict.fromkeys(aliases, MENTION_FLAG)
    for token in tokens:
        content_flags = CONTENT_FLAG | MENTION_FLAG if token in content_words else 0
        flags[token] = flags.get(token, 0) | LITERAL_FLAG | content_flags
    return pack_tokens(sorted((compute_checksum(token), tag) for token, tag in flags.items()))


@lru_cache(maxsize=20_000)
def pack_entity(name: str, resources: LanguageResources) -> bytes:
    """Return the packed tokens of an entity's name."""
    return _pack_part(name, resources)


@lru_cache(maxsize=1000)
def pack_cues(template: str, resources: LanguageResources) -> bytes:
    """Return the packed tokens of `template` without its placeholders, and of their related words."""
    text = template.replace("{entity}", " ").replace("{filler}", " ")
    related = " ".join([_RELATED_WORDS.get(token, "") for token in analyze_chunk(text, resources).tokens])
    return _pack_part(text, resources, analyze_chunk(related, resources).words, is_name=False)


@lru_cache(maxsize=50_000)
def pack_filler(text: str, types: tuple[str, ...], resources: LanguageResources) -> tuple[bytes, str]:
    """Return the packed tokens of a filler, and its canonical form if it is a number or date, or else ""."""
    value = normalize_filler(text, types)
    if _DECIMAL.fullmatch(value):
        value = normalize_filler(value, ("number",))
        return _pack_part(text, resources, {value}), value
    if value and DATE_FORM.fullmatch(value) and "x" not in value:
        month_names = [name for name, month in MONTHS.items() if f"m{month:02}" in value]
        numerals = [field.lstrip("d0") for field in value.split() if field[0] != "m"]
        aliases = set(analyze_chunk(" ".join(month_names + numerals), resources).tokens)
        return _pack_part(text, resources, aliases), value
    return _pack_part(text, resources), ""


def match_value(value: str, passage: str, resources: LanguageResources) -> tuple[float, bool]:
    """Search `passage` for the canonical number or date `value`.

    Returns:
        The coverage, which is 1 for a full match, 0.5 for a partial match and 0 for none; and whether `passage`
        contradicts `value` by containing only other numbers or dates.
    """
    queries = _expand_ambiguous_dates({value})
    references = _expand_ambiguous_dates(analyze_chunk(passage, resources).numbers)
    if len(find_unmatched(queries, references)) == len(queries):
        is_date = DATE_FORM.fullmatch(value) and not value.isdecimal()
        range_starts = (reference.partition(RANGE_SEPARATOR)[0] for reference in references)
        return 0.0, any(not is_date or DATE_FORM.fullmatch(start) for start in range_starts)
    endpoints = [
        set(endpoint.split()) for reference in references for endpoint in reference.split(RANGE_SEPARATOR)
    ]
    is_full_match = any(fields.issuperset(query.split()) for query in queries for fields in endpoints)
    return 1.0 if is_full_match else 0.5, False


def _expand_ambiguous_dates(expressions: Set[str]) -> frozenset[str]:
    """Replace a date such as 3/11/1952 with both March 11 and November 3, so that it contradicts neither."""
    return frozenset(
        _AMBIGUOUS_MONTH_AND_DAY.sub(order, expression) if "/" in expression else expression
        for expression in expressions
        for order in (r"m\1 d\2", r"m\2 d\1")
    )
