"""Property tests of the default method's guarantees, on synthetic pools, from files and through the engine.

The environment variable GUARANTEE_SEED_COUNT sets the number of seeds. A quarter as many run through the engine.

Two results on the same n keys are compared by their per-key differences d. The comparison passes if

    mean(d) >= -TOLERANCE - Z_SCORE * stdev(d) / sqrt(n)

The last term is the allowance for sampling error: `Z_SCORE` paired standard errors.
"""

import math
import os
import random
from functools import cache, partial

import msgspec
import pytest
from synthetic_pools import SLOT_TYPES, VALUE_FORMATS, find_plurality, generate_pool, get_accepted_fillers

from consense.stream.api import train, validate
from consense.stream.config import load_pipeline_config
from consense.stream.engine.in_memory import InMemoryPipeline

SEED_COUNT = int(os.environ.get("GUARANTEE_SEED_COUNT", "8"))
TOLERANCE, Z_SCORE = 0.01, 3
MAX_ROW_COUNT = 4000
PARTITION_COUNT, CHUNK_COUNT = 3, 3
MAX_ASSESSMENT_COUNT = 50


def validate_in_engine(answers, assessments=(), *, schema, model=None, frozen=False):
    """Like `validate`, but stream shuffled chunks to `PARTITION_COUNT` engines, closing windows between chunks."""
    config = load_pipeline_config(None, model, schema, frozen)
    pipeline = InMemoryPipeline(config, partitions=PARTITION_COUNT)
    records = [msgspec.json.encode(answer) for answer in answers]
    random.Random(0).shuffle(records)
    for index in range(CHUNK_COUNT):
        pipeline.send_messages(records[index::CHUNK_COUNT])
        pipeline.advance_clock(31)
    pipeline.send_messages(assessments=[msgspec.json.encode(assessment) for assessment in assessments])
    verdicts = pipeline.drain()
    assert pipeline.rejections == []
    return list(verdicts.values())


RUNNERS = {"files": validate, "engine": validate_in_engine}
for_each_seed = pytest.mark.parametrize(
    ("runner", "seed"),
    [("files", seed) for seed in range(SEED_COUNT)]
    + [("engine", SEED_COUNT + seed) for seed in range(math.ceil(SEED_COUNT / 4))],
)
generate_small_pool = partial(generate_pool, max_row_count=MAX_ROW_COUNT)


def run_pool(runner, pool, assessments=(), extra_answers=(), **options):
    return RUNNERS[runner]([*pool.answers, *extra_answers], assessments, schema=pool.schema, **options)


def get_scores(verdicts):
    """Return the score of each (key, filler), accepted or not."""
    return {
        ((verdict.entity, verdict.slot), each.filler): each.score
        for verdict in verdicts
        for each in verdict.fillers + verdict.rejected
    }


def make_message(key, filler, **fields):
    return {"entity": key[0], "slot": key[1], "filler": filler, **fields}


def assert_not_worse(actual, baseline, description):
    """Compare two arrays of per-key scores by the formula in the module's docstring."""
    differences = actual - baseline
    allowance = TOLERANCE + Z_SCORE * differences.std(ddof=1) / math.sqrt(len(differences))
    assert differences.mean() >= -allowance, (
        f"{actual.mean():.3f} is more than {allowance:.3f} below {baseline.mean():.3f} "
        f"on {len(differences)} keys: {description}"
    )


def find_unanimous_fillers(pool):
    """Return each (key, filler) that every system that looked at the entity proposed."""
    return [
        (key, filler)
        for key, counts in pool.vote_counts.items()
        for filler, count in counts.items()
        if count == len(pool.systems_by_entity[key[0]])
    ]


def assert_unanimous_fillers_accepted(runner, pool):
    """Also append a unanimous entity, because a pool of many systems may have none."""
    key, filler = ("unanimous", "slot0"), pool.render_value(1)
    systems = sorted(set().union(*pool.systems_by_entity.values()))
    extra_answers = [make_message(key, filler, system=system) for system in systems]
    accepted = get_accepted_fillers(run_pool(runner, pool, extra_answers=extra_answers))
    expected = [(key, filler), *find_unanimous_fillers(pool)]
    rejected = [(key, filler) for key, filler in expected if filler not in accepted[key]]
    assert not rejected, f"{len(rejected)} of {len(expected)} rejected, such as {rejected[0]}: {pool!r}"


