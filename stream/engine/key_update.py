"""Updates a set of stored keys: merges new messages, deduplicates, decides, and detects changed verdicts."""

import zlib
from collections import Counter

import numpy as np
import orjson
import pyarrow as pa

from consense.core.arrays import (
    Bools,
    Floats,
    Ints,
    compute_group_offsets,
    expand_ranges,
    max_by_group,
    sum_by_group,
)
from consense.core.batch.batch import Batch
from consense.core.batch.forms import SystemNotations
from consense.core.ingest.answer_table import AnswerTable
from consense.core.ingest.deduplication import Deduplicator
from consense.core.ingest.message_table import (
    ASSESSMENT,
    Messages,
    build_binary_column,
    concatenate_tables,
    get_value_bytes,
    get_value_offsets,
    group_messages,
    list_values,
)
from consense.core.methods.protocol import StatisticsUpdate
from consense.core.methods.registry import PipelineConfig
from consense.core.verdicts.builder import describe_second_hops, select_representative_answers
from consense.core.verdicts.second_hops import decide_corrections
from consense.stream.engine.decided_batch import DecidedBatch
from consense.stream.engine.erasure import SuppressionList
from consense.stream.engine.learner import Learner
from consense.stream.engine.segment import KEY_STATE_SCHEMA, Segment

SCORE_TOLERANCE = 0.05
"""Unless the model is frozen, a score change of at most this size does not republish a verdict."""
UNDECIDED_GENERATION = -1


