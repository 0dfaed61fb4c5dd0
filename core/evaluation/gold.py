"""The gold standard: which answers are correct, which are equivalent, and how many classes a key has.

The matching rules are those of NIST's slot-filling scorer, versions 1.3 (2012), 1.4.1 (2013) and 1.5.1 (2014).
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import copy
from enum import IntEnum
from typing import NamedTuple, Self

from consense.core.schema.identity import get_assessment_identity
from consense.core.schema.messages import Answer, Assessment, Key, Provenance, contains_span
from consense.core.schema.slots import TAC_SLOTS, Schema
from consense.core.text.normalization import normalize_assessed_filler, normalize_basic


class GoldGrade(IntEnum):
    """`KNOWN` is TAC's R: correct, but already in the reference knowledge base."""

    WRONG = 0
    KNOWN = 1
    CORRECT = 2


class GoldLabel(NamedTuple):
    """A row of an answer key. Correct fillers of one entity and slot are equivalent if they share a `class_`."""

    entity: str
    slot: str
    filler: str
    provenance: Provenance
    grade: GoldGrade
    class_: str | None
    second_hop_ids: tuple[str, ...] = ()
    """In Cold Start, the possible query ids of the rows whose parent is this row."""

    @property
    def correct(self) -> bool:
        return self.grade is not GoldGrade.WRONG


class MatchingRules(NamedTuple):
    """The differences between the scorer's versions."""

    matched_part: Callable[[Provenance], Hashable] | None
    """Extracts the part of the provenance that must equal a label's. With None, it must contain the label's spans."""
    minimum_grade: GoldGrade = GoldGrade.KNOWN
    merges_classes: bool = True
    """Whether classes merge when lenient matching makes their rows collide."""
    counts_known_separately: bool = False
    """Whether a single-valued slot with both a known and a new filler has two expected classes."""


def _get_first_document(spans: Provenance) -> Hashable:
    return spans[0].doc if spans else None


def _sort_spans(spans: Provenance) -> Hashable:
    return tuple(
        sorted((span.role or "relation", span.doc, span.start or 0, span.end or 0) for span in spans)
    )


TAC_2012 = MatchingRules(_get_first_document, minimum_grade=GoldGrade.CORRECT, merges_classes=False)
TAC_2013 = MatchingRules(tuple, counts_known_separately=True)
TAC_2014 = MatchingRules(_sort_spans)
ASSESSED = MatchingRules(None)


