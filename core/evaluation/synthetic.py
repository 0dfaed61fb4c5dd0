"""A generator of synthetic answers and their ground-truth assessments.

Teams differ in recall, precision and confidence calibration. The runs of one team are near duplicates. Some wrong
fillers are drawn from distractors that all teams share, and fillers have spelling variants.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass

from consense.core.schema.messages import Answer, Assessment, Span
from consense.core.schema.slots import TAC_SLOTS

_SLOTS = (
    "per:age", "per:date_of_birth", "per:city_of_birth", "per:spouse", "per:children",
    "per:cities_of_residence", "per:schools_attended", "per:employee_or_member_of",
)  # fmt: skip
_TEAMS = ("north", "south", "east", "west", "hill", "vale", "lake", "moor", "fen", "cape", "glen", "reef")
_SYLLABLES = [
    onset + rime for onset in "bdfgklmnprstvz" for rime in ("a", "e", "i", "o", "u", "an", "el", "or")
]
_DISTRACTOR_COUNT = 4


@dataclass(frozen=True)
class _Team:
    name: str
    run_count: int
    recall: float
    error_rate: float
    """The mean number of wrong fillers per key."""
    confidence_shift: float
    """The amount added to the confidence of a correct filler."""


def generate_synthetic_data(
    entity_count: int, team_count: int = 8, seed: int = 0
) -> Iterator[tuple[list[Answer], list[Assessment]]]:
    """Yield, for each entity, every system's answers and one assessment per distinct filler.

    Args:
        entity_count: The number of entities.
        team_count: The number of teams. Each has one to three systems.
        seed: The random seed. Equal arguments give equal output.
    """
    rng = random.Random(seed)
    teams = []
    for index in range(team_count):
        quality = 1 - index / max(team_count - 1, 1)
        name = _TEAMS[index % len(_TEAMS)] + "x" * (index // len(_TEAMS))
        teams.append(
            _Team(name, 1 + index % 3, 0.25 + 0.35 * quality, 0.7 - 0.5 * quality, rng.uniform(0, 0.3))
        )
    for index in range(entity_count):
        entity, name = f"E{index:05d}", _generate_filler("person", rng)
        answers: list[Answer] = []
        assessments: list[Assessment] = []
        for slot in _SLOTS:
            for system, team, filler, confidence, span in _generate_key(
                entity, slot, teams, rng, assessments
            ):
                answers.append(
                    Answer(
                        entity=entity, slot=slot, filler=filler, system=system, team=team, confidence=confidence,
                        id=f"{system}_{index * 1000 + len(answers)}", entity_name=name, provenance=(span,),
                    )
                )  # fmt: skip
        yield answers, assessments


def _generate_key(
    entity: str, slot: str, teams: list[_Team], rng: random.Random, assessments: list[Assessment]
) -> Iterator[tuple[str, str, str, float, Span]]:
    """Yield each answer's system, team, filler, confidence and span, then append to `assessments`."""
    filler_type, is_single = TAC_SLOTS[slot].types[0], TAC_SLOTS[slot].single
    true_count = int(rng.random() < 0.8) if is_single else rng.choice((0, 1, 1, 2, 2, 3, 4))
    true_values = list(dict.fromkeys(_generate_filler(filler_type, rng) for _ in range(true_count)))
    distractors = [_generate_filler(filler_type, rng) for _ in range(_DISTRACTOR_COUNT)]
    value_by_filler = {value: value for value in true_values}
    for team in teams:
        values = [value for value in true_values if rng.random() < team.recall]
        for _ in range(3):
            if rng.random() < team.error_rate / 3:
                values.append(
                    rng.choice(distractors) if rng.random() < 0.4 else _generate_filler(filler_type, rng)
                )
        rng.shuffle(values)
        for value in list(dict.fromkeys(values))[: 1 if is_single else None]:
            filler = _generate_variant(value, filler_type, rng)
            value_by_filler[filler] = value
            mean_confidence = rng.uniform(0.3, 0.7) + team.confidence_shift * (value in true_values)
            start = rng.randrange(5000)
            span = Span(f"SYN_{entity}_{rng.randrange(12):02d}", start, start + rng.randrange(40, 150))
            for run in range(1, team.run_count + 1):
                if run == 1 or rng.random() < 0.85:
                    confidence = round(min(1.0, max(0.01, rng.gauss(mean_confidence, 0.03))), 3)
                    yield f"{team.name}_{run}", team.name, filler, confidence, span
    for filler, value in value_by_filler.items():
        class_ = str(true_values.index(value) + 1) if value in true_values else None
        assessments.append(
            Assessment(entity=entity, slot=slot, filler=filler, correct=bool(class_), class_=class_)
        )


def _generate_filler(filler_type: str, rng: random.Random) -> str:
    def generate_word() -> str:
        return "".join(rng.choices(_SYLLABLES, k=rng.choice((2, 3)))).capitalize()

    match filler_type:
        case "number":
            return str(rng.randrange(18, 99))
        case "date":
            return f"{rng.randrange(1920, 2005)}-{rng.randrange(1, 13):02d}-{rng.randrange(1, 29):02d}"
        case "person":
            return f"{generate_word()} {generate_word()}"
        case "organization":
            return f"{generate_word()} {rng.choice(('Institute', 'College', 'Group', '& Sons'))}"
    return generate_word()


def _generate_variant(value: str, filler_type: str, rng: random.Random) -> str:
    sample = rng.random()
    if sample < 0.08:
        return value.upper()
    if sample < 0.14:
        return value.replace(" ", "  ").replace("&", "&amp;")
    if sample < 0.2 and filler_type == "person":
        return value.split()[0]
    return value
