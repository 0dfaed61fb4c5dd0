"""Temporal keys in the presence model: whose silence counts against a filler, and how old statements fade."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from consense.core.arrays import (
    Bools,
    Floats,
    Ints,
    compute_group_offsets,
    factorize_pairs,
    max_by_group,
    sum_by_group,
)
from consense.core.batch.batch import UNCITED
from consense.core.batch.statements import mark_complete_statements
from consense.core.methods.adaptive.votes import VoteIndex
from consense.core.schema.validity import SECONDS_PER_DAY

LIST_LIFETIME_S = 180 * SECONDS_PER_DAY


class Coverage(NamedTuple):
    """Whose silence counts. An answer that cites a document speaks only for that document."""

    is_complete: Bools
    """For each participant, whether its silence counts against every filler of its key."""
    filler: Ints
    participant: Ints
    """The pairs of a filler, and another participant that cited all of its documents but did not give it."""
    filler_factor: Floats
    """The discount of complete statements against each filler, for a citation of it that is later than all of them."""
    vote_recency: Floats
    participant_recency: Floats
    """The discounts for age in a list. Age is measured from the key's second latest complete statement, so that
    one system alone cannot outdate the others."""


def compute_coverage(votes: VoteIndex) -> Coverage | None:
    """Return the coverage of a batch, or None if it has no temporal key."""
    batch, key, nulls = votes.batch, votes.participant_key, votes.nulls
    if not batch.key_temporal.any():
        return None
    answer_participant = np.repeat(votes.participant, np.diff(votes.answer, append=batch.answer_count))
    participant = np.append(answer_participant, votes.null_participant)
    document = np.append(batch.answer_document, batch.nil_document[nulls])
    time = np.nan_to_num(np.append(batch.answer_time, batch.nil_time[nulls]), nan=-np.inf)
    has_filler = np.arange(len(participant)) < batch.answer_count
    is_statement_complete = mark_complete_statements(batch.key_single[key[participant]], has_filler, document)

    # A silent participant has made a complete statement if it has an uncited answer in another key of the entity.
    member = factorize_pairs(batch.key_entity[key], votes.participant_system)[1]
    is_complete = ~batch.key_temporal[key] | np.where(
        sum_by_group(participant, None, len(key)) > 0,
        sum_by_group(participant, is_statement_complete, len(key)) > 0,
        sum_by_group(member[participant], document == UNCITED, len(key))[member] > 0,
    )
    complete_time = max_by_group(
        participant[is_statement_complete], time[is_statement_complete], len(key), -np.inf
    )
    offsets = compute_group_offsets(key, batch.key_count)
    reference = complete_time[np.lexsort((-complete_time, key))][
        np.minimum(offsets[key] + 1, offsets[key + 1] - 1)
    ]
    reference[batch.key_single[key]] = -np.inf
    is_cited = has_filler & ~is_statement_complete
    return Coverage(
        is_complete,
        *_pair_fillers_with_readers(votes, participant, document, is_complete),
        _discount_age(
            max_by_group(key, complete_time, batch.key_count, -np.inf)[batch.filler_key],
            max_by_group(
                batch.answer_filler[is_cited[has_filler]], time[is_cited], batch.filler_count, -np.inf
            ),
        ),
        _discount_age(votes.time, reference[votes.participant]),
        _discount_age(votes.participant_time, reference),
    )


def _discount_age(time: Floats, reference: Floats) -> Floats:
    age = np.subtract(reference, time, out=np.zeros(len(time)), where=np.isfinite(time)).clip(0)
    discount: Floats = np.exp(-age / LIST_LIFETIME_S).clip(0.01)
    return discount


def _pair_fillers_with_readers(
    votes: VoteIndex, participant: Ints, document: Ints, is_complete: Bools
) -> tuple[Ints, Ints]:
    """Return `Coverage.filler` and `Coverage.participant`. The arguments' rows are the answers, then the nulls."""
    batch, key, width = votes.batch, votes.participant_key[participant], len(votes.batch.systems)
    sources, source = factorize_pairs(batch.key_entity[key], document)
    rows, cited = np.flatnonzero(batch.key_temporal[batch.answer_key]), np.flatnonzero(document != UNCITED)
    shape = batch.filler_count, len(sources)
    filler_sources = csr_array((np.ones(len(rows)), (batch.answer_filler[rows], source[rows])), shape).sign()
    system = votes.participant_system[participant[cited]]
    readers = csr_array((np.ones(len(cited)), (source[cited], system)), (len(sources), width)).sign()
    counts = (filler_sources @ readers).tocoo()
    codes = counts.row.astype(np.intp) * width + counts.col
    codes = codes[counts.data == np.diff(filler_sources.indptr)[counts.row]]
    filler, system = np.divmod(np.setdiff1d(codes, votes.filler * width + votes.system), max(width, 1))
    partial = np.flatnonzero(~is_complete)
    known, codes = (
        votes.participant_key[partial] * width + votes.participant_system[partial],
        batch.filler_key[filler] * width + system,
    )
    is_known = np.isin(codes, known)
    return filler[is_known], partial[np.searchsorted(known, codes[is_known])]
