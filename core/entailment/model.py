"""A trained entailment system and its JSON file format."""

from typing import Annotated

import msgspec
import numpy as np

from consense.core.arrays import Floats
from consense.core.entailment.examples import Examples, get_feature_names
from consense.core.entailment.scorers import Scorer
from consense.core.errors import ConsenseError
from consense.core.file_header import decode_file
from consense.core.text.analysis import LANGUAGES

FORMAT = "consense-entailment-model"
VERSION = 1


class EntailmentModel(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Predicts Y for a pair if the mean score of `scorers` exceeds `threshold`."""

    format: str = FORMAT
    version: int = VERSION
    system: str
    language: str
    features: tuple[str, ...]
    threshold: Annotated[float, msgspec.Meta(gt=0, lt=1)]
    scorers: Annotated[list[Scorer], msgspec.Meta(min_length=1)]

    def predict_scores(self, examples: Examples) -> Floats:
        """Return each pair's mean score in [0, 1], shape (pairs,)."""
        scores: Floats = np.mean([scorer.predict_scores(examples) for scorer in self.scorers], axis=0)
        return scores

    def to_json(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"


def parse_entailment_model(data: bytes) -> EntailmentModel:
    """Decode and validate the contents of a model file.

    Raises:
        ConsenseError: `data` has another format or a newer version, or is corrupt.
    """
    model = decode_file(data, FORMAT, VERSION, EntailmentModel)
    if model.language not in LANGUAGES:
        raise ConsenseError(f"the model file is damaged (unknown language {model.language!r})")
    if model.features != get_feature_names(model.system):
        raise ConsenseError(f"the model file is damaged (its features are not those of {model.system})")
    if not all(scorer.is_valid(len(model.features)) for scorer in model.scorers):
        raise ConsenseError("the model file is damaged (a classifier's arrays are inconsistent)")
    return model
