"""An unvectorized reference implementation of the paper's algorithms.

A `Row` is an answer that passed the filter. Its `weight` is the weighter's output, before team normalization.
"""

from collections import defaultdict, namedtuple
from statistics import fmean

from consense.core.schema.slots import TAC_SLOTS

Row = namedtuple("Row", "id entity slot filler system team confidence weight")


def select_above_gap(scores):
    def compute_error(cutoff):
        parts = [s for s in scores if s >= cutoff], [s for s in scores if s < cutoff]
        return round(sum(abs(s - fmean(part)) for part in parts for s in part), 9)

    cutoffs = sorted(set(scores), reverse=True)
    cutoff = min(cutoffs[:-1], key=compute_error, default=cutoffs[0])
    return [score >= cutoff for score in scores]


def solve_by_bisection(weights, confidences, budget, floor):
    """Solve one key's quadratic program by bisection on the constraint's multiplier."""

    def compute_scores(tau):
        return [max(0, c - tau / w) for w, c in zip(weights, confidences)]

    low, high = floor, floor + max(weights)
    for _ in range(80):
        middle = (low + high) / 2
        low, high = (middle, high) if sum(compute_scores(middle)) > budget else (low, middle)
    return [round(score, 9) for score in compute_scores(high)]


def group_rows(rows, key):
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return [groups[name] for name in sorted(groups)]


def validate_rows(rows, team_sizes, precision, lambdas, unweighted_mean):
    """Run Algorithm 1. Return the retained ids and vote_weights answer's scaled confidence."""
    retained, scaled = set(), {}
    for key_rows in group_rows(rows, lambda row: (row.entity, row.slot)):
        slot, fillers = (
            key_rows[0].slot,
            group_rows(key_rows, lambda row: "".join(row.filler.lower().split())),
        )
        weights, confidences = [], []
        for filler in fillers:
            votes = [
                max(system_rows, key=lambda row: row.confidence)
                for system_rows in group_rows(filler, lambda row: row.system)
            ]
            vote_weights = [vote.weight / team_sizes[vote.team] for vote in votes]
            weights.append(sum(vote_weights))
            confidences.append(
                fmean([vote.confidence for vote in votes], None if unweighted_mean else vote_weights)
            )
        if TAC_SLOTS[slot].single:
            x = solve_by_bisection(weights, confidences, 1, 0)
        else:
            x = solve_by_bisection(
                weights, confidences, len(fillers) * precision(slot), 1 / (2 * lambdas(slot))
            )
        if any(x) and not TAC_SLOTS[slot].single:
            selected = select_above_gap(x)
        else:
            rank_scores = x if any(x) else [round(w * c, 9) for w, c in zip(weights, confidences)]
            best = max(range(len(x)), key=lambda f: (rank_scores[f], round(weights[f], 9)))
            selected = [f == best for f in range(len(x))]
        retained |= {
            row.id for filler, is_selected in zip(fillers, selected) if is_selected for row in filler
        }
        scaled |= {row.id: score for filler, score in zip(fillers, x) for row in filler}
    return retained, scaled


def train_lambdas(labeled, retain):
    """Run Algorithm 2. `labeled` maps ids to their slot and label; `retain(λ)` runs Algorithm 1."""
    slots = {slot for slot, _ in labeled.values() if not TAC_SLOTS[slot].single}
    min_error, best = dict.fromkeys(slots, float("inf")), {}
    for lam in (tenths / 10 for tenths in range(1, 31)):
        retained = retain(lam)
        for slot in slots:
            slot_labels = [
                (id_, correct) for id_, (answer_slot, correct) in labeled.items() if answer_slot == slot
            ]
            error = abs(
                sum(correct for _, correct in slot_labels) - sum(id_ in retained for id_, _ in slot_labels)
            )
            if error < min_error[slot]:
                min_error[slot], best[slot] = error, lam
    return best
