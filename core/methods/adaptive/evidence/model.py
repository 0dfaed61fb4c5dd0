"""The evidence term of a filler's logit: a per-slot ridge logistic regression, fitted from additive statistics.

The inputs are the evidence features, the filler's text
features, and one target-encoded score for each word group. An assessed filler's word scores exclude the fold of its
own entity, so the regression is fitted on out-of-fold scores. The learned part is centered on the assessed fillers:
it measures evidence relative to the slot's mean, and the rest of the adaptive method models the base rate.
"""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from consense.core.arrays import Floats, Ints, divide_or_default, sum_by_group
from consense.core.batch.batch import UNLABELED, Batch
from consense.core.methods.adaptive.evidence.conflicts import PENALTIES
from consense.core.methods.adaptive.evidence.features import BUCKET_COUNT, FOLD_COUNT
from consense.core.methods.adaptive.evidence.mentions import EVIDENCE_FEATURE_NAMES, WORD_GROUPS
from consense.core.methods.adaptive.static_features import TEXT_FEATURES
from consense.core.methods.logistic import compute_newton_terms
from consense.core.methods.statistics import NamedMatrix, SufficientStatistics, sum_columns_by_name

EXAMPLE_WIDTH = len(WORD_GROUPS) + 1
"""The columns of a stored example are the score of each word group, and the logit."""
_INPUT_NAMES = (
    "intercept",
    *EVIDENCE_FEATURE_NAMES,
    *TEXT_FEATURES,
    *(f"{group} words" for group in WORD_GROUPS),
)
_INPUT_COUNT = len(_INPUT_NAMES)
_RIDGE_PENALTY = 1.5
_WORD_PSEUDOCOUNT = 10


def compute_evidence_penalty(batch: Batch) -> Floats:
    """Return the penalty of each answer's `Conflict`, shape (answers,). Its vote has the factor `exp(-penalty)`."""
    penalty = np.zeros(batch.answer_count)
    if "evidence answer" in batch.features:
        penalty[batch.features["evidence answer"]] = PENALTIES[batch.features["evidence conflict"]]
    return penalty


def _get_row_fillers(batch: Batch) -> Ints:
    """Return the filler index of each answer that has evidence, shape (rows,)."""
    fillers: Ints = batch.answer_filler[batch.features["evidence answer"]]
    return fillers


def _average_by_filler(batch: Batch, values: NDArray[np.floating]) -> Floats:
    """Average `values`, shape (rows, columns), over each filler's rows. A filler without evidence gets zeros."""
    filler = _get_row_fillers(batch)
    totals = np.column_stack([sum_by_group(filler, column, batch.filler_count) for column in values.T])
    return totals / np.maximum(sum_by_group(filler, None, batch.filler_count), 1)[:, None]


def _compute_filler_penalties(batch: Batch) -> Floats:
    """Return the mean penalty of each filler's passages. It is a fixed offset of the regression."""
    return _average_by_filler(batch, PENALTIES[batch.features["evidence conflict"], None])[:, 0]


def _build_static_inputs(batch: Batch) -> Floats:
    """Return each filler's inputs other than the word scores. Column 0 is 1 if the filler has evidence, or else 0."""
    features = batch.features
    columns = np.c_[
        np.ones(len(features["evidence answer"])), features["evidence features"], features["evidence text"]
    ]
    return _average_by_filler(batch, columns)


