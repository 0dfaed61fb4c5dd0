"""Builds a batch from a table of answers: normalize, cluster, sort, label, extract features."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from consense.core.arrays import (
    Floats,
    Ints,
    compute_group_offsets,
    factorize,
    factorize_pairs,
    factorize_sorted,
    mark_group_starts,
)
from consense.core.batch.abstentions import (
    HAS_FILLER,
    classify_answers,
    group_ignored_ids,
    reclassify_cited_nulls,
    reclassify_wrong_types,
)
from consense.core.batch.batch import NULL_VOTE, UNCITED, UNLABELED, Batch, KeyIndex, Labels
from consense.core.batch.forms import (
    NO_NOTATIONS,
    FormReader,
    SystemNotations,
    ValueParser,
)
from consense.core.batch.labels import assign_labels
from consense.core.batch.second_hops import ParentResolver, link_second_hops, pool_second_hops
from consense.core.batch.statements import (
    fill_missing_times,
    mark_complete_statements,
    mark_superseded,
    read_statement_times,
)
from consense.core.ingest.answer_table import AnswerColumns, AnswerTable, JsonLines, RawJsonColumn
from consense.core.ingest.message_table import HAS_DECIMAL_NUMBER
from consense.core.schema.second_hops import get_message_key, is_second_hop
from consense.core.schema.slots import UNDECLARED_SLOT, Schema, Slot
from consense.core.text.lexicon import Lexicon
from consense.core.text.normalization import normalize_basic
from consense.core.text.values.readings import ParsedValue


class NormalizedAnswers(NamedTuple):
    """The input of variant clustering. The arrays have a row for each answer."""

    keys: KeyIndex
    forms: list[str]
    assessments: list[JsonLines]
    reader: FormReader
    key: Ints
    form: Ints
    system: Ints
    team: Ints
    time: Floats
    text: Ints


class Preprocessor(ValueParser, Protocol):
    """The steps of batch construction that depend on the method."""

    @property
    def checks_types(self) -> bool:
        """Whether a filler that is not of its slot's type can be an abstention."""

    def cluster_variants(self, answers: NormalizedAnswers) -> Ints:
        """Return, for each of `answers`, the index of the form that represents its cluster."""

    def extract_features(
        self, batch: Batch, columns: AnswerColumns, lexicon: Lexicon
    ) -> dict[str, NDArray[Any]]:
        """Return `batch.features`. An answer's features may depend only on the answers of its own entity."""


class DefaultPreprocessor:
    """Ignores letter case and white space, clusters nothing and extracts no features."""

    merges_accents = checks_types = False

    def parse_fillers(self, fillers: list[str], slot: Slot, lexicon: Lexicon) -> list[ParsedValue]:
        return list(map(ParsedValue, map(normalize_basic, fillers)))

    def format_values(self, forms: list[str], slot: Slot, lexicon: Lexicon) -> list[str | None]:
        return [None] * len(forms)

    def cluster_variants(self, answers: NormalizedAnswers) -> Ints:
        return answers.form

    def extract_features(
        self, batch: Batch, columns: AnswerColumns, lexicon: Lexicon
    ) -> dict[str, NDArray[Any]]:
        return {}


def build_batch(
    table: AnswerTable,
    schema: Schema,
    preprocessor: Preprocessor,
    lexicon: Lexicon,
    disabled: Collection[str] = (),
    notations: SystemNotations = NO_NOTATIONS,
) -> Batch:
    """Build the batch of a deduplicated table.

    Args:
        table: The answers and assessments.
        schema: The slot definitions.
        preprocessor: The method's normalization, clustering and features.
        lexicon: The word lists for the features.
        disabled: The systems whose answers are excluded.
        notations: How the systems write dates and numbers.
    """
    keys, team, text = _index_keys(table, schema)
    reader = FormReader(preprocessor, lexicon)

    def arrange_answers(key: Ints, assessments: list[JsonLines]) -> tuple[Batch, AnswerColumns]:
        answers = _IndexedAnswers(table, keys, key, team, text, assessments)
        batch, columns = _arrange_answers(answers, preprocessor, reader, lexicon, disabled, notations)
        assign_labels(batch, assessments, reader, lexicon)
        return batch, columns

    batch, columns = arrange_answers(table.key, table.assessments)
    if _has_second_hops(table):
        # Pooling changes the index of each filler, so the parents are resolved again afterwards.
        resolver = ParentResolver(batch, table.keys, reader, lexicon)
        pooling = pool_second_hops(table, batch, resolver)
        batch, columns = arrange_answers(pooling.answer_key, pooling.assessments)
        resolver = ParentResolver(batch, table.keys, reader, lexicon)
        batch = replace(batch, second_hops=link_second_hops(batch, pooling, resolver))
    batch.features.update(preprocessor.extract_features(batch, columns, lexicon))
    return batch


