"""The fitted adaptive method: combines the generative models, and calibrates and corrects their scores."""

import numpy as np

from consense.core.arrays import (
    Bools,
    Floats,
    Ints,
    divide_or_default,
    max_by_group,
    sigmoid,
    sum_by_group,
)
from consense.core.batch.batch import Batch
from consense.core.methods.adaptive import (
    abstention,
    change,
    choice,
    confusion,
    dependence,
    no_value,
    presence,
    selection,
)
from consense.core.methods.adaptive.calibration import Calibration, CalibrationInputs
from consense.core.methods.adaptive.completeness import compute_completeness_statistics
from consense.core.methods.adaptive.counts import CELL_TABLE, Counts, compute_cell_counts
from consense.core.methods.adaptive.coverage import compute_coverage
from consense.core.methods.adaptive.decision import Prediction, build_update, decide_fillers
from consense.core.methods.adaptive.estimation import logit, shrink_rate
from consense.core.methods.adaptive.evidence import model as evidence
from consense.core.methods.adaptive.notations import compute_notation_statistics, estimate_notations
from consense.core.methods.adaptive.supervision import SupervisedCorrection, compute_label_statistics
from consense.core.methods.adaptive.votes import VoteIndex, VoteRecord, index_votes
from consense.core.methods.protocol import Decision, StatisticsUpdate
from consense.core.methods.statistics import SufficientStatistics


