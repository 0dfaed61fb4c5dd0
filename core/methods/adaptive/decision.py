"""From the scores of a batch to its decision: solves the quadratic program, and accepts fillers or "no value"."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consense.core.arrays import (
    Bools,
    Floats,
    argmax_by_group,
    max_by_group,
    sum_by_group,
)
from consense.core.batch.batch import CORRECT, UNLABELED, WRONG
from consense.core.batch.labels import apply_label_overrides
from consense.core.methods.adaptive import selection
from consense.core.methods.adaptive.calibration import CalibrationInputs
from consense.core.methods.adaptive.evidence import model as evidence
from consense.core.methods.adaptive.no_value import mark_keys_with_value
from consense.core.methods.adaptive.votes import VoteIndex, VoteRecord
from consense.core.methods.protocol import SCORE_DECIMALS, Decision, NoValueDecision, StatisticsUpdate
from consense.core.methods.solver import solve_program


class Prediction(NamedTuple):
    """The scores of a batch, before the program. Unless stated, an array has a row for each filler."""

    record: VoteRecord
    evidence_examples: NDArray[np.float32]
    calibration_inputs: CalibrationInputs
    score: Floats
    presence_weight: Floats
    vote_weight: Floats
    """For each vote."""
    is_unanimous: Bools
    is_exhaustive: Bools
    """Whether its key has both values of a slot that has only two."""
    has_null_votes: Bools
    """For each key, whether nulls in its slot mean "no value"."""
    no_value_probability: Floats
    """For each key, the probability of "no value" that `score` does not include."""
    threshold_weight: Floats
    """For each key, how far `score` includes it."""
    null_weight: Floats
    """For each participant, the weight of its null answers."""


def decide_fillers(
    votes: VoteIndex,
    prediction: Prediction,
    presence_threshold: float,
    value_counts: Floats,
    start: Floats | None,
    min_score: float | None,
) -> Decision:
    """Implement `FittedMethod.decide_batch`. `value_counts` is how often each filler's value occurs in its slot."""
    batch = votes.batch
    key, is_allowed = batch.filler_key, batch.labels.answer != WRONG
    # An answer that is assessed as wrong no longer supports its filler.
    allowed_share = sum_by_group(batch.answer_filler, is_allowed, batch.filler_count) / np.bincount(
        batch.answer_filler
    )
    probability = prediction.score * np.sqrt(allowed_share) * (1 - prediction.no_value_probability[key])
    # With the weights 1/p, the program scales a single-valued key's probabilities to sum to at most 1.
    budget = np.where(batch.key_single, 1 - prediction.no_value_probability, batch.filler_count)
    solution = solve_program(
        key, 1 / np.maximum(probability, 1e-6), probability, budget, np.zeros(batch.key_count), start
    )
    scores = solution.scores.round(SCORE_DECIMALS)

    answer_weight = np.zeros(batch.answer_count)
    answer_weight[votes.answer] = prediction.vote_weight
    filler_weight = votes.sum_by_filler(prediction.vote_weight).round(SCORE_DECIMALS)
    threshold = presence_threshold * max_by_group(key, prediction.presence_weight, batch.key_count)
    is_exempt = prediction.is_unanimous
    if min_score is not None:
        threshold[:], is_exempt = min_score, np.zeros_like(is_exempt)
    # The last resort is a hash, since alphabetical order would favor the same values in every key.
    tie_breakers = (
        value_counts,
        batch.features["value hash"] * 1.0,
    )
    is_best = np.zeros(batch.filler_count, np.bool_)
    confidence = votes.sum_by_filler(batch.answer_confidence[votes.answer]).round(SCORE_DECIMALS)
    is_best[
        argmax_by_group(
            key, batch.key_count, allowed_share > 0, scores, filler_weight, confidence, *tie_breakers
        )
    ] = True
    is_exempt = is_exempt | (is_best & batch.mark_keys(lambda slot: slot.required)[key] & (min_score is None))
    is_stray = (
        selection.mark_strays(votes, prediction.record.independence, filler_weight)
        & ~prediction.is_exhaustive
    )
    accepted = (
        ((scores >= threshold[key]) | is_exempt)
        & (allowed_share > 0)
        & ((is_best & ~is_stray) | ~batch.key_single[key])
        & (prediction.no_value_probability <= 0.5)[key]
    )
    scores, accepted = apply_label_overrides(batch, scores, accepted)

    is_valid, rank = selection.rank_answers(batch, answer_weight, evidence.compute_evidence_penalty(batch))
    return Decision(
        scores,
        accepted,
        filler_weight=filler_weight,
        answer_valid=is_valid | (batch.labels.answer == CORRECT),
        answer_rank_score=rank,
        answer_weight=answer_weight,
        key_multiplier=solution.multipliers,
        solver_iterations=solution.iterations,
        statistics_update=build_update(votes, prediction),
        key_threshold=threshold,
        no_value=_decide_no_value(votes, prediction, scores, accepted),
    )


def _decide_no_value(
    votes: VoteIndex, prediction: Prediction, scores: Floats, accepted: Bools
) -> NoValueDecision | None:
    """`scores` and `accepted` are the final ones of the fillers."""
    batch, key, nulls = votes.batch, votes.batch.filler_key, votes.nulls
    is_vote = prediction.has_null_votes[batch.nil_key[nulls]]
    if not is_vote.any():
        return None
    all_false = np.exp(sum_by_group(key, np.log1p(-scores.clip(max=1 - 1e-9)), batch.key_count))
    score = prediction.no_value_probability + prediction.threshold_weight * all_false
    has_value = mark_keys_with_value(batch, accepted)
    participant = votes.null_participant[is_vote]
    return NoValueDecision(
        key_score=score.round(SCORE_DECIMALS),
        key_accepted=~has_value & (score > max_by_group(key, scores, batch.key_count)),
        nils=nulls[is_vote],
        nil_weight=prediction.null_weight[participant] / np.bincount(participant)[participant],
    )


def build_update(votes: VoteIndex, prediction: Prediction) -> StatisticsUpdate:
    """Return what is stored of `prediction`."""
    batch = votes.batch
    vote_statistics = np.zeros((batch.answer_count, len(VoteRecord._fields)), np.float32)
    vote_statistics[votes.answer] = np.column_stack(prediction.record)
    return StatisticsUpdate(
        vote_statistics, prediction.evidence_examples, batch.filler_key[batch.labels.filler != UNLABELED]
    )
