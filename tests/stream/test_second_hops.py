"""Second hops pool their votes and follow their parents, in files, in streams and in Cold Start runs."""

import json
import random
import uuid

import pytest
from bench.changing_facts import SCHEMA as HOLDER_SCHEMA
from bench.changing_facts import generate_changing_facts
from helpers import (
    encode_messages,
    get_accepted_fillers,
    make_answer,
    make_assessment,
    run_consense,
    write_lines,
)

from consense.stream.api import ConsenseError, Slot, validate
from consense.stream.config import load_pipeline_config
from consense.stream.engine.in_memory import InMemoryPipeline

METHODS = ["adaptive", "uniform", "logreg"]


def make_chain(system, spouse, title, entity="Bob"):
    parent = {"entity": entity, "slot": "per:spouse", "filler": spouse}
    return [
        make_answer(spouse, system, slot="per:spouse", entity=entity),
        make_answer(title, system, slot="per:title", entity=f"{entity}-{system}", parent=parent),
    ]


ANSWERS = [
    *make_chain("a", "Ann Smith", "mayor"),
    *make_chain("b", "ANN SMITH", "mayor"),
    *make_chain("c", "Ann Smith", "mayor"),
]


@pytest.mark.parametrize("method", METHODS)
def test_children_of_equivalent_parents_pool_their_votes(method):
    parent, child, *others = validate(ANSWERS, method=method)
    assert [(each.filler, each.systems) for each in child.fillers] == [("mayor", ["a", "b", "c"])]
    assert child.parent.filler == parent.fillers[0].filler
    assert [(each.pooled_into, each.fillers) for each in others] == [(child.entity, [])] * 2


def test_child_score_never_exceeds_its_parents():
    rng = random.Random(0)
    names, titles = ["Ann Smith", "Smith, Ann", "Eve Moss", "Ida Kern"], ["mayor", "judge"]
    chains = [
        make_chain(system, rng.choice(names), rng.choice(titles), f"e{index}")
        for index in range(40)
        for system in "abcde"
    ]
    verdicts = validate([answer for chain in chains for answer in chain])
    parents = {
        (verdict.entity, each.filler): (each.score, each in verdict.fillers)
        for verdict in verdicts
        for each in verdict.fillers + verdict.rejected
    }
    children = [(parents[each.parent.entity, each.parent.filler], each) for each in verdicts if each.parent]
    assert {is_accepted for (_, is_accepted), _ in children} == {True, False}
    for (score, is_accepted), child in children:
        assert all(each.score <= score for each in child.fillers + child.rejected)
        assert is_accepted or not child.fillers


def test_child_of_a_correction_is_accepted_and_an_orphan_is_not():
    _, child = make_chain("a", "Ann Smith", "mayor")
    assert not validate([child])[0].fillers
    assert get_accepted_fillers(
        validate([child], [make_assessment("Ann Smith", True, "per:spouse", "Bob")])[1]
    ) == ["mayor"]


def make_ages(entities_by_system):
    answers = []
    for system, entities in entities_by_system.items():
        for entity, name, age in zip(entities, ("Ann", "Cy"), ("7", "12")):
            parent = {"entity": "Bob", "slot": "per:children", "filler": name}
            answers.append(make_answer(name, system, slot="per:children", entity="Bob"))
            answers.append(make_answer(age, system, slot="per:age", entity=entity, parent=parent))
    return answers


@pytest.mark.parametrize("method", METHODS)
def test_system_local_entities_give_one_verdict_for_each_parent(method):
    _, *children = validate(make_ages({"a": "12", "b": "21"}), method=method)
    assert {
        child.parent.filler: [(each.filler, each.systems) for each in child.fillers + child.rejected]
        for child in children
    } == {"Ann": [("7", ["a", "b"])], "Cy": [("12", ["a", "b"])]}


def test_assessment_follows_its_own_parent():
    parent = {"entity": "Bob", "slot": "per:children", "filler": "Cy"}
    assessment = make_assessment("13", True, "per:age", "1", parent=parent)
    _, *children = validate(make_ages({"a": "12", "b": "21"}), [assessment])
    assert {each.parent.filler: get_accepted_fillers(each) for each in children} == {
        "Ann": ["7"],
        "Cy": ["13"],
    }


def test_second_parent_of_one_entity_is_rejected(tmp_path):
    _, child = validate(answers := make_ages({"a": "11", "b": "11"}))
    assert (child.parent.filler, get_accepted_fillers(child)) == ("Ann", ["7"])
    assert [(each.filler, each.score) for each in child.rejected] == [("12", 0)]
    output = run_consense("explain", "1", "per:age", write_lines(tmp_path / "answers", answers)).stdout
    assert "its parent is not this verdict's" in output


def test_unknown_parent_slot_is_rejected():
    with pytest.raises(ConsenseError, match="`parent`: slot 'per:spuose' is in no schema"):
        validate([make_answer("Rome", parent={"entity": "Bob", "slot": "per:spuose", "filler": "Ann"})])


