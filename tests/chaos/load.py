"""Scenario input: synthetic answers, including late answers, resends, corrections and invalid records."""

import random
from collections import Counter, defaultdict
from itertools import islice

import msgspec

from consense.core.evaluation.synthetic import generate_synthetic_data

BLOCK_ENTITIES = 20
"""Number of entities whose answers are shuffled together."""
LATE_RATE, RESEND_RATE, CORRECTION_RATE, RETRACTION_RATE, INVALID_RATE, ARRAY_RATE, ASSESSMENT_RATE = (
    0.03,
    0.02,
    0.005,
    0.005,
    0.005,
    0.02,
    0.02,
)

_encode = msgspec.json.encode
_INVALID_TEMPLATES = (
    ("bad_json", b'{"entity":"bad %d'),
    ("missing_field", b'{"entity":"bad %d"}'),
    ("invalid_field", b'{"entity":"bad %d","slot":"per:age","filler":"1","system":"a","confidence":7}'),
    ("unknown_slot", b'{"entity":"bad %d","slot":"shoe","filler":"1","system":"a"}'),
)


class Load:
    """The records to send and the expected results."""

    def __init__(self, answers, seed):
        self.records = []
        """(topic, key, value) tuples in send order."""
        self.valid_messages = {"answers": [], "assessments": []}
        """The valid messages of each topic, including duplicates."""
        self.expected_dead_letters = Counter()
        """Counts of the expected (reason, payload) pairs."""
        self.expected_answer_ids = defaultdict(set)
        """For each key, the ids of the answers that were not retracted."""
        self.erased_entities = set()
        self.counts = Counter()
        self._rng = rng = random.Random(seed)

        entities, delayed = generate_synthetic_data(answers, seed=seed), []
        while (remaining_count := answers - self.counts["answers"]) > 0:
            block = list(islice(entities, BLOCK_ENTITIES))
            new_answers = [answer for messages, _ in block for answer in messages][:remaining_count]
            self.counts["answers"] += len(new_answers)
            rng.shuffle(delayed)
            split_index = len(delayed) - len(delayed) // 8
            current, delayed = delayed[split_index:], delayed[:split_index]
            current += [
                ("assessments", b"-", [_encode(assessment)])
                for _, messages in block
                for assessment in messages
                if rng.random() < ASSESSMENT_RATE
            ]
            for answer in new_answers:
                self._schedule_answer(answer, current, delayed)
            self._append_records(current)
        self._append_records(delayed)

    def _schedule_answer(self, answer, current, delayed):
        rng, key, message = self._rng, answer.id.encode(), _encode(answer)
        expected_ids = self.expected_answer_ids[answer.entity, answer.slot]
        expected_ids.add(answer.id)
        sample = rng.random()
        if (sample := sample - LATE_RATE) < 0:
            delayed.append(("answers", key, [message]))
            return
        if (sample := sample - ARRAY_RATE) < 0:
            current.append(
                ("answers", key, [message, self._make_invalid_message(_INVALID_TEMPLATES[1:]), message])
            )
            self.counts["resends"] += 1
            return
        current.append(("answers", key, [message]))
        # Corrections and retractions have no key, so only their timestamps order them after the original.
        if (sample := sample - RESEND_RATE) < 0:
            delayed.append(("answers", key + b" again", [message]))
            self.counts["resends"] += 1
        elif (sample := sample - CORRECTION_RATE) < 0:
            delayed.append(("answers", None, [_encode(msgspec.structs.replace(answer, filler="Corrected"))]))
            self.counts["corrections"] += 1
        elif (sample := sample - RETRACTION_RATE) < 0:
            delayed.append(("answers", None, [_encode(msgspec.structs.replace(answer, retract=True))]))
            expected_ids.remove(answer.id)
            self.counts["retractions"] += 1
        elif sample < INVALID_RATE:
            current.append(("answers", key, [self._make_invalid_message(_INVALID_TEMPLATES)]))

    def _make_invalid_message(self, templates):
        reason, template = self._rng.choice(templates)
        message = template % len(self.expected_dead_letters)
        self.expected_dead_letters[reason, message] += 1
        self.counts["bad messages"] += 1
        return message

    def _append_records(self, records):
        self._rng.shuffle(records)
        for topic, key, messages in records:
            value = messages[0] if len(messages) == 1 else b"[%s]" % b",".join(messages)
            self.records.append((topic, key, value))
            self.valid_messages[topic] += [
                message for message in messages if not message.startswith(b'{"entity":"bad ')
            ]
