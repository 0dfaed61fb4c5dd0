"""Files in format version 1 must open completely and give the recorded results. See README.md."""

import gzip
import json
from contextlib import closing
from itertools import count
from pathlib import Path

import msgspec
import pytest

from consense.core.entailment.examples import build_examples
from consense.core.entailment.pairs import Pair
from consense.core.methods.model_format import parse_model
from consense.core.methods.statistics import SerializedMatrix, SufficientStatistics
from consense.core.schema.limits import Limits
from consense.core.schema.slots import TAC_SLOTS
from consense.stream.api import validate
from consense.stream.config import load_pipeline_config, read_model
from consense.stream.engine import configuration, learner
from consense.stream.engine.configuration import build_config_record
from consense.stream.engine.engine import Engine
from consense.stream.engine.journal import Drain, Windowing, decode_record, encode_record
from consense.stream.engine.store import Store, StoreError
from consense.stream.formats.entailment import read_entailment_model
from consense.stream.kafka.dead_letters.codec import decode_dead_letters
from consense.stream.kafka.dead_letters.reader import ResendMarker
from consense.stream.word_lists import INSTALLED_RESOURCES

FIXTURE_DIRECTORY = Path(__file__).with_name("v1")
SCHEMA_PATH = FIXTURE_DIRECTORY / "schema.toml"
LIMITS = Limits(
    filler_chars=200, answer_bytes=4000, key_fillers=30, key_answers=40, key_bytes=100_000, systems=50
)
WINDOWING = Windowing(gap_ms=2000, max_age_ms=9000, buffer_bytes=1 << 20)

METHODS = ["uniform", "invrank", "logreg", "svm-uniform", "svm-logreg"]
"""Those whose models are used unchanged. An adaptive model is migrated."""
JOURNAL_METHODS = ["adaptive", "logreg"]
STORES = [("adaptive", 0, 13), ("adaptive", 1, 17), ("logreg", 0, 9), ("logreg", 0, 21), ("logreg", 1, 17)]
ENTAILMENT_SYSTEMS = ["best", "sv-01", "sv-02"]


def read_fixture(name):
    data = (FIXTURE_DIRECTORY / name).read_bytes()
    return gzip.decompress(data) if name.endswith(".gz") else data


def read_json_lines(name):
    return [json.loads(line) for line in read_fixture(name).splitlines()]


def read_journal(method):
    """Return the (timestamp_ms, value) records of each partition."""
    return msgspec.msgpack.decode(read_fixture(f"journals/{method}.msgpack.gz"))


def is_resolved(verdict):
    slot = TAC_SLOTS.get(verdict["slot"])
    return slot and slot.single and any(filler.get("assessed") for filler in verdict["fillers"])


def convert_to_json(verdicts):
    """Return JSON objects, with the rejected fillers of a resolved key sorted by text, since their scores tie.

    Corrections are removed, because the recorded verdicts predate them.
    """
    objects = json.loads(msgspec.json.encode(verdicts))
    for verdict in objects:
        verdict["fillers"] = [
            filler for filler in verdict["fillers"] if filler["systems"] or "answer" in filler
        ]
    for verdict in filter(is_resolved, objects):
        verdict["rejected"].sort(key=lambda filler: filler["filler"])
    return objects


def read_expected_verdicts(name):
    """Return the recorded verdicts, updated for the rule that the rivals of a correct filler score 0."""
    verdicts = read_json_lines(name)
    for verdict in filter(is_resolved, verdicts):
        for filler in verdict["rejected"]:
            if not filler.get("assessed"):
                filler["score"] = 0.0
    return convert_to_json(verdicts)


def is_empty(value):
    return all(map(is_empty, value)) if isinstance(value, list) else value in (None, b"")


def assert_fields_preserved(stored, encoded, path="$"):
    """Check that `encoded` has every field of `stored` with an equal value. It may have additional fields."""
    if isinstance(stored, dict):
        for name, value in stored.items():
            assert name in encoded, f"{path}.{name} was dropped"
            assert_fields_preserved(value, encoded[name], f"{path}.{name}")
    elif isinstance(stored, list):
        # A struct that is encoded as an array may have gained fields, which must have empty defaults.
        assert len(encoded) >= len(stored) and all(map(is_empty, encoded[len(stored) :])), path
        for index, (value, encoded_value) in enumerate(zip(stored, encoded)):
            assert_fields_preserved(value, encoded_value, f"{path}[{index}]")
    else:
        assert encoded == stored, path