class KeyUpdate:
    """One update of a set of keys. All per-key arrays follow the order of `keys`.

    Args:
        stored: The keys that were removed from the store for this update.
        new_messages: The messages of the closed windows.
        deduplicator: Applies replacements, retractions and limits, and collects the rejections.
        erased: Matches the messages to remove.

    Attributes:
        new_message_key: The key index of each of `new_messages`.
        is_erased: A mask of the keys whose last message was erased.
    """

    def __init__(
        self,
        stored: Segment,
        new_messages: Messages,
        deduplicator: Deduplicator,
        erased: SuppressionList | None = None,
    ) -> None:
        self._merged = self._current = merged = group_messages(
            concatenate_tables([stored.messages, new_messages])
        )
        self.keys, self._stored_row_count = merged.keys, len(stored.messages)
        source_key = np.empty(len(merged.key), np.intp)
        source_key[merged.source] = merged.key
        self.new_message_key, stored_key = (
            source_key[self._stored_row_count :],
            source_key[stored.get_row_offsets()[:-1]],
        )
        order = np.argsort(stored_key)
        self._states, self._stored_key = stored.states.take(order), stored_key[order]
        self._has_new_messages = np.bincount(self.new_message_key, minlength=len(self.keys)) > 0
        self._is_priority = bool(erased) or bool((new_messages["flags"].to_numpy() & ASSESSMENT).any())
        self._generations = self._read_state("generation", UNDECIDED_GENERATION)
        self.is_erased = np.zeros(len(self.keys), np.bool_)
        if erased:
            is_kept = ~erased.mark_messages(merged.messages)
            self._has_new_messages[merged.key[~is_kept]] = True
            self._current = merged.select_rows(np.flatnonzero(is_kept))
            self.is_erased = np.diff(self._current.get_key_offsets()) == 0
        if len(new_messages):
            self._current = deduplicator.deduplicate_messages(self._current, self._has_new_messages)

    def build_pending_segment(self) -> Segment:
        """Return a segment that contains only the messages, for a later rescore pass to decide."""
        zeros, empty = (
            np.zeros(len(self.keys)),
            build_binary_column(b"", np.zeros(len(self.keys) + 1, np.intp)),
        )
        return self._build_segment(UNDECIDED_GENERATION, zeros, zeros, empty, empty, empty, empty)

    def decide_keys(
        self, config: PipelineConfig, learner: Learner, disabled_systems: set[str]
    ) -> DecidedBatch:
        """Decide the keys and, unless the model is frozen, replace their contribution to the statistics.

        Args:
            config: The pipeline configuration.
            learner: Supplies the fitted method. Its local statistics are updated in place.
            disabled_systems: Systems whose answers are excluded.
        """
        table, notations = AnswerTable(self._current), learner.fitted_method.notations
        batch = config.build_batch(table, disabled_systems, SystemNotations(notations))
        is_counted = self._generations >= learner.state.first_counted_generation
        if not config.frozen:
            if is_counted.any():
                has_same_notations = self._read_notations() == {
                    key: each for key, each in batch.used_notations.items() if each
                }
                is_same = is_counted.all() and not self._has_new_messages.any() and has_same_notations
                previous_batch = (
                    batch if is_same else self._build_previous_batch(config, is_counted, disabled_systems)
                )
                previous_update = _decode_statistics_update(
                    self._states.take(np.flatnonzero(is_counted[self._stored_key]))
                )
                learner.local_statistics.add(
                    learner.fitted_method.compute_statistics(previous_batch, previous_update), -1
                )
            learner.prefit_on_batch(batch, len(self.new_message_key))
            if batch.used_notations and notations != learner.fitted_method.notations:
                batch = config.build_batch(
                    table, disabled_systems, SystemNotations(learner.fitted_method.notations)
                )
        decided = DecidedBatch(config, learner.fitted_method, batch, self._read_state("multiplier", 0.0))
        if not config.frozen:
            update = decided.decision.statistics_update
            learner.local_statistics.add(learner.fitted_method.compute_statistics(batch, update))
            is_recounted = ~self._mark_new_answers(batch) & ~is_counted[batch.answer_key]
            added_count = len(self.new_message_key) + int(is_recounted.sum())
            learner.record_change(added_count, is_priority=self._is_priority)
        return decided

    def count_new_answers(self, decided: DecidedBatch) -> tuple[Counter[str], Counter[str]]:
        """Count by system the new answers in `decided`, and those of them whose filler was accepted."""
        batch = decided.batch
        is_new = self._mark_new_answers(batch)
        is_accepted = is_new & decided.decision.filler_accepted[batch.answer_filler]
        return _count_answers_by_system(batch, is_new), _count_answers_by_system(batch, is_accepted)

    def build_decided_segment(
        self, decided: DecidedBatch, generation: int, *, republish_before_generation: int, exact: bool
    ) -> tuple[Bools, Segment]:
        """Build the keys' new states, and select the verdicts to publish.

        Args:
            decided: The result of `decide_keys`.
            generation: The learner's current generation.
            republish_before_generation: Keys last decided in an earlier generation are always published.
            exact: Whether to publish every change, instead of applying `SCORE_TOLERANCE`.

        Returns:
            A mask of the keys to publish, shape (key_count,), and the segment to store.
        """
        batch, decision = decided.batch, decided.decision
        scores = (decision.filler_score + 2 * decision.filler_accepted).astype(np.float32)
        answer_offsets = compute_group_offsets(batch.answer_key, batch.key_count)
        checksums = _compute_support_checksums(decided, answer_offsets, exact=exact)

        published = self._states["published_scores"]
        published_scores, published_offsets = (
            np.frombuffer(get_value_bytes(published), np.float32),
            get_value_offsets(published),
        )
        start, length = np.zeros((2, batch.key_count), np.intp)
        start[self._stored_key] = (published_offsets[:-1] - published_offsets[0]) // scores.itemsize
        length[self._stored_key] = np.diff(published_offsets) // scores.itemsize
        should_publish = self._has_new_messages | (self._generations < republish_before_generation)
        should_publish |= (checksums != self._read_state("support_checksum", 0.0)) | (
            length != np.diff(batch.key_start)
        )
        fillers = np.flatnonzero(~should_publish[batch.filler_key])
        previous = published_scores[expand_ranges(start[~should_publish], length[~should_publish])[1]]
        deltas = np.abs(scores[fillers] - previous).astype(np.float64)
        should_publish |= max_by_group(batch.filler_key[fillers], deltas, batch.key_count) > (
            0 if exact else SCORE_TOLERANCE
        )
        # An unpublished key retains its published scores, so that small changes accumulate.
        scores[fillers] = np.where(should_publish[batch.filler_key[fillers]], scores[fillers], previous)

        update, notations = decision.statistics_update, [b""] * batch.key_count
        for key, used in batch.used_notations.items():
            notations[key] = orjson.dumps(used) if used else b""
        return should_publish & ~self.is_erased, self._build_segment(
            generation,
            decision.key_multiplier,
            checksums,
            _split_row_bytes(scores, batch.key_start),
            _split_row_bytes(update.vote_statistics, answer_offsets),
            _split_row_bytes(update.examples, compute_group_offsets(update.example_key, batch.key_count)),
            notations,
        )

    def _read_state(self, name: str, default: float) -> np.ndarray:
        """Return the numeric state column `name` for every key, with `default` for a new one."""
        values = np.full(len(self.keys), default)
        values[self._stored_key] = self._states[name].to_numpy()
        return values

    def _build_segment(self, generation: int, *columns: object) -> Segment:
        """`columns` are those after `generation`. A key without messages is left out."""
        row_counts = np.diff(self._current.get_key_offsets())
        states = pa.record_batch(
            [row_counts, np.full(len(row_counts), generation), *columns], schema=KEY_STATE_SCHEMA
        )
        return Segment(
            self._current.messages, states if row_counts.all() else states.take(np.flatnonzero(row_counts))
        )

    def _mark_new_answers(self, batch: Batch) -> Bools:
        """Return a mask of the answers that come from closed windows, shape (answer_count,)."""
        return self._current.source[batch.answer_row] >= self._stored_row_count

    def _build_previous_batch(
        self, config: PipelineConfig, key_mask: Bools, disabled_systems: set[str]
    ) -> Batch:
        """Return the batch of the stored messages of the keys in `key_mask`. The other keys are empty."""
        merged = self._merged
        table = AnswerTable(
            merged.select_rows(
                np.flatnonzero(key_mask[merged.key] & (merged.source < self._stored_row_count))
            )
        )
        return config.build_batch(table, disabled_systems, SystemNotations(by_key=self._read_notations()))

    def _read_notations(self) -> dict[int, dict[str, int]]:
        """Return the notations by which each stored key's ambiguous answers were read, if any were known."""
        encoded = zip(self._stored_key.tolist(), list_values(self._states["notations"]))
        return {key: orjson.loads(each) for key, each in encoded if each}


