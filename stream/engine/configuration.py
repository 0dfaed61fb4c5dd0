"""Conversion between a `PipelineConfig` and the journal's `Configure` record."""

import hashlib
from collections.abc import Mapping

import msgspec

from consense.core.errors import ConsenseError
from consense.core.methods.registry import PipelineConfig
from consense.core.schema.slots import TAC_SLOTS, Slot
from consense.stream.engine.journal import Configure, Windowing

ALGORITHM_VERSION = 4
"""Part of the fingerprint. Increment it when the same journal would produce different verdicts."""


def build_config_record(config: PipelineConfig, windowing: Windowing, partition_count: int) -> Configure:
    """Build a worker's `Configure` record. Its fingerprint hashes every setting that affects verdicts.

    Args:
        config: The worker's model, schema, limits and word lists.
        windowing: The conditions that close a window.
        partition_count: Number of journal partitions.
    """
    slots = {name: slot for name, slot in sorted(config.schema.items()) if TAC_SLOTS.get(name) != slot}
    method = (
        config.model_id,
        config.frozen,
        config.min_score,
        config.lexicon.extra,
        config.lexicon.resources.languages,
    )
    settings = [ALGORITHM_VERSION, method, slots, config.limits, windowing]
    if system_priors := dict(sorted(config.system_priors.items())):
        settings.append(system_priors)
    fingerprint = hashlib.sha256(msgspec.json.encode(settings)).hexdigest()[:16]
    return Configure(fingerprint, partition_count, windowing, config.limits, slots, system_priors)


def require_config_record(record: Configure | None) -> Configure:
    """Return `record`, the last `Configure` read from a journal.

    Raises:
        ConsenseError: `record` is None, which means that no worker has run.
    """
    if record is None:
        raise ConsenseError("the journal is empty; start `consense run` first")
    return record


def build_schema(slots: Mapping[str, Slot]) -> dict[str, Slot]:
    """Return the full schema for `slots`, the `Configure.slots` overrides of the built-in TAC schema."""
    return {**TAC_SLOTS, **slots}


def merge_slots(previous_slots: Mapping[str, Slot], new_slots: Mapping[str, Slot]) -> dict[str, Slot]:
    """Return the slot overrides in effect after a `Configure` record.

    A removed custom slot retains its last definition, which its stored answers still need.
    A TAC slot that is no longer overridden reverts to its built-in definition.

    Args:
        previous_slots: The overrides in effect before the record.
        new_slots: The record's `slots`.
    """
    custom_slots = {name: slot for name, slot in previous_slots.items() if name not in TAC_SLOTS}
    return {**custom_slots, **new_slots}
