"""Maps the generative models' log-odds to calibrated probabilities. This is the method's only trained part.

The models assume independent errors, which makes them overconfident on real systems. Each calibration is a logistic
regression whose coefficients on the `MONOTONE_FEATURES` are non-negative, so a further vote never lowers a score.
The choice model's other features are constant within a slot, so they cannot reorder a key's fillers.
"""

from typing import NamedTuple

import numpy as np

from consense.core.arrays import Floats, dot_rows, sigmoid, sum_by_group
from consense.core.methods.adaptive.votes import VoteIndex
from consense.core.methods.statistics import SufficientStatistics

CHOICE_TABLE, PRESENCE_TABLE, VOTE_TABLE = "choice calibration", "presence calibration", "vote calibration"
MONOTONE_FEATURES = frozenset(
    (
        "margin",
        "strength",
        "vote share",
        "key share",
        "negative log-odds",
        "positive log-odds",
        "corroborated log-odds",
        "corroborated vote share",
    )
)
MIN_STRENGTH = 1e-3


class CalibrationInputs(NamedTuple):
    """`vote_precision` and `vote_confidence` have a row for each vote, and the other arrays for each filler."""

    votes: VoteIndex
    choice_logit: Floats
    key_weight: Floats
    """The total weight of the key's votes in the choice model."""
    slot_support: Floats
    """The mean number of independent votes in the slot's keys."""
    presence_logit: Floats
    vote_share: Floats
    """The fraction of the key's independent participants that voted for the filler."""
    best_precision: float
    corroboration: float
    vote_precision: Floats
    vote_confidence: Floats


def build_choice_features(inputs: CalibrationInputs) -> dict[str, Floats]:
    """Return the choice calibration's features, each of shape (fillers,)."""
    log_odds = inputs.choice_logit
    return {
        "intercept": np.ones(len(log_odds)),
        "margin": np.minimum(log_odds / (inputs.key_weight + 2), 1),
        "negative log-odds": np.arcsinh(np.minimum(log_odds, 0)),
        "slot support": np.log(inputs.slot_support.clip(1, 30)),
    }


def build_vote_features(inputs: CalibrationInputs) -> dict[str, Floats]:
    """Return the features of the log-linear factor on a vote's precision, each of shape (votes,)."""
    list_length = inputs.votes.participant_vote_count[inputs.votes.participant]
    return {"confidence": inputs.vote_confidence, "list length": np.log(list_length)}


def build_presence_features(inputs: CalibrationInputs, strength_terms: Floats) -> dict[str, Floats]:
    """Return the presence calibration's features, each of shape (fillers,)."""
    log_odds, key = inputs.presence_logit, inputs.votes.batch.filler_key
    precision = inputs.votes.sum_by_filler(inputs.vote_precision) + MIN_STRENGTH
    # Where many fillers are corroborated, the generative model fits, and a separate regression applies.
    corroboration = inputs.corroboration
    features = {
        "intercept": np.ones(len(log_odds)),
        "strength": np.log(inputs.votes.sum_by_filler(strength_terms) + MIN_STRENGTH),
        "vote share": inputs.vote_share,
        "key share": precision / sum_by_group(key, precision, 0)[key],
        "negative log-odds": np.clip(log_odds + 4, -20, 0),
        "positive log-odds": np.arcsinh(np.maximum(log_odds, 0)),
        "best precision": np.full(len(log_odds), np.log(inputs.best_precision)),
    }
    corroborated = {
        "corroborated intercept": np.ones(len(log_odds)),
        "corroborated log-odds": np.arcsinh(log_odds),
        "corroborated vote share": inputs.vote_share,
    }
    return {name: column * (1 - corroboration) for name, column in features.items()} | {
        name: column * corroboration for name, column in corroborated.items()
    }


class Calibration:
    """The coefficients of both regressions, read from a model's `parameters`."""

    def __init__(self, parameters: SufficientStatistics) -> None:
        self._parameters = parameters

    def compute_scores(self, inputs: CalibrationInputs) -> tuple[Floats, Floats, Floats]:
        """Return each filler's choice score and presence score, and each vote's term of its filler's strength."""
        strength_terms = inputs.vote_precision * np.exp(
            self._combine_features(VOTE_TABLE, build_vote_features(inputs))
        )
        choice_score = sigmoid(self._combine_features(CHOICE_TABLE, build_choice_features(inputs)))
        presence_score = sigmoid(
            self._combine_features(PRESENCE_TABLE, build_presence_features(inputs, strength_terms))
        )
        return choice_score, presence_score, strength_terms

    def _combine_features(self, table: str, features: dict[str, Floats]) -> Floats:
        coefficients = self._parameters.lookup_rows(table, list(features), 1)[:, 0]
        combined: Floats = dot_rows(np.column_stack(list(features.values())), coefficients)
        return combined
