"""Clusters the normalized fillers of a key that are variants of one name, such as "Smith" and "John Smith".

A row is one distinct (key, normalized form) pair. `row_key` and `row_form` have shape (rows,), and `row_form`
holds indices into `forms`.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Sequence
from decimal import ROUND_DOWN, ROUND_HALF_UP, Context
from functools import lru_cache
from itertools import accumulate, compress
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from consense.core.arrays import (
    HASH_MULTIPLIER,
    Bools,
    Ints,
    compute_group_offsets,
    expand_ranges,
    mark_group_starts,
    max_by_group,
)
from consense.core.batch.batch import CORRECT, UNLABELED, WRONG, KeyIndex
from consense.core.batch.builder import NormalizedAnswers
from consense.core.ingest.answer_table import decode_assessments
from consense.core.schema.slots import Slot
from consense.core.text.forms import has_precision
from consense.core.text.lexicon import map_digraph_spellings
from consense.core.text.name_variants import (
    NAME_STOP_WORDS,
    compute_specificity,
    has_variants,
    is_name_variant,
)
from consense.core.text.normalization import MAX_NAME_CHARS
from consense.core.text.values.numbers import is_rounding, is_written_in_full, split_number_form

MAX_BLOCK_SIZE = 40
"""A blocking key shared by more rows is ignored: it is not discriminative, and the pair count is quadratic."""
MIN_PRECISION_SUPPORT = 2
SEPARATING_SHARE = 0.6
_WORD = re.compile(r"\w+")
_TWO_DIGIT_CONTEXTS = Context(2, ROUND_DOWN), Context(2, ROUND_HALF_UP)


class Rows(NamedTuple):
    """The key and form of each row, sorted, and each answer's row."""

    key: Ints
    form: Ints
    answer_row: Ints


@lru_cache(maxsize=100_000)
def _compute_blocking_keys(form: str, is_numeric: bool) -> bytes:
    """Return packed 64-bit hashes. Two forms can be variants only if they have a hash in common."""
    blocking_keys = {form}
    if is_numeric and (number := split_number_form(form)):
        # A rounded number starts with the same two digits as the exact one, after truncation or rounding.
        blocking_keys |= {str(context.plus(number[0]).normalize()) for context in _TWO_DIGIT_CONTEXTS}
    elif len(form) <= MAX_NAME_CHARS and 1 < len(words := form.split()) <= 8:
        content_words = [word for word in words if word not in NAME_STOP_WORDS]
        blocking_keys = {*content_words, "".join(words), "".join([word[0] for word in content_words])}
        blocking_keys.add(form.partition(" @")[0])
    return array("q", map(hash, blocking_keys)).tobytes()


