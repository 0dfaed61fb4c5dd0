"""Temporal slots: which answers a later statement supersedes, and which assessments still hold."""

import math
from collections.abc import Sequence

import numpy as np

from consense.core.arrays import Bools, Floats, Ints, compute_group_offsets, factorize_pairs, max_by_group
from consense.core.batch.batch import NULL_VOTE, UNCITED, Batch
from consense.core.ingest.answer_table import RawJsonColumn
from consense.core.schema.messages import Assessment
from consense.core.schema.validity import SECONDS_PER_DAY, parse_as_of

LONE_CONTRADICTION_DELAY_S = 365 * SECONDS_PER_DAY
"""One team's contradiction ends an assessment only if it is this much later. Two teams end it at once."""


def read_statement_times(raw_json: RawJsonColumn, is_temporal: Bools) -> Floats:
    """Return each answer's `as_of` in seconds, or NaN if it has none or is not in the mask `is_temporal`."""
    times, rows = np.full(len(is_temporal), np.nan), np.flatnonzero(is_temporal)
    times[rows] = [parse_as_of(each.as_of) for each in raw_json.decode_sparse_fields(rows)]
    return times


def mark_complete_statements(is_single: Bools, has_filler: Bools, document: Ints) -> Bools:
    """Return a mask of the answers that rule out the fillers which their system did not give at the same time.

    An answer that cites a document speaks only for it, but a filler of a single-valued slot excludes any other.
    """
    is_complete: Bools = (document == UNCITED) | (is_single & has_filler)
    return is_complete


def mark_superseded(key: Ints, system: Ints, times: Floats, is_complete: Bools) -> Bools:
    """Return a mask of the answers whose system has a later one in their key, among the mask `is_complete`.

    A dated answer is later than an undated one.
    """
    if np.isnan(times).all():
        return np.zeros(len(times), np.bool_)
    group_key, group = factorize_pairs(key, system)
    times = np.nan_to_num(times, nan=-np.inf)
    return times < max_by_group(group[is_complete], times[is_complete], len(group_key), -np.inf)[group]


def fill_missing_times(key: Ints, times: Floats, is_statement: Bools, key_count: int) -> Floats:
    """Replace each NaN in `times` by the lower median of its key's times in the mask `is_statement`, if any."""
    dated = np.flatnonzero(~np.isnan(times) & is_statement)
    if not len(dated):
        return times
    offsets = compute_group_offsets(key[dated], key_count)
    ordered = times[dated[np.lexsort((times[dated], key[dated]))]]
    median = np.where(
        np.diff(offsets), ordered[((offsets[:-1] + offsets[1:] - 1) // 2).clip(0, len(dated) - 1)], np.nan
    )
    return np.where(np.isnan(times), median[key], times)


def select_valid_assessments(
    batch: Batch, key: int, assessments: list[Assessment], subjects: Sequence[int | str]
) -> list[Assessment]:
    """Return the assessments of a temporal key that no later assessment or answers contradict.

    An assessment without `as_of` always holds.

    Args:
        batch: A batch under construction.
        key: The key's index.
        assessments: The key's assessments.
        subjects: For each, the index of its filler, or its form if no system proposed it.
    """
    times = [parse_as_of(each.as_of) for each in assessments]
    latest: dict[object, float] = {}
    for assessment, subject, time in zip(assessments, subjects, times):
        for group in _list_conflict_groups(assessment, subject, batch.key_single[key]):
            latest[group] = max(latest.get(group, -math.inf), time)

    rows, nils = (
        np.arange(*np.searchsorted(keys, (key, key + 1))) for keys in (batch.answer_key, batch.nil_key)
    )
    nils = nils[batch.nil_kind[nils] == NULL_VOTE]
    filler = np.append(batch.answer_filler[rows], np.full(len(nils), -1))
    team, system, time_s, document = (
        np.append(answer_column[rows], nil_column[nils])
        for answer_column, nil_column in (
            (batch.answer_team, batch.nil_team),
            (batch.answer_system, batch.nil_system),
            (batch.answer_time, batch.nil_time),
            (batch.answer_document, batch.nil_document),
        )
    )
    is_complete = mark_complete_statements(batch.key_single[key], filler >= 0, document)
    required_teams = min(2, len(np.unique(team)))
    valid = []
    for assessment, subject, time in zip(assessments, subjects, times):
        if any(
            latest[group] > time
            for group in _list_conflict_groups(assessment, subject, batch.key_single[key])
        ):
            continue
        is_subject = filler == (subject if isinstance(subject, int) else batch.filler_count)
        contradicts = (time_s > time) & (
            is_complete & ~np.isin(system, system[is_subject]) if assessment.correct else is_subject
        )
        if not contradicts.any() or (
            len(np.unique(team[contradicts])) < required_teams
            and time_s[contradicts].max() < time + LONE_CONTRADICTION_DELAY_S
        ):
            valid.append(assessment)
    return valid


def _list_conflict_groups(assessment: Assessment, subject: int | str, is_single: bool) -> list[object]:
    """Within each group, only the latest assessments hold."""
    return [
        (subject, assessment.provenance or None),
        *(["correct"] if is_single and assessment.correct else []),
    ]
