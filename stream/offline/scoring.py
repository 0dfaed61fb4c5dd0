"""Joins answers with an answer key by entity, in bounded memory."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from typing import NamedTuple

import msgspec
import pyarrow as pa

from consense.core.errors import ConsenseError
from consense.core.evaluation.gold import AnswerKey
from consense.core.ingest.message_table import ASSESSMENT, Messages, concatenate_tables, list_values
from consense.core.schema.messages import Answer, Assessment
from consense.core.schema.second_hops import get_message_key
from consense.core.schema.slots import Schema
from consense.stream.formats.detection import Format, open_input_files
from consense.stream.formats.gold import drop_superseded, iter_message_tables, load_answers, load_key
from consense.stream.formats.inputs import read_answers, read_assessments
from consense.stream.formats.lines import Paths
from consense.stream.offline.external_sort import ExternalSorter

_BATCH_BYTES = 8 << 20


class KeySource(NamedTuple):
    """The answer key at `path`. If `judged_only`, the answers for entities that it lacks are not scored."""

    path: str
    schema: Schema
    lenient: bool
    judged_only: bool

    def load_key(self) -> AnswerKey:
        """Return the whole key."""
        return self._restrict_entities(load_key(self.path, self.schema, lenient=self.lenient))

    def join_answers(self, paths: Paths) -> Iterator[tuple[list[Answer], AnswerKey]]:
        """Yield the current answers in `paths`, in groups of whole entities, each with its part of the key."""
        # A TAC key links entities to each other, and standard input can be read only once.
        if self.path == "-" or any(source.format is Format.KEY for source in open_input_files([self.path])):
            yield load_answers(paths), self.load_key()
            return
        with ExitStack() as exit_stack:
            sorter, has_judgements = ExternalSorter(exit_stack), False
            for messages in chain(
                iter_message_tables(read_assessments([self.path]), Assessment),
                iter_message_tables(read_answers(paths), Answer),
            ):
                keys = zip(list_values(messages["entity"]), list_values(messages["slot"]))
                own_entities = pa.array([get_message_key(key)[0] for key in keys], pa.string())
                sorter.add_messages(messages.set_column(0, "entity", own_entities))
            for parts in sorter.merge_runs(_BATCH_BYTES):
                messages = concatenate_tables(list(parts))
                is_assessment = messages["flags"].to_numpy() & ASSESSMENT > 0
                assessments = _decode_rows(messages.filter(is_assessment), Assessment)
                key = AnswerKey.from_assessments(assessments, self.schema, lenient=self.lenient)
                has_judgements |= bool(key.expected_counts)
                answers = drop_superseded(_decode_rows(messages.filter(~is_assessment), Answer))
                yield list(answers), self._restrict_entities(key)
        if not has_judgements:
            raise ConsenseError(f"{self.path}: the key has no judgements")

    def _restrict_entities(self, key: AnswerKey) -> AnswerKey:
        return key.restrict_entities(key.entities) if self.judged_only else key


def _decode_rows[Message](messages: Messages, kind: type[Message]) -> list[Message]:
    return list(map(msgspec.json.Decoder(kind).decode, list_values(messages["raw"])))
