"""Seeded synthetic pools of independent systems, with their true fillers and a majority-vote baseline.

A value is an index into the pool's domain, and a value format renders it as a filler. Distinct indices are never
rendered as variants of each other. The format does not affect which index a system proposes.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from consense.core.schema.slots import Slot

_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
_VOCABULARY = """amber anchor autumn barrel basket bridge candle canyon carpet castle cellar copper cotton desert
    engine fabric falcon forest garden glacier hammer island jacket kettle ladder lantern marble meadow mirror needle
    orchard paddle pebble pepper pillow quarry rabbit ribbon saddle shadow silver spiral summer temple thunder timber
    tunnel valley velvet walnut window winter carries follows covers lifts paints finds above beside under near"""
_LABELS = ("red", "green", "blue", "yellow", "purple", "orange", "black", "white", "brown", "pink")
ERROR_MODELS = ("domain", "decoys", "near")
DECOY_COUNT = 3


def invent_word(index):
    """Return a capitalized word of four syllables that is unique to `index`."""
    base = len(_SYLLABLES)
    code = (
        (index + 1) * 14_839_019 % base**4
    )  # The multiplier is coprime to `base`, so this is a permutation.
    return "".join(_SYLLABLES[code // base**power % base] for power in range(4)).capitalize()


def _get_date(index):
    return date(1930, 1, 1) + timedelta(days=index)


@cache
def _render_sentence(index):
    return " ".join(random.Random(index).sample(_VOCABULARY.split(), 8))


class ValueFormat(NamedTuple):
    """A renderer of value indices, its range of domain sizes, and the slot types that it suits. () is no type."""

    render: Callable[[int], str]
    min_domain_size: int
    max_domain_size: int
    slot_types: tuple


VALUE_FORMATS = {
    "year": ValueFormat(lambda index: str(2020 - index), 30, 500, ("date", "number", ())),
    "iso_date": ValueFormat(lambda index: _get_date(index).isoformat(), 30, 30_000, ("date", ())),
    "long_date": ValueFormat(lambda index: f"{_get_date(index):%B %d, %Y}", 30, 30_000, ("date", ())),
    "code": ValueFormat(lambda index: f"QX{index * 7919 % 100_000:05}", 30, 30_000, ("id", ())),
    "town": ValueFormat(
        invent_word, 30, 30_000, ("city", "state", "country", "place", "nationality", "title")
    ),
    "name": ValueFormat(
        lambda index: f"{invent_word(2 * index)} {invent_word(2 * index + 1)}",
        30,
        30_000,
        ("person", "organization", "alias", ("person", "organization", "place")),
    ),
    "url": ValueFormat(lambda index: f"https://{invent_word(index).lower()}.example", 30, 30_000, ("url",)),
    "integer": ValueFormat(lambda index: str(10 * index + 13), 30, 30_000, ("number", ())),
    "decimal": ValueFormat(lambda index: f"{index / 10 + 1.03:.2f}", 30, 30_000, ("number", ())),
    "sentence": ValueFormat(_render_sentence, 30, 30_000, ("text", ())),
    "label": ValueFormat(_LABELS.__getitem__, 2, len(_LABELS), ((), "id")),
}
SLOT_TYPES = tuple(dict.fromkeys(name for each in VALUE_FORMATS.values() for name in each.slot_types))


@dataclass(frozen=True)
class Pool:
    """The output of `generate_pool`.

    Attributes:
        parameters: The arguments of `generate_pool` that reproduce the pool. They are also its `repr`.
        rows: The (key, system, value index) of each answer. An index of None is a null row.
        true_indices: The correct value indices of each key.
    """

    parameters: dict
    rows: list
    true_indices: dict

    def __repr__(self):
        return f"generate_pool({', '.join(f'{name}={value!r}' for name, value in self.parameters.items())})"

    @property
    def is_single(self):
        return self.parameters["is_single"]

    def render_value(self, index):
        """Return the filler for the value `index`, or None for None."""
        return None if index is None else VALUE_FORMATS[self.parameters["value_format"]].render(index)

    @cached_property
    def answers(self):
        return [
            {"entity": entity, "slot": slot, "filler": self.render_value(index), "system": system}
            for (entity, slot), system, index in self.rows
        ]

    @cached_property
    def schema(self):
        definition = Slot("single" if self.is_single else "list", self.parameters["slot_type"])
        return {slot: definition for _, slot in self.true_indices}

    @cached_property
    def truth(self):
        """The set of correct fillers of each key."""
        return {key: set(map(self.render_value, indices)) for key, indices in self.true_indices.items()}

    @cached_property
    def vote_counts(self):
        """The number of systems that proposed each filler of each key."""
        counts = {key: Counter() for key in self.true_indices}
        for key, _, index in self.rows:
            if index is not None:
                counts[key][self.render_value(index)] += 1
        return counts

    @cached_property
    def systems_by_entity(self):
        """The systems that looked at each entity: those with any row for it, including a null row."""
        systems = defaultdict(set)
        for (entity, _), system, _ in self.rows:
            systems[entity].add(system)
        return dict(systems)

    def render_as(self, value_format, slot_type=None):
        """Return the same pool in `value_format`. `slot_type` defaults to the format's first slot type."""
        target = VALUE_FORMATS[value_format]
        if self.parameters["domain_size"] > target.max_domain_size:
            raise ValueError(f"{value_format!r} has only {target.max_domain_size} values: {self!r}")
        slot_type = target.slot_types[0] if slot_type is None else slot_type
        return replace(
            self, parameters=self.parameters | {"value_format": value_format, "slot_type": slot_type}
        )

    def take_keys(self, key_count):
        """Return the pool of the first `key_count` keys."""
        true_indices = dict(list(self.true_indices.items())[:key_count])
        rows = [row for row in self.rows if row[0] in true_indices]
        return Pool(self.parameters | {"key_count": len(true_indices)}, rows, true_indices)

    def score_accuracy(self, verdicts, keys=None):
        """Return the accuracy of `verdicts` on `keys` (default: all), or for list-valued slots the micro F1."""
        return float(self.score_verdicts_by_key(verdicts, keys).mean())

    def score_vote(self, keys=None):
        """Return the score of a majority vote, as defined by `score_vote_by_key`."""
        return float(self.score_vote_by_key(keys).mean())

    def score_verdicts_by_key(self, verdicts, keys=None):
        """Return one term for each of `keys`, whose mean is `score_accuracy`."""
        accepted = get_accepted_fillers(verdicts)
        keys = self.truth if keys is None else keys
        if self.is_single:
            return np.array([float(accepted.get(key) == self.truth[key]) for key in keys])
        return self._linearize_f1({key: accepted.get(key, set()) for key in keys})

    def score_vote_by_key(self, keys=None):
        """Return one term for each of `keys`, whose mean is `score_vote`.

        A single-valued key takes the plurality, with ties averaged. A list-valued key takes the fillers of over
        half of the systems that looked at the entity.
        """
        keys = self.truth if keys is None else keys
        if self.is_single:
            winners = {key: find_plurality(self.vote_counts[key]) for key in keys}
            return np.array([len(winners[key] & self.truth[key]) / max(len(winners[key]), 1) for key in keys])
        majorities = {}
        for key in keys:
            threshold = len(self.systems_by_entity[key[0]]) / 2
            majorities[key] = {filler for filler, count in self.vote_counts[key].items() if count > threshold}
        return self._linearize_f1(majorities)

    def _linearize_f1(self, accepted):
        """Return F + (n - F d) / mean(d) for each key, where F = sum(n) / sum(d) is the micro F1.

        n = 2 |accepted & truth| and d = |accepted| + |truth|. By the delta method, the standard error of the
        terms' mean is that of F.
        """
        numerators = np.array([2 * len(fillers & self.truth[key]) for key, fillers in accepted.items()])
        denominators = np.array([len(fillers) + len(self.truth[key]) for key, fillers in accepted.items()])
        f1 = numerators.sum() / denominators.sum()
        return f1 + (numerators - f1 * denominators) / denominators.mean()


