"""`Validator`: the streaming engine as an incremental estimator in the caller's process."""

import zipfile
from collections import defaultdict
from compression.zstd import ZstdError
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import msgspec
import pyarrow as pa

from consense.core.errors import ConsenseError
from consense.core.methods.model_format import Model, parse_model
from consense.core.schema.limits import Rejection
from consense.core.schema.messages import Verdict
from consense.core.text.lexicon import Lexicon
from consense.core.verdicts.explanation import Explanation
from consense.stream.config import SchemaSource, load_pipeline_config
from consense.stream.engine import journal
from consense.stream.engine.configuration import build_config_record
from consense.stream.engine.engine import Engine
from consense.stream.engine.snapshot import restore_snapshot, write_snapshot
from consense.stream.engine.store import Store, StoreError
from consense.stream.formats.atomic_write import open_atomic_output
from consense.stream.formats.json import write_json_lines
from consense.stream.formats.tables import convert_to_library, get_library
from consense.stream.formats.verdict_table import build_verdict_table
from consense.stream.offline.python_input import (
    Answers,
    Assessments,
    Table,
    iter_valid_messages,
    raise_rejection,
)
from consense.stream.offline.validator import OfflineValidator
from consense.stream.word_lists import INSTALLED_RESOURCES

FORMAT_VERSION = 1
_RELIABILITY_SCHEMA = pa.schema(
    {
        "system": "string",
        "slot": "string",
        "filler_count": "int64",
        "accepted_count": "int64",
        "reliability": "double",
        "weight": "double",
    }
)


class _SavedSettings(msgspec.Struct):
    version: int
    offset: int
    schema: dict[str, Any]
    word_lists: dict[str, list[str]]
    frozen: bool
    min_score: float | None


