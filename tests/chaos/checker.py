"""Checks a scenario's topics as librdkafka reads them at `read_committed`. It does not import consense."""

import json
import os
import subprocess
from collections import Counter, defaultdict
from itertools import chain

import lz4.block
import msgspec
import pyarrow as pa

JOURNAL_SCHEMA = pa.schema(
    dict.fromkeys(("entity", "slot", "system", "team", "filler", "id", "filler_id", "doc"), "string")
    | {
        "start": "int64",
        "end": "int64",
        "confidence": "double",
        "flags": "uint8",
        "timestamp": "int64",
        "raw": "binary",
    }
)

_EMPTY_VERDICT = '{"fillers": [], "rejected": []}'
_COMPARED_FIELDS = "fillers", "rejected", "no_value", "ignored_ids"


class TopicReader:
    """Reads the topics of `prefix`. `directory` holds the journal records that the workers have deleted."""

    def __init__(self, bootstrap, prefix, directory):
        self._bootstrap, self._prefix, self._directory = bootstrap, prefix, directory

    def archive_journal(self, partition, end_offset):
        """Save the records of `partition` that precede `end_offset`."""
        records = list(self.read_records("journal", "-p", str(partition)))
        # A snapshot follows `end_offset`, so a read that ends earlier was interrupted.
        assert records and records[-1][0] >= end_offset, "kcat read only a part of the journal"
        records = [each for each in records if each[0] < end_offset]
        path = self._directory / f"archive-{partition}-{end_offset}-{os.getpid()}.tmp"
        path.write_bytes(msgspec.msgpack.encode(records))
        path.rename(path.with_suffix(".msgpack"))

    def read_journal(self, partition):
        """Yield the archived and then the retained records of `partition`, each once."""
        paths = sorted(
            self._directory.glob(f"archive-{partition}-*.msgpack"),
            key=lambda path: int(path.name.split("-")[2]),
        )
        archives = (msgspec.msgpack.decode(path.read_bytes()) for path in paths)
        next_offset = 0
        for record in chain(
            chain.from_iterable(archives), self.read_records("journal", "-p", str(partition))
        ):
            if record[0] >= next_offset:
                next_offset = record[0] + 1
                yield record

    def read_verdicts(self):
        """Yield the entity and slot of each verdict record, and its value, which is empty for a tombstone."""
        for stdout in self._run_kcat("verdicts", "-f", "%k\t%s\n"):
            for line in stdout:
                key, _, value = line[:-1].partition(b"\t")
                yield tuple(json.loads(key)), value

    def _run_kcat(self, topic, *arguments):
        options = "-Xisolation.level=read_committed", "-Xfetch.wait.max.ms=10", "-Xcheck.crcs=true"
        command = ["kcat", "-C", "-e", "-q", "-b", self._bootstrap, "-t", f"{self._prefix}.{topic}"]
        with subprocess.Popen(
            ["timeout", "1800", *command, *options, *arguments], stdout=subprocess.PIPE
        ) as kcat:
            yield kcat.stdout
        assert not kcat.returncode, f"kcat could not read {topic}"

    def read_records(self, topic, *arguments):
        for stdout in self._run_kcat(topic, "-f", "%o %T %S\n%s", *arguments):
            while header := stdout.readline():
                offset, timestamp_ms, size = map(int, header.split())
                yield offset, timestamp_ms, stdout.read(size)

    def read_values(self, topic):
        return (value for *_, value in self.read_records(topic))

    def read_dead_letters(self):
        for stdout in self._run_kcat("dead-letters", "-J"):
            for record in map(json.loads, stdout):
                headers = dict(zip(record["headers"][::2], record["headers"][1::2]))
                yield headers["reason"], record["payload"].encode()


class CheckReport:
    def __init__(self):
        self.violations = defaultdict(list)
        """Maps each violation type to its occurrences."""
        self.counts = Counter()

    def compare_multisets(self, label, expected, actual):
        expected, actual = Counter(expected), Counter(actual)
        for item in (expected - actual).elements():
            self.violations[f"{label} lost"].append(item)
        for item in (actual - expected).elements():
            self.violations[f"{label} {'repeated' if item in expected else 'unexpected'}"].append(item)

    def __str__(self):
        lines = [", ".join(f"{count:,} {name}" for name, count in self.counts.items())]
        lines += [
            f"{kind}: {len(examples):,}, such as {examples[0]!r:.600}"
            for kind, examples in self.violations.items()
        ]
        return "\n".join(lines)


