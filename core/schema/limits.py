"""Input limits, and the description of a rejected message."""

from typing import Literal, NamedTuple

from msgspec import Struct

MAX_DEPTH = 256
"""Maximum JSON nesting depth. It is fixed, because a parser's own limit depends on the current stack depth."""
MAX_RECORD_BYTES, MAX_ELEMENTS = 32 << 20, 200_000
"""Maximum size and array length of one record. A compressed topic can hold a far larger one."""
MAX_FUTURE_YEARS = 2
"""A later `as_of` is a typing error, which would supersede every real statement."""


class Limits(Struct, frozen=True):
    """The configurable limits. The field names are stored in the journal."""

    filler_chars: int = 4096
    answer_bytes: int = 64 << 10
    key_fillers: int = 2000
    key_answers: int = 50_000
    key_bytes: int = 32 << 20
    systems: int = 20_000


class Rejection(NamedTuple):
    """An input that cannot be used. `reason` is a stable code, and `message` is human-readable."""

    reason: str
    message: str
    record: bytes | None
    kind: Literal["answer", "assessment"] | None = None
    """Set when a key's limits reject the message, because its input topic is no longer known."""

    def format_with_excerpt(self) -> str:
        """Return the message and the start of the input, for input whose location is unknown."""
        return f"{self.message}: {(self.record or b'')[:300].decode(errors='replace')}"
