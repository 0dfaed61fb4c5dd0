"""Synthetic entailment pairs, generated from a few templates."""

import random

from consense.core.entailment.pairs import Pair

PEOPLE = ["Maria Lopez", "John Carter", "Anna Weber", "Peter Novak", "Laura Rossi", "David Stone"]
BUSINESSES = ["bakery", "library", "shipyard", "theatre", "vineyard", "garage"]
CITIES = ["Paris", "Lisbon", "Chicago", "Vienna", "Dublin"]


def generate_synthetic_pairs(count, seed=0):
    """Alternate entailed hypotheses with hypotheses that change the person, year, city or polarity."""
    rng = random.Random(seed)
    pairs = []
    for index in range(count):
        (person, other_person), (city, other_city) = rng.sample(PEOPLE, 2), rng.sample(CITIES, 2)
        business, year = rng.choice(BUSINESSES), rng.randrange(1950, 2000)
        t1 = f"After years of saving, {person} opened a small {business} in {city} in {year}."
        t2 = f"{person} opened a {business} in {city} in {year}."
        if index % 2:
            substitutions = (
                (person, other_person),
                (city, other_city),
                (str(year), str(year + 1)),
                ("opened", "never opened"),
            )
            t2 = t2.replace(*rng.choice(substitutions))
        pairs.append(Pair(str(index + 1), t1, t2, not index % 2))
    return pairs
