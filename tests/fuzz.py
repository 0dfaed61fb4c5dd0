"""A seeded mutation fuzzer for the project's parsers. They may raise only `ConsenseError`.

`python tests/fuzz.py --seconds 60` runs every target. A failure prints the options that reproduce it.
"""

import argparse
import gzip
import io
import json
import random
import re
import struct
import tempfile
import time
import traceback
from collections import Counter
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path

from crc32c import crc32c
from helpers import build_message_table, encode_messages, make_answer, make_assessment
from kafka.record.default_records import DefaultRecordBatchBuilder

from consense.core.errors import ConsenseError
from consense.core.ingest.validator import MessageValidator
from consense.core.schema.messages import Answer, Assessment
from consense.core.schema.slots import TAC_SLOTS, Slot
from consense.core.text.name_variants import is_name_variant
from consense.core.text.normalization import normalize_filler
from consense.stream.config import MODEL_DIRECTORY, load_pipeline_config, read_schema, read_word_lists
from consense.stream.defaults import OUTPUT_FORMATS
from consense.stream.engine import journal
from consense.stream.formats.detection import Format, open_input_files
from consense.stream.formats.gold import load_key, read_responses, read_sfv
from consense.stream.formats.inputs import read_answers, read_assessments
from consense.stream.formats.outputs import write_verdicts
from consense.stream.formats.tac_queries import read_queries
from consense.stream.kafka.client.errors import BrokerError
from consense.stream.kafka.client.record_batch import BatchReader
from consense.stream.offline.validator import OfflineValidator

CPU_TIME_LIMIT_S = 5
"""Maximum CPU time for one input."""
TOKENS = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"',;:|[]{}<>&=-.\\\x7f\x80\x96\xff"),
    *(text.encode() for text in ("\ufeff", "\u2028", "\u0301", "²", "٣", "İ", "ß", "½", "𝔸", "\xad", "\x1c")),
    *(
        b"\\ud800",
        b"\\u0000",
        b"&#0;",
        b"&#xd800;",
        b"NIL",
        b"the ",
        b" inc",
        b"mr ",
        b"[" * 3000,
        b"9" * 5000,
    ),
]
VALUES = [b"null", b"true", b"0", b"-1", b"1e308", b"1e999", b"9" * 30, b"[]", b"{}", b'""', b'" "', b"[[]]"]
VALUE_PATTERN = re.compile(rb'"[^"]*"|-?\d[\d.]*|\[[^][]*\]|\{[^{}]*\}|true|null')

SPANS = [{"doc": "D", "start": 1, "end": 4, "role": "filler"}, {"doc": "E"}]
TAC = {"tac": ["e", "per:title", "r", "D:1-9", "poet", "D:1-4", "1"], "tac_bytes": "ZQ=="}
ANSWERS = [
    make_answer(
        "poet", "a", 0.5, "per:title", id="1", provenance=SPANS, meta=TAC, evidence="A poet.", team="t"
    ),
    make_answer("Ada King", "b", 1, "per:spouse", id=2, filler_id=7, entity_name="William King"),
    make_answer(None, "c", retract=False),
]
ASSESSMENTS = [
    make_assessment("poet", True, "per:title", provenance=SPANS) | {"class": 1},
    make_assessment("x", False),
]
ANSWER_FILES = [
    b"\n".join(encode_messages(*ANSWERS)),
    json.dumps(ANSWERS, indent=1).encode(),
    b"Title\nentity,slot,filler,system,confidence,id,provenance,meta,retract,seen\n"
    b'e,per:title,"a, b",s,50%,1,"[{""doc"": ""D""}]","{""a"": 1}",no,x\ne,per:age,,s,,,,,,\n',
    b"e\tper:title\tS_1_1_1\tD:1-9,E:2-3\tpo\x96t\tD:1-4\t0.5\ne\tper:age\tS_1_1_2\tNIL\n",
    b"e\tper:title\tr1\tD\tpoet\t1-4\t6-7,8-9\t\t0.5\ne\tper:age\tr1\tD\t4\t1\t4\t1\t9\t0.5\n",
    b"e\tper:title\tr1\tD:1-9\tpoet\tSTRING\tD:1-4\t0.5\t:Node\n",
]
KEY_FILES = [
    b"\n".join(encode_messages(*ASSESSMENTS)),
    b"entity;slot;filler;correct;class\ne;per:title;poet;yes;1\n",
    b"1\te:per:title\tD:1-9\tpoet\tD:1-4\tC\tC\t1\n2\te:per:age\tD:1-9\t4\tD:1-4\tW\tW\t0\n",
    b"1\te:per:title\tD\t2\t7\tpoet\t0\t1:4\t1\t1:9\n",
    b"1\te:per:title\tD\tpoet\t1-4\t\t\tC\tC\tC\tC\t3\n",
]
QUERIES = (
    b'<?xml version="1.0" encoding="UTF-8"?><a><query id="Q"><name>A &amp; B</name>'
    b"<enttype>PER</enttype><ignore>per:age</ignore></query></a>"
)
FILLERS = [
    *("Mr. John F. Smith Jr.", "J. Smith", "The Acme & Co., Inc.", "http://www.a.org/b?c=1", "a@b.org"),
    *("March 2nd, 1950", "1950-03-XX", "2/3/1950", "1950年3月2日", "twenty-one years old", "1,200.5 million"),
]


