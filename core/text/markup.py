"""Removes the Markdown, LaTeX, HTML and quotes around a value. Every regular expression runs in linear time."""

import re

_MAX_NESTING_DEPTH = 8
# The soft hyphen, zero-width characters, bidirectional controls, variation selectors and the byte order mark.
_INVISIBLE_RANGES = "\xad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff"
_INVISIBLE = re.compile(f"[{_INVISIBLE_RANGES}]")
_MARKUP_CHARACTER = re.compile(rf"""[{_INVISIBLE_RANGES}`$\\*_\[<{{•^@]""")
_CLOSING_CHARACTERS = frozenset(".。\"'”“’»」")
_LINK = re.compile(r"\[([^\[\]]++)\]\(((?:https?://|www\.|mailto:|[/#])(?:[^\s()]|\([^\s()]*+\))*+)[^()]*+\)")
# Each has one group that matches: the content.
_ENCLOSURES = re.compile(
    r"""```(?:\w*+\n)?([^`]++)``` | \$\$((?:\\.|[^$\\])++)\$\$ | \$((?:\\.|[^$\\])++)\$
    | \\\(((?:(?!\\\)).)++)\\\) | \\\[((?:(?!\\\]).)++)\\\]
    | \*([^*]++)\* | __([^_]++)__ | _([^_]++)_ | \[\[([^\[\]|]++)\]\] | <(https?://[^<>]++)> | •(.+)
    | "([^"]++)"(?:\^\^\S++|@[a-z]{2})? | '((?:[^']|'\b)++)' | [“„]([^“”„]++)[”“] | ‘((?:[^‘’]|’\b)++)’
    | «([^«»]++)» | 「([^「」]++)」
    | (.*[^.\s])[.。]""",
    re.VERBOSE | re.DOTALL,
)
_INLINE_REPLACEMENTS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<!\w)(\*\*|`)([^*`]++)\1(?!\w)|(?<!\w)\*\*(\*[^*]++\*)\*\*", r"\2\3"),
        # Not <sup> or <del>, which change the value.
        (r"(?i)<(a|answer|b|code|div|em|i|li|mark|p|span|strong|td|u)(?: [^<>]*+)?>([^<]*+)</\1>", r"\2"),
        (r"(?: (?=\\\w++\{ ))?\\(?:text(?:bf|it|rm|tt)?|math(?:bf|it|rm)|boxed|[fm]box)\{([^{}]*+)\}", r"\1"),
        (r"(?<=\d)\\[dt]?frac\{(\d++)\}\{(\d++)\}", r" \1/\2"),
        (r"\\[dt]?frac\{(\d++)\}\{(\d++)\}", r"\1/\2"),
        (r"\\([$%&#_])|\{([,.])\}|(?<=[\d,])\\!", r"\1\2"),
        (r"(?<=\d)\\[,; ]", " "),
        (r"(?<=\S) \[\d\d?\]$", ""),  # A citation.
    )
]


def strip_markup(text: str, *, use_link_target: bool = False) -> str:
    """Return `text` without markup, invisible characters, surrounding white space or a final period.

    A Markdown link is replaced by its label, or by its URL if `use_link_target` is true. A text that consists only
    of markup is kept.
    """
    text = text.strip()
    depth = 0
    while (text[-1:] in _CLOSING_CHARACTERS or _MARKUP_CHARACTER.search(text)) and depth < _MAX_NESTING_DEPTH:
        content = _strip_outer_markup(text, use_link_target).strip()
        if content in ("", text):
            break
        text, depth = content, depth + 1
    return text


def _strip_outer_markup(text: str, use_link_target: bool) -> str:
    text = _INVISIBLE.sub("", text).strip()
    if match := _ENCLOSURES.fullmatch(text):
        return match[match.lastindex or 0]
    text = _LINK.sub(r"\2" if use_link_target else r"\1", text)
    for pattern, replacement in _INLINE_REPLACEMENTS:
        text = pattern.sub(replacement, text)
    return text
