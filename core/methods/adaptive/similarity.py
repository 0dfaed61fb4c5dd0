"""Near agreement between the fillers of a single-valued key: closeness of numbers, overlap of text."""

import math
from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from consense.core.arrays import (
    Bools,
    Floats,
    Ints,
    compute_group_offsets,
    expand_ranges,
    factorize,
    factorize_pairs,
    sum_by_group,
)
from consense.core.batch.batch import Batch
from consense.core.methods.adaptive.variant_clustering import (
    MIN_PRECISION_SUPPORT,
    find_candidate_pairs,
    mark_exact_numbers,
    mark_false_roundings,
    mark_numeric_keys,
)
from consense.core.schema.slots import Slot
from consense.core.text.forms import has_precision, is_refinement
from consense.core.text.values.numbers import split_number_form
from consense.core.text.values.readings import READING_SEPARATOR

MAX_COMPARED_FILLERS = 32
"""Only this many fillers of a key are compared, those with the most answers, since the cost is quadratic."""
NUMBER_SCALE, QUADRATIC_RANGE = 15.0, 2.0
"""The kernel's width, and the transition of its loss, in median distances between the key's distinct numbers."""
TEXT_HALF_LENGTH = 4.0
"""The token count at which overlap is half as informative as it is for long text."""


def compute_similarities(batch: Batch) -> tuple[Ints, Floats, Bools]:
    """Compare the fillers within each single-valued key.

    Numbers have the similarity `1 / (1 + loss / NUMBER_SCALE)`, with the pseudo-Huber loss of their distance,
    which selects a number near the mean unless there are outliers. Other fillers have
    `dice² · n² / (n² + TEXT_HALF_LENGTH²)`, from the Dice coefficient of their tokens and the larger token count `n`.

    Returns:
        The supporting and the supported filler of each pair with a positive similarity, shape (2, pairs); the
        similarities; and whether each counts in full, however often the slot's votes agree exactly.
    """
    key = batch.filler_key
    order = np.lexsort((-sum_by_group(batch.answer_filler, None, batch.filler_count), key))
    is_compared = np.arange(batch.filler_count) - batch.key_start[key] < MAX_COMPARED_FILLERS
    fillers = np.sort(order[is_compared & (batch.key_single & (np.diff(batch.key_start) > 1))[key]])
    key = key[fillers]
    key_end = compute_group_offsets(key, batch.key_count)[key + 1]
    next_row = np.arange(len(fillers)) + 1
    first, second = expand_ranges(next_row, key_end - next_row)

    form_indices, form = np.unique(batch.filler_form[fillers], return_inverse=True)
    forms = [batch.forms[index] for index in form_indices.tolist()]
    slot = batch.key_slot[key]

    def mark_slots(predicate: Callable[[Slot], bool]) -> Bools:
        return np.array(list(map(predicate, batch.slots)), np.bool_)[slot]

    similarity = (
        _compute_text_overlap(forms, form[first], form[second]) * ~mark_slots(lambda each: each.is_id)[first]
    )
    if (is_numeric := mark_numeric_keys(batch)[key]).any():
        numbers, units = zip(*map(_parse_number, forms))
        number, unit = np.where(is_numeric, np.array(numbers)[form], np.nan), factorize(units)[1][form]
        distance = np.abs(number[first] - number[second])
        similarity[distance >= 0] = 0
        pairs = np.flatnonzero((distance > 0) & (unit[first] == unit[second]))
        similarity[pairs] = _compute_closeness(key[first[pairs]], distance[pairs], batch.key_count)
    source, target, similarity = np.append(first, second), np.append(second, first), np.tile(similarity, 2)
    has_full_weight = mark_slots(lambda each: each.types == ("text",))[source]

    # A less precise value that is in no cluster, because it fits several, supports each of them.
    rows = np.flatnonzero(mark_slots(lambda each: has_precision(each.types)))
    first, second = (
        fillers[rows[indices]]
        for indices in find_candidate_pairs(forms, key[rows], form[rows], mark_numeric_keys(batch))
    )
    is_exact = mark_exact_numbers(
        batch, batch.answer_key, batch.answer_text, batch.answer_filler, batch.filler_count
    )
    is_compatible = ~mark_false_roundings(batch.forms, batch.filler_form, is_exact, first, second)
    codes = [
        general * batch.filler_count + specific
        for pair in zip(first[is_compatible].tolist(), second[is_compatible].tolist())
        for general, specific in (pair, pair[::-1])
        if is_refinement(
            batch.forms[batch.filler_form[general]],
            batch.forms[batch.filler_form[specific]],
            batch.get_slot(batch.filler_key[general]).types,
        )
    ]
    if codes:
        team_count = np.bincount(factorize_pairs(batch.answer_filler, batch.answer_team)[0])
        general, specific = np.divmod(codes, batch.filler_count)
        # Precision without support of its own counts for the less precise value instead.
        is_supported = team_count[specific] >= MIN_PRECISION_SUPPORT
        supporting = np.where(is_supported, codes, specific * batch.filler_count + general)
        is_related = np.isin(fillers[source] * batch.filler_count + fillers[target], supporting)
        similarity[is_related], has_full_weight[is_related] = 1, True
    pairs = np.flatnonzero(similarity)
    return fillers[np.array((source[pairs], target[pairs]))], similarity[pairs], has_full_weight[pairs]


def _parse_number(form: str) -> tuple[float, str]:
    number = split_number_form(form.partition(READING_SEPARATOR)[0])
    return (float(number[0]), number[1]) if number else (math.nan, "")


def _compute_closeness(key: Ints, distance: Floats, key_count: int) -> Floats:
    offsets = compute_group_offsets(key, key_count)
    # The scale of a key with one outlier is set by the other numbers, if the lower median is used.
    median = distance[np.lexsort((distance, key))][(offsets[key] + offsets[key + 1] - 1) // 2]
    loss = np.hypot(np.minimum(distance / median, 1e6), QUADRATIC_RANGE) - QUADRATIC_RANGE
    closeness: Floats = 1 / (1 + loss / NUMBER_SCALE)
    return closeness


def _compute_text_overlap(forms: list[str], first: Ints, second: Ints) -> Floats:
    token_sets = [set(form.split()) for form in forms]
    length = np.fromiter(map(len, token_sets), np.intp, len(forms))
    tokens, token = factorize([token for token_set in token_sets for token in token_set])
    offsets = np.append(0, np.cumsum(length))
    matrix = csr_array((np.ones(len(token), np.int8), token, offsets), (len(forms), len(tokens)))
    longest = np.maximum(length[first], length[second])
    pairs, shared_count = np.flatnonzero(longest > 1), np.zeros(len(first))
    shared_count[pairs] = np.diff(matrix[first[pairs]].multiply(matrix[second[pairs]]).indptr)
    dice = 2 * shared_count / np.maximum(length[first] + length[second], 1)
    overlap: Floats = dice**2 * longest**2 / (longest**2 + TEXT_HALF_LENGTH**2)
    return overlap