@pytest.fixture
def extract_fixture(tmp_path):
    """A function that decompresses a fixture to a temporary file and returns its path."""

    def extract_file(name):
        path = tmp_path / Path(name).stem
        path.write_bytes(read_fixture(name))
        return path

    return extract_file


@pytest.fixture
def model_path(method, extract_fixture):
    return extract_fixture(f"models/{method}.json.gz")


@pytest.fixture
def pipeline_config(model_path):
    return load_pipeline_config(model=model_path, schema=SCHEMA_PATH, limits=LIMITS)


def replay_journal(pipeline_config, method, partition, store):
    """Apply the partition's records from the store's offset, and return the verdicts as JSON objects."""
    records = read_journal(method)[partition]
    # Use the journal's own Configure record, because the fingerprint depends on the `ja` extra.
    engine = Engine(pipeline_config, decode_record(records[0][1]), partition, store)
    verdicts = []
    for offset, (timestamp_ms, value) in enumerate(records[store.offset :], store.offset):
        verdicts += engine.apply(decode_record(value), offset, timestamp_ms).verdicts
    return convert_to_json(verdicts)


@pytest.mark.parametrize("method", METHODS)
def test_model_round_trip_is_byte_identical(model_path):
    assert read_model(model_path).to_json() == model_path.read_bytes()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("frozen", [False, True], ids=["learning", "frozen"])
def test_model_gives_recorded_verdicts(method, model_path, frozen):
    answers = read_json_lines("inputs/answers.jsonl.gz")
    assessments = [] if frozen else read_json_lines("inputs/assessments.jsonl.gz")
    verdicts = validate(answers, assessments, model=model_path, schema=SCHEMA_PATH, frozen=frozen)
    expected_name = f"models/{method}.{'frozen-verdicts' if frozen else 'verdicts'}.jsonl.gz"
    assert convert_to_json(verdicts) == read_expected_verdicts(expected_name)


@pytest.mark.parametrize("method", ["logreg"])
def test_fingerprint_differs_only_by_algorithm_version(method, pipeline_config, monkeypatch):
    monkeypatch.setattr(configuration, "ALGORITHM_VERSION", 1)
    expected = json.loads(read_fixture("journals/fingerprints.json"))[method][
        ",".join(INSTALLED_RESOURCES.languages)
    ]
    assert build_config_record(pipeline_config, WINDOWING, 2).fingerprint == expected


@pytest.mark.parametrize("method", JOURNAL_METHODS)
def test_journal_round_trip_preserves_every_field(method):
    tags = set()
    for records in read_journal(method):
        for _, value in records:
            # The first byte is the format version.
            stored = msgspec.msgpack.decode(value[1:])
            assert_fields_preserved(stored, msgspec.msgpack.decode(encode_record(decode_record(value))[1:]))
            tags.add(stored["type"])
    assert tags == {"Inputs", "Tick", "Sweep", "Drain", "Share", "Switch", "Configure"}


@pytest.mark.parametrize("method", ["logreg"])
@pytest.mark.parametrize("partition", [0, 1])
def test_journal_replay_gives_recorded_verdicts(method, partition, pipeline_config, monkeypatch):
    # A worker never decodes these statistics, because its fingerprint differs.
    def decode_peer_statistics(peers, _):
        encoded = {sender: peer.encoded_statistics for sender, peer in peers.items() if peer.fingerprint}
        return {
            sender: SufficientStatistics.deserialize(
                msgspec.msgpack.decode(data, type=dict[str, SerializedMatrix])
            )
            for sender, data in encoded.items()
        }

    monkeypatch.setattr(learner, "decode_peer_statistics", decode_peer_statistics)
    with closing(Store()) as store:
        verdicts = replay_journal(pipeline_config, method, partition, store)
    assert verdicts == read_expected_verdicts(f"journals/{method}-{partition}.verdicts.jsonl.gz")


@pytest.mark.parametrize(("method", "partition", "offset"), STORES)
def test_store_is_rejected_so_that_the_worker_rebuilds_it(method, partition, offset, extract_fixture):
    path = extract_fixture(f"stores/{method}-{partition}-{offset}.sqlite.gz")
    with pytest.raises(StoreError, match="another format version") as error:
        Store(path, f"fixture {partition}")
    assert not error.value.is_disk_error


