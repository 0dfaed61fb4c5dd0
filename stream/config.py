"""Loads model, schema and word-list files into a `PipelineConfig`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from consense.core.errors import ConsenseError
from consense.core.ingest.answer_table import AnswerTable
from consense.core.ingest.message_table import NO_MESSAGES, group_messages
from consense.core.methods.adaptive.migration import MODEL_VERSION, migrate_model
from consense.core.methods.model_format import Model, parse_model
from consense.core.methods.registry import PipelineConfig, find_method
from consense.core.schema.limits import Limits
from consense.core.schema.slots import Schema, SchemaDefinition, convert_schema, parse_schema
from consense.core.text.lexicon import Lexicon, parse_word_lists
from consense.stream.defaults import DEFAULT_METHOD
from consense.stream.formats.errors import prefix_errors_with_path
from consense.stream.word_lists import INSTALLED_RESOURCES

MODEL_DIRECTORY = Path(__file__).with_name("models")

type SchemaSource = Mapping[str, Any] | str | Path | None
"""A mapping for `convert_schema`, the path of a schema file, or None for only the TAC slots."""


def _read_toml[T](path: str | Path, parse: Callable[[str], T]) -> T:
    with prefix_errors_with_path(path):
        text = Path(path).read_text("utf-8-sig")
        try:
            return parse(text)
        except (RecursionError, ValueError) as error:  # Raised by tomllib for deep nesting and long integers.
            raise ConsenseError(f"not valid TOML: {error}") from None


def _load_schema_definition(source: SchemaSource) -> SchemaDefinition:
    return (
        _read_toml(source, parse_schema) if isinstance(source, str | Path) else convert_schema(source or {})
    )


def read_schema(path: str | Path | None) -> Schema:
    """Return the slots in the TOML file at `path`, or the TAC slots if `path` is None."""
    return _load_schema_definition(path).slots


def read_word_lists(path: str | Path | None) -> Lexicon:
    """Return the built-in word lists, extended with the TOML file at `path` unless it is None."""
    if path is None:
        return Lexicon(INSTALLED_RESOURCES)
    return _read_toml(path, lambda text: parse_word_lists(text, INSTALLED_RESOURCES))


def read_model(path: str | Path) -> Model:
    """Return the model in the file at `path`.

    Raises:
        ConsenseError: The file is unreadable or is not a valid model.
    """
    with prefix_errors_with_path(path):
        model = parse_model(Path(path).read_bytes())
        try:
            model = _upgrade_model(model)
            config = PipelineConfig(model, lexicon=Lexicon(INSTALLED_RESOURCES))
            # Deciding an empty batch detects a matrix of the wrong shape before any input is processed.
            config.fit(config.prior).decide_batch(
                config.build_batch(AnswerTable(group_messages(NO_MESSAGES)))
            )
        except (ValueError, LookupError, OverflowError) as error:
            raise ConsenseError(f"the model file is damaged ({error!r})") from None
    return model


def _upgrade_model(model: Model) -> Model:
    if model.method == "adaptive" and model.version < MODEL_VERSION:
        return migrate_model(model, read_model(MODEL_DIRECTORY / "adaptive.json"))
    return model


def load_pipeline_config(
    method: str | None = None,
    model: Model | str | Path | None = None,
    schema: SchemaSource = None,
    frozen: bool = False,
    limits: Limits | None = None,
    lists: str | Path | None = None,
    min_score: float | None = None,
) -> PipelineConfig:
    """Load and validate the pipeline configuration.

    Args:
        method: Method name. Defaults to the method of `model`, or to `DEFAULT_METHOD`.
        model: A model or its path. Defaults to the shipped model for `method`.
        schema: System priors, and slots in addition to the TAC slots.
        frozen: Whether to disable updates to the model's statistics.
        limits: Input size limits.
        lists: Path of a TOML file with additions to the word lists.
        min_score: Minimum score of an accepted filler, in [0, 1].

    Raises:
        ConsenseError: An argument or file is invalid, or `model` was trained for another method.
    """
    if min_score is not None and not 0 <= min_score <= 1:
        raise ConsenseError(f"the minimum score is {min_score}; it must be from 0 to 1")
    if model is None:
        find_method(method or DEFAULT_METHOD)
        model = read_model(MODEL_DIRECTORY / f"{method or DEFAULT_METHOD}.json")
    else:
        model = _upgrade_model(model) if isinstance(model, Model) else read_model(model)
    if method not in (None, model.method):
        raise ConsenseError(f"the model was trained for {model.method}, not {method}: train one for {method}")
    slots, system_priors = _load_schema_definition(schema)
    return PipelineConfig(
        model,
        slots,
        frozen,
        limits or Limits(),
        min_score,
        lexicon=read_word_lists(lists),
        system_priors=system_priors,
    )
