"""Metrics for the fusion data sets. `expected` is the list of a key's ground-truth fillers."""

import re
import string
import unicodedata
from functools import cache

import numpy as np

BIN_COUNT = 10
MAX_CLASS_LABEL_LENGTH = 3
_PUNCTUATION = re.compile(f"[{re.escape(string.punctuation)}]")
_ARTICLE = re.compile(r"\b(?:the|an?)\b")
_NAME_AFFIXES = frozenset(["dr", "ii", "iii", "jr", "phd", "sr"])


@cache
def normalize_filler(filler):
    """Normalize case and whitespace. Unless `filler` is a class label, remove punctuation and articles."""
    lowercase = filler.lower()
    is_class_label = len(lowercase) <= MAX_CLASS_LABEL_LENGTH
    stripped = lowercase if is_class_label else _ARTICLE.sub(" ", _PUNCTUATION.sub("", lowercase))
    return " ".join(stripped.split())


def find_modes(fillers):
    """Return the last spelling of each normalized filler that has the maximum count."""
    spellings = {}
    for filler in fillers:
        spellings.setdefault(normalize_filler(filler), []).append(filler)
    max_count = max(map(len, spellings.values()))
    return [group[-1] for group in spellings.values() if len(group) == max_count]


def is_correct(filler, expected):
    return any(normalize_filler(filler) == normalize_filler(alternative) for alternative in expected)


def compute_numeric_error(filler, expected):
    return abs(float(expected[0]) - float(filler))


def split_words(text):
    return re.findall(r"[\w']+", text.replace("’", "'").lower())


def compute_word_error_rate(filler, expected):
    """Return the word-level Levenshtein distance divided by the length of the reference."""
    reference = np.array(split_words(expected[0]))
    offsets = costs = np.arange(len(reference) + 1)
    for word in split_words(filler):
        next_costs = costs + 1
        next_costs[1:] = np.minimum(next_costs[1:], costs[:-1] + (reference != word))
        # The running minimum accounts for deletions of reference words.
        costs = np.minimum.accumulate(next_costs - offsets) + offsets
    return costs[-1] / len(reference)


FILLER_METRICS = {
    "accuracy": is_correct,
    "mean absolute error": compute_numeric_error,
    "word error rate": compute_word_error_rate,
}


def select_metric(slot_name, slot):
    """Return the name of the metric for a slot."""
    if not slot.single:
        return "F1"
    if slot_name == "transcript":
        return "word error rate"
    return "mean absolute error" if slot.type == "number" and slot_name != "population" else "accuracy"


def identify_author(name):
    """Return the first initial and the surname. The part of `name` before a comma is the surname."""
    before_comma, _, after_comma = name.replace("'", "").lower().partition(",")
    decomposed = unicodedata.normalize("NFKD", f"{after_comma} {before_comma}")
    words = [word for word in re.split("[^a-z]+", decomposed) if word and word not in _NAME_AFFIXES]
    return (words[0][0], words[-1]) if words else ("", "")


def compute_author_f1(pairs):
    """Return the micro F1 of (accepted names, expected names) pairs. A duplicate author is a false positive."""
    match_count = accepted_count = expected_count = 0
    for accepted, expected in pairs:
        expected_authors = set(map(identify_author, expected))
        match_count += len(expected_authors.intersection(map(identify_author, accepted)))
        accepted_count += len(accepted)
        expected_count += len(expected_authors)
    return 2 * match_count / (accepted_count + expected_count)


def compute_calibration_error(pairs):
    """Return the expected calibration error of (score, is correct) pairs, in `BIN_COUNT` equal-width bins."""
    scores, outcomes = np.array(pairs, float).T
    bin_indices = np.minimum(scores * BIN_COUNT, BIN_COUNT - 1).astype(int)
    return float(np.abs(np.bincount(bin_indices, scores - outcomes)).sum() / len(scores))
