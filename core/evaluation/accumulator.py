"""Accumulates the scores of the ensemble and of each system against an answer key, batch by batch.

The rules are those of `metrics.score_run_by_slot`. Only the key's entities are scored. Entities with
assessments are excluded, because assessments override their verdicts.
"""

from typing import NamedTuple

import numpy as np

from consense.core.arrays import Bools, Floats, Ints, mark_group_starts, sum_by_group
from consense.core.batch.batch import UNLABELED, Batch
from consense.core.evaluation.gold import AnswerKey
from consense.core.evaluation.metrics import Score
from consense.core.methods.protocol import Decision
from consense.core.methods.statistics import SufficientStatistics, sum_columns_by_name
from consense.core.verdicts.builder import rank_fillers, select_representative_answers

CURVE_STEPS, CALIBRATION_BINS = 200, 10
"""The number of score intervals of the precision-recall curve and of the calibration table."""
_WRONG, _UNKNOWN = -1, -2


class CalibrationBin(NamedTuple):
    """The fillers in one score interval."""

    filler_count: int
    mean_score: float
    correct_fraction: float


class EvaluationAccumulator:
    def __init__(self, key: AnswerKey) -> None:
        self.key, self.entities = key, key.entities
        self.excluded_entities: set[str] = set()
        """The key's entities that have assessments."""
        self._verdicts = Score()
        self._systems = SufficientStatistics()
        self._steps = np.zeros((2, CURVE_STEPS + 1))
        self._bins = np.zeros((3, CALIBRATION_BINS))

    def add(self, batch: Batch, decision: Decision) -> None:
        """Accumulate the scores of `batch`, given the method's `decision`."""
        keys = self._select_scored_keys(batch)
        answers = np.flatnonzero(keys[batch.answer_key])
        if not len(answers):
            return
        class_index = self._find_classes(batch, answers)
        self._add_systems(batch, answers, class_index)
        fillers = rank_fillers(batch, decision, np.flatnonzero(keys))
        self._add_ensemble(
            batch, decision, fillers, class_index[select_representative_answers(batch, decision)]
        )

    @property
    def expected_count(self) -> int:
        return sum(
            count
            for (entity, _), count in self.key.expected_counts.items()
            if entity not in self.excluded_entities
        )

    def score_verdicts(self) -> Score:
        """Return the score of the accepted fillers as one run."""
        return self._verdicts + Score(expected_count=self.expected_count)

    def score_systems(self) -> dict[str, Score]:
        """Return the score of each system's answers as a run, by descending F1."""
        (names, rows), expected = self._systems.read_table("runs", 2), self.expected_count
        scores = {
            name: Score(correct, returned, expected)
            for name, (returned, correct) in zip(names, rows.astype(int).tolist())
            if returned
        }
        return dict(sorted(scores.items(), key=lambda item: (-item[1].f1, item[0])))

    def compute_curve(self) -> dict[float, Score]:
        """Return, for descending thresholds, the score of the fillers at or above each."""
        (returned, correct), expected = (
            self._steps[:, ::-1].cumsum(axis=1)[:, ::-1].astype(int).tolist(),
            self.expected_count,
        )
        steps = np.flatnonzero(self._steps[0])[::-1].tolist()
        return {step / CURVE_STEPS: Score(correct[step], returned[step], expected) for step in steps}

    def compute_calibration(self) -> list[CalibrationBin]:
        """Return the non-empty score intervals, in ascending order."""
        return [
            CalibrationBin(int(size), score / size, correct / size)
            for size, score, correct in self._bins.T.tolist()
            if size
        ]

    def _select_scored_keys(self, batch: Batch) -> Bools:
        labels = batch.labels
        labeled_keys = np.append(
            batch.answer_key[labels.answer != UNLABELED], batch.filler_key[labels.filler != UNLABELED]
        )
        assessed = {batch.entities[each] for each in np.unique(batch.key_entity[labeled_keys]).tolist()}
        self.excluded_entities |= assessed & self.entities
        scored = [name in self.entities and name not in assessed for name in batch.entities]
        return np.array(scored, np.bool_)[batch.key_entity]

    def _find_classes(self, batch: Batch, answers: Ints) -> Ints:
        """Return each answer's class index if it is correct, and otherwise _WRONG or _UNKNOWN."""
        keys, texts = batch.answer_key[answers].tolist(), batch.answer_text[answers].tolist()
        cited = (
            [()] * len(answers)
            if self.key.lenient
            else batch.raw_json.select_rows(answers).decode_provenance()
        )
        entity, slot = batch.key_entity.tolist(), batch.key_slot.tolist()
        class_indices: dict[tuple[int, str | None], int] = {}
        class_index = np.full(batch.answer_count, _UNKNOWN)
        for row, key, text, spans in zip(answers.tolist(), keys, texts, cited):
            names = batch.entities[entity[key]], batch.slot_names[slot[key]]
            if label := self.key.find_label(*names, batch.texts[text], spans):
                correct = self.key.is_credited(label)
                class_index[row] = (
                    class_indices.setdefault((key, label.class_), len(class_indices)) if correct else _WRONG
                )
        return class_index

    def _add_systems(self, batch: Batch, answers: Ints, class_index: Ints) -> None:
        key, system = batch.answer_key, batch.answer_system
        # Streamed answers have no order, so a single-valued slot is scored by the most confident one.
        rows = answers[np.lexsort((-batch.answer_confidence[answers], system[answers], key[answers]))]
        rows = rows[mark_group_starts(key[rows], system[rows]) | ~batch.key_single[key[rows]]]
        credit = _mark_credited(class_index[rows] * len(batch.systems) + system[rows])
        self._systems.add(
            SufficientStatistics({"runs": sum_columns_by_name(batch.systems, system[rows], None, credit)})
        )

    def _add_ensemble(self, batch: Batch, decision: Decision, fillers: Ints, class_index: Ints) -> None:
        """`fillers` are in the order of their verdicts, and `class_index` has a row for every filler."""
        key, score = batch.filler_key, decision.filler_score.round(6).clip(0, 1)
        bin_index = np.minimum(_find_interval(score[fillers], CALIBRATION_BINS), CALIBRATION_BINS - 1)
        self._bins += [
            sum_by_group(bin_index, each, CALIBRATION_BINS)
            for each in (None, score[fillers], class_index[fillers] >= 0)
        ]

        rows = fillers[mark_group_starts(key[fillers]) | ~batch.key_single[key[fillers]]]
        accepted = class_index[rows[decision.filler_accepted[rows]]]
        correct, unlabeled = int(_mark_credited(accepted).sum()), int((accepted == _UNKNOWN).sum())
        self._verdicts += Score(correct, len(accepted), 0, int((accepted >= 0).sum()) - correct, unlabeled)

        rows = rows[np.argsort(-score[rows], kind="stable")]
        step = _find_interval(score[rows], CURVE_STEPS)
        self._steps += [
            sum_by_group(step, each, CURVE_STEPS + 1) for each in (None, _mark_credited(class_index[rows]))
        ]


def _find_interval(score: Floats, steps: int) -> Ints:
    """Return floor(score × steps), in integer millionths so that 0.29 is not below 58/200."""
    return np.rint(score * 10**6).astype(np.intp) * steps // 10**6


def _mark_credited(class_index: Ints) -> Bools:
    """Return a mask of the first row of each correct class."""
    first = np.zeros(len(class_index), np.bool_)
    first[np.unique(class_index, return_index=True)[1]] = True
    return first & (class_index >= 0)
