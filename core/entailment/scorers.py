"""Fitted classifiers as serializable structs, so that inference needs neither pickle nor scikit-learn.

The encoded field names and the tags are part of the model file format. Each `predict_scores` returns values in
[0, 1] with shape (pairs,). Each `is_valid` checks a decoded struct against the model's number of dense features.
"""

from typing import Annotated

import msgspec
import numpy as np

from consense.core.arrays import Floats, dot_rows, sigmoid
from consense.core.entailment.examples import Examples

LEAF = -1
_ROWS_PER_CHUNK = 500
Index = Annotated[int, msgspec.Meta(ge=LEAF, lt=2**31)]
Weight = Annotated[float, msgspec.Meta(ge=-1e12, le=1e12)]


class Tree(msgspec.Struct, forbid_unknown_fields=True):
    """A decision tree as parallel lists with one element per node.

    At an internal node, a row goes to `left` if its column `feature` is at most `value`, and otherwise to `right`.
    At a leaf, `left` is `LEAF` and `value` is the score.
    """

    left: list[Index]
    right: list[Index]
    feature: list[Index]
    value: list[float]

    def is_valid(self, feature_count: int) -> bool:
        """Also require each child's index to exceed its parent's, which guarantees that traversal terminates."""
        node_count = len(self.value)
        return 0 < node_count == len(self.left) == len(self.right) == len(self.feature) and all(
            0 <= value <= 1
            if left == LEAF
            else node < left < node_count and node < right < node_count and 0 <= feature < feature_count
            for node, (left, right, feature, value) in enumerate(
                zip(self.left, self.right, self.feature, self.value)
            )
        )

    def predict_scores(self, rows: Floats) -> Floats:
        left, right, feature, value = map(np.array, (self.left, self.right, self.feature, self.value))
        row_node = np.zeros(len(rows), np.intp)
        active = np.arange(len(rows))
        while len(active := active[left[row_node[active]] != LEAF]):
            node = row_node[active]
            row_node[active] = np.where(rows[active, feature[node]] <= value[node], left[node], right[node])
        scores: Floats = value[row_node]
        return scores


class Forest(msgspec.Struct, tag="forest", forbid_unknown_fields=True):
    """The score is the mean of the trees' scores."""

    trees: list[Tree]

    def is_valid(self, feature_count: int) -> bool:
        return bool(self.trees) and all(tree.is_valid(feature_count) for tree in self.trees)

    def predict_scores(self, examples: Examples) -> Floats:
        # scikit-learn rounds the features to single precision before it compares them.
        rows = examples.dense_features.astype(np.float32).astype(np.float64)
        return sum((tree.predict_scores(rows) for tree in self.trees), np.zeros(len(rows))) / len(self.trees)


class PolynomialSvm(msgspec.Struct, tag="polynomial-svm", forbid_unknown_fields=True):
    """The score is `sigmoid(Σ dual·(gamma·x·vector + 1)^degree + intercept)`, where `x = (row − mean) / scale`."""

    mean: list[Weight]
    scale: list[Annotated[float, msgspec.Meta(ge=1e-12)]]
    vectors: list[list[Weight]]
    dual: list[Weight]
    intercept: Weight
    gamma: Weight
    degree: Annotated[int, msgspec.Meta(ge=1, le=9)]

    def is_valid(self, feature_count: int) -> bool:
        rows = self.mean, self.scale, *self.vectors
        return 0 < len(self.dual) == len(self.vectors) and all(len(row) == feature_count for row in rows)

    def predict_scores(self, examples: Examples) -> Floats:
        vectors, dual = np.array(self.vectors).T, np.array(self.dual)
        rows = (examples.dense_features - self.mean) / self.scale
        chunks = np.array_split(rows, len(rows) // _ROWS_PER_CHUNK + 1)
        margins = [(self.gamma * chunk @ vectors + 1) ** self.degree @ dual for chunk in chunks]
        return sigmoid(np.concatenate(margins) + self.intercept)


class LogisticScorer(msgspec.Struct, tag="logistic", forbid_unknown_fields=True):
    """A logistic regression with a weight for each dense feature and for each word hash in the training set."""

    weights: list[Weight]
    intercept: Weight
    vocabulary: list[int] = msgspec.field(name="codes")
    word_weights: list[Weight] = msgspec.field(name="code_weights")

    def is_valid(self, feature_count: int) -> bool:
        return len(self.weights) == feature_count and len(self.vocabulary) == len(self.word_weights)

    def predict_scores(self, examples: Examples) -> Floats:
        word_logits = examples.build_count_matrix(self.vocabulary) @ np.array(self.word_weights)
        return sigmoid(
            dot_rows(examples.dense_features, np.array(self.weights)) + word_logits + self.intercept
        )


Scorer = Forest | PolynomialSvm | LogisticScorer