@for_each_seed
def test_unanimous_filler_is_accepted(runner, seed):
    assert_unanimous_fillers_accepted(runner, generate_small_pool(seed))


@pytest.mark.parametrize("is_single", [True, False], ids=["single", "list"])
@pytest.mark.parametrize("slot_type", SLOT_TYPES, ids=str)
def test_unanimous_filler_is_accepted_in_every_slot_type(slot_type, is_single):
    seed = SLOT_TYPES.index(slot_type)
    pool = generate_pool(seed, slot_type=slot_type, is_single=is_single, system_count=3, key_count=40)
    assert_unanimous_fillers_accepted("files", pool)


@pytest.mark.parametrize("value_format", VALUE_FORMATS)
def test_unanimous_filler_is_accepted_in_format_of_another_slot_type(value_format):
    slot_type = "person" if "date" in VALUE_FORMATS[value_format].slot_types else "date"
    pool = generate_pool(0, value_format=value_format, slot_type=slot_type, system_count=3, key_count=40)
    assert_unanimous_fillers_accepted("files", pool)


@for_each_seed
def test_assessment_rejects_unanimous_filler(runner, seed):
    pool = generate_pool(seed, system_count=3, key_count=40, accuracies=0.9)
    key, filler = find_unanimous_fillers(pool)[0]
    verdicts = run_pool(runner, pool, [make_message(key, filler, correct=False)])
    assert filler not in get_accepted_fillers(verdicts)[key], f"{key}: {pool!r}"


@for_each_seed
def test_plurality_wins_among_systems_of_equal_accuracy(runner, seed):
    # With skewed true values or errors near the truth, the plurality is not always the most probable value.
    rng = random.Random(seed)
    accuracy, error_model = rng.choice([0.6, 0.7, 0.8, 0.9]), rng.choice(["domain", "decoys"])
    pool = generate_small_pool(seed, is_single=True, accuracies=accuracy, error_model=error_model, skew=0)
    # The plurality is that of the fillers, so nulls must be abstentions however small the pool is.
    schema = {name: msgspec.structs.replace(slot, required=True) for name, slot in pool.schema.items()}
    accepted = get_accepted_fillers(RUNNERS[runner](pool.answers, schema=schema))
    winners = {key: find_plurality(counts) for key, counts in pool.vote_counts.items()}
    expected = {key: fillers for key, fillers in winners.items() if len(fillers) == 1}
    assert expected, f"no key has a unique plurality: {pool!r}"
    failures = [
        (key, pool.vote_counts[key], accepted[key]) for key in expected if accepted[key] != expected[key]
    ]
    assert not failures, f"{len(failures)} of {len(expected)} lost, such as {failures[0]}: {pool!r}"