def mutate_bytes(data, rng):
    for _ in range(rng.choice((1, 1, 1, 2, 3, 8))):
        start = rng.randint(0, len(data))
        end = start + rng.choice((0, 0, 1, 1, 2, 8, 60))
        match rng.randrange(7):
            case 0:
                replacement = rng.randbytes(end - start)
            case 1:
                replacement = data[start:end] * rng.choice((0, 2, 200))
            case 2:
                replacement = data[
                    (source_start := rng.randint(0, len(data))) : source_start + rng.randrange(40)
                ]
            case 3 if rng.random() < 0.3:
                replacement, end = b"", len(data)
            case 4 | 5 if regex_match := VALUE_PATTERN.search(data, start):
                replacement, (start, end) = rng.choice(VALUES), regex_match.span()
            case _:
                replacement = rng.choice(TOKENS)
        data = data[:start] + replacement + data[end:]
    return data


@cache
def load_default_config():
    return load_pipeline_config(frozen=True)


def check_validation(answers, assessments, config=None):
    """Assert that parsed records can be validated and written in every format. Return each format's bytes."""
    with OfflineValidator(config or load_default_config(), lambda rejection: None) as validator:
        validator.add_records(validator.answers, answers)
        validator.add_records(validator.assessments, assessments)
        verdicts = list(validator.iter_verdicts())
    assert all(0 <= f.score <= 1 for verdict in verdicts for f in verdict.fillers + verdict.rejected)
    outputs = {format: io.BytesIO() for format in OUTPUT_FORMATS}
    for format, buffer in outputs.items():
        with suppress(ConsenseError):
            write_verdicts(verdicts, buffer, format)
    assert len([json.loads(line, parse_int=str) for line in outputs["jsonl"].getvalue().splitlines()]) == len(
        verdicts
    )
    return [buffer.getvalue() for buffer in outputs.values()]


def fuzz_messages(rng, path):
    accepted_records = []
    for message_type, seeds in ((Answer, ANSWERS), (Assessment, ASSESSMENTS)):
        records = [mutate_bytes(record, rng) for record in encode_messages(*seeds, seeds) * 5]
        validator = MessageValidator(message_type, TAC_SLOTS, load_default_config().limits)
        validator.validate_records(records)
        accepted_records.append([raw for group in validator.pop_groups().values() for raw in group])
        assert len(accepted_records[-1]) == validator.accepted_count
    check_validation(*accepted_records)


def write_mutated_file(rng, path, seeds):
    data = rng.choice(seeds)
    path.write_bytes(mutate_bytes(gzip.compress(data, mtime=0) if rng.random() < 0.05 else data, rng))
    return path


def fuzz_answer_files(rng, path):
    check_validation(
        [
            raw
            for chunk in read_answers([write_mutated_file(rng, path, ANSWER_FILES)])
            for raw in chunk.records
        ],
        [],
    )


def fuzz_key_files(rng, path):
    with suppress(ConsenseError):
        list(read_assessments([write_mutated_file(rng, path, KEY_FILES)]))
    load_key(path, lenient=rng.random() < 0.5)


@cache
def build_output_seeds():
    return check_validation(encode_messages(*ANSWERS), [])


def fuzz_output_files(rng, path):
    for source in open_input_files([write_mutated_file(rng, path, build_output_seeds())]):
        list(read_sfv(source) if source.format is Format.SFV else read_responses([source], set()))


def fuzz_query_files(rng, path):
    read_queries(write_mutated_file(rng, path, [QUERIES]))


def fuzz_toml_files(rng, path):
    with suppress(ConsenseError):
        read_word_lists(write_mutated_file(rng, path, [b'city = ["Ur", "Troy"]\n']))
    read_schema(
        write_mutated_file(rng, path, [b'[slots."a b"]\nvalues = "single"\ntype = ["city", "date"]\n'])
    )


@cache
def build_model_seeds():
    """Return the JSON of a newly trained model and of the shipped models."""
    with OfflineValidator(load_pipeline_config(), lambda rejection: None) as validator:
        validator.add_records(validator.answers, encode_messages(*ANSWERS))
        validator.add_records(validator.assessments, encode_messages(*ASSESSMENTS))
        return [
            validator.train_model().to_json(),
            *(path.read_bytes() for path in sorted(MODEL_DIRECTORY.iterdir())),
        ]


