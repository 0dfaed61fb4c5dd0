"""Parses booleans. A boolean's form is `true` or `false`."""

import re

from consense.core.text.abbreviations import parse_table
from consense.core.text.lexicon import strip_accents

BOOLEAN_FORMS = "true", "false"
_FORM_BY_SPELLING = parse_table("""
    true t yes y yeah correct enabled on 1 1.0 ✓ ✔ ✅ ja wahr oui vrai si verdadero sim vero=true,
    false f no n nope incorrect disabled off 0 0.0 ✗ ✘ ❌ nein nee falsch non faux falso nao=false
""")
_EXPLAINED = re.compile(r"(yes|no|true|false)(?:[,.;:]| [-–—]) (?!(?:but|no|yes|true|false)\b)")
"""The start of an answer such as "Yes, it is listed"."""


def parse_boolean(text: str) -> str | None:
    """Return "true" or "false" if `text` is a spelling of that value, and otherwise None."""
    words = strip_accents(text.strip().rstrip(".!")).removeprefix("answer:").lstrip()
    return _FORM_BY_SPELLING.get(match[1] if (match := _EXPLAINED.match(words)) else words)