class Validator:
    """Takes answers and assessments in portions, and keeps each key's verdict up to date. Not thread-safe.

    The arguments are those of `validate`. Every method raises `ConsenseError` for invalid input.
    """

    def __init__(
        self,
        *,
        method: str | None = None,
        model: Model | str | Path | None = None,
        schema: SchemaSource = None,
        lists: str | Path | None = None,
        frozen: bool = False,
        min_score: float | None = None,
    ) -> None:
        self._config = load_pipeline_config(method, model, schema, frozen, lists=lists, min_score=min_score)
        self._library = "pyarrow"
        self._start_engine(Store(), [])

    def fit(self, answers: Answers, assessments: Assessments = ()) -> Self:
        """Discard all earlier input, and decide `answers`."""
        self._start_engine(Store(), [])
        self.partial_fit(answers, assessments)
        return self

    def partial_fit(self, answers: Answers = (), assessments: Assessments = ()) -> list[Verdict]:
        """Add messages, and return the verdicts that have changed, sorted by key.

        If a message is invalid, none is added. If one exceeds a key's limits, the others are added.
        """
        tables = list(iter_valid_messages(self._config, answers, assessments))
        self._library = get_library(answers) or self._library
        inputs = [journal.Inputs.from_messages(table) for table in tables if len(table)]
        return self._apply_records(
            [*inputs, *map(journal.Drain, range(1, self._engine.drain_phase_count + 1))]
        )

    def predict(self) -> list[Verdict]:
        """Return each key's current verdict, sorted by key."""
        return [self._verdicts[identity] for identity in sorted(self._verdicts)]

    def predict_frame(self, library: str | None = None) -> Table:
        """Return `predict()` with the columns of the `csv` format.

        Args:
            library: "pandas", "polars" or "pyarrow". The default is that of the last table of answers, or "pyarrow".
        """
        return convert_to_library(build_verdict_table(self.predict()), library or self._library)

    def compute_reliabilities(self, library: str | None = None) -> Table:
        """Return a table with a row for each system and slot. `library` is as for `predict_frame`.

        Its `reliability` is the mean score of the system's fillers, and `weight` is that of the system's votes.
        """
        totals: defaultdict[tuple[str, str], list[Any]] = defaultdict(lambda: [0, 0, 0.0])
        for verdict in self._verdicts.values():
            for index, filler in enumerate(verdict.fillers + verdict.rejected):
                for total in (totals[system, verdict.slot] for system in filler.systems):
                    total[:] = (
                        total[0] + 1,
                        total[1] + (index < len(verdict.fillers)),
                        total[2] + filler.score,
                    )
        weights = self._engine.learner.fitted_method.system_weights
        rows = [
            (system, slot, count, accepted_count, score_sum / count, weights.get(system))
            for (system, slot), (count, accepted_count, score_sum) in sorted(totals.items())
        ]
        table = pa.Table.from_struct_array(pa.array(rows, pa.struct(_RELIABILITY_SCHEMA)))
        return convert_to_library(table, library or self._library)

    def explain(self, entity: str, slot: str, parent: str | None = None) -> Explanation:
        """Return the answers, weights and reason behind a verdict. A second hop needs its `parent` entity."""
        with OfflineValidator(self._config, raise_rejection) as validator:
            validator.fixed_statistics = self._engine.learner.fitted_statistics
            validator.add_messages(
                self._store.read_keys(self._store.find_keys([parent or str(entity)])).messages
            )
            return validator.explain_key((str(entity), slot), parent)

    def save(self, path: str | Path) -> None:
        """Write the settings, the messages, the statistics and the verdicts to one file, for `load`."""
        config = self._config
        self._engine.checkpoint(self._offset)
        systems = {name: {"accuracy": accuracy} for name, accuracy in config.system_priors.items()}
        schema = {"slots": dict(config.schema), "systems": systems}
        settings = _SavedSettings(
            FORMAT_VERSION, self._offset, schema, dict(config.lexicon.extra), config.frozen, config.min_score
        )
        with (
            open_atomic_output(str(path)) as output,
            zipfile.ZipFile(output, "w", zipfile.ZIP_ZSTANDARD) as archive,
        ):
            archive.writestr("settings.json", msgspec.json.encode(settings))
            archive.writestr("model.json", config.model.to_json())
            with archive.open("snapshot", "w", force_zip64=True) as file:
                write_snapshot(self._store, file)
            with archive.open("verdicts.jsonl", "w", force_zip64=True) as file:
                write_json_lines(self._verdicts.values(), file)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Return the validator that `save` wrote to `path`. The file contains no executable code."""
        try:
            with zipfile.ZipFile(path) as archive:
                if (
                    version := msgspec.json.decode(text := archive.read("settings.json"))["version"]
                ) != FORMAT_VERSION:
                    raise ConsenseError(f"{path}: its format version is {version}; upgrade consense")
                settings = msgspec.json.decode(text, type=_SavedSettings)
                model = parse_model(archive.read("model.json"))
                self = cls(
                    model=model, schema=settings.schema, frozen=settings.frozen, min_score=settings.min_score
                )
                self._config = replace(
                    self._config,
                    lexicon=Lexicon(INSTALLED_RESOURCES, settings.word_lists),
                )
                with archive.open("snapshot") as file:
                    restore_snapshot(file, settings.offset, store := Store())
                self._start_engine(
                    store, msgspec.json.Decoder(Verdict).decode_lines(archive.read("verdicts.jsonl"))
                )
        except (OSError, zipfile.BadZipFile, ZstdError, KeyError, ValueError, StoreError) as error:
            raise ConsenseError(f"{path}: cannot load a saved Validator: {error}") from None
        return self

    def _start_engine(self, store: Store, verdicts: list[Verdict]) -> None:
        config_record = build_config_record(self._config, journal.Windowing(), 1)
        self._store, self._engine, self._offset = (
            store,
            Engine(self._config, config_record, 0, store),
            store.offset,
        )
        self._verdicts = {verdict.identity: verdict for verdict in verdicts}
        self._apply_records([] if self._engine.is_configured else [config_record])

    def _apply_records(self, records: list[journal.Record]) -> list[Verdict]:
        """Apply each of `records` and the control records that it causes, and return the changed verdicts."""
        published: dict[tuple[str, ...], Verdict] = {}
        rejections: list[Rejection] = []
        for first in records:
            pending = [first]
            while pending:
                for record in pending:
                    output = self._engine.apply(record, self._offset, 0)
                    self._offset += 1
                    published |= {verdict.identity: verdict for verdict in output.verdicts}
                    rejections += output.rejections
                control_records = self._engine.get_control_records(0, caught_up=False, draining=True)
                pending = [record for _, record in control_records]
        changed = [
            verdict
            for identity, verdict in sorted(published.items())
            if not (old := self._verdicts.get(identity))
            or msgspec.structs.replace(old, revision=verdict.revision, closed_by=verdict.closed_by) != verdict
        ]
        self._verdicts |= published
        if rejections:
            raise_rejection(rejections[0])
        return changed
