"""English tokenizer. One regular expression splits the text, and the results for each raw token are cached."""

import re
from functools import lru_cache

from Stemmer import Stemmer

from consense.core.text import token_types
from consense.core.text.lexicon import LanguageResources, fold_text
from consense.core.text.normalization import normalize_filler
from consense.core.text.values.dates import is_month_name
from consense.core.text.values.numerals import NUMERALS

_CACHE_SIZE = 100_000
_TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
_ABBREVIATIONS = (
    "Mrs?|Ms|Dr|St|Mt|Jr|Sr|Prof|Gen|Gov|Sen|Rep|Rev|Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec|vs"
)
_TOKEN = re.compile(
    rf"""\s*+(
      [A-Za-z][a-z]{{0,40}}+(?![-.'’\w\u0300-\u036f])       # the most frequent case comes first
    | (?:[A-Z]\.){{1,9}}+ | (?:{_ABBREVIATIONS})\.          # periods that do not end a sentence
    | (?i:(?:{_TENS})-(?:one|two|three|four|five|six|seven|eight|nine))\b
    | \d{{4}}-\d\d-\d\d(?!\d)
    | (?:(?<!\S)[-−])?\d{{1,40}}+(?:[.,/:]\d{{1,40}}+){{0,9}}+(?:(?:st|nd|rd|th|s)\b)?
    | \w[\w\u0300-\u036f]{{0,60}}+(?:['’][^\W\d]{{1,40}}+)?
    | .)""",
    re.VERBOSE,
)

# Closed word classes only: common stop-word lists also contain content words such as "found", "bill" and "first".
_FUNCTION_WORD_LIST = """a an the this that these those some any each every all both either such other another
    i me my we our you your he him his she her hers it its they them their itself himself herself themselves
    who whom whose which what when where why how there here
    am is are was were be been being has have had having do does did will would shall should can could might must
    of to in on at by for from with into onto as about than over under between through during within upon
    and or but if so because while although though however then also too very just"""
_NEGATION_WORD_LIST = "not no never none nobody nothing nowhere neither nor without cannot"
_FUNCTION_WORDS = frozenset(_FUNCTION_WORD_LIST.split())
_NEGATION_WORDS = frozenset(_NEGATION_WORD_LIST.split())
_TYPE_BY_TOKEN = {
    "of": token_types.OF, "to": token_types.TO, ",": token_types.COMMA,
    **dict.fromkeys(".!?", token_types.SENTENCE_END),
    **dict.fromkeys("-–~", token_types.DASH),
    **dict.fromkeys(("hundred", "thousand", "million", "billion"), token_types.SCALE),
}  # fmt: skip
_CLITIC = re.compile(r"['’](?:s|re|ve|ll|d|m)$")
_NUMERAL = re.compile(r"([-−]?\d[-\d.,/:]*)(?:st|nd|rd|th|s)?")
_stem_word = Stemmer("english", 0).stemWord

NON_CONTENT_TOKENS = _FUNCTION_WORDS | _NEGATION_WORDS | {*"!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~‘’“”–—…«»°£€¥·"}


def split_tokens(text: str) -> list[str]:
    """Return the raw tokens of `text`, including punctuation."""
    # Without `rstrip`, the pattern would be retried at each character of trailing whitespace, in quadratic time.
    return _TOKEN.findall(text.rstrip())


@lru_cache(maxsize=_CACHE_SIZE)
def normalize_token(raw_token: str) -> str:
    """Return the stem of `raw_token` without case or accents. Numbers become digits, and "…n't" becomes "not"."""
    lower = _CLITIC.sub("", raw_token.lower())
    if lower in NON_CONTENT_TOKENS:
        return lower
    if lower.endswith(("n't", "n’t")):
        return "not"
    if numeral := _NUMERAL.fullmatch(lower):
        return numeral[1] if numeral[1].count("-") > 1 else normalize_filler(numeral[1], ("number",))
    may_be_number = lower in NUMERALS or not (lower.isascii() and lower.isalpha())
    if may_be_number and (number := normalize_filler(lower, ("number",))).isdecimal():
        return number
    word = fold_text(lower) or lower
    stem: str = _stem_word(word)
    return word if stem in NON_CONTENT_TOKENS else stem


@lru_cache(maxsize=_CACHE_SIZE)
def classify_token(raw_token: str) -> str:
    """Return the `token_types` code of `raw_token`."""
    token = normalize_token(raw_token)
    if token in _TYPE_BY_TOKEN:
        return _TYPE_BY_TOKEN[token]
    if token in _NEGATION_WORDS:
        return token_types.NEGATION
    if token[:1].isdecimal() or (token[1:2].isdecimal() and token[0] == "-"):
        return _classify_number(token)
    if token in _FUNCTION_WORDS:
        return token_types.FUNCTION
    # "CO2" and the "C" of "°C" are capitalized but are not names.
    if not raw_token[:1].isupper() or raw_token[-1].isdecimal() or len(raw_token) == 1:
        return token_types.WORD if raw_token[:1].isalnum() else token_types.PUNCTUATION
    return token_types.MONTH if is_month_name(raw_token) else token_types.NAME


def _classify_number(token: str) -> str:
    if token.isdecimal():
        if len(token) == 4:
            return token_types.YEAR
        return token_types.DAY if 0 < int(token) < 32 else token_types.NUMBER
    is_date = "/" in token or token.count("-") == 2 or token.count(".") == 2
    return token_types.DATE if is_date else token_types.NUMBER


@lru_cache(maxsize=_CACHE_SIZE)
def is_location(name: str, resources: LanguageResources) -> bool:
    """Return whether `name` is in the standard list of countries, states or cities."""
    folded = fold_text(_CLITIC.sub("", name))
    word_lists = map(resources.load_word_list, ("country", "state", "city"))
    return any(folded in entries or f"{folded} city" in entries for entries in word_lists)


@lru_cache(maxsize=_CACHE_SIZE)
def is_known_name(raw_token: str, resources: LanguageResources) -> bool:
    """Return whether the first word of a sentence, whose initial capital is uninformative, is a name."""
    folded = fold_text(_CLITIC.sub("", raw_token))
    word_lists = map(resources.load_word_list, ("given_name", "surname", "demonym"))
    is_listed = any(folded in entries for entries in word_lists)
    return is_listed or is_location(raw_token, resources) or not raw_token[1:].islower()


def has_sentence_end(text: str) -> bool:
    """Return whether the last token of `text` is ".", "!" or "?". The period of an abbreviation does not count."""
    return classify_token(split_tokens(text.rsplit(None, 1)[-1])[-1]) == token_types.SENTENCE_END