def get_accepted_fillers(verdicts):
    """Return the set of accepted fillers of each key."""
    return {(verdict.entity, verdict.slot): {each.filler for each in verdict.fillers} for verdict in verdicts}


def find_plurality(vote_counts):
    """Return the set of fillers that have the highest count in `vote_counts`."""
    max_count = max(vote_counts.values(), default=0)
    return {filler for filler, count in vote_counts.items() if count == max_count}


def generate_pool(
    seed,
    *,
    system_count=None,
    key_count=None,
    slot_type=None,
    is_single=None,
    value_format=None,
    accuracies=None,
    coverage=None,
    slot_count=None,
    domain_size=None,
    null_rate=None,
    error_model=None,
    skew=None,
    max_row_count=None,
):
    """Generate a pool of systems that are independent given the key. Omitted parameters are drawn from `seed`.

    Args:
        seed: The random seed.
        system_count: Number of systems. Drawn log-uniformly from 2 to 50.
        key_count: Number of keys. Drawn log-uniformly from 10 to 5,000.
        slot_type: The type of every slot; () is no type.
        is_single: Whether the slots are single-valued. A list-valued key has 1 to 3 correct fillers.
        value_format: A key of `VALUE_FORMATS`.
        accuracies: The probability that a proposed filler is correct: one for all systems, or one for each.
            Drawn from 0.5 to 0.95.
        coverage: The probability that a system looks at an entity. At least one system looks at each.
        slot_count: Number of slots of each entity.
        domain_size: Number of distinct values.
        null_rate: The probability that a system gives a null row for a key, independent of the truth.
        error_model: The source of wrong values: the whole "domain", `DECOY_COUNT` "decoys" for each key, or
            values "near" the truth.
        skew: The true value with index i has weight (i + 1) ** -skew, so 0 is uniform.
        max_row_count: An upper bound on `system_count * key_count` for a drawn `key_count`.
    """

    def choose(name, value, options):
        # Each parameter has its own generator, so setting one does not shift the random numbers of the others.
        return random.Random(f"{seed} {name}").choice(options) if value is None else value

    def draw_size(name, value, low, high):
        exponent = random.Random(f"{seed} {name}").uniform(math.log(low), math.log(high))
        return round(math.exp(exponent)) if value is None else value

    if isinstance(accuracies, list | tuple):
        system_count = len(accuracies)
    system_count = draw_size("system_count", system_count, 2, 50)
    max_key_count = max(10, min(5000, (max_row_count or math.inf) / system_count))
    key_count = draw_size("key_count", key_count, 10, max_key_count)
    formats = [
        name
        for name, each in VALUE_FORMATS.items()
        if (slot_type is None or slot_type in each.slot_types) and (domain_size or 0) <= each.max_domain_size
    ]
    value_format = choose("value_format", value_format, formats + ["label"] * 2 * ("label" in formats))
    _, min_domain_size, max_domain_size, slot_types = VALUE_FORMATS[value_format]
    if accuracies is None:
        rng = random.Random(f"{seed} accuracies")
        accuracies = [round(rng.uniform(0.5, 0.95), 2) for _ in range(system_count)]
    parameters = {
        "seed": seed,
        "system_count": system_count,
        "key_count": key_count,
        "slot_type": choose("slot_type", slot_type, slot_types),
        "is_single": choose("is_single", is_single, (True, True, False)),
        "value_format": value_format,
        "accuracies": accuracies,
        "coverage": choose("coverage", coverage, (1.0, 1.0, 0.7, 0.4)),
        "slot_count": choose("slot_count", slot_count, (1, 1, 2, 4)),
        "domain_size": draw_size("domain_size", domain_size, min_domain_size, max_domain_size),
        "null_rate": choose("null_rate", null_rate, (0.0, 0.0, 0.1, 0.3)),
        "error_model": choose("error_model", error_model, ERROR_MODELS),
        "skew": choose("skew", skew, (0, 0, 1, 2) if value_format == "label" else (0, 0, 1)),
    }
    return Pool(parameters, *_generate_rows(parameters))


