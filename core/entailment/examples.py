"""Converts text pairs to the feature matrices that the classifiers take."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from consense.core.arrays import Floats, Ints
from consense.core.entailment.difference_features import DIFFERENCE_FEATURE_NAMES, extract_difference_features
from consense.core.entailment.features import SLIDE_FEATURE_NAMES, extract_slide_features
from consense.core.entailment.pairs import Pair
from consense.core.text.analysis import LANGUAGES
from consense.core.text.lexicon import LanguageResources

HASHED_FEATURE_NAME = "differing_words"
"""The name under which ablation treats all hashed features as one."""


class Examples(NamedTuple):
    """The features of a list of pairs.

    Attributes:
        feature_names: The column names of `dense_features`.
        dense_features: Shape (pairs, features).
        word_hashes: The hashed features of each pair.
        language: The most frequent language of the pairs.
    """

    feature_names: tuple[str, ...]
    dense_features: Floats
    word_hashes: list[list[int]]
    language: str

    def select_rows(self, rows: Ints) -> Examples:
        return self._replace(
            dense_features=self.dense_features[rows], word_hashes=[self.word_hashes[row] for row in rows]
        )

    def drop_feature(self, feature_name: str) -> Examples:
        """Return a copy without `feature_name`, which is in `feature_names` or is `HASHED_FEATURE_NAME`."""
        columns = [column for column, name in enumerate(self.feature_names) if name != feature_name]
        names = tuple(self.feature_names[column] for column in columns)
        word_hashes = (
            [[] for _ in self.word_hashes] if feature_name == HASHED_FEATURE_NAME else self.word_hashes
        )
        return Examples(names, self.dense_features[:, columns], word_hashes, self.language)

    def build_vocabulary(self) -> list[int]:
        """Return the distinct word hashes in ascending order."""
        return sorted({value for hashes in self.word_hashes for value in hashes})

    def build_count_matrix(self, vocabulary: list[int]) -> Any:
        """Return a sparse matrix of shape (pairs, len(vocabulary)) that counts each hash in `vocabulary`."""
        column = {value: index for index, value in enumerate(vocabulary)}
        rows = [sorted(column[value] for value in hashes if value in column) for hashes in self.word_hashes]
        columns = np.array([index for row in rows for index in row], np.int32)
        offsets = np.cumsum([0, *map(len, rows)])
        return csr_matrix((np.ones(len(columns)), columns, offsets), shape=(len(rows), len(vocabulary)))


def get_feature_names(system: str) -> tuple[str, ...]:
    """Return the names of the dense features of `system`."""
    return DIFFERENCE_FEATURE_NAMES if system == "best" else SLIDE_FEATURE_NAMES


def build_examples(pairs: Iterable[Pair], system: str, resources: LanguageResources) -> Examples:
    """Analyze `pairs` with `resources`, and extract the features that `system` uses."""
    rows, word_hashes, languages = [], [], []
    for pair in pairs:
        t1, t2 = pair.analyze_texts(resources)
        row, hashes = (
            extract_difference_features(t1, t2) if system == "best" else (extract_slide_features(t1, t2), [])
        )
        rows.append(row)
        word_hashes.append(hashes)
        languages.append(t1.language)
    names = get_feature_names(system)
    dense_features = np.array(rows, np.float64).reshape(-1, len(names))
    return Examples(names, dense_features, word_hashes, max(LANGUAGES, key=languages.count))