class _IndexedAnswers(NamedTuple):
    """`key`, `team` and `text` are each answer's indices into `keys`."""

    table: AnswerTable
    keys: KeyIndex
    key: Ints
    team: Ints
    text: Ints
    assessments: list[JsonLines]


def _arrange_answers(
    answers: _IndexedAnswers,
    preprocessor: Preprocessor,
    reader: FormReader,
    lexicon: Lexicon,
    disabled: Collection[str],
    notations: SystemNotations,
) -> tuple[Batch, AnswerColumns]:
    """Return an unlabeled batch without features, and the columns of its answers."""
    table, keys, key, team, text, assessments = answers
    system, times = table.system, read_statement_times(table.raw_json, keys.key_temporal[key])
    is_enabled = np.array([name not in disabled for name in keys.systems], np.bool_)[system]
    kind, document = classify_answers(keys, key, text), _index_documents(table.columns)
    if preprocessor.checks_types:
        reclassify_wrong_types(keys, key, text, kind, is_enabled, lexicon.resources)
    is_nil = kind != HAS_FILLER
    is_complete = mark_complete_statements(keys.key_single[key], ~is_nil, document) & (
        ~is_nil | (kind == NULL_VOTE)
    )
    is_superseded = mark_superseded(key, system, times, is_complete) & is_enabled
    is_current = is_enabled & ~is_superseded
    dated = np.flatnonzero(is_current & ~is_nil & ~np.isnan(times))
    is_statement = is_current & (~is_nil | is_complete)
    times[is_current] = fill_missing_times(
        key[is_current], times[is_current], is_statement[is_current], keys.key_count
    )
    nils, rows = np.flatnonzero(is_current & is_nil), np.flatnonzero(is_current & ~is_nil)
    nils = nils[np.lexsort((team[nils], system[nils], key[nils]))]

    own_form, notation = np.zeros((2, len(key)), np.intp)
    forms, own_form[rows], notation[rows], used_notations = reader.read_answers(
        keys,
        key[rows],
        system[rows],
        text[rows],
        table.columns.mark_flag(HAS_DECIMAL_NUMBER)[rows],
        notations,
    )
    form = own_form.copy()
    filler_ids, cluster = _link_filler_ids(answers, rows, own_form, len(forms))
    unlinked = rows[cluster[rows] < len(forms)]
    cluster[unlinked] = form[unlinked] = preprocessor.cluster_variants(
        NormalizedAnswers(
            keys,
            forms,
            assessments,
            reader,
            key[unlinked],
            form[unlinked],
            system[unlinked],
            team[unlinked],
            times[unlinked],
            text[unlinked],
        )
    )
    confidence = table.columns.read_numbers("confidence", 1.0)
    filler_code = key * (cluster.max(initial=0) + 1) + cluster
    voting = np.flatnonzero(is_current & ~keys.key_temporal_list[key])
    kind[voting] = reclassify_cited_nulls(
        key[voting], system[voting], document[voting], filler_code[voting], kind[voting]
    )
    rows = _sort_answers(rows, filler_code * len(keys.systems) + system, confidence, table.raw_json)

    is_first = mark_group_starts(filler_code[rows])
    filler, first_rows = np.cumsum(is_first) - 1, rows[is_first]
    columns, raw_json = table.columns.select_rows(rows), table.raw_json.select_rows(rows)
    linked = np.flatnonzero(cluster[first_rows] >= len(forms))
    dated = np.flatnonzero(np.isin(rows, dated))
    dated = dated[np.argsort(times[rows[dated]], kind="stable")]
    values, value_index = keys.map_distinct_texts(
        reader.format_values, form[first_rows], key[first_rows], forms
    )
    batch = Batch(
        **vars(keys),
        forms=forms,
        key_start=compute_group_offsets(key[first_rows], keys.key_count),
        filler_key=key[first_rows],
        filler_form=form[first_rows],
        filler_ids=dict(
            zip(
                linked.tolist(),
                map(filler_ids.__getitem__, (cluster[first_rows[linked]] - len(forms)).tolist()),
            )
        ),
        filler_values=list(map(values.__getitem__, value_index.tolist())),
        filler_as_of=dict(
            zip(filler[dated].tolist(), (str(each.as_of) for each in raw_json.decode_sparse_fields(dated)))
        ),
        answer_key=key[rows],
        answer_filler=filler,
        answer_system=system[rows],
        answer_team=team[rows],
        answer_text=text[rows],
        answer_form=own_form[rows],
        answer_notation=notation[rows],
        answer_time=times[rows],
        answer_document=document[rows],
        answer_confidence=confidence[rows],
        answer_id=columns.list_strings("id"),
        answer_row=columns.rows,
        raw_json=raw_json,
        nil_key=key[nils],
        nil_system=system[nils],
        nil_team=team[nils],
        nil_time=times[nils],
        nil_document=document[nils],
        nil_kind=kind[nils],
        nil_json=table.raw_json.select_rows(nils),
        superseded_key=key[is_superseded],
        superseded_json=table.raw_json.select_rows(np.flatnonzero(is_superseded)),
        used_notations=used_notations,
        labels=Labels(
            answer=np.full(len(rows), UNLABELED),
            filler=np.full(len(first_rows), UNLABELED),
            equivalence_class=np.arange(len(first_rows)),
            is_key_resolved=np.zeros(keys.key_count, np.bool_),
            key_time=np.full(keys.key_count, np.nan),
        ),
        corrections=[],
        features=group_ignored_ids(keys, table.columns, key, text, is_enabled & (is_superseded | is_nil)),
    )
    return batch, columns


