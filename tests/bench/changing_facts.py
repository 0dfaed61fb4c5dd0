"""A synthetic stream of facts that change, reported by sources that lag and err, and two baselines."""

import random
from collections import Counter, defaultdict
from datetime import date, timedelta

from consense.stream.api import Slot

SCHEMA = {"holder": Slot("single", "id", temporal=True)}
DAY_COUNT = 3650


def generate_changing_facts(seed, key_count=400, system_count=7, lifetime_days=900):
    """Return shuffled answers, and each entity's value on the last day.

    Each source has its own accuracy, interval between visits, and lag. It states the value of some days before
    its visit, and half of the sources date it to the visit.
    """
    rng, answers, current = random.Random(seed), [], {}
    sources = [
        (
            f"s{index}",
            rng.uniform(0.5, 0.95),
            rng.choice((150, 400, 1200, 2500)),
            rng.uniform(0, 200),
            index % 2,
        )
        for index in range(system_count)
    ]
    for entity in map(str, range(key_count)):
        change_days = list(sample_days(rng, lifetime_days))
        current[entity] = f"{entity}v{len(change_days)}"
        for system, accuracy, interval_days, lag_days, dates_to_visit in sources:
            for visit_day in sample_days(rng, interval_days):
                day = visit_day - rng.expovariate(1 / lag_days)
                filler = f"{entity}v{sum(each <= day for each in change_days)}"
                as_of = date(2016, 1, 1) + timedelta(int(visit_day if dates_to_visit else day))
                filler = filler if rng.random() < accuracy else f"{entity}x{rng.randrange(20)}"
                answers.append(
                    {
                        "entity": entity,
                        "slot": "holder",
                        "filler": filler,
                        "system": system,
                        "as_of": str(as_of),
                    }
                )
    rng.shuffle(answers)
    return answers, current


def sample_days(rng, mean_interval_days):
    day = 0
    while (day := day + rng.expovariate(1 / mean_interval_days)) < DAY_COUNT:
        yield day


def score_baselines(answers, current):
    """Return the share of current values for "latest wins", and for a vote on each system's last answer."""
    last_answers = defaultdict(dict)
    for answer in sorted(answers, key=lambda answer: answer["as_of"]):
        last_answers[answer["entity"]].pop(answer["system"], None)
        last_answers[answer["entity"]][answer["system"]] = answer["filler"]
    newest_first = {entity: list(fillers.values())[::-1] for entity, fillers in last_answers.items()}
    latest = {entity: fillers[0] for entity, fillers in newest_first.items()}
    # The latest answer breaks a tie.
    vote = {entity: Counter(fillers).most_common(1)[0][0] for entity, fillers in newest_first.items()}
    return compute_current_share(latest, current), compute_current_share(vote, current)


def compute_current_share(values, current):
    return sum(values.get(entity) == value for entity, value in current.items()) / len(current)
