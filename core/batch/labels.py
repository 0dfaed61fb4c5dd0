"""Converts assessments to labels on a batch, and applies the labels to a method's decision.

An assessment without provenance takes precedence. Otherwise one correct justification accepts its filler, and
a wrong one removes only the answers that cite it. A correct filler without provenance that no system proposed
becomes a correction. In a single-valued slot, a correct filler rejects its rivals.
"""

from collections import defaultdict
from itertools import compress

import numpy as np

from consense.core.arrays import Bools, Floats, argmax_by_group
from consense.core.batch.batch import CORRECT, UNLABELED, WRONG, Batch, Correction
from consense.core.batch.forms import FormReader
from consense.core.batch.matching import AMBIGUOUS, ASSESSED_SPELLING, FillerMatcher
from consense.core.batch.statements import select_valid_assessments
from consense.core.ingest.answer_table import JsonLines, decode_assessments
from consense.core.schema.messages import Assessment, Provenance, contains_span
from consense.core.schema.null_values import get_null_values
from consense.core.schema.validity import parse_as_of
from consense.core.text.forms import is_refinement
from consense.core.text.lexicon import Lexicon
from consense.core.text.name_variants import compute_specificity, is_name_variant


def assign_labels(batch: Batch, assessments: list[JsonLines], reader: FormReader, lexicon: Lexicon) -> None:
    """Fill in `batch.labels` and `batch.corrections`.

    Args:
        batch: A batch under construction, with every row unlabeled.
        assessments: The current assessments of each key.
        reader: The normalization that matches assessed fillers to proposed ones.
        lexicon: Supplies the gazetteer.
    """
    for key in compress(range(batch.key_count), assessments):
        _KeyLabeler(batch, key, reader, FillerMatcher(batch, key, reader, lexicon)).apply_assessments(
            decode_assessments(assessments[key])
        )