@for_each_seed
def test_additional_vote_never_lowers_score_with_fixed_weights(runner, seed):
    pool, rng = generate_pool(seed, max_row_count=MAX_ROW_COUNT // 2), random.Random(seed)
    options = {"model": train(pool.answers, schema=pool.schema), "frozen": True}
    systems = {"unseen_system"}.union(*pool.systems_by_entity.values())
    votes = []
    # One vote for each entity, because a system that looks at an entity is also silent on its other keys.
    for entity, present_systems in pool.systems_by_entity.items():
        if counts := pool.vote_counts[key := (entity, "slot0")]:
            votes.append((key, rng.choice(sorted(counts)), rng.choice(sorted(systems - present_systems))))
    assert votes, f"no key has a filler: {pool!r}"
    extra_answers = [make_message(key, filler, system=system) for key, filler, system in votes]
    before = get_scores(run_pool(runner, pool, **options))
    after = get_scores(run_pool(runner, pool, extra_answers=extra_answers, **options))
    failures = [
        (key, filler, system, before[key, filler], after[key, filler])
        for key, filler, system in votes
        if after[key, filler] < before[key, filler]
    ]
    assert not failures, f"{len(failures)} of {len(votes)} scores fell, such as {failures[0]}: {pool!r}"


def assert_not_worse_than_vote(runner, pool):
    assert_not_worse(pool.score_verdicts_by_key(run_pool(runner, pool)), pool.score_vote_by_key(), repr(pool))


@for_each_seed
def test_accuracy_is_not_below_vote(runner, seed):
    assert_not_worse_than_vote(runner, generate_pool(seed, max_row_count=4 * MAX_ROW_COUNT))


@pytest.mark.parametrize("is_single", [True, False], ids=["single", "list"])
@pytest.mark.parametrize(("system_count", "key_count"), [(2, 10), (2, 5000), (50, 10), (50, 200)])
def test_accuracy_is_not_below_vote_at_extreme_sizes(system_count, key_count, is_single):
    pool = generate_pool(key_count, system_count=system_count, key_count=key_count, is_single=is_single)
    assert_not_worse_than_vote("files", pool)


@pytest.mark.parametrize("value_format", VALUE_FORMATS)
def test_accuracy_is_not_below_vote_in_every_format(value_format):
    seed = list(VALUE_FORMATS).index(value_format)
    pool = generate_pool(seed, value_format=value_format, system_count=4, key_count=400, is_single=True)
    assert_not_worse_than_vote("files", pool)


@for_each_seed
def test_more_data_does_not_lower_accuracy(runner, seed):
    pool = generate_pool(seed, system_count=2 + seed % 5, key_count=1000)
    subset = pool.take_keys(200)
    actual, baseline = (subset.score_verdicts_by_key(run_pool(runner, each)) for each in (pool, subset))
    assert_not_worse(actual, baseline, f"the first 200 keys of {pool!r}")


@for_each_seed
def test_change_of_format_does_not_lower_accuracy(runner, seed):
    # Errors near the truth are excluded: only numbers and dates preserve that information.
    rng = random.Random(seed)
    domain_size, error_model = rng.choice([2, 10, 100, 500]), rng.choice(["domain", "decoys"])
    pool = generate_pool(
        seed, system_count=2 + seed % 5, key_count=300, domain_size=domain_size, error_model=error_model
    )
    formats = [name for name, each in VALUE_FORMATS.items() if each.max_domain_size >= domain_size]
    pools = [pool.render_as(value_format) for value_format in rng.sample(formats, 3)]
    scores = [each.score_verdicts_by_key(run_pool(runner, each)) for each in pools]
    best_index = max(range(len(pools)), key=lambda index: scores[index].mean())
    best_format = pools[best_index].parameters["value_format"]
    for each, actual in zip(pools, scores):
        assert_not_worse(actual, scores[best_index], f"{each!r} against value_format={best_format!r}")


@cache
def run_without_assessments(runner, seed):
    """Return a pool that has enough errors to assess, and its verdicts."""
    rng = random.Random(seed)
    accuracies = [round(rng.uniform(0.5, 0.8), 2) for _ in range(rng.randint(2, 6))]
    pool = generate_pool(seed, accuracies=accuracies, key_count=400, slot_count=2)
    return pool, run_pool(runner, pool)


def select_fillers(selection, pool, verdicts, rng):
    """Return the (key, filler) pairs to assess. At least half of the keys remain unassessed."""
    scores, accepted = get_scores(verdicts), get_accepted_fillers(verdicts)
    candidates = [(key, filler) for key, counts in pool.vote_counts.items() for filler in counts]
    rng.shuffle(candidates)
    if selection == "random_keys":
        keys = set(rng.sample(list(pool.truth), MAX_ASSESSMENT_COUNT))
        return [(key, filler) for key, filler in candidates if key in keys]
    if selection == "one_slot":
        return [(key, filler) for key, filler in candidates if key[1] == "slot0"]
    if selection == "most_doubtful":
        return sorted(candidates, key=lambda pair: abs(scores[pair] - 0.5))[:MAX_ASSESSMENT_COUNT]
    system_fillers = {
        (key, pool.render_value(index)) for key, system, index in pool.rows if system == "system0"
    }
    is_selected = {
        "random_fillers": lambda key, filler: True,
        "accepted_errors": lambda key, filler: filler in accepted[key] - pool.truth[key],
        "wrong_fillers": lambda key, filler: filler not in pool.truth[key],
        "correct_fillers": lambda key, filler: filler in pool.truth[key],
        "one_system": lambda key, filler: (key, filler) in system_fillers,
    }[selection]
    return [pair for pair in candidates if is_selected(*pair)][:MAX_ASSESSMENT_COUNT]


@pytest.mark.parametrize(
    "selection",
    [
        "random_keys",
        "random_fillers",
        "accepted_errors",
        "wrong_fillers",
        "correct_fillers",
        "most_doubtful",
        "one_slot",
        "one_system",
    ],
)
@for_each_seed
def test_true_assessments_do_not_harm_other_keys(runner, seed, selection):
    pool, baseline = run_without_assessments(runner, seed)
    selected = select_fillers(selection, pool, baseline, random.Random(seed))
    if not selected:
        pytest.skip(f"the selection {selection} is empty: {pool!r}")
    assessments = [make_message(key, filler, correct=filler in pool.truth[key]) for key, filler in selected]
    other_keys = sorted(pool.truth.keys() - {key for key, _ in selected})
    assert_not_worse(
        pool.score_verdicts_by_key(run_pool(runner, pool, assessments), other_keys),
        pool.score_verdicts_by_key(baseline, other_keys),
        f"{len(assessments)} assessments ({selection}) of {pool!r}",
    )


@for_each_seed
def test_correct_filler_counts_against_rivals(runner, seed):
    pool = generate_pool(seed, system_count=3 + seed % 4, key_count=100, is_single=True, accuracies=0.6)
    selected = [
        (key, filler)
        for key, (filler,) in pool.truth.items()
        if filler in pool.vote_counts[key] and len(pool.vote_counts[key]) > 1
    ]
    assert selected, f"no correct filler has a rival: {pool!r}"
    before = get_scores(run_pool(runner, pool))
    verdicts = run_pool(runner, pool, [make_message(key, filler, correct=True) for key, filler in selected])
    after, accepted = get_scores(verdicts), get_accepted_fillers(verdicts)
    for key, filler in selected:
        assert accepted[key] == {filler}, f"{key}: {pool!r}"
        for rival in pool.vote_counts[key].keys() - {filler}:
            score = after[key, rival]
            assert score < 0.5 and score <= before[key, rival], f"{rival!r} of {key}: {pool!r}"


@pytest.mark.parametrize("value_format", ["name", "iso_date"])
@pytest.mark.parametrize("is_short_form_wrong", [True, False], ids=["short_form_wrong", "long_form_wrong"])
@for_each_seed
def test_wrong_spelling_does_not_reject_another(runner, seed, value_format, is_short_form_wrong):
    slot_type = VALUE_FORMATS[value_format].slot_types[0]
    pool = generate_pool(
        seed, system_count=3 + seed % 4, key_count=20, value_format=value_format, slot_type=slot_type
    )
    key, long_form = ("variants", "slot0"), pool.render_value(seed)
    short_form = long_form.split()[-1] if value_format == "name" else long_form[:4]
    wrong, expected = (short_form, long_form) if is_short_form_wrong else (long_form, short_form)
    fillers = [wrong] + [expected] * (pool.parameters["system_count"] - 1)
    extra_answers = [
        make_message(key, filler, system=f"system{index}") for index, filler in enumerate(fillers)
    ]
    verdicts = run_pool(runner, pool, [make_message(key, wrong, correct=False)], extra_answers)
    assert get_accepted_fillers(verdicts)[key] == {expected}, f"{fillers} added to {pool!r}"


@pytest.mark.parametrize("is_single", [True, False], ids=["single", "list"])
@pytest.mark.parametrize("accuracies", [[1, 1, 1, 0.5], [1, 1, 0.5, 0.5], [1, 1, 0.6, 0.6, 0.6]], ids=str)
def test_systems_without_errors_are_not_discounted_as_copies(accuracies, is_single):
    pool = generate_pool(
        1, is_single=is_single, accuracies=accuracies, key_count=500, coverage=1, null_rate=0
    )
    assert pool.score_accuracy(run_pool("files", pool)) >= pool.score_vote() - TOLERANCE, pool
