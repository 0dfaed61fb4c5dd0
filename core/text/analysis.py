"""Language detection and analyzed texts. Tokens and content words are computed eagerly, all else on first access."""

import re
import unicodedata
from functools import cached_property

from consense.core.errors import ConsenseError
from consense.core.text import english, japanese, numeric_expressions, token_types
from consense.core.text.lexicon import LanguageResources

LANGUAGES = {"en": "English", "ja": "Japanese"}
_JAPANESE_CHARACTER = re.compile("[\u3041-\u30ff\u3400-\u9fff\uff66-\uff9f]")
_LATIN_WORD = re.compile("[A-Za-z]+")
_NAME_CODES = re.compile(f"[{token_types.NAME}{token_types.LOCATION}]+")
_LOCATION_CODE = re.compile(token_types.LOCATION)
_CONTENT_TYPES = frozenset((token_types.WORD, token_types.NAME, token_types.LOCATION, token_types.NUMBER))


class AnalyzedText:
    """Base class of a tokenized text.

    Attributes:
        language: A key of `LANGUAGES`.
        raw: The original text.
        resources: The data that the text is analyzed with.
        tokens: The normalized tokens in order, including punctuation.
        words: The distinct tokens that are content words.
    """

    language: str
    raw: str
    resources: LanguageResources
    tokens: list[str]
    words: set[str]

    @cached_property
    def type_codes(self) -> str:
        """The `token_types` code of each token."""
        raise NotImplementedError

    @cached_property
    def numbers(self) -> frozenset[str]:
        """The numbers, dates and ranges, in the canonical forms of `numeric_expressions`."""
        raise NotImplementedError

    @cached_property
    def names(self) -> frozenset[tuple[str, ...]]:
        """The tokens of each named entity."""
        return frozenset([tuple(self.tokens[match.start() : match.end()]) for match in self._name_matches])

    @cached_property
    def locations(self) -> frozenset[tuple[str, ...]]:
        """The tokens of each location name."""
        matches = _LOCATION_CODE.finditer(self.type_codes)
        return frozenset([(self.tokens[match.start()],) for match in matches])

    @cached_property
    def has_negation(self) -> bool:
        return token_types.NEGATION in self.type_codes

    @cached_property
    def content_tokens(self) -> list[str]:
        """The content words in order, including duplicates."""
        return list(filter(self.words.__contains__, self.tokens))

    @cached_property
    def characters(self) -> str:
        """The text normalized for character-level comparison."""
        return self.raw.strip().lower()

    @cached_property
    def _name_matches(self) -> list[re.Match[str]]:
        return list(_NAME_CODES.finditer(self.type_codes))


def _is_sentence_start(type_codes: str, index: int) -> bool:
    """Return whether token `index` starts a sentence, ignoring quotation marks and brackets before it."""
    preceding = type_codes[max(0, index - 3) : index].rstrip(token_types.PUNCTUATION)
    return preceding[-1:] in ("", token_types.SENTENCE_END)


class EnglishText(AnalyzedText):
    language = "en"

    def __init__(self, raw: str, resources: LanguageResources) -> None:
        self.raw, self.resources = raw, resources
        self._raw_tokens = english.split_tokens(raw)
        self.tokens = list(map(english.normalize_token, self._raw_tokens))
        self.words = set(self.tokens) - english.NON_CONTENT_TOKENS

    @cached_property
    def type_codes(self) -> str:
        return "".join(map(english.classify_token, self._raw_tokens))

    @cached_property
    def numbers(self) -> frozenset[str]:
        return numeric_expressions.extract_expressions(self.type_codes, self._raw_tokens)

    @cached_property
    def locations(self) -> frozenset[tuple[str, ...]]:
        spans = [slice(*match.span()) for match in self._name_matches]
        return frozenset(
            tuple(self.tokens[span])
            for span in spans
            if english.is_location(" ".join(self._raw_tokens[span]), self.resources)
        )

    @cached_property
    def _name_matches(self) -> list[re.Match[str]]:
        type_codes = self.type_codes
        return [
            match
            for match in _NAME_CODES.finditer(type_codes)
            if not _is_sentence_start(type_codes, start := match.start())
            or match.end() > start + 1
            or english.is_known_name(self._raw_tokens[start], self.resources)
        ]


class JapaneseText(AnalyzedText):
    language = "ja"

    def __init__(self, raw: str, resources: LanguageResources) -> None:
        self.raw, self.resources = raw, resources
        self.morphemes, self.tokens, self._type_codes = japanese.tokenize_text(raw, resources)
        self.words = {token for token, code in zip(self.tokens, self._type_codes) if code in _CONTENT_TYPES}

    @cached_property
    def type_codes(self) -> str:
        return self._type_codes

    @cached_property
    def characters(self) -> str:
        """NFKC normalization unifies full-width and half-width forms."""
        return unicodedata.normalize("NFKC", self.raw).strip().lower()

    @cached_property
    def numbers(self) -> frozenset[str]:
        return japanese.extract_expressions(self.morphemes, self.tokens, self._type_codes)


def detect_language(text: str) -> str:
    """Return "ja" if `text` has Japanese characters, and at least as many of them as Latin words; otherwise "en".

    An English sentence that quotes a Japanese name is therefore English.
    """
    if text.isascii() or not _JAPANESE_CHARACTER.search(text):
        return "en"
    return "ja" if len(_JAPANESE_CHARACTER.findall(text)) >= len(_LATIN_WORD.findall(text)) else "en"


def analyze_text(text: str, resources: LanguageResources, language: str | None = None) -> AnalyzedText:
    """Tokenize `text`.

    Args:
        text: The text to analyze.
        resources: The word lists and the Japanese dictionary.
        language: A key of `LANGUAGES`. The default is `detect_language(text)`.

    Raises:
        ConsenseError: `language` is unknown, or it is "ja" and `resources` has no Japanese dictionary.
    """
    language = language or detect_language(text)
    if language not in LANGUAGES:
        raise ConsenseError(f"the language {language!r} is not one of {', '.join(LANGUAGES)}")
    return EnglishText(text, resources) if language == "en" else JapaneseText(text, resources)
