"""The supervised correction: a non-negative ridge regression of labels on the score and the votes.

It is linear, so its statistics need one pass. It applies only as far as the assessments resemble a representative
sample, because people mostly flag errors, and only as far as it fits better than chance would explain.
"""

import numpy as np
from scipy.sparse import csr_array, hstack, triu

from consense.core.arrays import Bools, Floats, divide_or_default, sum_by_group
from consense.core.batch.batch import CORRECT, UNLABELED, WRONG, Batch
from consense.core.methods.adaptive.estimation import interpolate_unit
from consense.core.methods.adaptive.votes import NameIndex, VoteIndex, VoteRecord
from consense.core.methods.statistics import (
    NamedMatrix,
    SufficientStatistics,
    decode_name_pair,
    encode_name_pair,
)

GRAM_TABLE, OUTCOME_TABLE = "label products", "label outcomes"
"""The products of each two regression terms; by stratum, observed and expected correct and wrong fillers."""
MAX_TERMS = 512
"""The fit costs the cube of this. The terms with the least data are left out."""
RIDGE = {"intercept": 2.0, "score": 5.0, "slot": 100.0, "system": 40.0}
_RESIDUAL = "residual"
_STRATA = ["single", "list", "likely single", "likely list"]
_LIKELY_SCORE, _MIN_SLOPE = 0.3, -0.95


def _build_targets(batch: Batch, score: Floats) -> tuple[Bools, Floats]:
    """Return the fillers that are examples, and each filler's expected label.

    Every filler of an assessed single-valued key is an example. Using only the determined ones would select by
    outcome: a system's rivals are determined exactly when the system is right.
    """
    key, label = batch.filler_key, batch.labels.filler
    is_resolved = batch.labels.is_key_resolved[key]
    is_assessed = is_resolved | (sum_by_group(key, label != UNLABELED, batch.key_count)[key] > 0)
    remainder = 1 - sum_by_group(key, score * (label == WRONG), batch.key_count)[key]
    expected = np.minimum(divide_or_default(score, remainder), 1) * ~is_resolved
    return np.where(batch.key_single[key], is_assessed, label != UNLABELED), np.where(
        label == UNLABELED, expected, label
    )


def compute_label_statistics(votes: VoteIndex, record: VoteRecord) -> dict[str, NamedMatrix]:
    """Return the rows of `GRAM_TABLE` and `OUTCOME_TABLE`."""
    batch, score = votes.batch, votes.to_filler_values(record.base_score)
    is_example, target = _build_targets(batch, score)
    if not len(rows := np.flatnonzero(is_example)):
        return {}
    slot = batch.key_slot[batch.filler_key]
    shape = batch.filler_count, len(batch.systems)
    voters = csr_array((record.independence * record.is_tracked, (votes.filler, votes.system)), shape)
    slots = csr_array((np.ones(len(slot)), (np.arange(len(slot)), slot)), (len(slot), len(batch.slots)))
    dense = csr_array(np.column_stack((target - score, np.ones(len(score)), score)))
    system_names = [f"system {name}" for name in batch.systems]
    names = [_RESIDUAL, "intercept", "score", *(f"slot {name}" for name in batch.slot_names), *system_names]
    design = hstack((dense, slots, voters), "csr")[rows]
    products = triu(design.T @ design, format="coo")
    pairs = [
        encode_name_pair(names[a], names[b]) for a, b in zip(products.row.tolist(), products.col.tolist())
    ]

    is_correct = batch.labels.filler == CORRECT
    is_wrong = ~is_correct & (target == 0)
    outcomes = np.column_stack((is_correct, score, is_wrong, 1 - score)) * is_example[:, None]
    is_single, is_likely = batch.key_single[batch.filler_key], score >= _LIKELY_SCORE
    strata = np.array((is_single, ~is_single, is_single & is_likely, ~is_single & is_likely))
    by_stratum = strata @ outcomes, voters.sign().T @ outcomes
    return {
        GRAM_TABLE: NamedMatrix(pairs, products.data[:, None]),
        OUTCOME_TABLE: NamedMatrix([*_STRATA, *system_names], np.vstack(by_stratum)),
    }


