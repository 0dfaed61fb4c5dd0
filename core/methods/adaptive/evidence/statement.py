"""Tokenizes the three parts of an answer's statement: the entity, the filler, and the cues.

The cues are the words of the slot's template. Each part recurs in many statements, so the parts are analyzed and
cached separately. A part is packed as its distinct tokens, sorted by checksum and tagged with the flags below.
"""

import html
import re
from collections.abc import Set
from functools import lru_cache

from consense.core.methods.adaptive.evidence.tokens import analyze_chunk, compute_checksum, pack_tokens
from consense.core.text import english
from consense.core.text.abbreviations import TITLES
from consense.core.text.lexicon import LanguageResources, fold_text
from consense.core.text.name_variants import compute_initials

LITERAL_FLAG = 1
"""The token occurs in the part's text."""
CONTENT_FLAG = 2
"""The token is a content word of the part."""
MENTION_FLAG = 4
"""An occurrence of the token in a passage is a mention of the part."""
_RELATED_WORDS = {
    "born": "birth", "die": "death killed", "found": "founder", "marri": "marriage",
    "base": "headquartered", "headquart": "based", "employe": "employs", "employ": "works employee",
}  # fmt: skip
"""Maps the stem of a cue to words for the same relation that have a different stem."""
_PROPER_NAME = re.compile(r"[^\d_:/]+")


@lru_cache(maxsize=100_000)
def _list_tokens(chunk: str, resources: LanguageResources) -> tuple[list[str], set[str]]:
    """Return the tokens and the content words of `chunk`."""
    text = analyze_chunk(chunk, resources)
    return text.tokens, text.words


def _list_words(text: str, resources: LanguageResources) -> set[str]:
    return {word for chunk in text.split() for word in _list_tokens(chunk, resources)[1]}


def _pack_part(
    text: str, resources: LanguageResources, aliases: Set[str] = frozenset(), *, is_name: bool = True
) -> bytes:
    """Pack the tokens of `text`, and the tokens `aliases`, which also count as mentions.

    If `is_name` is true and `text` has no content word, as in "The Who", all its tokens count as content words.
    """
    text = html.unescape(text)
    tokens = {token for chunk in text.split() for token in _list_tokens(chunk, resources)[0]}
    content_words = _list_words(text, resources) or (tokens if is_name else set())
    flags = dict.fromkeys(aliases, MENTION_FLAG)
    for token in tokens:
        content_flags = CONTENT_FLAG | MENTION_FLAG if token in content_words else 0
        flags[token] = flags.get(token, 0) | LITERAL_FLAG | content_flags
    return pack_tokens(sorted((compute_checksum(token), tag, 0) for token, tag in flags.items()))


@lru_cache(maxsize=20_000)
def pack_entity(name: str, resources: LanguageResources) -> bytes:
    """Return the packed tokens of an entity's name."""
    return _pack_part(name, resources)


def can_identify_entity(name: str, passage: str, resources: LanguageResources) -> bool:
    """Return whether a `passage` without the words of the entity's `name` cannot be using another spelling of it.

    That is false for an id, an acronym and a place, and if `passage` has the name's initials or start.
    """
    if not (_PROPER_NAME.fullmatch(name) and name[0].isupper()) or name.isupper():
        return False
    words, passage_words = fold_text(name).split(), fold_text(passage).split()
    acronyms = {compute_initials(words), compute_initials(words[:-1])}
    return not (
        english.is_location(name, resources)
        or any(len(word) > 1 and word in acronyms for word in passage_words)
        or "".join(words)[:4] in "".join(passage_words)
    )


@lru_cache(maxsize=1000)
def pack_cues(template: str, resources: LanguageResources) -> bytes:
    """Return the packed tokens of `template` without its placeholders, and of their related words and titles."""
    text = template.replace("{entity}", " ").replace("{filler}", " ")
    related = [_RELATED_WORDS.get(token, "") for token in analyze_chunk(text, resources).tokens]
    padded = f" {fold_text(text)} "
    for short, title in TITLES.items():
        if f" {short} " in padded or f" {title.removesuffix(' officer')} " in padded:
            related += short, title
    return _pack_part(text, resources, _list_words(" ".join(related), resources), is_name=False)


@lru_cache(maxsize=50_000)
def pack_filler(text: str, spelling: str, resources: LanguageResources) -> bytes:
    """Return the packed tokens of the filler `text`, and of the `spelling` that a passage has for it."""
    return _pack_part(text, resources, _list_words(spelling, resources))
