"""Shared test helpers: message factories, a CLI runner and verdict comparison."""

import json
import random
import subprocess
import sys

import msgspec
from forked_cli import run_forked

from consense.core.evaluation.synthetic import generate_synthetic_data
from consense.core.ingest.deduplication import Deduplicator
from consense.core.ingest.validator import AnySlot, MessageValidator
from consense.core.schema.limits import Limits
from consense.core.schema.messages import Answer
from consense.stream.engine.key_update import KeyUpdate
from consense.stream.engine.segment import Segment

CONSENSE_COMMAND = [sys.executable, "-m", "consense.stream.cli"]


def make_answer(filler, system="a", confidence=None, slot="per:city_of_birth", entity="e", **extra_fields):
    """Return an answer message as a dict, with `extra_fields` added."""
    return {
        "entity": entity,
        "slot": slot,
        "filler": filler,
        "system": system,
        "confidence": confidence,
        **extra_fields,
    }


def make_assessment(filler, correct, slot="per:city_of_birth", entity="e", **extra_fields):
    """Return an assessment message as a dict, with `extra_fields` added."""
    return {"entity": entity, "slot": slot, "filler": filler, "correct": correct, **extra_fields}


def encode_messages(*messages):
    """Return the JSON bytes of each message."""
    return [msgspec.json.encode(message) for message in messages]


def generate_synthetic_messages(entities, seed=0, teams=5):
    """Return shuffled synthetic answers for `entities` entities, and an assessment of every filler."""
    simulated = list(generate_synthetic_data(entities, teams, seed))
    answers = [message for messages, _ in simulated for message in messages]
    random.Random(seed).shuffle(answers)
    return answers, [message for _, messages in simulated for message in messages]


def write_lines(path, messages):
    """Write `messages` to `path` as JSON Lines and return `path`."""
    path.write_bytes(b"".join(line + b"\n" for line in encode_messages(*messages)))
    return path


def run_consense(*arguments, status=0, **options):
    """Run the CLI, assert that it exits with `status` and prints no traceback, and return the result.

    With `options`, which are passed to `subprocess.run`, the CLI starts in a new interpreter.
    """
    arguments = list(map(str, arguments))
    if options:
        result = subprocess.run(
            [*CONSENSE_COMMAND, *arguments], capture_output=True, text=True, timeout=240, **options
        )
    else:
        result = run_forked(arguments, 240)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def summarize_verdicts(verdicts):
    """Map each key to its accepted and rejected fillers with their scores. Keys without fillers are omitted.

    Args:
        verdicts: JSON Lines text, or an iterable of verdicts.
    """
    if isinstance(verdicts, str):
        verdicts = [json.loads(line) for line in verdicts.splitlines()]
    else:
        verdicts = json.loads(msgspec.json.encode(list(verdicts)))
    return {
        (verdict["entity"], verdict["slot"]): [
            [(f["filler"], f["score"], f["systems"], f["answer_ids"]) for f in verdict[section]]
            for section in ("fillers", "rejected")
        ]
        for verdict in verdicts
        if verdict["fillers"] or verdict["rejected"]
    }


def get_accepted_fillers(verdict):
    return [filler.filler for filler in verdict.fillers]


def build_message_table(lines, timestamps=()):
    """Return the table of the valid JSON answers `lines`, for any slot."""
    validator = MessageValidator(Answer, AnySlot(), Limits())
    assert not validator.validate_records(lines, timestamps)
    return validator.pop_messages()


def build_segment(*answers):
    """Return the stored form of `answers`."""
    deduplicator = Deduplicator(Limits(), set(), {})
    return KeyUpdate(
        Segment(), build_message_table(encode_messages(*answers)), deduplicator
    ).build_pending_segment()
