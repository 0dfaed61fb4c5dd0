"""Which changes in the similarity of systems justify rescoring."""

import numpy as np
import pytest
from helpers import build_message_table, encode_messages, make_answer

from consense.core.ingest.answer_table import AnswerTable
from consense.core.ingest.message_table import group_messages
from consense.core.methods.adaptive import dependence
from consense.core.methods.protocol import exceeds_tolerance
from consense.stream.config import load_pipeline_config


def fit_with_similarity(monkeypatch, team, similarity):
    """Fit to three systems that always agree, as if the last two had `similarity`."""
    config = load_pipeline_config()
    answers = [
        make_answer("Lyon", system, entity=f"entity{index}", team=team or system)
        for index in range(200)
        for system in "abc"
    ]
    batch = config.build_batch(
        AnswerTable(group_messages(build_message_table(encode_messages(*answers)))), ()
    )
    initial = config.fit(config.prior)
    statistics = initial.compute_statistics(batch, initial.compute_update(batch))
    matrix = np.array([[0, 0, 0], [0, 0, similarity], [0, similarity, 0]], float)
    with monkeypatch.context() as patch:
        patch.setattr(dependence, "estimate_similarity", lambda *_: matrix)
        return config.fit(statistics)


@pytest.mark.parametrize(
    ("team", "similarity", "is_rescored"), [("lab", 0.5, False), ("lab", 0.9, True), (None, 0.5, True)]
)
def test_similarity_justifies_rescoring_only_beyond_team_discount(monkeypatch, team, similarity, is_rescored):
    before, after = (fit_with_similarity(monkeypatch, team, each).summary for each in (0, similarity))
    assert exceeds_tolerance(before, after) == is_rescored
