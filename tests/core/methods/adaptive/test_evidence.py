"""The effect of evidence on verdicts, tested on synthetic passages."""

import random

import pytest
from helpers import (
    encode_messages,
    make_answer,
    make_assessment,
    run_consense,
    summarize_verdicts,
    write_lines,
)

from consense.core.errors import ConsenseError
from consense.core.methods.adaptive.evidence import features
from consense.core.schema.slots import TAC_SLOTS, parse_schema
from consense.core.schema.templates import TAC_TEMPLATES
from consense.core.text.lexicon import LanguageResources
from consense.stream import api
from consense.stream.config import load_pipeline_config
from consense.stream.engine.in_memory import InMemoryPipeline


def collect_scores(verdicts):
    return {
        (verdict.entity, result.filler): result.score
        for verdict in verdicts
        for result in verdict.fillers + verdict.rejected
    }


def compute_score(slot, filler, passage):
    return collect_scores(api.validate([make_answer(filler, slot=slot, evidence=passage)], frozen=True))[
        "e", filler
    ]


@pytest.mark.parametrize(
    ("slot", "filler", "passage"),
    [
        ("per:city_of_birth", "Cambridge", "Adams was born in CAMBRIDGE, not in London."),
        ("per:city_of_birth", "Zurich", "He was born in Zürich."),
        ("per:city_of_birth", "京都", "彼は京都で生まれた。"),
        ("per:city_of_birth", "서울", "그는 서울에서 태어났다."),
        ("per:employee_of", "AT&amp;T", "She works for AT&T."),
        ("per:spouse", "Theresa May", "He married Theresa May 5 years later."),
        ("per:date_of_birth", "1952-03-11", "Adams was born on 11th March, 1952."),
        ("per:date_of_birth", "1952-03-11", "彼は1952年3月11日に生まれた。"),
        ("per:date_of_birth", "1952-03-11", "Adams was born on 3/11/1952."),
        ("per:date_of_birth", "1952-03-11", "Adams (11.03.1952 - 11.05.2001) wrote novels."),
        ("per:date_of_birth", "11/03/1952", "Adams was born on March 11, 1952."),
        ("per:date_of_birth", "1952-XX-XX", "Adams was born on March 11, 1952."),
        ("per:date_of_birth", "0942", "Liu (942-980) was a king."),
        ("per:age", "52", "She is fifty-two."),
        ("org:number_of_employees_members", "1,200,000", "It employs 1.2 million people."),
        ("per:city_of_birth", "Cambridge", " "),
    ],
)
def test_supporting_evidence_has_no_penalty(slot, filler, passage):
    assert compute_score(slot, filler, passage) == compute_score(slot, filler, None)


@pytest.mark.parametrize(
    ("slot", "filler", "passages"),
    [
        (
            "per:spouse",
            "Jane Belson",
            ["He married Jane Belson.", "He married Jane Roe.", "He married Sally."],
        ),
        ("per:city_of_birth", "Rome", ["Born in Rome.", "He was not born in Rome.", "Born in Romero."]),
        ("per:date_of_birth", "3/11/1952", ["Born 3/11/1952.", "Born in 1952.", "Born 4/11/1952."]),
        ("per:age", "52", ["She is 52.", "She is young.", "She is 25."]),
        (
            "per:date_of_birth",
            "1952-03-11",
            ["Born 11 March 1952.", "Born in 1952.", "Born with 2 sisters.", "Born 12 March 1952."],
        ),
    ],
)
def test_weaker_evidence_lowers_the_score_without_training(slot, filler, passages):
    values = [compute_score(slot, filler, passage) for passage in passages]
    assert values == sorted(set(values), reverse=True)


def test_answer_with_supporting_evidence_is_the_best_answer():
    answers = [
        make_answer("Cambridge", "a", evidence="Adams wrote novels."),
        make_answer("Cambridge", "b", evidence="Adams was born in Cambridge."),
        *(make_answer("Boston", system, evidence="Adams wrote novels.") for system in "cd"),
    ]
    [verdict] = api.validate(answers, frozen=True)
    assert verdict.fillers[0].best_answer().system == "b"


def test_japanese_evidence_is_ignored_without_the_extra(monkeypatch):
    unsupported = "per:city_of_birth", "京都", "彼は大阪で生まれた。"
    assert compute_score(*unsupported) < compute_score(*unsupported[:2], None)
    monkeypatch.setattr(LanguageResources, "languages", ("en",))
    assert compute_score(*unsupported) == compute_score(*unsupported[:2], None)


def test_every_tac_slot_has_a_template():
    assert TAC_TEMPLATES.keys() == TAC_SLOTS.keys()


