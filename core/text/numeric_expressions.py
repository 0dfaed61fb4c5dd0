"""Extraction and matching of numbers, dates and ranges in canonical form.

A number has the form `2500`. A date has the form `2006 m07 d28`, without its unknown fields. A range is two
such endpoints joined by `..`.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations

from consense.core.text.normalization import normalize_filler

RANGE_SEPARATOR = ".."
# These two patterns match strings of `token_types` codes.
_VALUE = r"(?:D|md(?:,?y)?|do?m(?:,?y)?|m(?:[,o]?y)?|[ndy]s{0,2})"
_EXPRESSION = re.compile(rf"(?=[Dmndy])({_VALUE})(?:[-t]({_VALUE}))?")
_ORDINAL_SUFFIX = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b")
_MONTH_AND_DAY = re.compile(r"(1[0-2]|0?[1-9])/(3[01]|[12]\d|0?[1-9])")


def extract_expressions(type_codes: str, raw_tokens: Sequence[str]) -> frozenset[str]:
    """Return the canonical numeric expressions of an English text.

    Args:
        type_codes: The `token_types` code of each token.
        raw_tokens: The tokens before normalization.
    """
    expressions = []
    for match in _EXPRESSION.finditer(type_codes):
        expression = _normalize_value(match[1], " ".join(raw_tokens[match.start() : match.end(1)]))
        if match[2]:
            range_end = " ".join(raw_tokens[match.start(2) : match.end()])
            expression += RANGE_SEPARATOR + _normalize_value(match[2], range_end)
        expressions.append(expression)
    return frozenset(expressions)


@lru_cache(maxsize=20_000)
def _normalize_value(type_codes: str, text: str) -> str:
    if match := _MONTH_AND_DAY.fullmatch(text):
        return f"m{int(match[1]):02} d{int(match[2]):02}"
    if type_codes == "m":  # `normalize_filler` does not parse a month alone, so add a placeholder year.
        return normalize_filler(f"{text} 2000", ("date",)).removeprefix("2000 ")
    if "m" in type_codes or type_codes == "D":
        return normalize_filler(text, ("date",))
    return normalize_filler(_ORDINAL_SUFFIX.sub("", text), ("number",))


@lru_cache(maxsize=20_000)
def _split_endpoints(expression: str) -> tuple[frozenset[str], ...]:
    """Return the set of fields of each endpoint. An expression that is not a range has one endpoint."""
    return tuple(frozenset(endpoint.split()) for endpoint in expression.split(RANGE_SEPARATOR))


@lru_cache(maxsize=20_000)
def _list_field_subsets(expression: str) -> frozenset[frozenset[str]]:
    """Return every non-empty subset of each endpoint's fields. An endpoint has only a few fields."""
    return frozenset(
        frozenset(subset)
        for fields in _split_endpoints(expression)
        for size in range(1, len(fields) + 1)
        for subset in combinations(fields, size)
    )


def find_unmatched(queries: frozenset[str], references: frozenset[str]) -> list[str]:
    """Return the expressions in `queries` that partially match no expression in `references`, in linear time.

    Two expressions partially match if the fields of an endpoint of one are a subset of the fields of an endpoint
    of the other. Examples are a year and a full date in that year, or a range and one of its endpoints.
    """
    if not (remaining := queries - references):
        return []
    endpoints = {fields for reference in references for fields in _split_endpoints(reference)}
    subsets = {fields for reference in references for fields in _list_field_subsets(reference)}
    return [
        query
        for query in remaining
        if subsets.isdisjoint(_split_endpoints(query)) and endpoints.isdisjoint(_list_field_subsets(query))
    ]