def test_incomplete_parent_is_rejected():
    with pytest.raises(ConsenseError, match="`parent`: Object missing required field `slot`"):
        validate([make_answer("Rome", parent={"entity": "Bob"})])


@pytest.mark.parametrize("method", METHODS)
def test_parent_that_is_rejected_later_withdraws_its_children(method):
    pipeline = InMemoryPipeline(load_pipeline_config(method), partitions=4)
    pipeline.send_messages(encode_messages(*ANSWERS))
    assert get_accepted_fillers(pipeline.drain()["Bob-a", "per:title", "Bob"]) == ["mayor"]
    pipeline.send_messages(
        assessments=encode_messages(make_assessment("Ann Smith", False, "per:spouse", "Bob"))
    )
    pipeline.advance_clock(3600)
    assert not any(verdict.fillers for verdict in pipeline.get_latest_verdicts().values())


@pytest.mark.parametrize("method", ["adaptive", "uniform"])
@pytest.mark.parametrize("frozen", [True, False])
def test_files_and_streams_agree_on_values_time_corrections_and_second_hops(method, frozen):
    rng, schema = random.Random(1), HOLDER_SCHEMA | {"day": Slot("single", "date")}
    answers = generate_changing_facts(1, key_count=15)[0]
    names = ["Ann Smith", "Smith, Ann", "Eve Moss"]
    answers += [
        each
        for index in range(10)
        for system in "abcd"
        for each in make_chain(system, rng.choice(names), "mayor", f"p{index}")
    ]
    days = (
        ("d1", "a", "03/04/2020"),
        ("d1", "b", "2020-04-03"),
        ("d1", "c", "2020-03-04"),
        ("d2", "a", "25/12/2019"),
    )
    answers += [make_answer(day, system, slot="day", entity=entity) for entity, system, day in days]
    assessments = [
        make_assessment("new", True, "holder", str(index), as_of=f"{2020 + index}") for index in range(9)
    ]
    assessments += [
        make_assessment("Eve Moss", False, "per:spouse", "p1"),
        make_assessment("Ida Kern", True, "per:spouse", "p2"),
    ]
    messages = rng.sample([*answers, *assessments], len(answers) + len(assessments))
    pipeline = InMemoryPipeline(load_pipeline_config(method, None, schema, frozen), partitions=3)
    for start in range(0, len(messages), 40):
        chunk = messages[start : start + 40]
        pipeline.send_messages(
            *(encode_messages(*(each for each in chunk if field in each)) for field in ("system", "correct"))
        )
        pipeline.advance_clock(100)
    streamed = pipeline.drain()
    for expected in validate(answers, assessments, method=method, schema=schema, frozen=frozen):
        actual = streamed.pop(expected.identity)
        if frozen:
            assert (actual.fillers, actual.rejected) == (expected.fillers, expected.rejected)
            assert (actual.parent, actual.pooled_into) == (expected.parent, expected.pooled_into)
        elif expected.slot == "day" and method == "adaptive":
            assert [each.systems for each in actual.fillers] == [each.systems for each in expected.fillers]
    assert not streamed


def test_explain_describes_the_parent(tmp_path):
    paths = (
        write_lines(tmp_path / "answers", ANSWERS),
        write_lines(tmp_path / "labels", [make_assessment("Ann Smith", False, "per:spouse", "Bob")]),
    )
    arguments = "per:title", paths[0], "--assessments", paths[1]
    output = run_consense("explain", "Bob-a", *arguments).stdout
    assert "A second hop of Bob  per:spouse" in output and "its parent is rejected" in output
    assert json.loads(run_consense("explain", "Bob-b", *arguments, "--json").stdout)["pooled_into"] == "Bob-a"


def score_run(run, key):
    return json.loads(run_consense("score", run, "--key", key, "--json").stdout)["f1"]


def test_cold_start_case(shared_data, tmp_path):
    case, output = shared_data.parent / "cases" / "second-hop", tmp_path / "run"
    run_consense(
        "validate", case / "runs", "--queries", case / "queries.xml", "--format", "tac", "-o", output
    )
    _, child = output.read_text().splitlines()
    assert [score_run(run, case / "key.tsv") for run in (output, *sorted((case / "runs").iterdir()))] == [
        1
    ] * 4
    output.write_text(f"# a comment\n{child}\n")
    assert score_run(output, case / "key.tsv") == 0


def list_second_hop_ids(rows):
    return {f"{row[0]}_{uuid.uuid3(uuid.NIL, ':'.join((row[0], row[4], row[6]))).hex[-12:]}" for row in rows}


def test_every_resolvable_child_of_the_real_file_has_its_parent_in_the_output(shared_data):
    path = shared_data / "tac" / "formats" / "2015-cold-start"
    inputs, outputs = (
        [line.split("\t") for line in text.splitlines()]
        for text in (path.read_text(), run_consense("validate", path, "--format", "tac").stdout)
    )
    unresolved = {row[0] for row in inputs} - list_second_hop_ids(inputs)
    children = {row[0] for row in outputs} - unresolved
    assert children and children <= list_second_hop_ids(outputs)
