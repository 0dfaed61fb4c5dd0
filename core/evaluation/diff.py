"""Compares the accepted fillers of two sets of verdicts, key by key."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from consense.core.evaluation.gold import AnswerKey
from consense.core.evaluation.metrics import Response
from consense.core.schema.messages import Key
from consense.core.text.normalization import normalize_assessed_filler

CHANGES = "unchanged", "added", "removed", "changed"
JUDGEMENTS = "new_better", "old_better", "tied", "unjudged"


class KeyDifference(NamedTuple):
    """A key whose accepted fillers differ. `change` is in `CHANGES`, and any `judgement` in `JUDGEMENTS`."""

    entity: str
    slot: str
    change: str
    old: list[str]
    new: list[str]
    judgement: str | None


def compare_responses(
    old: Iterable[Response], new: Iterable[Response], answer_key: AnswerKey | None
) -> tuple[dict[str, Counter[str]], list[KeyDifference]]:
    """Return each slot's counts of `CHANGES` and `JUDGEMENTS`, and the differences, sorted by key.

    A key without an accepted filler counts as absent. Letter case, white space and order are ignored.
    """
    sides: defaultdict[Key, tuple[list[Response], list[Response]]] = defaultdict(lambda: ([], []))
    for side, responses in enumerate((old, new)):
        for response in responses:
            sides[response.entity, response.slot][side].append(
                response if answer_key else response._replace(provenance=())
            )
    counts, differences = defaultdict[str, Counter[str]](Counter), []
    for key, (before, after) in sorted(sides.items()):
        old_forms, new_forms = (
            {normalize_assessed_filler(each.filler) for each in side} for side in (before, after)
        )
        change = (
            "unchanged"
            if old_forms == new_forms
            else "changed"
            if before and after
            else "added"
            if after
            else "removed"
        )
        counts[key[1]][change] += 1
        if change != "unchanged":
            if judgement := _judge_difference(key, before, after, answer_key) if answer_key else None:
                counts[key[1]][judgement] += 1
            differences.append(
                KeyDifference(
                    *key, change, [each.filler for each in before], [each.filler for each in after], judgement
                )
            )
    return dict(sorted(counts.items())), differences


def _judge_difference(key: Key, before: list[Response], after: list[Response], answer_key: AnswerKey) -> str:
    """The better side has more correct classes less other fillers."""
    if key not in answer_key.expected_counts:
        return "unjudged"

    def compute_net_score(responses: list[Response]) -> int:
        labels = [answer_key.find_label(*response) for response in responses]
        return 2 * len({label.class_ for label in labels if label and answer_key.is_credited(label)}) - len(
            labels
        )

    gain = compute_net_score(after) - compute_net_score(before)
    return "new_better" if gain > 0 else "old_better" if gain < 0 else "tied"