def _compute_support_checksums(decided: DecidedBatch, answer_offsets: Ints, *, exact: bool) -> Floats:
    """Return the sum of the CRC-32 of each answer's system name, by key; shape (key_count,).

    An answer's validity and a filler's representative answer can change while the scores do not. So if
    `exact`, the term of a valid answer is doubled, and each representative answer adds the square of its
    index within its key. `answer_offsets` is the index of each key's first answer. The sum also covers
    what changes without a new message or score: "no value", parents, corrections, and the values of ambiguous
    fillers.
    """
    batch, decision = decided.batch, decided.decision
    system_hashes = np.array([zlib.crc32(name.encode()) for name in batch.systems], np.float64)
    answer_hashes = system_hashes[batch.answer_system]
    if exact:
        answer_hashes *= 1 + decision.answer_valid
        representatives = select_representative_answers(batch, decision)
        answer_hashes[representatives] += (representatives - answer_offsets[batch.filler_key]) ** 2
    checksums = sum_by_group(batch.answer_key, answer_hashes, batch.key_count)
    if no_value := decision.no_value:
        null_key, steps = batch.nil_key[no_value.nils], 10**6 if exact else 10
        outcome = 1 + np.rint(no_value.key_score * steps) + 2 * steps * no_value.key_accepted
        terms = system_hashes[batch.nil_system[no_value.nils]] + outcome[null_key]
        checksums += sum_by_group(null_key, terms, batch.key_count)
    for key, description in describe_second_hops(batch, decision).items():
        checksums[key] += zlib.crc32(repr(description).encode())
    for correction, score, is_accepted in zip(batch.corrections, *decide_corrections(batch, decision)):
        checksums[correction.key] += zlib.crc32(
            f"{correction.filler} {score:.{6 if exact else 1}f} {is_accepted}".encode()
        )
    for key in batch.used_notations:
        checksums[key] += zlib.crc32(
            repr(batch.filler_values[batch.key_start[key] : batch.key_start[key + 1]]).encode()
        )
    return checksums


def _count_answers_by_system(batch: Batch, answer_mask: Bools) -> Counter[str]:
    counts = np.bincount(batch.answer_system[answer_mask], minlength=len(batch.systems)).tolist()
    return Counter({system: count for system, count in zip(batch.systems, counts) if count})


def _split_row_bytes(rows: np.ndarray, offsets: Ints) -> pa.Array:
    """Return the binary array whose value `i` is the bytes of `rows[offsets[i] : offsets[i + 1]]`."""
    return build_binary_column(rows.tobytes(), offsets * (rows.nbytes // max(len(rows), 1)))


def _decode_statistics_update(states: pa.RecordBatch) -> StatisticsUpdate:
    """Return the concatenated statistics updates of `states`, as flat arrays."""
    vote_statistics, examples = (
        np.frombuffer(get_value_bytes(states[name]), np.float32) for name in ("vote_statistics", "examples")
    )
    return StatisticsUpdate(vote_statistics, examples, np.zeros(0, np.intp))
