"""Japanese tokenizer, based on the Sudachi morphological analyzer. The dictionary is loaded at first use."""

import re
import unicodedata
from functools import cache
from typing import Any

from consense.core.errors import ConsenseError
from consense.core.text import token_types
from consense.core.text.lexicon import LanguageResources
from consense.core.text.normalization import normalize_filler
from consense.core.text.numeric_expressions import RANGE_SEPARATOR

_MISSING_EXTRA_MESSAGE = "Japanese text needs the extra `ja`: in the checkout, pip install '.[ja]'"
_MAX_CHUNK_CHARS = 8000  # Sudachi's input limit is just under 48 KiB.
_NEGATION_WORDS = frozenset(("ない", "無い", "ず", "ぬ", "無し"))
_FUNCTION_WORDS = frozenset(("為る", "居る", "有る", "成る", "こと", "事", "物", "御座る"))
_CONTENT_PARTS_OF_SPEECH = ("名詞", "動詞", "形容詞", "形状詞", "副詞")
_TYPE_BY_TOKEN = {
    **dict.fromkeys(_FUNCTION_WORDS, token_types.FUNCTION),
    **dict.fromkeys(_NEGATION_WORDS, token_types.NEGATION),
    **dict.fromkeys("。!?", token_types.SENTENCE_END),
}
# The dictionary lists each of these as one word instead of a numeral and a counter.
_NUMBER_BY_WORD = {"一人": "1", "二人": "2", "1人": "1", "2人": "2"}
_VALUE = r"""(?:\d{4}[-/]\d\d?[-/]\d\d? | \d\d?/\d\d?(?!\d)
    | (?:\d{1,4}年)?\d\d?月(?:\d\d?日)? | \d{1,40}(?:\.\d{1,40})?)"""
_EXPRESSION = re.compile(rf"({_VALUE})(?:[^\W\d]?(?:[-~〜]|から)({_VALUE}))?", re.VERBOSE)
_DATE = re.compile(r"(?:(\d+)[-/年])??(\d+)[-/月](?:(\d+)日?)?")


@cache
def _get_tokenizer(resources: LanguageResources) -> tuple[Any, list[str]]:
    """Return the Sudachi tokenizer, and the token type code for each part-of-speech id."""
    if resources.load_japanese_dictionary is None:
        raise ConsenseError(_MISSING_EXTRA_MESSAGE)
    try:
        from sudachipy import SplitMode

        dictionary = resources.load_japanese_dictionary()
    except ImportError:
        raise ConsenseError(_MISSING_EXTRA_MESSAGE) from None
    type_by_id: list[str] = []
    while part_of_speech := dictionary.pos_of(len(type_by_id)):
        type_by_id.append(_classify_part_of_speech(part_of_speech))
    return dictionary.tokenizer(SplitMode.A), type_by_id


def _classify_part_of_speech(levels: tuple[str, ...]) -> str:
    if levels[1] == "固有名詞":
        return token_types.LOCATION if levels[2] == "地名" else token_types.NAME
    if levels[1] == "数詞":
        return token_types.NUMBER
    if levels[0] in _CONTENT_PARTS_OF_SPEECH or (
        levels[:2] == ("接尾辞", "名詞的") and levels[2] != "助数詞"
    ):
        return token_types.WORD
    return token_types.PUNCTUATION if levels[0] in ("補助記号", "空白") else token_types.FUNCTION


def tokenize_text(text: str, resources: LanguageResources) -> tuple[list[Any], list[str], str]:
    """Return the morphemes of `text`, their normalized forms, and their `token_types` codes.

    Raises:
        ConsenseError: `resources` has no Japanese dictionary.
    """
    tokenizer, type_by_id = _get_tokenizer(resources)
    text = unicodedata.normalize("NFKC", text)
    morphemes = [
        morpheme
        for start in range(0, len(text), _MAX_CHUNK_CHARS)
        for morpheme in tokenizer.tokenize(text[start : start + _MAX_CHUNK_CHARS])
    ]
    tokens = [morpheme.normalized_form().lower() for morpheme in morphemes]
    type_codes = [
        _TYPE_BY_TOKEN.get(token) or type_by_id[morpheme.part_of_speech_id()]
        for token, morpheme in zip(tokens, morphemes)
    ]
    return morphemes, tokens, "".join(type_codes)


def extract_expressions(morphemes: list[Any], tokens: list[str], type_codes: str) -> frozenset[str]:
    """Return the numeric expressions in the result of `tokenize_text`, in the forms of `numeric_expressions`.

    Sudachi has already normalized kanji numerals to digits.
    """
    if token_types.NUMBER not in type_codes and _NUMBER_BY_WORD.keys().isdisjoint(tokens):
        return frozenset()
    text = "".join(
        token if type_code == token_types.NUMBER else _NUMBER_BY_WORD.get(token) or morpheme.surface()
        for morpheme, token, type_code in zip(morphemes, tokens, type_codes)
    )
    return frozenset(
        RANGE_SEPARATOR.join(_normalize_value(endpoint) for endpoint in endpoints if endpoint)
        for endpoints in _EXPRESSION.findall(text)
    )


def _normalize_value(text: str) -> str:
    if date := _DATE.fullmatch(text):
        fields = zip(("{}", "m{:02}", "d{:02}"), date.groups())
        return " ".join(template.format(int(field)) for template, field in fields if field)
    return normalize_filler(text, ("number",))
