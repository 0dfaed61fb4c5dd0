"""Loads a journal's messages, configuration and statistics into an `OfflineValidator`, without an engine."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from consense.core.errors import ConsenseError
from consense.core.ingest.message_table import factorize_column
from consense.core.methods.registry import PipelineConfig
from consense.core.methods.statistics import sum_statistics
from consense.core.schema.slots import Slot
from consense.stream.engine import journal
from consense.stream.engine.configuration import (
    build_config_record,
    build_schema,
    merge_slots,
    require_config_record,
)
from consense.stream.engine.state import PeerStatistics
from consense.stream.engine.statistics_exchange import decode_peer_statistics
from consense.stream.offline.validator import OfflineValidator


class JournalLoader:
    """Pass every record to `add_record`, then call `apply_worker_config`.

    Args:
        validator: Receives the messages, the configuration and the statistics.
        entity: If set, only this entity's messages are loaded.
    """

    def __init__(self, validator: OfflineValidator, entity: str | None = None) -> None:
        self._validator, self._entity = validator, entity
        self._config_record: journal.Configure | None = None
        self._slots: dict[str, Slot] = {}
        self._statistics_by_partition: dict[int, PeerStatistics] = {}
        self._control_partition: int | None = None

    def add_record(self, partition: int, record: journal.Record) -> None:
        """Load `record` from `partition`. Each partition's records must be added in offset order."""
        if isinstance(record, journal.AnyInputs):
            messages = record.decode_messages()
            if self._entity is not None:
                entities, entity = factorize_column(messages["entity"], sort=False)
                messages = messages.filter(
                    entity == (entities.index(self._entity) if self._entity in entities else -1)
                )
            self._validator.add_messages(messages)
            return
        # The record types below give every partition the same information, so they are read from only one.
        if self._control_partition is None:
            self._control_partition = partition
        if partition != self._control_partition:
            return
        match record:
            case journal.Configure():
                self._config_record, self._slots = record, merge_slots(self._slots, record.slots)
            case journal.SetSystemEnabled(enabled=True):
                self._validator.disabled_systems.discard(record.system)
            case journal.SetSystemEnabled():
                self._validator.disabled_systems.add(record.system)
            case journal.Erase():
                self._validator.suppression_list.update(record.names, remove=record.is_lifted)
            case journal.StatisticsSnapshot():
                self._statistics_by_partition.setdefault(record.sender, PeerStatistics()).add_part(record)

    def apply_worker_config(self, candidates: Iterable[Callable[[], PipelineConfig]]) -> None:
        """Set the validator's configuration and statistics to those of the workers.

        Args:
            candidates: Configuration factories. The first that matches the journal's fingerprint is used.

        Raises:
            ConsenseError: The journal has no `Configure` record, or no candidate matches.
        """
        record = require_config_record(self._config_record)
        config = replace(_find_matching_config(record, candidates), schema=build_schema(self._slots))
        statistics = decode_peer_statistics(self._statistics_by_partition, record.fingerprint)
        self._validator.pipeline_config = config
        self._validator.fixed_statistics = sum_statistics([config.prior, *statistics.values()])


def _find_matching_config(
    record: journal.Configure, candidates: Iterable[Callable[[], PipelineConfig]]
) -> PipelineConfig:
    for load_candidate in candidates:
        config = replace(
            load_candidate(),
            schema=build_schema(record.slots),
            limits=record.limits,
            system_priors=record.system_priors,
        )
        if build_config_record(config, record.windowing, record.partitions).fingerprint == record.fingerprint:
            return config
    raise ConsenseError(
        "the workers run with other settings; pass their --config, "
        "or their --method, --model, --frozen, --min-score and --lists"
    )