def estimate_representativeness(statistics: SufficientStatistics) -> float:
    """Return 1 if the assessments' outcomes are plausible under the scores, falling to 0 if they look selected.

    They look selected if confirmations are far rarer than expected, if errors among the likely fillers are far rarer
    or far more common than expected, or if one system has almost no errors.
    """
    names, rows = statistics.read_table(OUTCOME_TABLE, 4)
    if not names:
        return 1.0
    strata = statistics.lookup_rows(OUTCOME_TABLE, _STRATA, 4)
    correct_ratio, wrong_ratio = ((strata[:, ::2] + 1) / (strata[:, 1::2] + 1)).T
    system_wrong_ratio = (rows[:, 2] + 2) / (rows[:, 3] + 2)
    return float(
        min(
            interpolate_unit(correct_ratio.min(), 0.25, 0.5),
            interpolate_unit(wrong_ratio[2:].min(), 0.15, 0.3),
            interpolate_unit(wrong_ratio[2:].max(), 2.8, 2),
            interpolate_unit(system_wrong_ratio.min(), 0.1, 0.2),
        )
    )


class SupervisedCorrection:
    """Adds `ρ (b + a · score + b_slot + Σ βₛ · scaleₛ)` to the score, with `a > −1` and every `βₛ ≥ 0`.

    The constraints keep the score monotone in the votes. `ρ` is `representativeness` times a James–Stein factor.
    """

    def __init__(self, statistics: SufficientStatistics) -> None:
        self.representativeness = estimate_representativeness(statistics)
        self._terms, gram = _read_gram(statistics)
        self._coefficients = np.zeros(len(self._terms) + 1)
        if self.representativeness and len(self._terms):
            self._coefficients[:-1] = self.representativeness * _fit_coefficients(self._terms.names, gram)
        self.summary = {
            f"correction {name}": value for name, value in zip(self._terms.names, self._coefficients.tolist())
        }

    def correct_scores(self, votes: VoteIndex, score: Floats, scale: Floats) -> Floats:
        """Return the corrected `score`, shape (fillers,), given each vote's discount `scale`."""
        batch = votes.batch

        def get_coefficients(kind: str, names: list[str]) -> Floats:
            return self._coefficients[self._terms.find_rows([kind + name for name in names])]

        intercept, slope = get_coefficients("", ["intercept", "score"])
        slot_intercept = get_coefficients("slot ", batch.slot_names)[batch.key_slot[batch.filler_key]]
        shift = intercept + slope * score + slot_intercept
        corrected = (
            score
            + shift
            + votes.sum_by_filler(scale * get_coefficients("system ", batch.systems)[votes.system])
        )
        # The small share of the unclipped value keeps the order of fillers outside [0, 1].
        squashed = np.where(
            corrected == score,
            score,
            0.99 * corrected.clip(0, 1) + 0.01 * (0.5 + np.arctan(corrected) / np.pi),
        )
        return squashed


def _read_gram(statistics: SufficientStatistics) -> tuple[NameIndex, Floats]:
    """Return the terms, and the matrix of their products with the residual in an extra last row and column."""
    names, rows = statistics.read_table(GRAM_TABLE, 1)
    pairs = list(map(decode_name_pair, names))
    squares = {
        first: value
        for (first, second), value in zip(pairs, rows[:, 0].tolist())
        if first == second != _RESIDUAL
    }
    terms = sorted(sorted(squares, key=lambda name: -squares[name])[:MAX_TERMS])
    first, second = (
        NameIndex([*terms, _RESIDUAL]).find_rows([name for pair in pairs for name in pair]).reshape(-1, 2).T
    )
    gram = np.zeros((len(terms) + 2, len(terms) + 2))
    gram[first, second] = gram[second, first] = rows[:, 0]
    return NameIndex(terms), gram[:-1, :-1]


def _fit_coefficients(names: list[str], gram: Floats) -> Floats:
    from scipy.linalg import cho_factor, solve_triangular
    from scipy.optimize import lsq_linear

    kinds = [name.partition(" ")[0] for name in names]
    products, correlation, squared_error = gram[:-1, :-1], gram[:-1, -1], gram[-1, -1]
    regularized = products + np.diag([RIDGE[kind] for kind in kinds])
    upper = np.triu(cho_factor(regularized)[0])
    lower_bounds = [{"system": 0, "score": _MIN_SLOPE}.get(kind, -np.inf) for kind in kinds]
    fit = lsq_linear(upper, solve_triangular(upper, correlation, trans="T"), (lower_bounds, np.inf), "bvls")
    coefficients: Floats = fit.x
    reduction = 2 * coefficients @ correlation - coefficients @ products @ coefficients
    # Under the hypothesis of no gain, each free term still removes about the largest Bernoulli variance.
    free_count = np.linalg.solve(regularized, products).diagonal()[fit.active_mask == 0].sum()
    variance = min(
        0.25, 2 * squared_error / max(products[names.index("intercept")][names.index("intercept")], 1)
    )
    chance_reduction = variance * (free_count + 2 * np.sqrt(2 * free_count))
    return coefficients * float(interpolate_unit(reduction / max(chance_reduction, 1e-9), 1, 2))