def _index_documents(columns: AnswerColumns) -> Ints:
    documents, document = columns.factorize_strings("doc", sort=False)
    return (
        np.where(document == documents.index(""), UNCITED, document + 1) if "" in documents else document + 1
    )


def _has_second_hops(table: AnswerTable) -> bool:
    return any(is_second_hop(("", slot)) for slot in table.keys.slots[-1:])


def _index_keys(table: AnswerTable, schema: Schema) -> tuple[KeyIndex, Ints, Ints]:
    """Return the key index, and each answer's team and text."""
    entities, key_entity, slot_names, key_slot = (
        table.keys.entities,
        table.keys.entity,
        table.keys.slots,
        table.keys.slot,
    )
    if _has_second_hops(table):
        names = list(map(get_message_key, table.keys))
        scopes, key_entity = factorize(
            [(name[0], key[0], is_second_hop(key)) for name, key in zip(names, table.keys)]
        )
        entities, (slot_names, key_slot) = (
            [scope[0] for scope in scopes],
            factorize_sorted([name[1] for name in names]),
        )
    slots = [schema.get(name, UNDECLARED_SLOT) for name in slot_names]
    teams, team = table.columns.factorize_strings("team")
    texts, text = table.columns.factorize_strings("filler", sort=False)
    keys = KeyIndex(
        entities=entities,
        slot_names=slot_names,
        slots=slots,
        systems=table.systems,
        teams=teams,
        texts=texts,
        key_entity=key_entity,
        key_slot=key_slot,
        key_single=np.array([slot.single for slot in slots], np.bool_)[key_slot],
        key_temporal=np.array([slot.temporal for slot in slots], np.bool_)[key_slot],
    )
    return keys, team, text


def _sort_answers(rows: Ints, sort_key: Ints, confidence: Floats, raw_json: RawJsonColumn) -> Ints:
    """Sort `rows` by `sort_key`, then by descending confidence, then by their JSON."""
    rows = rows[np.argsort(sort_key[rows])]
    is_unique = mark_group_starts(sort_key[rows])
    is_unique[:-1] &= is_unique[1:]
    tied = rows[~is_unique]
    order = zip(
        sort_key[tied].tolist(),
        (-confidence[tied]).tolist(),
        raw_json.select_rows(tied).to_list(),
        tied.tolist(),
    )
    rows[~is_unique] = [each[-1] for each in sorted(order)]
    return rows


def _link_filler_ids(
    answers: _IndexedAnswers, rows: Ints, form: Ints, form_count: int
) -> tuple[list[str], Ints]:
    """Return the `filler_id` values, and each answer's cluster: `form_count` plus the index of its id, or its form.

    An answer without an id is assigned to the cluster of an id if only that id has its spelling or its form in its key.
    """
    key, cluster = answers.key, form.copy()
    if not answers.table.columns.has_values("filler_id"):
        return [], cluster
    ids, id_index = answers.table.columns.factorize_strings("filler_id")
    linked = rows[id_index[rows] >= (ids[:1] == [""])]
    spelling = factorize(list(map(normalize_basic, answers.keys.texts)))[1][answers.text]
    for name in (form, spelling):
        group_key, group = factorize_pairs(key, name)
        min_id_index, max_id_index = np.full(len(group_key), len(ids)), np.full(len(group_key), -1)
        np.minimum.at(min_id_index, group[linked], id_index[linked])
        np.maximum.at(max_id_index, group[linked], id_index[linked])
        has_one_id = (min_id_index == max_id_index)[group]
        cluster[has_one_id] = form_count + min_id_index[group[has_one_id]]
    cluster[linked] = form_count + id_index[linked]
    return ids, cluster
