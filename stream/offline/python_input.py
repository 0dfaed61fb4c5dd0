"""Validates the answers and assessments that are passed to the Python API."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import batched
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from consense.core.errors import ConsenseError
from consense.core.ingest.message_table import Messages
from consense.core.ingest.validator import MessageValidator
from consense.core.methods.registry import PipelineConfig
from consense.core.schema.limits import Rejection
from consense.core.schema.messages import Answer, Assessment
from consense.stream.formats.chunks import RecordChunk
from consense.stream.formats.inputs import read_answers, read_assessments
from consense.stream.formats.tables import CHUNK_ROWS, convert_to_builtin, get_library, read_table_chunks

Table = Any
"""A pandas or Polars data frame, or an Arrow table."""
Answers = Iterable[Answer | Mapping[str, Any]] | Table | str | Path
Assessments = Iterable[Assessment | Mapping[str, Any]] | Table | str | Path


def iter_valid_messages(
    config: PipelineConfig, answers: Answers, assessments: Assessments
) -> Iterator[Messages]:
    """Yield `answers` and then `assessments` as tables. Raises ConsenseError, with its index, at an invalid one."""
    for name, kind, messages in ("answers", Answer, answers), ("assessments", Assessment, assessments):
        validator = MessageValidator(kind, config.schema, config.limits)
        if isinstance(messages, str | Path):
            chunks = read_answers([messages]) if kind is Answer else read_assessments([messages])
            location = "{}:{}: {}"
        else:
            chunks = (
                read_table_chunks(name, messages, kind)
                if get_library(messages)
                else _encode_objects(name, messages)
            )
            location = "{}[{}]: {}"
        for source, indices, records, errors in chunks:
            if errors := errors + [
                (indices[row], each.message) for row, each in validator.validate_records(records)
            ]:
                raise ConsenseError(location.format(source, *min(errors)))
            yield validator.pop_messages()


def _encode_objects(name: str, messages: Iterable[object]) -> Iterator[RecordChunk]:
    encode = msgspec.json.Encoder(enc_hook=convert_to_builtin, decimal_format="number").encode

    def encode_each() -> Iterator[bytes]:
        for index, message in enumerate(messages):
            try:
                yield encode(message)
            except (TypeError, ValueError, RecursionError) as error:
                raise ConsenseError(f"{name}[{index}]: {error}") from None

    for number, records in enumerate(batched(encode_each(), CHUNK_ROWS, strict=False)):
        yield RecordChunk(name, range(number * CHUNK_ROWS, (number + 1) * CHUNK_ROWS), list(records), [])


def raise_rejection(rejection: Rejection) -> NoReturn:
    """Raise ConsenseError for a message that exceeds a limit."""
    raise ConsenseError(rejection.format_with_excerpt())
