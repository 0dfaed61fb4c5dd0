"""Parses booleans. A boolean's form is `true` or `false`."""

from consense.core.text.abbreviations import parse_table
from consense.core.text.lexicon import strip_accents

BOOLEAN_FORMS = "true", "false"
_FORM_BY_SPELLING = parse_table("""
    true t yes y on 1 1.0 ✓ ✔ ✅ ja wahr oui vrai si verdadero sim vero=true,
    false f no n off 0 0.0 ✗ ✘ ❌ nein nee falsch non faux falso nao=false
""")


def parse_boolean(text: str) -> str | None:
    """Return "true" or "false" if `text` is a spelling of that value, and otherwise None."""
    return _FORM_BY_SPELLING.get(strip_accents(text.strip().rstrip(".!")))