def _generate_rows(parameters):
    rng = random.Random(parameters["seed"])
    accuracies, domain_size = parameters["accuracies"], parameters["domain_size"]
    if not isinstance(accuracies, list | tuple):
        accuracies = [accuracies] * parameters["system_count"]
    cumulative_weights = np.cumsum(np.arange(1.0, domain_size + 1) ** -parameters["skew"]).tolist()
    max_true_count = 1 if parameters["is_single"] else min(3, domain_size // 2)
    rows, true_indices = [], {}
    for key_index in range(parameters["key_count"]):
        entity_index, slot_index = divmod(key_index, parameters["slot_count"])
        if slot_index == 0:
            systems = [index for index in range(len(accuracies)) if rng.random() < parameters["coverage"]]
            systems = systems or [rng.randrange(len(accuracies))]
        key = (f"entity{entity_index}", f"slot{slot_index}")
        true_count = rng.randint(1, max_true_count)
        correct = sorted({*rng.choices(range(domain_size), cum_weights=cumulative_weights, k=true_count)})
        true_indices[key] = correct
        candidates = range(domain_size)
        if parameters["error_model"] == "decoys":
            candidates = [_draw_wrong_index(rng, candidates, correct) for _ in range(DECOY_COUNT)]
        elif parameters["error_model"] == "near":
            candidates = [other for index in correct for other in candidates[max(index - 3, 0) : index + 4]]
        for system in systems:
            proposed = [
                index if rng.random() < accuracies[system] else _draw_wrong_index(rng, candidates, correct)
                for index in correct
            ]
            if rng.random() < parameters["null_rate"]:
                proposed = [None]
            rows += [(key, f"system{system}", index) for index in dict.fromkeys(proposed)]
    return rows, true_indices


def _draw_wrong_index(rng, candidates, correct):
    while (index := rng.choice(candidates)) in correct:
        pass
    return index