class _KeyLabeler:
    def __init__(self, batch: Batch, key: int, reader: FormReader, matcher: FillerMatcher) -> None:
        self._batch, self._key, self._reader, self._matcher = batch, key, reader, matcher
        self._slot = batch.get_slot(key)
        self._first_filler_by_class: dict[str, int] = {}

    def apply_assessments(self, assessments: list[Assessment]) -> None:
        batch, key, matcher = self._batch, self._key, self._matcher
        if self._slot.temporal:
            fillers, forms = (
                [matcher.find_filler(each.filler) for each in assessments],
                self._list_forms(assessments),
            )
            subjects = [
                form if filler in (None, AMBIGUOUS) else filler or 0 for filler, form in zip(fillers, forms)
            ]
            assessments = select_valid_assessments(batch, key, assessments, subjects)
            batch.labels.key_time[key] = np.fmax.reduce(
                [np.nan, *(parse_as_of(each.as_of) for each in assessments)]
            )
        by_form: defaultdict[str, list[Assessment]] = defaultdict(list)
        confirmations: defaultdict[int | None, list[Assessment]] = defaultdict(list)
        for form, assessment in zip(self._list_forms(assessments), assessments):
            # Answers are looked up by the form of their text alone, which a JSON number's may differ from.
            for name in {form, *self._reader.normalize_fillers([str(assessment.filler)], self._slot)}:
                by_form[name].append(assessment)
            if assessment.correct and not assessment.provenance:
                match = matcher.find_filler(assessment.filler)
                if match is None and not self._slot.temporal:
                    match = matcher.find_less_precise_filler(assessment.filler)
                confirmations[match].append(assessment)
        first, last = batch.key_start[key : key + 2].tolist()
        offsets = np.searchsorted(batch.answer_filler, np.arange(first, last + 1)).tolist()
        for filler, start, end in zip(range(first, last), offsets, offsets[1:]):
            confirmations[filler], conflicting = self._split_confirmations(confirmations[filler])
            confirmations[None] += conflicting
            self._label_filler(filler, range(start, end), by_form, confirmations[filler])
        is_resolved = self._slot.single and CORRECT in batch.labels.filler[first:last]
        # A variant of fillers that are all assessed as wrong is a correction, as "John Smith" is for "Smith".
        unmatched = confirmations[None] + [
            each
            for filler in range(first, last)
            if batch.labels.filler[filler] == WRONG
            for each in confirmations[filler]
        ]
        self._add_corrections(unmatched, is_resolved=is_resolved)
        batch.labels.is_key_resolved[key] = is_resolved or (self._slot.single and bool(unmatched))

    def _list_forms(self, assessments: list[Assessment]) -> list[str]:
        return self._reader.normalize_fillers([each.filler for each in assessments], self._slot)

    def _split_confirmations(
        self, assessments: list[Assessment]
    ) -> tuple[list[Assessment], list[Assessment]]:
        """Split the assessments that match one filler into those of one value, most specific first, and the others.

        "John Smith" and "Jane Smith" both match "Smith", but only one of them can confirm it.
        """
        if len(assessments) < 2:
            return assessments, []
        forms = {each.filler: self._matcher.parse_typed_form(each.filler) for each in assessments}
        ordered = sorted(
            assessments, key=lambda each: (compute_specificity(forms[each.filler]), each.filler), reverse=True
        )
        best = forms[ordered[0].filler]
        conflicting = [
            each
            for each in ordered
            if forms[each.filler] != best
            and self._matcher.find_equal_filler(each.filler) is None
            and not is_name_variant(forms[each.filler], best, self._slot.types)
        ]
        return [each for each in ordered if each not in conflicting], conflicting

    def _apply_assessed_spelling(
        self, filler: int, texts: list[str], confirmations: list[Assessment]
    ) -> None:
        """Give `filler`, whose answers have the `texts`, the spelling and precision of its first confirmation."""
        batch, fold_spelling, types = self._batch, self._matcher.fold_spelling, self._slot.types
        if {*map(fold_spelling, texts)} <= {fold_spelling(each.filler) for each in confirmations}:
            return
        best = confirmations[0]
        [form], filler_form = self._list_forms([best]), batch.forms[batch.filler_form[filler]]
        is_more_precise = is_refinement(filler_form, form, types)
        if is_more_precise and parse_as_of(best.as_of) < parse_as_of(batch.filler_as_of.get(filler)):
            # The assessed precision is stale, so the latest answers' own spelling is kept.
            forms = self._reader.normalize_fillers(texts, self._slot)
            text = next((text for text, each in zip(texts, forms) if each == filler_form), texts[0])
            self._set_spelling(filler, text)
            return
        if is_more_precise or is_refinement(form, filler_form, types):
            [batch.filler_values[filler]] = self._reader.format_values([form], self._slot)
        equal_texts = (text for text in texts if fold_spelling(text) == fold_spelling(best.filler))
        self._set_spelling(filler, next(equal_texts, best.filler))

    def _set_spelling(self, filler: int, text: str) -> None:
        features = self._batch.features
        if ASSESSED_SPELLING not in features:
            features[ASSESSED_SPELLING] = np.full(self._batch.filler_count, None)
        features[ASSESSED_SPELLING][filler] = text

    def _label_filler(
        self, filler: int, rows: range, by_form: dict[str, list[Assessment]], confirmations: list[Assessment]
    ) -> None:
        """Label a filler and its answers `rows`. `confirmations` are the correct ones that match it as a variant."""
        batch, labels = self._batch, self._batch.labels
        rows_by_text: defaultdict[str, list[int]] = defaultdict(list)
        for row, text in zip(rows, batch.answer_text[rows.start : rows.stop].tolist()):
            rows_by_text[batch.texts[text]].append(row)
        correct, filler_level_labels = list(confirmations), set()
        for form, (text, text_rows) in zip(
            self._reader.normalize_fillers(list(rows_by_text), self._slot), rows_by_text.items()
        ):
            if not (matches := self._select_matches(by_form.get(form, []), text, filler)):
                continue
            if filler_level := [each for each in matches if not each.provenance]:
                labels.answer[text_rows] = label = any(each.correct for each in filler_level)
                filler_level_labels.add(label)
            else:
                provenances = batch.raw_json.select_rows(np.array(text_rows)).decode_provenance()
                labels.answer[text_rows] = _label_justifications(matches, provenances)
            correct += [each for each in filler_level or matches if each.correct]
        if filler_level_labels == {False}:
            labels.answer[rows.start : rows.stop] = labels.filler[filler] = WRONG
        elif correct:
            labels.filler[filler] = CORRECT
            if confirmations:
                self._apply_assessed_spelling(filler, list(rows_by_text), confirmations)
            if classes := [assessment.class_ for assessment in correct if assessment.class_]:
                labels.equivalence_class[filler] = self._first_filler_by_class.setdefault(
                    min(classes), filler
                )
            if as_of := self._find_latest(
                [batch.filler_as_of.get(filler), *(each.as_of for each in correct)]
            ):
                batch.filler_as_of[filler] = as_of
        elif UNLABELED not in labels.answer[rows.start : rows.stop].tolist():
            labels.filler[filler] = WRONG

    def _select_matches(self, assessments: list[Assessment], text: str, filler: int) -> list[Assessment]:
        """Return the assessments of the spelling `text` or, if it has none, those that name no other filler."""
        matcher = self._matcher
        same = [
            each for each in assessments if matcher.fold_spelling(each.filler) == matcher.fold_spelling(text)
        ]
        return same or [
            each
            for each in assessments
            if not matcher.is_proposed(each.filler) or matcher.find_filler(each.filler) == filler
        ]

    def _find_latest(self, times: list[object]) -> str | None:
        valid = [str(each) for each in times if self._slot.temporal and not np.isnan(parse_as_of(each))]
        return max(valid, key=parse_as_of, default=None)

    def _add_corrections(self, assessments: list[Assessment], *, is_resolved: bool) -> None:
        """A correct null value, such as "unknown", adds nothing."""
        assessments = [each for each in assessments if each.filler not in get_null_values(self._slot)]
        by_form = dict(zip(self._list_forms(assessments), assessments))
        classes = set(self._first_filler_by_class)
        for (form, assessment), value in zip(
            by_form.items(), self._reader.format_values(list(by_form), self._slot)
        ):
            is_accepted = not is_resolved and assessment.class_ not in classes
            as_of = self._find_latest([assessment.as_of])
            self._batch.corrections.append(
                Correction(self._key, assessment.filler.strip(), form, value, as_of, is_accepted)
            )
            is_resolved |= self._slot.single
            classes.update(filter(None, [assessment.class_]))