class FittedAdaptiveMethod:
    """Implements `FittedMethod`. docs/methods.md gives the formulas."""

    def __init__(self, parameters: SufficientStatistics, statistics: SufficientStatistics) -> None:
        self._statistics = statistics
        self._counts = counts = Counts(parameters, statistics)
        self._dependence = dependence.Dependence(counts, statistics)
        if self._dependence.has_new_copies:
            # The copies have confirmed each other, and the accuracies that resulted would sustain themselves.
            counts.equalize_systems()
        self._choice, self._presence = (
            choice.ChoiceModel(counts, statistics),
            presence.PresenceModel(counts, statistics),
        )
        is_list = self._choice.key_count == 0
        list_precision = shrink_rate(
            counts.by_slot.true_votes[is_list].sum(), counts.by_slot.votes[is_list].sum(), 0.6, 100
        )
        self._slot_presence_weight = abstention.estimate_presence_weights(
            statistics, [*counts.slots.names, ""], float(list_precision), self._choice.collision
        )
        choice_votes = counts.sum_by_system(
            counts.by_cell.contested_votes * (1 - self._slot_presence_weight[counts.cell_slot])
        )
        choice_share = divide_or_default(choice_votes, counts.by_system.votes)
        quality = choice_share * self._choice.system_accuracy + (1 - choice_share) * self._presence.precision
        self._dependence.rank_systems(quality)
        self._no_value = no_value.NoValueModel(statistics)
        self._calibration = Calibration(parameters)
        self._correction = SupervisedCorrection(statistics)
        self._evidence = evidence.EvidenceModel(statistics)
        self.threshold = selection.estimate_threshold(statistics)

        self.notations = estimate_notations(statistics)

        names = counts.systems.names
        self.system_weights = dict(zip(names, (quality * self._dependence.vote_share).tolist()))
        # A change in a system with few votes does not justify rescoring.
        experience = counts.by_system.votes / (counts.by_system.votes + 30)
        self.summary = {
            "threshold": self.threshold,
            "corroboration": self._presence.corroboration,
            **self._choice.confusion.summary,
            **self._choice.change.summary,
            **self._no_value.summary,
            **{f"notations {name}": flags for name, flags in self.notations.items()},
        }
        self.summary |= self._correction.summary | self._evidence.summary
        for measure, rows, values in (
            ("quality", names, quality * experience),
            ("share", names, self._dependence.effective_share * experience / 2),
            ("presence", counts.slots.names, self._slot_presence_weight),
        ):
            self.summary |= {f"{measure} {name}": value for name, value in zip(rows, values.tolist())}

    def predict(self, votes: VoteIndex) -> Prediction:
        """Score the fillers of `votes.batch`."""
        batch, counts, key = votes.batch, self._counts, votes.batch.filler_key
        system_rows, slot_rows = (
            counts.systems.find_rows(batch.systems),
            counts.slots.find_rows(batch.slot_names),
        )
        system, filler_slot = system_rows[votes.system], slot_rows[batch.key_slot[key]]
        cell = counts.cells.find_rows(votes.cell_names)[votes.participant_cell[votes.participant]]

        independence = self._dependence.compute_independence(votes.filler, system, votes.team) * votes.share
        penalty = evidence.compute_evidence_penalty(batch)[votes.answer]
        scale = independence * np.exp(-penalty)
        has_null_votes = self._no_value.mark_voting_slots(batch.slot_names)[batch.key_slot]
        participant_scale = self._weigh_participants(votes, system_rows)
        participation = sum_by_group(votes.participant_key, participant_scale, batch.key_count)[key]
        chosen = self._choice.predict(votes, system, slot_rows[votes.slot], cell, scale)
        null_scale = self._compute_independence(votes, system_rows, votes.participant_null_share > 0)
        absent = self._no_value.predict(votes, scale, null_scale, chosen, self._choice.change)
        coverage, null_factor = compute_coverage(votes), has_null_votes[votes.participant_key]
        presence_scale = participant_scale * np.where(votes.participant_is_null, null_factor, 1)
        present = self._presence.predict(votes, system_rows, scale, presence_scale, coverage)
        # A vote for a value that has since changed is not an error.
        was_true = np.where(chosen.is_changing, chosen.posterior, present.posterior)
        if coverage:
            present = self._presence.predict(
                votes,
                system_rows,
                scale * coverage.vote_recency,
                presence_scale * coverage.participant_recency,
                coverage,
            )
            was_true = np.where(batch.key_single[key], was_true, np.maximum(was_true, present.posterior))
        inputs = CalibrationInputs(
            votes=votes,
            choice_logit=chosen.logit,
            key_weight=sum_by_group(votes.key, chosen.vote_weight, batch.key_count)[key],
            slot_support=self._choice.mean_support[filler_slot],
            presence_logit=present.logit,
            vote_share=present.vote_share,
            corroboration=self._presence.corroboration,
            best_precision=self._presence.best_precision,
            vote_precision=present.vote_weight,
            vote_confidence=self._presence.standardize_confidence(
                batch.answer_confidence[votes.answer], system
            ),
        )
        presence_weight = np.where(
            batch.key_single[key], self._slot_presence_weight[filler_slot] * ~chosen.is_changing, 1.0
        )
        choice_score, presence_score, strength_terms = self._calibration.compute_scores(inputs)
        base_score = presence_weight * presence_score + (1 - presence_weight) * choice_score
        evidence_offset, examples = self._evidence.compute_logit_offsets(batch)
        score = self._correction.correct_scores(votes, base_score, scale)
        score = np.where(
            evidence_offset == 0,
            score,
            sigmoid(logit(score) + self._correction.representativeness * evidence_offset),
        )

        abstaining = participant_scale * (votes.participant_vote_count == 0)
        null_fraction, silent_fraction = (
            divide_or_default(
                sum_by_group(votes.participant_key, abstaining * mask, batch.key_count)[key], participation
            )
            for mask in (votes.participant_is_null, ~votes.participant_is_null)
        )
        filler = votes.filler
        record = VoteRecord(
            choice_posterior=chosen.posterior[filler],
            presence_posterior=was_true[filler],
            error_posterior=(presence_weight * was_true + (1 - presence_weight) * chosen.posterior)[filler],
            credit=chosen.credit,
            independence=independence,
            base_score=base_score[filler],
            no_value_posterior=absent.probability[votes.key],
            past_no_value_posterior=absent.past_probability,
            thresholded_score=np.where(presence_weight > 0, score, -1)[filler],
            null_fraction=null_fraction[filler],
            silent_fraction=silent_fraction[filler],
            is_tracked=self._dependence.select_tracked(system_rows)[votes.system] * 1.0,
            is_recurring=confusion.mark_recurring_fillers(batch, self._statistics)[filler] * 1.0,
        )
        vote_weight = np.where(presence_weight[filler] > 0.5, strength_terms, chosen.vote_weight)
        # Where systems miss many values, a minority is often right, so the presence model's threshold decides.
        # It also does for lists in a pool that it fits.
        sparseness = self._no_value.sparseness
        threshold_weight = np.where(
            batch.key_single,
            max_by_group(key, presence_weight, batch.key_count) * sparseness,
            max(sparseness, self._presence.corroboration),
        )
        threshold_weight[batch.key_temporal_list] = 1
        return Prediction(
            record,
            examples,
            inputs,
            score,
            presence_weight,
            vote_weight,
            is_unanimous=present.vote_share > 1 - 1e-9,
            is_exhaustive=(np.diff(batch.key_start) == 2)[key]
            & ((chosen.unproposed < 1) | batch.mark_keys(lambda slot: slot.types == ("boolean",))[key]),
            has_null_votes=has_null_votes,
            no_value_probability=absent.probability * has_null_votes * (1 - threshold_weight),
            threshold_weight=threshold_weight,
            null_weight=absent.participant_weight,
        )

    def _weigh_participants(self, votes: VoteIndex, system_rows: Ints) -> Floats:
        """Return each participant's independence, or 0 for a silent one that never answers the slot."""
        is_unused = np.array([name in self._counts.unused_cells for name in votes.cell_names], np.bool_)
        has_answer = (votes.participant_vote_count > 0) | votes.participant_is_null
        return self._compute_independence(votes, system_rows, has_answer | ~is_unused[votes.participant_cell])

    def _compute_independence(self, votes: VoteIndex, system_rows: Ints, is_included: Bools) -> Floats:
        """Return each participant's independence among those of its key in the mask `is_included`, or 0."""
        rows, weight = np.flatnonzero(is_included), np.zeros(len(is_included))
        weight[rows] = self._dependence.compute_independence(
            votes.participant_key[rows],
            system_rows[votes.participant_system[rows]],
            votes.participant_team[rows],
        )
        return weight

    def compute_update(self, batch: Batch) -> StatisticsUpdate:
        return build_update(votes := index_votes(batch), self.predict(votes))

    def compute_statistics(self, batch: Batch, update: StatisticsUpdate) -> SufficientStatistics:
        votes = index_votes(batch)
        record = VoteRecord(
            *update.vote_statistics.reshape(-1, len(VoteRecord._fields))[votes.answer].T.astype(np.float64)
        )
        is_tracked, scores = record.is_tracked > 0, votes.to_filler_values(record.thresholded_score)
        tables = {
            CELL_TABLE: compute_cell_counts(votes, record),
            choice.SLOT_TABLE: choice.compute_slot_statistics(votes, record),
            presence.SUPPORT_TABLE: presence.compute_support_statistics(votes, record),
            confusion.SKETCH_TABLE: confusion.compute_value_sketch(batch),
            confusion.CONFUSION_TABLE: confusion.compute_confusion_counts(
                votes,
                votes.to_filler_values(record.choice_posterior),
                votes.to_filler_values(record.is_recurring) > 0,
                is_tracked,
            ),
            dependence.PAIR_TABLE: dependence.compute_pair_statistics(
                votes, record.error_posterior, is_tracked
            ),
            dependence.TEAM_TABLE: dependence.compute_team_statistics(votes),
            selection.SCORE_TABLE: selection.compute_score_histogram(scores[scores >= 0]),
            **abstention.compute_abstention_statistics(votes, record),
            **no_value.compute_null_statistics(votes, record),
            **compute_label_statistics(votes, record),
            **change.compute_interval_statistics(votes),
            **compute_notation_statistics(batch),
            **compute_completeness_statistics(votes, record),
        }
        if update.examples.size:
            tables |= evidence.compute_evidence_statistics(
                batch, update.examples.reshape(-1, evidence.EXAMPLE_WIDTH)
            )
        return SufficientStatistics(tables)

    def decide_batch(
        self, batch: Batch, start: Floats | None = None, min_score: float | None = None
    ) -> Decision:
        prediction = self.predict(votes := index_votes(batch))
        value_counts = confusion.estimate_value_counts(batch, self._statistics)
        return decide_fillers(votes, prediction, self.threshold, value_counts, start, min_score)