def upgrade_partition(pipeline_config, method, partition, store):
    """Replay the rest of the journal as an upgraded worker does, and return each key's last verdict."""
    engine = Engine(pipeline_config, build_config_record(pipeline_config, WINDOWING, 2), partition, store)
    records, verdicts = read_journal(method)[partition], []
    for offset, (now_ms, value) in enumerate(records[store.offset :], store.offset):
        assert not engine.apply(decode_record(value), offset, now_ms).verdicts
    now_ms, offsets = records[-1][0], count(len(records))
    for first_records in ([], [(partition, Drain(1))]):
        pending = first_records or engine.get_control_records(now_ms, caught_up=True)
        while pending:
            for record in [record for target, record in pending if target == partition]:
                verdicts += engine.apply(record, next(offsets), now_ms).verdicts
            pending = engine.get_control_records(now_ms, caught_up=True)
    return {(verdict["entity"], verdict["slot"]): verdict for verdict in convert_to_json(verdicts)}


def list_answer_ids(verdict):
    fillers = verdict["fillers"] + verdict["rejected"]
    return sorted(each for filler in fillers for each in filler["answer_ids"] + filler.get("invalid_ids", []))


@pytest.mark.parametrize("method", JOURNAL_METHODS)
@pytest.mark.parametrize("partition", [0, 1])
def test_upgrade_republishes_every_key_with_all_its_answers(method, partition, pipeline_config):
    with closing(Store()) as store:
        rebuilt = upgrade_partition(pipeline_config, method, partition, store)
    recorded = read_json_lines(f"journals/{method}-{partition}.verdicts.jsonl.gz")
    expected = {(each["entity"], each["slot"]): list_answer_ids(each) for each in recorded}
    assert any(expected.values())
    assert {key: list_answer_ids(verdict) for key, verdict in rebuilt.items()} == expected


@pytest.mark.parametrize("method", ["adaptive"])
def test_adaptive_model_keeps_what_it_learned(model_path, pipeline_config):
    stored, migrated = parse_model(model_path.read_bytes()), pipeline_config.model
    assert migrated.version == 2 and migrated.parameters == load_pipeline_config().model.parameters
    for table in ("evidence terms", "evidence slots"):
        assert migrated.counts[table].values == pytest.approx(stored.counts[table].values, abs=1e-6)
    assert len(migrated.counts["evidence words"].names) == len(stored.counts["evidence words"].names)
    old_cells = SufficientStatistics.deserialize(stored.counts).tables["cells"]
    new_rows = pipeline_config.prior.lookup_rows("cell counts", list(old_cells.index), 13)
    assert new_rows[:, [0, 3, 4]] == pytest.approx(old_cells.values[:, [0, 1, 3]], abs=1e-6)

    def list_accepted(verdicts):
        return {
            (each["entity"], each["slot"], filler["filler"].lower())
            for each in verdicts
            for filler in each["fillers"]
        }

    answers = read_json_lines("inputs/answers.jsonl.gz")
    expected = list_accepted(read_json_lines("models/adaptive.frozen-verdicts.jsonl.gz"))
    with_model, without_model = (
        list_accepted(convert_to_json(validate(answers, model=model, schema=SCHEMA_PATH, frozen=True)))
        for model in (model_path, None)
    )
    assert len(with_model ^ expected) < len(without_model ^ expected)


@pytest.mark.parametrize("system", ENTAILMENT_SYSTEMS)
def test_entailment_model_gives_recorded_scores(system, extract_fixture):
    path = extract_fixture(f"entailment/{system}.json.gz")
    model = read_entailment_model(path)
    assert model.to_json() == path.read_bytes()
    pairs = [Pair(*fields.values()) for fields in read_json_lines("entailment/pairs.jsonl.gz")]
    expected = json.loads(read_fixture("entailment/scores.json"))[system]
    assert model.predict_scores(build_examples(pairs, system, INSTALLED_RESOURCES)).tolist() == pytest.approx(
        expected, abs=1e-9
    )


def test_dead_letters_decode_to_recorded_entries():
    records = msgspec.msgpack.decode(read_fixture("dead-letters/records.msgpack.gz"))
    entries = [
        entry
        for offset, (key, value, headers) in enumerate(records)
        for entry in decode_dead_letters(
            0, offset, key, value, {name.encode(): data for name, data in headers}
        )
    ]
    expected = msgspec.msgpack.decode(read_fixture("dead-letters/entries.msgpack.gz"))
    assert [[list(entry.id), *entry[1:9], entry.is_truncated] for entry in entries] == expected
    # These records have no `kind` header, so the decoder must derive it.
    assert [entry.kind for entry in entries if entry.reason == "key_full"] == ["answer", "assessment"]


def test_resend_marker_round_trip_is_byte_identical():
    data = read_fixture("dead-letters/resend-marker.json")
    assert msgspec.json.encode(msgspec.json.decode(data, type=ResendMarker)) == data