def _label_justifications(assessments: list[Assessment], provenances: list[Provenance]) -> list[int]:
    # The index by first span avoids a cost of answers × assessments.
    by_span: defaultdict[tuple[str, int | None], list[tuple[Provenance, int]]] = defaultdict(list)
    for assessment in assessments:
        if spans := assessment.provenance:
            by_span[spans[0].doc, spans[0].start].append((spans, int(bool(assessment.correct))))
    labels = []
    for cited in provenances:
        label = UNLABELED
        for location in {(span.doc, start) for span in cited for start in (span.start, None)}:
            for spans, candidate in by_span.get(location, ()):
                if candidate > label and (
                    spans == cited or all(contains_span(cited, span) for span in spans)
                ):
                    label = candidate
        labels.append(label)
    return labels


def apply_label_overrides(batch: Batch, scores: Floats, accepted: Bools) -> tuple[Floats, Bools]:
    """Override a method's decision with the labels.

    A labeled filler scores 0 or 1. A single-valued key, or an equivalence class, that has correct fillers
    accepts the best of them and no other. In a resolved key, every unlabeled filler is rejected with score 0.

    Args:
        batch: The labeled batch.
        scores: The method's scores, shape (fillers,).
        accepted: The method's selection, shape (fillers,).

    Returns:
        The new scores and selection.
    """
    label = batch.labels.filler
    correct = np.flatnonzero(label == CORRECT)
    key = batch.filler_key[correct]
    group = np.where(batch.key_single[key], batch.key_start[key], batch.labels.equivalence_class[correct])
    order = np.argsort(group, kind="stable")
    correct, group = correct[order], group[order]
    is_overridden = (label != UNLABELED) | batch.labels.is_key_resolved[batch.filler_key]
    accepted = accepted & ~is_overridden
    support = np.bincount(batch.answer_filler, minlength=batch.filler_count).astype(np.float64)
    accepted[correct[argmax_by_group(group, batch.filler_count, scores[correct], support[correct])]] = True
    return np.where(is_overridden, label == CORRECT, scores), accepted
