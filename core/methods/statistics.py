"""Additive sufficient statistics, stored as tables with named rows.

Table and row names are persisted in models, journals and state stores. An absent name reads as zeros.
"""

from collections.abc import Iterable, Mapping, Sequence
from compression import zstd
from itertools import count, filterfalse
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from consense.core.arrays import Floats, Ints, sum_by_group

ZERO_TOLERANCE = 1e-6
"""Addition and subtraction accumulate rounding errors, so smaller magnitudes are treated as zero."""
SYSTEM_PRIORS_TABLE = "system priors"
"""The parameter table with a row for each system in the schema, and its accuracy as the only column."""


class SerializedMatrix(msgspec.Struct, forbid_unknown_fields=True):
    """The stored form of a `NamedMatrix`. `values` is in row-major order."""

    names: list[str]
    values: list[float]


class NamedMatrix:
    """A matrix of shape `(len(names), width)`. `index` maps each name to its row of `values`."""

    def __init__(self, names: Sequence[str], values: Floats) -> None:
        self.index = dict(zip(names, range(len(names))))
        self.values = values

    def add(self, other: NamedMatrix, sign: float = 1.0) -> None:
        """Add `sign * other` in place, matching rows by name and appending rows for new names."""
        index = self.index
        index.update(zip(list(filterfalse(index.__contains__, other.index)), count(len(index))))
        rows = np.fromiter(map(index.__getitem__, other.index), np.intp, len(other.index))
        if new_row_count := len(index) - len(self.values):
            self.values = np.pad(self.values, ((0, new_row_count), (0, 0)))
        self.values[rows] += sign * other.values


def encode_name_pair(first: str, second: str) -> str:
    """Join two names into one row name. The length prefix allows them to contain any character."""
    return f"{len(first)}:{first}{second}"


def decode_name_pair(name: str) -> tuple[str, str]:
    """Invert `encode_name_pair`."""
    length, _, joined = name.partition(":")
    return joined[: int(length)], joined[int(length) :]


def sum_columns_by_name(names: Sequence[str], group: Ints, *columns: NDArray[Any] | None) -> NamedMatrix:
    """Sum each column by group, into a matrix of shape `(len(names), len(columns))`.

    Args:
        names: The name of each group.
        group: Each input row's index in `names`.
        columns: Arrays with the shape of `group`. None gives each group's row count.
    """
    column_sums = [sum_by_group(group, column, len(names)) for column in columns]
    return NamedMatrix(names, np.column_stack(column_sums))


class SufficientStatistics:
    """A collection of `NamedMatrix` tables, keyed by table name."""

    def __init__(self, tables: Mapping[str, NamedMatrix] | None = None) -> None:
        self.tables = dict(tables or {})

    def add(self, other: SufficientStatistics, sign: float = 1.0) -> None:
        """Add `sign * other` in place, table by table."""
        for name, table in other.tables.items():
            if table.index:
                self.tables.setdefault(name, NamedMatrix([], table.values[:0])).add(table, sign)

    def read_table(self, table_name: str, width: int) -> tuple[list[str], Floats]:
        """Return a table's row names and values. An absent table has shape `(0, width)`."""
        table = self.tables.get(table_name)
        return (list(table.index), table.values) if table else ([], np.zeros((0, width)))

    def lookup_rows(self, table_name: str, row_names: Sequence[str], width: int) -> Floats:
        """Return the named rows, shape `(len(row_names), width)`. An absent row is zero."""
        result = np.zeros((len(row_names), width))
        if table := self.tables.get(table_name):
            rows = np.array([table.index.get(name, -1) for name in row_names], np.intp)
            result[rows >= 0] = table.values[rows[rows >= 0]]
        return result

    def serialize(self) -> dict[str, SerializedMatrix]:
        return {
            name: SerializedMatrix(list(table.index), table.values.ravel().tolist())
            for name, table in self.tables.items()
        }

    def encode(self, dtype: type[np.floating] = np.float64) -> bytes:
        """Return a compressed binary form for journals and stores, with the values as `dtype`."""
        tables = {
            name: (list(table.index), np.dtype(dtype).str, table.values.astype(dtype).tobytes())
            for name, table in self.tables.items()
            if table.index
        }
        return zstd.compress(msgspec.msgpack.encode(tables), 1)

    @classmethod
    def decode(cls, data: bytes) -> SufficientStatistics:
        """Invert `encode`. Empty `data` gives no tables."""
        tables = (
            msgspec.msgpack.decode(zstd.decompress(data), type=dict[str, tuple[list[str], str, bytes]])
            if data
            else {}
        )
        return cls(
            {
                name: NamedMatrix(
                    names, np.frombuffer(values, dtype).astype(np.float64).reshape(len(names), -1)
                )
                for name, (names, dtype, values) in tables.items()
            }
        )

    @classmethod
    def deserialize(cls, tables: Mapping[str, SerializedMatrix]) -> SufficientStatistics:
        return cls(
            {
                name: NamedMatrix(table.names, np.array(table.values).reshape(len(table.names), -1))
                for name, table in tables.items()
                if table.names
            }
        )


def sum_statistics(terms: Iterable[SufficientStatistics]) -> SufficientStatistics:
    """Return the sum of `terms` in canonical form: names are sorted and zero rows are removed.

    The layout of the result is therefore independent of the order of earlier additions and subtractions.
    """
    total = SufficientStatistics()
    for term in terms:
        total.add(term)
    tables = {}
    for table_name, table in sorted(total.tables.items()):
        values = np.where(np.abs(table.values) < ZERO_TOLERANCE, 0.0, table.values)
        nonzero_counts = np.count_nonzero(values, axis=1).tolist()
        if names := sorted(name for name, row in table.index.items() if nonzero_counts[row]):
            tables[table_name] = NamedMatrix(names, values[[table.index[name] for name in names]])
    return SufficientStatistics(tables)
