"""Code shared by the Python peers: arguments, JSON decoding, and the `uniform` method for one key.

It does not import consense. Answers remain JSON bytes until their window closes, because bytes are faster to
store, snapshot and copy into a verdict than parsed objects.
"""

import gc
import sys
from functools import cache
from operator import attrgetter
from pathlib import Path

import msgspec

BOOTSTRAP, PREFIX, STATE_DIR, _SETTINGS_PATH = sys.argv[1:]
PARTITIONS = 8
FLUSH = b'{"flush":true}'
CONSUMER_CONFIG = {
    "max.partition.fetch.bytes": 4 << 20,
    "fetch.wait.max.ms": 50,
    # By default, librdkafka pauses fetching for one second when its queue is full.
    "fetch.queue.backoff.ms": 10,
}
PRODUCER_CONFIG = {
    "compression.type": "lz4",
    "enable.idempotence": True,
    "linger.ms": 100,
    "queue.buffering.max.messages": 0,
}


class Settings(msgspec.Struct):
    team_sizes: dict[str, int]
    single: set[str]
    precision: dict[str, float]
    lambdas: dict[str, float]
    gap_ms: int


class AnswerKey(msgspec.Struct, gc=False):
    entity: str
    slot: str


class Answer(msgspec.Struct, gc=False):
    system: str
    filler: str | None
    confidence: float = 1.0
    team: str | None = None
    id: str | None = None


class Filler(msgspec.Struct, gc=False, omit_defaults=True):
    filler: str
    score: float
    systems: list[str]
    answer_ids: list[str]
    answer: msgspec.Raw = msgspec.Raw()


class Verdict(msgspec.Struct, gc=False):
    entity: str
    slot: str
    revision: int
    fillers: list[Filler]
    rejected: list[Filler]


SETTINGS = msgspec.json.decode(Path(_SETTINGS_PATH).read_bytes(), type=Settings)
_WEIGHTS = {team: 1 / size for team, size in SETTINGS.team_sizes.items()}
_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode
_decode_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_key = msgspec.json.Decoder(AnswerKey).decode
_decode_answer = msgspec.json.Decoder(Answer).decode

# The state is large and has no reference cycles, so frequent garbage collection is unnecessary.
gc.set_threshold(100_000, 50, 100)


@cache
def log_start_marker():
    print("reading", file=sys.stderr, flush=True)


def split_answers(record):
    return list(map(bytes, _decode_array(record))) if record[0] == 0x5B else (record,)


def encode_key(answer):
    """Return the record key of the verdict for the JSON `answer`."""
    answer_key = _decode_key(answer)
    return _encode((answer_key.entity, answer_key.slot))


def _solve_scores(weights, confidences, budget, tau):
    """Return the scores, using Newton's method on the multiplier from its lower bound `tau`."""
    active = [(w, c) for w, c in zip(weights, confidences) if w * c > tau]
    while active:
        step = (sum([c for _, c in active]) - budget) / sum([1 / w for w, _ in active])
        if step <= tau:
            break
        tau, active = step, [(w, c) for w, c in active if w * c > step]
    return [round(max(0.0, c - tau / w), 9) for w, c in zip(weights, confidences)]


def _sum_absolute_deviations(scores):
    mean = sum(scores) / len(scores)
    return sum([abs(score - mean) for score in scores])


def _find_cutoff(scores):
    """Return the lowest score above the gap that best splits `scores`."""
    ranked = sorted(scores, reverse=True)
    splits = [index for index in range(1, len(ranked)) if ranked[index - 1] > ranked[index]]
    if len(splits) > 1:
        splits = [
            min(
                splits,
                key=lambda index: round(
                    _sum_absolute_deviations(ranked[:index]) + _sum_absolute_deviations(ranked[index:]), 9
                ),
            )
        ]
    return ranked[splits[0] - 1 if splits else 0]


def _select_fillers(slot, weights, confidences):
    """Return the score and the acceptance flag of each filler."""
    if single := slot in SETTINGS.single:
        scores = _solve_scores(weights, confidences, 1, 0)
    else:
        budget = len(weights) * SETTINGS.precision[slot]
        scores = _solve_scores(weights, confidences, budget, 0.5 / SETTINGS.lambdas[slot])
    if not single and any(scores):
        cutoff = _find_cutoff(scores)
        return scores, [score >= cutoff for score in scores]
    rank_scores = scores if any(scores) else [round(w * c, 9) for w, c in zip(weights, confidences)]
    ranks = [(rank_score, round(weight, 9)) for rank_score, weight in zip(rank_scores, weights)]
    is_accepted = [False] * len(ranks)
    is_accepted[ranks.index(max(ranks))] = True
    return scores, is_accepted


def encode_verdict(key, answers, revision):
    """Return the JSON verdict for `key`, given all its JSON `answers` in arrival order."""
    entity, slot = _decode(key)
    latest = {
        (answer.system, answer.id or raw): (answer, raw)
        for answer, raw in zip(map(_decode_answer, answers), answers)
    }
    classes = {}
    for pair in latest.values():
        if filler := pair[0].filler:
            classes.setdefault("".join(filler.split()).casefold(), []).append(pair)

    fillers, raw_answers, weights, confidences = [], [], [], []
    for normalized in sorted(classes):
        votes, ids, weight, weighted_confidence = {}, [], 0.0, 0.0
        best, best_raw = classes[normalized][0]
        for answer, raw in classes[normalized]:
            if votes.get(answer.system, -1.0) < answer.confidence:
                system_weight = _WEIGHTS[answer.team or answer.system]
                weight += 0.0 if answer.system in votes else system_weight
                weighted_confidence += system_weight * (answer.confidence - votes.get(answer.system, 0.0))
                votes[answer.system] = answer.confidence
                if answer.confidence > best.confidence:
                    best, best_raw = answer, raw
            if answer.id:
                ids.append(answer.id)
        fillers.append(Filler(best.filler.strip(), 0.0, list(votes), ids))
        raw_answers.append(best_raw)
        weights.append(weight)
        confidences.append(weighted_confidence / weight)

    accepted, rejected = [], []
    if fillers:
        for filler, best_raw, score, is_accepted in zip(
            fillers, raw_answers, *_select_fillers(slot, weights, confidences)
        ):
            filler.score = score
            if is_accepted:
                filler.answer = msgspec.Raw(best_raw)
            (accepted if is_accepted else rejected).append(filler)
        for group in (accepted, rejected):
            group.sort(key=attrgetter("score"), reverse=True)
    return _encode(Verdict(entity, slot, revision, accepted, rejected))