class AnswerKey:
    """An index of gold labels.

    Args:
        labels: The rows of the key.
        rules: How an answer matches a row.
        schema: Tells which slots are single-valued. An undeclared slot is a list.
        lenient: Whether to ignore provenance and letter case.
    """

    def __init__(
        self,
        labels: Iterable[GoldLabel],
        rules: MatchingRules = ASSESSED,
        schema: Schema = TAC_SLOTS,
        *,
        lenient: bool = False,
    ) -> None:
        self.rules, self.schema, self.lenient = rules, schema, lenient
        self._canonical_names = {
            (name, normalize_basic(spelling)): group[0]
            for name, slot in schema.items()
            for group in slot.alias_groups
            for spelling in group
        }
        self.scored_entities: frozenset[str] | None = None
        """If set, the answers for other entities are not scored."""
        self.expected_counts: dict[Key, int] = {}
        """The number of correct classes of each labeled entity and slot."""
        self._rows: dict[Hashable, list[GoldLabel]] = {}
        by_key: defaultdict[Key, list[GoldLabel]] = defaultdict(list)
        labels = list(labels)
        self._class_entities: dict[tuple[str, str, str], str] = {}
        entities = {row.entity for row in labels}
        self._parents = {name: row for row in labels for name in row.second_hop_ids if name in entities}
        self._second_hop_ids: dict[Hashable, list[str]] = {}
        for entity, row in self._parents.items():
            self._second_hop_ids.setdefault(self._get_lookup_key(*row[:4]), []).append(entity)
        for row in labels:
            row = row._replace(entity=self.get_class_entity(row.entity))
            by_key[row.entity, row.slot].append(row)
        for key, rows in by_key.items():
            self.expected_counts[key] = self._index_rows(rows)

    @classmethod
    def from_assessments(
        cls, assessments: Iterable[Assessment], schema: Schema = TAC_SLOTS, *, lenient: bool = False
    ) -> Self:
        """Build a key from `assessments` in order of arrival, with the engine's replacement and retraction."""
        latest = {
            (
                each.entity,
                each.slot,
                get_assessment_identity(each, is_id=each.slot in schema and schema[each.slot].is_id),
            ): each
            for each in assessments
        }
        grades = GoldGrade.WRONG, GoldGrade.CORRECT
        labels = (
            GoldLabel(
                each.entity,
                each.slot,
                each.filler.strip(),
                each.provenance or (),
                grades[bool(each.correct)],
                each.class_,
            )
            for each in latest.values()
            if not each.retract
        )
        return cls(labels, ASSESSED, schema, lenient=lenient)

    @property
    def entities(self) -> set[str]:
        return {entity for entity, _ in self.expected_counts}.union(self._parents)

    def restrict_entities(self, entities: Iterable[str]) -> Self:
        """Return a view that scores `entities`, and ignores the answers for any other."""
        view = copy(self)
        scored = (
            frozenset(entities)
            if self.scored_entities is None
            else self.scored_entities.intersection(entities)
        )
        view.scored_entities = scored
        view.expected_counts = {key: count for key, count in self.expected_counts.items() if key[0] in scored}
        return view

    def get_class_entity(self, entity: str) -> str:
        """Return `entity`, or for a second hop the first of the query ids that its parent's class generates."""
        if (parent := self._parents.get(entity)) is None or not parent.class_:
            return entity
        return self._class_entities.setdefault((parent.entity, parent.slot, parent.class_), entity)

    def list_second_hop_ids(self, entity: str, slot: str, filler: str, provenance: Provenance) -> list[str]:
        """Return the query ids whose parent row an answer with these fields matches."""
        return self._second_hop_ids.get(self._get_lookup_key(entity, slot, filler, provenance), [])

    def is_second_hop(self, entity: str) -> bool:
        """Return whether the query id `entity` was generated from a row of the key."""
        return entity in self._parents

    def is_single(self, slot: str) -> bool:
        """Return whether `slot` is declared single-valued."""
        return slot in self.schema and self.schema[slot].single

    def is_credited(self, label: GoldLabel | None) -> bool:
        """Return whether an answer that matches `label` counts as correct. An unlabeled one does not."""
        return label is not None and label.grade >= self.rules.minimum_grade

    def match_answer(self, answer: Answer) -> GoldLabel | None:
        """Return the label that `answer` matches, if any."""
        if not isinstance(answer.filler, str):
            return None
        return self.find_label(answer.entity, answer.slot, answer.filler, answer.provenance or ())

    def find_label(
        self, entity: str, slot: str, filler: str, provenance: Provenance = ()
    ) -> GoldLabel | None:
        """Return the best label that these fields of an answer match. A credited one always has a `class_`."""
        rows = self._rows.get(self._get_lookup_key(self.get_class_entity(entity), slot, filler, provenance))
        if rows is None:
            return None
        if self.lenient or self.rules.matched_part:
            return rows[0]
        return next(
            (row for row in rows if all(contains_span(provenance, span) for span in row.provenance)), None
        )

    def _get_lookup_key(self, entity: str, slot: str, filler: str, provenance: Provenance) -> Hashable:
        if (matched_part := self.rules.matched_part) is None:
            filler = (
                self._canonical_names.get((slot, normalize_basic(filler)), filler)
                if self._canonical_names
                else filler
            )
            # An assessment replaces those of other spellings, so it must also apply to those spellings.
            return entity, slot, (normalize_basic if self.lenient else normalize_assessed_filler)(filler)
        if self.lenient:
            return entity, slot, filler.strip().lower()
        return entity, slot, filler.strip(), matched_part(provenance)

    def _index_rows(self, rows: Sequence[GoldLabel]) -> int:
        """Index the rows of one entity and slot, best first, and return the number of correct classes."""
        groups: defaultdict[Hashable, list[GoldLabel]] = defaultdict(list)
        for row in reversed(rows):  # Among equal grades, the last row takes precedence.
            groups[self._get_lookup_key(*row[:4])].append(row)
        classes = _UnionFind()
        expected = []
        for group in groups.values():
            group.sort(key=lambda row: -row.grade)
            if not (self.lenient or self.rules.matched_part):
                # A label of the filler itself takes precedence over those of its justifications.
                group[:] = [row for row in group if not row.provenance] or group
            credited = [row for row in group if self.is_credited(row)]
            expected += credited[:1] if self.rules.merges_classes else credited
            if self.rules.merges_classes:
                classes.merge_sets(map(_get_class_name, credited))
        for lookup_key, group in groups.items():
            self._rows[lookup_key] = [
                row._replace(class_=classes.find_root(_get_class_name(row))) if self.is_credited(row) else row
                for row in group
            ]
        expected_classes = {
            (
                self.rules.counts_known_separately and row.grade,
                self.is_single(row.slot) or classes.find_root(_get_class_name(row)),
            )
            for row in expected
        }
        return len(expected_classes)


def _get_class_name(row: GoldLabel) -> str:
    return row.class_ or f"={row.filler}"


class _UnionFind:
    """Disjoint sets of class names."""

    def __init__(self) -> None:
        self._parent: dict[str, str] = {}

    def find_root(self, name: str) -> str:
        while name in self._parent:
            name = self._parent[name]
        return name

    def merge_sets(self, names: Iterable[str]) -> None:
        roots = sorted(set(map(self.find_root, names)))
        self._parent.update((root, roots[0]) for root in roots[1:])
