"""Reads messages from Parquet files, and reads and writes verdicts in them."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

import msgspec
import pyarrow as pa

from consense.core.errors import ConsenseError
from consense.core.evaluation.metrics import Response
from consense.core.schema.messages import Answer, Assessment, Provenance, Verdict
from consense.stream.formats.chunks import RecordChunk
from consense.stream.formats.tables import CHUNK_ROWS, read_table_chunks
from consense.stream.formats.verdict_table import VERDICT_SCHEMA, iter_verdict_batches


def _read_batches(path: str) -> Iterator[pa.RecordBatch]:
    from pyarrow.parquet import ParquetFile

    try:
        # Given a name instead of a file, Arrow would interpret it as a URI.
        with open(path, "rb") as file:
            for batch in ParquetFile(file, page_checksum_verification=True).iter_batches(CHUNK_ROWS):
                batch.validate(full=True)
                yield batch
    except (pa.ArrowException, OSError, ValueError) as error:
        raise ConsenseError(f"{path}: the Parquet file is corrupt or truncated ({error})") from None


def read_parquet_chunks(path: str, kind: type[Answer | Assessment]) -> Iterator[RecordChunk]:
    """Yield the rows of the file `path` as messages of the type `kind`. Rows are numbered from 1."""
    first_row = 1
    for batch in _read_batches(path):
        yield from read_table_chunks(path, batch, kind, first_row)
        first_row += len(batch)


def has_verdict_columns(path: str) -> bool:
    """Return whether the file `path` contains verdicts instead of messages."""
    batch = next(_read_batches(path), None)
    return batch is not None and "accepted" in batch.column_names


def read_parquet_responses(path: str) -> Iterator[Response]:
    """Yield the accepted fillers of the verdicts in the file `path`."""
    for batch in _read_batches(path):
        try:
            for row in batch.filter(batch["accepted"]).to_pylist():
                provenance = msgspec.json.decode(row.get("provenance") or "[]", type=Provenance)
                yield msgspec.convert((row["entity"], row["slot"], row["filler"], provenance), Response)
        except (pa.ArrowException, KeyError, TypeError, ValueError) as error:
            raise ConsenseError(f"{path}: not a table of verdicts: {error}") from None


def write_parquet(verdicts: Iterable[Verdict], output: BinaryIO) -> None:
    """Write `verdicts` to `output` with the columns `VERDICT_SCHEMA`."""
    from pyarrow.parquet import ParquetWriter

    with ParquetWriter(output, VERDICT_SCHEMA, compression="zstd", write_page_checksum=True) as writer:
        for batch in iter_verdict_batches(verdicts):
            writer.write_batch(batch)
