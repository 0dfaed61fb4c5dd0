"""The result of parsing a filler, which may have several readings."""

from typing import NamedTuple

READING_SEPARATOR = "\x1f"
"""Joins the possible forms of an ambiguous filler. It is white space, so no single form contains it."""
MONTH_FIRST, DAY_FIRST, DECIMAL_POINT, DECIMAL_COMMA = NOTATIONS = 1, 2, 4, 8
"""Bit flags for the notations that a system uses."""


class ParsedValue(NamedTuple):
    """The possible forms of a filler.

    Attributes:
        form: The form if nothing is known of the system that sent it.
        notation: The one of `NOTATIONS` that the filler proves its system to use, or 0.
        alternatives: If the form depends on the notation, pairs of a notation and the form under it.
        needs_context: Whether the key's other answers may settle a unit or a sign that `form` leaves as written.
    """

    form: str
    notation: int = 0
    alternatives: tuple[tuple[int, str], ...] = ()
    needs_context: bool = False

    def get_form(self, notation: int) -> str:
        """Return the form under `notation`."""
        return dict(self.alternatives).get(notation, self.form)


def combine_readings(first_notation: int, first: str, second_notation: int, second: str) -> ParsedValue:
    """Return the value whose forms under two notations are `first` and `second`. An invalid form is empty."""
    if first == second:
        return ParsedValue(first)
    if not (first and second):
        return ParsedValue(first or second, first_notation if first else second_notation)
    alternatives = (first_notation, first), (second_notation, second)
    return ParsedValue(first + READING_SEPARATOR + second, 0, alternatives)