def check_topics(load, topics, partitions, expected_verdicts, validated=None):
    """Compare the topics with the expected results and return a `CheckReport`.

    Args:
        load: The `Load` that was sent.
        topics: A `TopicReader` for the scenario.
        partitions: The journal's partition count.
        expected_verdicts: The key and the JSON of every expected verdict or tombstone.
        validated: The expected last verdict of each key as JSON, or None to skip that comparison.
    """
    report = CheckReport()
    report.counts.update(load.counts)
    for topic in load.valid_messages:
        sent = (value for record_topic, _, value in load.records if record_topic == topic)
        report.compare_multisets("input record", sent, topics.read_values(topic))
    report.compare_multisets("dead letter", load.expected_dead_letters, topics.read_dead_letters())
    _check_journal(load, topics, partitions, report)
    last_verdicts = _check_revisions(topics, report)
    report.compare_multisets(
        "verdict",
        map(_compute_digest, expected_verdicts),
        map(_compute_digest, topics.read_verdicts()),
    )

    report.compare_multisets(
        "erased key", [], [key for key in last_verdicts if key[0] in load.erased_entities]
    )
    # An answer that was sent twice must appear once in its key's verdict.
    for key in load.expected_answer_ids.keys() | last_verdicts.keys():
        verdict = json.loads(last_verdicts.get(key, _EMPTY_VERDICT))
        ids = verdict.get("ignored_ids", []) + [
            name
            for filler in _get_all_fillers(verdict)
            for name in filler.get("answer_ids", []) + filler.get("invalid_ids", [])
        ]
        report.compare_multisets(
            "answer in a last verdict",
            () if key[0] in load.erased_entities else load.expected_answer_ids.get(key, ()),
            ids,
        )
    if validated is not None:
        _check_last_verdicts(last_verdicts, validated, report)
    return report


def _check_journal(load, topics, partitions, report):
    """Detect answers that were routed twice. Verdicts do not show them, because duplicates are removed."""
    journaled = {topic: [] for topic in load.valid_messages}
    for *_, value in chain.from_iterable(map(topics.read_journal, range(partitions))):
        record = msgspec.msgpack.decode(value[1:])
        report.counts["journal records"] += 1
        report.counts["snapshots"] += record.get("is_last", False)
        if record["type"] == "Messages":
            table = pa.ipc.read_record_batch(
                pa.py_buffer(lz4.block.decompress(record["data"])), JOURNAL_SCHEMA
            )
            for flags, message in zip(table["flags"].to_pylist(), table["raw"].to_pylist()):
                journaled["assessments" if flags & 1 else "answers"].append(message)
    for topic, messages in journaled.items():
        report.compare_multisets("message in the journal", load.valid_messages[topic], messages)


def _check_revisions(topics, report):
    """Check that each key's revisions increase, and return its last verdict."""
    last_verdicts, revisions = {}, {}
    for key, value in topics.read_verdicts():
        if not value:
            last_verdicts.pop(key, None)
            report.counts["tombstones"] += 1
            continue
        revision = msgspec.json.decode(value)["revision"]
        if revision <= (previous_revision := revisions.get(key, -1)):
            kind = "revision repeated" if revision == previous_revision else "revision decreased"
            report.violations[kind].append((key, previous_revision, revision))
        last_verdicts[key], revisions[key] = value, revision
        report.counts["verdicts"] += 1
    report.counts["keys"] = len(last_verdicts)
    return last_verdicts


def _check_last_verdicts(last_verdicts, validated, report):
    unmatched = dict(last_verdicts)
    for expected in map(json.loads, validated):
        key = expected["entity"], expected["slot"]
        actual = json.loads(unmatched.pop(key, _EMPTY_VERDICT))
        report.counts["compared with validate"] += 1
        if any(actual.get(part) != expected.get(part) for part in _COMPARED_FIELDS):
            report.violations["last verdict differs"].append(
                (key, _get_all_fillers(expected), _get_all_fillers(actual))
            )
    for key, value in unmatched.items():
        if fillers := _get_all_fillers(json.loads(value)):
            report.violations["last verdict differs"].append((key, [], fillers))


def _compute_digest(record):
    key, value = record
    return *key, value and msgspec.json.decode(value)["revision"], hash(value)


def _get_all_fillers(verdict):
    return verdict["fillers"] + verdict["rejected"]
