"""Generates answer streams of any length as JSON lines. A workload is a list of stages, sent in order."""

import random
import zlib
from functools import partial
from itertools import count, islice

import msgspec

from consense.core.evaluation.synthetic import generate_synthetic_data
from consense.core.schema.messages import Answer
from consense.stream.formats.inputs import read_answers

_COPY_PLACEHOLDER = b"\\u0001"
"""Placeholder for the copy index in the encoded JSON."""


def _build_template(answers):
    """Return shuffled JSON lines whose entities and ids contain the placeholder. Fillers are unchanged."""
    renamed = (
        msgspec.structs.replace(answer, entity=f"\1-{answer.entity}", id=f"\1-{answer.id}", meta=None)
        for answer in answers
    )
    lines = list(map(msgspec.json.encode, renamed))
    random.Random(0).shuffle(lines)
    return lines


def _generate_copies(template, copy_indices):
    return (
        line.replace(_COPY_PLACEHOLDER, b"%05d" % copy_index)
        for copy_index in copy_indices
        for line in template
    )


def _load_tac_2013(data_directory):
    chunks = read_answers([data_directory / "tac" / "2013" / "runs"])
    return [msgspec.json.decode(record, type=Answer) for chunk in chunks for record in chunk.records]


def generate_tac(data_directory, size):
    """Return `size` answers copied from the TAC 2013 runs, with about 28 answers per key."""
    return [islice(_generate_copies(_build_template(_load_tac_2013(data_directory)), count()), size)]


def generate_sparse(data_directory, size):
    """Return `size` synthetic answers, 3 per key. Fillers repeat only after 150,000 answers."""
    rng, answers = random.Random(0), []
    for entity_answers, _ in generate_synthetic_data(7000, team_count=5):
        by_slot = {}
        for answer in entity_answers:
            by_slot.setdefault(answer.slot, []).append(answer)
        answers += [
            answer
            for slot_answers in by_slot.values()
            if len(slot_answers) >= 3
            for answer in rng.sample(slot_answers, 3)
        ]
    return [islice(_generate_copies(_build_template(answers), count()), size)]


def generate_revised(data_directory, size):
    """Return TAC 2013 copies in two stages. For half of the keys, a third of the answers is in stage two."""
    by_key = {}
    for answer in _load_tac_2013(data_directory):
        by_key.setdefault((answer.entity, answer.slot), []).append(answer)
    early, late = [], []
    multi_answer_keys = [key for key, answers in by_key.items() if len(answers) > 1]
    reopened = set(random.Random(0).sample(multi_answer_keys, len(by_key) // 2))
    for key, answers in by_key.items():
        late_count = max(1, len(answers) // 3) if key in reopened else 0
        early, late = early + answers[late_count:], late + answers[:late_count]
    copy_indices = range(-(-size // (len(early) + len(late))))
    return [_generate_copies(_build_template(stage), copy_indices) for stage in (early, late)]


def _rewrite_answers(stages, get_changes):
    """Apply the field values `get_changes(index, answer)` to each answer of a one-stage workload."""
    answers = enumerate(map(msgspec.json.Decoder(Answer).decode, stages[0]))
    return [
        (
            msgspec.json.encode(msgspec.structs.replace(each, **get_changes(index, each)))
            for index, each in answers
        )
    ]


def generate_unique(data_directory, size):
    """Return `sparse` with a suffix for each key on its fillers, so that no string repeats between keys."""

    def add_suffix(_, answer):
        checksum = zlib.crc32(f"{answer.entity}{answer.slot}".encode())
        suffix = f"{checksum:x}".translate(str.maketrans("0123456789", "ghiklmnopr")).title()
        return {"filler": answer.filler and f"{answer.filler} {suffix}"}

    return _rewrite_answers(generate_sparse(data_directory, size), add_suffix)


def _write_evidence(index, answer):
    relation = answer.slot.partition(":")[2].replace("_", " ")
    return (
        f"In report {index}, officials said that the {relation} of {answer.entity_name} is {answer.filler}."
    )


def generate_few_entities(data_directory, size, entity_count):
    """Return `sparse` with `entity_count` entities, 500 distinct fillers, and evidence in every answer."""

    def move_answer(index, answer):
        filler = answer.filler and f"Name {zlib.crc32(answer.filler.encode()) % 500}"
        changes = {"entity": f"e{index % entity_count}", "entity_name": "Loko Vesusan", "filler": filler}
        return changes | {"evidence": _write_evidence(index, msgspec.structs.replace(answer, **changes))}

    return _rewrite_answers(generate_sparse(data_directory, size), move_answer)


PEER_WORKLOADS = "tac", "sparse", "revised"
WORKLOADS = {
    "tac": generate_tac,
    "sparse": generate_sparse,
    "revised": generate_revised,
    "unique": generate_unique,
    "hot": partial(generate_few_entities, entity_count=1),
    "spread": partial(generate_few_entities, entity_count=500),
}


def write_stage(stage, path):
    with path.open("wb") as output:
        output.writelines(line + b"\n" for line in stage)
    return path