class EvidenceModel:
    """The regression, fitted to the tables of `compute_evidence_statistics` in `statistics`.

    Slot `s` has the coefficients `β + δₛ`. Given its Newton terms `bₛ` and `Hₛ`, the ridge penalty `λ`,
    and `Aₛ = (Hₛ + λI)⁻¹`, the fit is `β = (I + Σ AₛHₛ)⁻¹ Σ Aₛbₛ` and `δₛ = Aₛ(bₛ − Hₛβ)`.

    Attributes:
        summary: Scaled values of `β` and of the assessed filler count, for the convergence test.
    """

    def __init__(self, statistics: SufficientStatistics) -> None:
        self._statistics = statistics
        names, self._word_values = statistics.read_table("evidence words", 2)
        self._word_indices = np.array(names, np.intp) % (BUCKET_COUNT * FOLD_COUNT)
        slots, terms = statistics.read_table("evidence terms", _INPUT_COUNT * (_INPUT_COUNT + 1))
        self._shared_coefficients, self._slot_deltas = np.zeros(_INPUT_COUNT), SufficientStatistics()
        self._totals = statistics.read_table("evidence slots", _INPUT_COUNT + 1)[1].sum(axis=0)
        self.summary: dict[str, float] = {}
        if slots:
            terms = terms.reshape(-1, _INPUT_COUNT, _INPUT_COUNT + 1)
            damped = np.linalg.solve(terms[:, :, 1:] + _RIDGE_PENALTY * np.eye(_INPUT_COUNT), terms)
            pooled = damped.sum(axis=0)
            shared = np.linalg.solve(np.eye(_INPUT_COUNT) + pooled[:, 1:], pooled[:, 0])
            deltas = damped[:, :, 0] - damped[:, :, 1:] @ shared
            self._shared_coefficients = shared
            self._slot_deltas = SufficientStatistics({"deltas": NamedMatrix(slots, deltas)})
            self.summary = {
                f"evidence {name}": value / 5 for name, value in zip(_INPUT_NAMES, shared.tolist())
            }
            self.summary["evidence assessed"] = math.log1p(self._totals[0]) / 10

    @cached_property
    def _word_counts(self) -> Floats:
        """The assessed and the correct filler count, shape (buckets, folds + 1, 2).

        The second index is the excluded fold. The index `FOLD_COUNT` excludes no fold.
        """
        by_fold = np.zeros((BUCKET_COUNT, FOLD_COUNT + 1, 2))
        by_fold[np.divmod(self._word_indices, FOLD_COUNT)] = self._word_values
        out_of_fold: Floats = by_fold.sum(axis=1, keepdims=True) - by_fold
        return out_of_fold

    def _compute_word_scores(self, batch: Batch, base_rates: Floats) -> Floats:
        """Return each filler's score for each word group, shape (fillers, groups).

        A word that occurs with `n` assessed fillers, of which `c` are correct, has the score
        `(c − p·n) / (n + _WORD_PSEUDOCOUNT) / (p(1 − p) + 0.05)`, where `p` is the filler's entry in `base_rates`.
        A bag's score is the sum of its words' scores, divided by the square root of their number.
        """
        features, filler = batch.features, _get_row_fillers(batch)
        if "evidence words" not in self._statistics.tables:
            return np.zeros((batch.filler_count, len(WORD_GROUPS)))
        bag, bag_count = features["evidence bag"], len(filler) * len(WORD_GROUPS)
        row = bag // len(WORD_GROUPS)
        excluded_fold = np.where(
            batch.labels.filler[filler] != UNLABELED, features["evidence fold"], FOLD_COUNT
        )
        assessed_count, correct_count = self._word_counts[features["evidence bucket"], excluded_fold[row]].T
        rate = base_rates[filler][row]
        residuals = correct_count - rate * assessed_count
        word_scores = residuals / (assessed_count + _WORD_PSEUDOCOUNT) / (rate * (1 - rate) + 0.05)
        bag_sizes = np.maximum(sum_by_group(bag, None, bag_count), 1)
        bag_scores = sum_by_group(bag, word_scores, bag_count) / np.sqrt(bag_sizes)
        return _average_by_filler(batch, bag_scores.reshape(len(filler), -1))

    def compute_logit_offsets(self, batch: Batch) -> tuple[Floats, NDArray[np.float32]]:
        """Apply the model to `batch`.

        Returns:
            The learned term to add to each filler's logit, shape (fillers,), and
            the examples, shape (assessed fillers, `EXAMPLE_WIDTH`).
        """
        is_labeled = batch.labels.filler != UNLABELED
        if "evidence answer" not in batch.features:
            return np.zeros(batch.filler_count), np.zeros((is_labeled.sum(), EXAMPLE_WIDTH), np.float32)
        slot = batch.key_slot[batch.filler_key]
        totals = self._statistics.lookup_rows("evidence slots", batch.slot_names, _INPUT_COUNT + 1)
        has_assessments = totals[:, :1] > 0
        totals = np.where(has_assessments, totals, self._totals)
        slot_means = divide_or_default(totals, totals[:, :1])
        # In a slot without assessments, a non-empty bucket can only be a hash collision with another slot's word.
        word_scores = self._compute_word_scores(batch, slot_means[slot, -1]) * has_assessments[slot]
        deltas = self._slot_deltas.lookup_rows("deltas", batch.slot_names, _INPUT_COUNT)
        coefficients = self._shared_coefficients + deltas
        inputs = np.c_[_build_static_inputs(batch), word_scores]
        logits = (inputs * coefficients[slot]).sum(axis=1)
        offsets = ((inputs - slot_means[slot, :-1]) * coefficients[slot]).sum(axis=1)
        examples = np.c_[word_scores, logits][is_labeled].astype(np.float32)
        # What other slots have learned about a missing filler does not apply to one such as a boolean slot.
        is_applicable = has_assessments[slot, 0] | (inputs[:, _INPUT_NAMES.index("lacks filler")] == 0)
        return offsets * inputs[:, 0] * is_applicable, examples