def fuzz_model_files(rng, path):
    data = rng.choice(build_model_seeds())
    # A model file consists mostly of numbers, so mutate the bytes at a JSON key.
    start = rng.choice([regex_match.start() for regex_match in re.finditer(rb'"\w+":', data)])
    path.write_bytes(data[:start] + mutate_bytes(data[start : start + 60], rng) + data[start + 60 :])
    check_validation(
        encode_messages(*ANSWERS),
        encode_messages(*ASSESSMENTS),
        load_pipeline_config(model=path, frozen=rng.random() < 0.5),
    )


def fuzz_journal_records(rng, path):
    lines = encode_messages(ANSWERS[0])
    config = journal.Configure(
        "f", 8, journal.Windowing(), load_default_config().limits, {"a": Slot("list", "city")}
    )
    snapshot = journal.StatisticsSnapshot(1, "f", 5, 0, 1, b"\x80")
    records = (
        journal.Inputs.from_messages(build_message_table(lines)),
        journal.Version1Inputs([(("e", "per:title"), 1, lines[0] + b"\n")], []),
        config,
        snapshot,
        journal.Drain(1),
        journal.SetSystemEnabled("a", True),
    )
    record = journal.decode_record(mutate_bytes(journal.encode_record(rng.choice(records)), rng))
    if isinstance(record, journal.AnyInputs):
        record.decode_messages()


def fuzz_record_batches(rng, path):
    builder = DefaultRecordBatchBuilder(2, rng.choice((0, 0, 0, 1, 2, 3, 4)), False, 7, -1, -1, 1 << 20)
    for offset in range(3):
        builder.append(
            offset * rng.choice((1, 1, 2)), 1000 + offset, b"key", b"value" * 20 * offset, [("h", b"v")]
        )
    seed = builder.build()
    seed[22] |= rng.choice((0, 0, 0x08, 0x10, 0x30))
    data = bytearray(mutate_bytes(bytes(seed), rng))
    if len(data) > 21 and rng.random() < 0.9:  # Otherwise the CRC check rejects most inputs.
        struct.pack_into(">i", data, 8, len(data) - 12)
        struct.pack_into(">I", data, 17, crc32c(data[21:]))
    reader = BatchReader(("topic", 0), 0, bytes(data), rng.choice(([], [(0, 7)])))
    with suppress(BrokerError):
        while not reader.is_exhausted:
            fetched = reader.read(100)
            assert len(fetched.offsets) == len(fetched.values)
            for index in range(len(fetched.values)):
                fetched.get_key(index), fetched.get_timestamp_ms(index)


def fuzz_fillers(rng, path):
    slot = rng.choice(list(TAC_SLOTS))
    texts = [
        mutate_bytes(text.encode(), rng).decode(errors="ignore")[:4096] for text in rng.choices(FILLERS, k=30)
    ]
    forms = [normalize_filler(text, TAC_SLOTS[slot].types) for text in texts if text.strip()]
    assert all(forms)
    for first, second in zip(forms, forms[1:] + forms[:1]):
        is_name_variant(first, second, TAC_SLOTS[slot].types)
    check_validation(
        encode_messages(
            *(make_answer(text, slot=slot, entity_name=texts[0], evidence=texts[1]) for text in texts)
        ),
        [],
    )


TARGETS = {
    target.__name__.removeprefix("fuzz_"): target
    for target in (
        fuzz_messages, fuzz_answer_files, fuzz_key_files, fuzz_output_files, fuzz_query_files,
        fuzz_toml_files, fuzz_model_files, fuzz_journal_records, fuzz_record_batches, fuzz_fillers,
    )
}  # fmt: skip


def run_fuzz_case(name, seed, directory):
    """Run the target `name` once with `seed`, using `directory` for its input file."""
    started = time.process_time()
    try:
        with suppress(ConsenseError):
            TARGETS[name](random.Random(seed), directory / "input")
        assert time.process_time() - started < CPU_TIME_LIMIT_S, "CPU time limit exceeded"
    except Exception as error:
        error.add_note(f"reproduce with: python tests/fuzz.py --target {name} --seed {seed} --seconds 0")
        raise


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="first seed")
    parser.add_argument("--target", choices=TARGETS)
    options = parser.parse_args()
    names = [options.target] if options.target else list(TARGETS)
    failure_counts = Counter()
    with tempfile.TemporaryDirectory() as directory:
        for name in names:
            deadline = time.monotonic() + options.seconds / len(names)
            for seed in count(options.seed):
                try:
                    run_fuzz_case(name, seed, Path(directory))
                except Exception as error:
                    frame = traceback.extract_tb(error.__traceback__)[-1]
                    failure_counts[signature := (name, type(error), frame.filename, frame.lineno)] += 1
                    if failure_counts[signature] == 1:
                        traceback.print_exception(error, limit=-3, chain=False)
                if time.monotonic() >= deadline:
                    break
            print(f"{name}: {seed - options.seed + 1} seeds", flush=True)
    parser.exit(
        bool(failure_counts), f"{failure_counts.total()} failures, at {len(failure_counts)} locations\n"
    )


if __name__ == "__main__":
    main()