@pytest.mark.parametrize("template", ["{entity} was born", "{subject} was born in {filler}"])
def test_template_without_placeholders_is_rejected(template):
    with pytest.raises(ConsenseError, match=r"slot 'x'.*must contain \{filler\}"):
        parse_schema(f'[slots.x]\nvalues = "single"\ntemplate = "{template}"')


def generate_assessed_answers(count):
    """Return answers and assessments in which 85% are correct, and only the passage's verb predicts the label."""
    rng, answers, assessments = random.Random(0), [], []
    for index in range(count):
        is_correct, city = rng.random() < 0.85, rng.choice(["Paris", "Oslo", "Lima"])
        verb = rng.choice(["hatched", "arose"] if is_correct else ["shopped", "sang"])
        answers.append(make_answer(city, entity=f"p{index}", evidence=f"P{index} {verb} in {city}."))
        assessments.append(make_assessment(city, is_correct, entity=f"p{index}"))
    return answers, assessments


def compute_margin(scores, assessments):
    """Return the lowest score of a correct filler minus the highest score of an incorrect one."""
    correct_scores, incorrect_scores = (
        [
            scores[message["entity"], message["filler"]]
            for message in assessments
            if message["correct"] == label
        ]
        for label in (True, False)
    )
    return min(correct_scores) - max(incorrect_scores)


def test_word_scores_are_learned_from_assessments_offline_and_in_the_stream():
    answers, assessments = generate_assessed_answers(600)
    assert compute_margin(collect_scores(api.validate(answers)), assessments) <= 0
    assert compute_margin(collect_scores(api.validate(answers, assessments[:400])), assessments[400:]) > 0.5
    pipeline = InMemoryPipeline(load_pipeline_config(), partitions=2)
    for start in range(0, 600, 150):
        pipeline.send_messages(encode_messages(*answers[start : start + 150]))
        pipeline.advance_clock(40)
    pipeline.send_messages([], encode_messages(*assessments[:400]))
    assert compute_margin(collect_scores(pipeline.drain().values()), assessments[400:]) > 0.5


def test_trained_model_is_independent_of_batching_and_contains_no_text():
    answers, assessments = generate_assessed_answers(300)
    model = api.train(answers[:200], assessments[:200])
    assert b"hatch" not in model.to_json()
    batched = api.validate(answers[200:], model=model, frozen=True)
    assert compute_margin(collect_scores(batched), assessments[200:]) > 0.3
    individual = [api.validate([message], model=model, frozen=True)[0] for message in answers[200:220]]
    assert summarize_verdicts(individual).items() <= summarize_verdicts(batched).items()


def test_scores_converge_to_the_assessed_precision_from_a_distant_prior():
    rng = random.Random(0)
    slot_fillers = [
        ("per:city_of_birth", "Paris"),
        ("per:date_of_birth", "1950"),
        ("per:city_of_birth", "a b c"),
    ]
    answers = [
        make_answer(slot_fillers[index % 3][1], slot=slot_fillers[index % 3][0], entity=str(index))
        for index in range(3000)
    ]
    assessments = [
        make_assessment(answer["filler"], rng.random() < 0.9, answer["slot"], answer["entity"])
        for answer in answers[:1500]
    ]
    scores = collect_scores(api.validate(answers, assessments))
    assert all(0.75 < scores[message["entity"], message["filler"]] < 0.97 for message in answers[1500:])


def test_explain_reports_the_evidence_conflict(tmp_path):
    answers = [
        make_answer("52", "a", slot="per:age", evidence="She is 25."),
        make_answer("52", "b", slot="per:age"),
    ]
    output = run_consense("explain", "e", "per:age", write_lines(tmp_path / "answers.jsonl", answers)).stdout
    [line] = [line for line in output.splitlines() if "its evidence gives another number" in line]
    assert line.split()[0] == "a"


def test_verdicts_are_independent_of_the_slice_size(monkeypatch):
    rng = random.Random(0)
    words = [
        "not",
        "born",
        "in",
        "Paris",
        "New",
        "York",
        ".",
        ",",
        "1950",
        "May",
        "3",
        "e1",
        "京都",
        "\x00",
        "-",
    ]
    answers = [
        make_answer(
            " ".join(rng.sample(words, rng.randint(1, 2))),
            slot=rng.choice(["per:city_of_birth", "per:date_of_birth"]),
            entity=f"e{index}",
            evidence=" ".join(rng.choices(words, k=rng.randrange(8))),
        )
        for index in range(200)
    ]
    assessments = [
        make_assessment(answer["filler"], rng.random() < 0.5, answer["slot"], answer["entity"])
        for answer in answers
    ]
    model = api.train(answers, assessments)
    expected = summarize_verdicts(api.validate(answers, model=model, frozen=True))
    monkeypatch.setattr(features, "SLICE_CHARS", 1)
    assert summarize_verdicts(api.validate(answers, model=model, frozen=True)) == expected