def compute_evidence_statistics(batch: Batch, examples: NDArray[np.float32]) -> dict[str, NamedMatrix]:
    """Compute the additive statistics of the assessed fillers in `batch` that have evidence.

    Args:
        batch: A batch with labels.
        examples: The second result of `EvidenceModel.compute_logit_offsets` on `batch`.

    Returns:
        An empty dict if no answer has evidence. Otherwise these tables:

        - `evidence terms`: for each slot, the Newton terms `b` and `H` of `consense.core.methods.logistic`.
        - `evidence slots`: for each slot, the sum of each input and of the label.
        - `evidence words`: for each bucket and fold, the assessed and the correct filler count.
    """
    if "evidence answer" not in batch.features:
        return {}
    fillers = np.flatnonzero(batch.labels.filler != UNLABELED)
    inputs = np.c_[_build_static_inputs(batch)[fillers], examples[:, :-1]]
    has_evidence = inputs[:, 0] > 0
    fillers, inputs = fillers[has_evidence], inputs[has_evidence]
    logits, labels = examples[has_evidence, -1].astype(np.float64), batch.labels.filler[fillers]
    weights, residuals = compute_newton_terms(logits - _compute_filler_penalties(batch)[fillers], labels)
    terms = np.c_[weights * logits + residuals, inputs * weights[:, None]]
    assessed_slots, slot = np.unique(batch.key_slot[batch.filler_key[fillers]], return_inverse=True)
    names = [batch.slot_names[index] for index in assessed_slots]
    slot_terms = [(inputs[slot == index].T @ terms[slot == index]).ravel() for index in range(len(names))]
    return {
        "evidence terms": NamedMatrix(names, np.array(slot_terms)),
        "evidence slots": sum_columns_by_name(names, slot, *inputs.T, labels),
        "evidence words": _count_words(batch),
    }


def _count_words(batch: Batch) -> NamedMatrix:
    """Build the table `evidence words`. A filler's weight of 1 is divided equally among its passages."""
    features, row_filler = batch.features, _get_row_fillers(batch)
    row = features["evidence bag"] // len(WORD_GROUPS)
    is_labeled = batch.labels.filler[row_filler[row]] != UNLABELED
    row, filler = row[is_labeled], row_filler[row[is_labeled]]
    bucket = features["evidence bucket"][is_labeled].astype(np.intp)
    cells, cell = np.unique(bucket * FOLD_COUNT + features["evidence fold"][row], return_inverse=True)
    weight = 1 / sum_by_group(row_filler, None, batch.filler_count)[filler]
    return sum_columns_by_name(
        list(map(str, cells.tolist())), cell, weight, weight * batch.labels.filler[filler]
    )