def find_candidate_pairs(
    forms: Sequence[str], row_key: Ints, row_form: Ints, is_numeric: Bools
) -> tuple[Ints, Ints]:
    """Find the pairs of rows that have the same key and share a word, their concatenated words or their initials.

    In the keys of the mask `is_numeric`, numbers are paired if one may be the other, rounded.

    Returns:
        The first and the second row of each distinct pair, as two arrays of shape (pairs,).
    """
    comparable_rows = np.flatnonzero(np.bincount(row_key)[row_key] > 1)
    hashes = list(
        map(
            _compute_blocking_keys,
            map(forms.__getitem__, row_form[comparable_rows].tolist()),
            is_numeric[row_key[comparable_rows]].tolist(),
        )
    )
    row = np.repeat(comparable_rows, np.fromiter(map(len, hashes), np.intp, len(hashes)) // 8)
    block_hash = row_key[row] * HASH_MULTIPLIER + np.frombuffer(b"".join(hashes), np.int64)
    order = np.argsort(block_hash, kind="stable")
    row, block = row[order], np.cumsum(mark_group_starts(block_hash[order])) - 1
    block_size = np.bincount(block)
    successor_count = np.cumsum(block_size)[block] - np.arange(len(row)) - 1
    successor_count[block_size[block] > MAX_BLOCK_SIZE] = 0
    first, second = expand_ranges(np.arange(len(row)) + 1, successor_count)
    return np.divmod(np.unique(row[first] * len(row_key) + row[second]), max(len(row_key), 1))


def mark_numeric_keys(keys: KeyIndex) -> Bools:
    """Return a mask of the keys whose slot has the type `number`."""
    return keys.mark_keys(lambda slot: "number" in slot.types)


def _respell_digraphs(answers: NormalizedAnswers, rows: Rows) -> tuple[list[str], Ints]:
    """Return a list of forms, and the index of the one by which each row is compared.

    "mueller" is compared as "muller" only in a key that has "Müller", so that "Michael" and "Michal" stay distinct.
    """
    texts, forms, row_form = answers.keys.texts, list(answers.forms), rows.form.copy()
    has_accents = ~np.fromiter(map(str.isascii, texts), np.bool_, len(texts))[answers.text]
    spellings: defaultdict[int, dict[str, str]] = defaultdict(dict)
    pairs = zip(answers.key[has_accents].tolist(), answers.text[has_accents].tolist())
    for key, text in sorted({(key, texts[text]) for key, text in pairs}):
        if len(text) <= MAX_NAME_CHARS and has_variants(answers.keys.get_slot(key).types):
            spellings[key] |= map_digraph_spellings(text)
    for row in np.flatnonzero(np.isin(rows.key, [key for key in spellings if spellings[key]])).tolist():
        forms.append(_replace_words(forms[row_form[row]], spellings[rows.key[row]]))
        row_form[row] = len(forms) - 1
    return forms, row_form


def _replace_words(form: str, replacements: dict[str, str]) -> str:
    return _WORD.sub(lambda match: replacements.get(match[0], match[0]), form)


def mark_exact_numbers(keys: KeyIndex, key: Ints, text: Ints, row: Ints, row_count: int) -> Bools:
    """Return a mask of the rows with a number that is written in full. `key`, `text` and `row` are by answer."""
    answers = np.flatnonzero(mark_numeric_keys(keys)[key])
    is_full = [is_written_in_full(keys.texts[index]) for index in text[answers].tolist()]
    return np.bincount(row[answers][np.array(is_full, np.bool_)], minlength=row_count) > 0


def mark_false_roundings(
    forms: Sequence[str], row_form: Ints, is_exact: Bools, first: Ints, second: Ints
) -> Bools:
    """Return a mask of the pairs of rows in which an exact number only looks like a rounding of the other."""
    is_false = np.zeros(len(first), np.bool_)
    for general, specific in (first, second), (second, first):
        for pair in np.flatnonzero(is_exact[general]).tolist():
            is_false[pair] |= is_rounding(forms[row_form[general[pair]]], forms[row_form[specific[pair]]])
    return is_false


def _find_variants(answers: NormalizedAnswers, rows: Rows, is_compared: Bools) -> dict[int, set[int]]:
    """Return the variants of each row that has any, among the rows in the mask `is_compared`.

    Two rows of a list are no variants if a system lists both. In a large pool some system lists almost any name
    twice, so there `SEPARATING_SHARE` of the systems that give either must do so, less two.
    """
    compared, (forms, row_form) = np.flatnonzero(is_compared), _respell_digraphs(answers, rows)
    first, second = (
        compared[indices]
        for indices in find_candidate_pairs(
            forms, rows.key[compared], row_form[compared], mark_numeric_keys(answers.keys)
        )
    )
    types = [slot.types for slot in answers.keys.slots]
    columns = row_form[first], row_form[second], answers.keys.key_slot[rows.key[first]]
    is_variant = [
        forms[a] == forms[b] or is_name_variant(forms[a], forms[b], types[slot])
        for a, b, slot in zip(*(column.tolist() for column in columns))
    ]
    first, second = first[is_variant], second[is_variant]
    is_exact = mark_exact_numbers(answers.keys, answers.key, answers.text, rows.answer_row, len(rows.key))
    is_distinct = mark_false_roundings(forms, row_form, is_exact, first, second)
    first, second = first[~is_distinct], second[~is_distinct]
    voters = csr_array(
        (np.ones(len(rows.answer_row)), (rows.answer_row, answers.system)),
        (len(rows.key), len(answers.keys.systems)),
    )
    both, voter_count = np.diff(voters[first].multiply(voters[second]).indptr), np.diff(voters.indptr)
    is_separate = both >= np.maximum(
        SEPARATING_SHARE * (voter_count[first] + voter_count[second] - both) - 2, 1
    )
    is_kept = answers.keys.key_single[rows.key[first]] | ~is_separate
    variants: defaultdict[int, set[int]] = defaultdict(set)
    for first_row, second_row in zip(first[is_kept].tolist(), second[is_kept].tolist()):
        variants[first_row].add(second_row)
        variants[second_row].add(first_row)
    return variants


def _cluster_rows(
    variants: dict[int, set[int]], row_text: dict[int, str], support: list[int]
) -> list[set[int]]:
    """Cluster the rows greedily, in descending order of specificity.

    A row is compatible with a cluster if it is a variant of every member. It is added to a compatible cluster
    that has more than twice the `support` of every other compatible cluster, and otherwise starts a new one.
    "Smith" therefore merges with neither "John Smith" nor "Jane Smith" when their support is similar.
    """
    clusters: dict[int, set[int]] = {}  # Keyed by the first member.
    cluster_support: dict[int, int] = {}
    for row in sorted(
        variants, key=lambda row: (compute_specificity(row_text[row]), support[row], -row), reverse=True
    ):
        compatible = [
            other for other in variants[row] if other in clusters and clusters[other] <= variants[row]
        ]
        compatible.sort(key=lambda other: (-cluster_support[other], other))
        if compatible and (
            len(compatible) == 1 or cluster_support[compatible[0]] > 2 * cluster_support[compatible[1]]
        ):
            clusters[compatible[0]].add(row)
            cluster_support[compatible[0]] += support[row]
        else:
            clusters[row], cluster_support[row] = {row}, support[row]
    return list(clusters.values())


def _choose_representative(
    members: set[int], row_text: dict[int, str], support: list[int], slot: Slot, times: list[float]
) -> int:
    """Return the most precise row whose precision has `MIN_PRECISION_SUPPORT`, or for names the most common.

    A row is skipped if a less precise one is later. `times` is each row's latest time, or empty if none has one.
    """
    if not has_precision(slot.types):
        return min(members, key=lambda row: (" " not in row_text[row], -support[row], row))
    ordered = sorted(
        members, key=lambda row: (compute_specificity(row_text[row]), support[row], -row), reverse=True
    )
    while times and times[ordered[0]] < max(times[row] for row in ordered):
        del ordered[0]
    totals = accumulate(support[row] for row in ordered)
    return next((row for row, total in zip(ordered, totals) if total >= MIN_PRECISION_SUPPORT), ordered[-1])


def cluster_answers(answers: NormalizedAnswers) -> Ints:
    """Cluster the forms of each key, subject to the key's assessments.

    A form's support is its number of teams. A form that is assessed as wrong without provenance is not
    clustered, and a form is removed from a cluster whose representative has a different assessed `class`.

    Returns:
        The index of the form that represents each answer's cluster, shape (answers,).
    """
    form_count, team_count = max(len(answers.forms), 1), max(len(answers.keys.teams), 1)
    row_codes, answer_row = np.unique(answers.key * form_count + answers.form, return_inverse=True)
    rows = Rows(*np.divmod(row_codes, form_count), answer_row)
    support = np.bincount(np.unique(answer_row * team_count + answers.team) // team_count).tolist()
    label, row_class = _match_assessments(answers, rows)
    # An assessment supports the precision that it confirms.
    own_support = (support + MIN_PRECISION_SUPPORT * (label == CORRECT)).tolist()

    variants, representative = _find_variants(answers, rows, label != WRONG), np.arange(len(rows.key))
    row_text = {row: answers.forms[rows.form[row]] for row in variants}
    times: list[float] = []
    if (is_dated := ~np.isnan(answers.time)).any():
        times = max_by_group(answer_row[is_dated], answers.time[is_dated], len(rows.key), -np.inf).tolist()
    for members in _cluster_rows(variants, row_text, support):
        slot = answers.keys.get_slot(rows.key[min(members)])
        if slot.aliases and not has_precision(slot.types):
            alias_forms = answers.reader.list_alias_forms(slot)
            if canonical := [row for row in members if row_text[row] in alias_forms]:
                representative[list(members)] = min(canonical)
                continue
        representative[list(members)] = _choose_representative(members, row_text, own_support, slot, times)
    for row, class_name in row_class.items():
        if row_class.get(int(representative[row]), class_name) != class_name:
            representative[row] = row
    return rows.form[representative[answer_row]]


def _match_assessments(answers: NormalizedAnswers, rows: Rows) -> tuple[Ints, dict[int, str]]:
    """Return each row's label by the assessments without provenance, and the rows' assessed classes.

    Keys with fewer than two rows are skipped, because they have nothing to cluster.
    """
    label, row_class = np.full(len(rows.key), UNLABELED), {}
    offsets = compute_group_offsets(rows.key, answers.keys.key_count).tolist()
    for key in compress(range(answers.keys.key_count), answers.assessments):
        if len(key_rows := range(offsets[key], offsets[key + 1])) < 2:
            continue
        row_by_form = {answers.forms[rows.form[row]]: row for row in key_rows}
        assessments = decode_assessments(answers.assessments[key])
        forms = answers.reader.normalize_fillers(
            [assessment.filler for assessment in assessments], answers.keys.get_slot(key)
        )
        for form, assessment in zip(forms, assessments):
            if (row := row_by_form.get(form)) is not None:
                if not assessment.provenance and label[row] != WRONG:
                    label[row] = bool(assessment.correct)
                if assessment.class_:
                    row_class[row] = assessment.class_
    return label, row_class
