"""The public Python API: validation and training without a broker."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from consense.core.errors import ConsenseError
from consense.core.methods.model_format import Model
from consense.core.methods.registry import PipelineConfig
from consense.core.schema.messages import Answer, Assessment, Filler, Parent, Span, Verdict
from consense.core.schema.slots import Slot
from consense.core.verdicts.explanation import Explanation
from consense.stream.config import SchemaSource, load_pipeline_config
from consense.stream.formats.tables import convert_to_library, get_library
from consense.stream.formats.verdict_table import build_verdict_table
from consense.stream.offline.estimator import Validator
from consense.stream.offline.python_input import (
    Answers,
    Assessments,
    Table,
    iter_valid_messages,
    raise_rejection,
)
from consense.stream.offline.validator import OfflineValidator

__all__ = [
    "Answer", "Assessment", "ConsenseError", "Explanation", "Filler", "Model", "Parent", "Slot", "Span",
    "Validator", "Verdict", "train", "validate", "validate_frame",
]  # fmt: skip


def validate(
    answers: Answers,
    assessments: Assessments = (),
    *,
    method: str | None = None,
    model: Model | str | Path | None = None,
    schema: SchemaSource = None,
    lists: str | Path | None = None,
    frozen: bool = False,
    min_score: float | None = None,
) -> list[Verdict]:
    """Decide which fillers to accept for each entity and slot.

    Args:
        answers: `Answer` objects, mappings with the same fields, or a table with them as columns.
        assessments: `Assessment` objects, mappings with the same fields, or a table with them as columns.
        method: The method name. The default is the method of `model`, or else `adaptive`.
        model: A model, or the path of a model file. The default is the method's built-in model.
        schema: The path of a schema file, or a mapping of slot names to `Slot` objects. It extends the built-in
            TAC slots. A mapping gives system priors as `"systems": {NAME: {"accuracy": 0.98}}`.
        lists: The path of a TOML file of additional word lists.
        frozen: Whether to use the model unchanged, instead of also learning from this input.
        min_score: The minimum score of an accepted filler that has no assessment.

    Returns:
        One verdict for each key, sorted by entity and slot.

    Raises:
        ConsenseError: An argument or a message is invalid, or a limit is exceeded.
    """
    config = load_pipeline_config(method, model, schema, frozen, lists=lists, min_score=min_score)
    with _open_validator(config, answers, assessments) as validator:
        return list(validator.iter_verdicts())


def validate_frame(
    answers: Table,
    assessments: Assessments = (),
    *,
    method: str | None = None,
    model: Model | str | Path | None = None,
    schema: SchemaSource = None,
    lists: str | Path | None = None,
    frozen: bool = False,
    min_score: float | None = None,
) -> Table:
    """Like `validate`, for a pandas, Polars or Arrow table of answers.

    Returns:
        The same kind of table, with the columns of the `csv` format and one row for each filler.
    """
    if not (library := get_library(answers)):
        raise ConsenseError(
            f"answers: expected a pandas, Polars or Arrow table, not a {type(answers).__name__}"
        )
    config = load_pipeline_config(method, model, schema, frozen, lists=lists, min_score=min_score)
    with _open_validator(config, answers, assessments) as validator:
        return convert_to_library(build_verdict_table(validator.iter_verdicts()), library)


def train(
    answers: Answers,
    assessments: Assessments = (),
    *,
    method: str | None = None,
    schema: SchemaSource = None,
    lists: str | Path | None = None,
) -> Model:
    """Train a model.

    Args:
        answers: `Answer` objects, mappings with the same fields, or a table with them as columns.
        assessments: `Assessment` objects, mappings with the same fields, or a table with them as columns.
        method: The method name. The default is `adaptive`.
        schema: The path of a schema file, or a mapping of slot names to `Slot` objects. It extends the built-in
            TAC slots. A mapping gives system priors as `"systems": {NAME: {"accuracy": 0.98}}`.
        lists: The path of a TOML file of additional word lists.

    Returns:
        The model. `Model.to_json()` returns the content of its model file.

    Raises:
        ConsenseError: An argument or a message is invalid, or a limit is exceeded.
    """
    config = load_pipeline_config(method, None, schema, lists=lists)
    with _open_validator(config, answers, assessments) as validator:
        return validator.train_model()


@contextmanager
def _open_validator(
    config: PipelineConfig, answers: Answers, assessments: Assessments
) -> Iterator[OfflineValidator]:
    with OfflineValidator(config, raise_rejection) as validator:
        for messages in iter_valid_messages(config, answers, assessments):
            validator.add_messages(messages)
        yield validator
