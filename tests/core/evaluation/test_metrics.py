import pytest

from consense.core.errors import ConsenseError
from consense.core.evaluation.gold import TAC_2012, TAC_2013, TAC_2014, AnswerKey, GoldGrade, GoldLabel
from consense.core.evaluation.metrics import Score, group_scores, score_ensemble, score_run, score_validation
from consense.core.schema.messages import Answer, Assessment, Filler, Span, Verdict

A, B = Span("A", 1, 4, "relation"), Span("B", 1, 4, "relation")


def make_label(filler, grade=GoldGrade.CORRECT, class_="1", spans=(A,), slot="per:title"):
    return GoldLabel("Q1", slot, filler, spans, grade, class_)


def make_answer(filler, spans=(A,), slot="per:title", entity="Q1", **fields):
    return Answer(entity=entity, slot=slot, filler=filler, system="north", provenance=spans, **fields)


def make_assessment(filler, correct=True, **fields):
    return Assessment(entity="Q1", slot="per:title", filler=filler, correct=correct, **fields)


def test_a_class_is_credited_once_and_other_answers_lower_precision():
    key = AnswerKey(
        [
            make_label("poet"),
            make_label("bard"),
            make_label("cook", class_="2"),
            make_label("spy", GoldGrade.WRONG),
        ],
        TAC_2014,
    )
    score = score_run(map(make_answer, ["poet", "bard", "spy", "king", None]), key)
    assert score == Score(
        correct_count=1, returned_count=4, expected_count=2, redundant_count=1, unlabeled_count=1
    )
    assert (score.precision, score.recall, score.f1) == (0.25, 0.5, pytest.approx(1 / 3))


def test_an_empty_score_is_zero():
    assert (Score().precision, Score().recall, Score().f1) == (0, 0, 0)


@pytest.mark.parametrize(
    ("rules", "correct_count", "expected_count"), [(TAC_2012, 0, 1), (TAC_2013, 1, 2), (TAC_2014, 1, 1)]
)
def test_each_year_counts_a_known_filler_its_own_way(rules, correct_count, expected_count):
    key = AnswerKey(
        [make_label("36", GoldGrade.KNOWN, slot="per:age"), make_label("37", class_="2", slot="per:age")],
        rules,
    )
    answers = [make_answer("36", slot="per:age"), make_answer("37", slot="per:age")]
    assert score_run(answers, key) == Score(correct_count, returned_count=1, expected_count=expected_count)


@pytest.mark.parametrize(("rules", "matches"), [(TAC_2013, False), (TAC_2014, True)])
def test_the_order_of_spans_matters_only_in_2013(rules, matches):
    key = AnswerKey([make_label("poet", spans=(A, B))], rules)
    assert (key.match_answer(make_answer("poet", (B, A))) is not None) == matches


def test_lenient_matching_takes_the_best_row_and_merges_classes():
    rows = [
        make_label("poet", GoldGrade.WRONG),
        make_label("Poet", spans=(B,)),
        make_label("POET", class_="2"),
        make_label("bard", class_="2"),
    ]
    key = AnswerKey(rows, TAC_2014, lenient=True)
    assert score_run([make_answer("poet", ()), make_answer("Bard")], key) == Score(
        1, 2, expected_count=1, redundant_count=1
    )


def test_an_assessment_without_provenance_wins():
    justified = [
        make_assessment("poet", provenance=(Span("A"),)),
        make_assessment("poet", False, provenance=(B,)),
    ]
    key = AnswerKey.from_assessments(justified)
    assert [key.is_credited(key.match_answer(make_answer("poet", s))) for s in [(A,), (B,), (B, A)]] == [
        True,
        False,
        True,
    ]
    overridden = AnswerKey.from_assessments([*justified, make_assessment("poet", False)])
    assert score_run([make_answer("poet")], overridden) == Score(returned_count=1)


def test_verdicts_score_against_the_latest_assessments():
    truth = [
        make_assessment("poet", class_="p"),
        make_assessment("Poet", class_="p"),
        make_assessment("cook"),
        make_assessment("spy"),
    ]
    truth.append(make_assessment("spy", None, retract=True))
    fillers = [Filler(text, 1, [], []) for text in ("Poet", "poet", "spy")]
    verdict = Verdict("Q1", "per:title", 0, "uniform", "m", "gap", fillers, [])
    assert score_ensemble([verdict], truth) == Score(
        1, 3, expected_count=2, redundant_count=1, unlabeled_count=1
    )
    verdict.truncated = ["rejected", "answer_ids", "answer"]
    with pytest.raises(ConsenseError, match="lost detail"):
        score_ensemble([verdict], truth)


def test_validation_counts_every_answer():
    key = AnswerKey(
        [make_label("poet"), make_label("cook", GoldGrade.KNOWN), make_label("spy", GoldGrade.WRONG)],
        TAC_2012,
    )
    answers = [make_answer(text, id=id_) for text, id_ in zip(["poet", "poet", "cook", "spy", None], "abcde")]
    assert score_validation(set("abd"), answers, key) == Score(
        correct_count=2, returned_count=3, expected_count=3
    )


def test_a_restricted_key_ignores_other_entities():
    key = AnswerKey([make_label("poet"), make_label("poet")._replace(entity="Q2")], TAC_2014)
    answers = [make_answer("poet"), make_answer("spy", entity="Q2")]
    assert score_run(answers, key.restrict_entities(["Q1"])) == Score(1, 1, 1)
    assert score_run(answers, key) == Score(1, 2, 2, unlabeled_count=1)


@pytest.mark.parametrize(
    ("by", "groups"),
    [
        ("quantity", {"list": 2, "single": 1}),
        ("entity-type", {"ORG": 1, "PER": 1, "other": 1}),
        ("filler-type", {"number": 1, "organization/place": 1, "text": 1}),
    ],
)
def test_scores_are_grouped_by_slot_property(by, groups):
    scores = {slot: Score(correct_count=1) for slot in ("per:age", "org:parents", "colour")}
    assert {name: score.correct_count for name, score in group_scores(scores, by).items()} == groups
