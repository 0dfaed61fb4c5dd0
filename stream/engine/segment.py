"""The unit of storage: the messages of some keys, and the results of their last decision."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from consense.core.arrays import Ints, expand_ranges
from consense.core.ingest.message_table import (
    NO_MESSAGES,
    Messages,
    concatenate_tables,
    decode_table,
    list_values,
    measure_rows,
)
from consense.core.schema.messages import Key

KEY_STATE_SCHEMA = pa.schema(
    [
        ("row_count", pa.int64()),  # The number of its messages, at least 1.
        ("generation", pa.int64()),  # The learner's generation at the last decision.
        ("multiplier", pa.float64()),  # The solver's multiplier, to warm-start the next decision.
        ("support_checksum", pa.float64()),  # A checksum of what supports the verdict's fillers.
        (
            "published_scores",
            pa.binary(),
        ),  # Each filler's last published score as float32, plus 2 if accepted.
        ("vote_statistics", pa.binary()),  # Its rows of `StatisticsUpdate.vote_statistics`, as float32.
        ("examples", pa.binary()),  # Its rows of `StatisticsUpdate.examples`, as float32.
        ("notations", pa.binary()),  # The notations by which its ambiguous answers were read, as JSON.
    ]
)
_NO_STATES = pa.record_batch([pa.nulls(0, field.type) for field in KEY_STATE_SCHEMA], schema=KEY_STATE_SCHEMA)
_LENGTH_BYTES = 8


class Segment(NamedTuple):
    """`states` has a row for each key, with the columns `KEY_STATE_SCHEMA`. `messages` follows its order."""

    messages: Messages = NO_MESSAGES
    states: pa.RecordBatch = _NO_STATES

    def get_row_offsets(self) -> Ints:
        """Return each key's first row in `messages`, and then the row count."""
        return np.append(0, np.cumsum(self.states["row_count"].to_numpy()))

    def measure_keys(self) -> Ints:
        """Return the approximate size of each key's messages in bytes."""
        sizes: Ints = np.diff(np.append(0, np.cumsum(measure_rows(self.messages)))[self.get_row_offsets()])
        return sizes

    def list_keys(self) -> list[Key]:
        """Return the storage key of each row of `states`."""
        first_rows = self.get_row_offsets()[:-1]
        return list(zip(*(list_values(self.messages[name].take(first_rows)) for name in ("entity", "slot"))))

    def select_keys(self, positions: Ints) -> Segment:
        """Return the keys at the distinct, ascending `positions`."""
        if len(positions) == len(self.states):
            return self
        offsets = self.get_row_offsets()
        rows = expand_ranges(offsets[positions], np.diff(offsets)[positions])[1]
        return Segment(self.messages.take(rows), self.states.take(positions))

    def encode(self) -> bytes:
        """Return the length of the serialized messages, the messages, and the states."""
        messages = self.messages.serialize()
        return b"".join((messages.size.to_bytes(_LENGTH_BYTES), messages, self.states.serialize()))

    @classmethod
    def decode(cls, data: bytes) -> Segment:
        """Invert `encode`. Raises ValueError if `data` is corrupt."""
        end, view = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES]), memoryview(data)
        return cls(decode_table(view[_LENGTH_BYTES:end]), decode_table(view[end:], KEY_STATE_SCHEMA))


def concatenate_segments(segments: Sequence[Segment]) -> Segment:
    """Return the keys of all `segments`."""
    return Segment(
        concatenate_tables([each.messages for each in segments]),
        concatenate_tables([each.states for each in segments], _NO_STATES),
    )
