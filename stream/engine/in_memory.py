"""The streaming pipeline in one process, with in-memory journals and a simulated clock."""

from collections.abc import Sequence

from consense.core.ingest.message_table import concatenate_tables
from consense.core.ingest.validator import MessageValidator
from consense.core.methods.registry import PipelineConfig
from consense.core.schema.limits import Rejection
from consense.core.schema.messages import Answer, Assessment, Verdict
from consense.stream.engine import journal
from consense.stream.engine.configuration import build_config_record
from consense.stream.engine.engine import Engine
from consense.stream.engine.store import Store


class InMemoryPipeline:
    """Runs one engine for each partition, without a broker.

    Each method that changes the pipeline returns after every resulting control record has been applied.

    Args:
        config: The pipeline configuration.
        windowing: The conditions that close a window. None selects the defaults.
        partitions: Number of journal partitions.
    """

    def __init__(
        self, config: PipelineConfig, windowing: journal.Windowing | None = None, partitions: int = 1
    ) -> None:
        self.config = build_config_record(config, windowing or journal.Windowing(), partitions)
        self.engines = [Engine(config, self.config, partition, Store()) for partition in range(partitions)]
        self.journals: list[list[tuple[int, bytes]]] = [[] for _ in range(partitions)]
        """Each partition's (timestamp in milliseconds, encoded record) pairs."""
        self.published: list[Verdict] = []
        """Every verdict in order of publication, including superseded revisions, but not erased keys."""
        self.rejections: list[Rejection] = []
        self.now_ms = 0
        self._answers = MessageValidator(Answer, config.schema, config.limits)
        self._assessments = MessageValidator(Assessment, config.schema, config.limits)
        self.broadcast_record(self.config)

    def send_messages(
        self,
        answers: Sequence[bytes] = (),
        assessments: Sequence[bytes] = (),
        timestamp_ms: int | None = None,
    ) -> None:
        """Validate and apply `answers` and `assessments`, JSON records with the timestamp `timestamp_ms`."""
        for validator, records in ((self._answers, answers), (self._assessments, assessments)):
            timestamps = [timestamp_ms or self.now_ms + 1] * len(records)
            self.rejections += [rejection for _, rejection in validator.validate_records(records, timestamps)]
        messages = concatenate_tables([self._answers.pop_messages(), self._assessments.pop_messages()])
        for partition, part in journal.route_messages(messages, len(self.engines)).items():
            self._append_record(partition, journal.Inputs.from_messages(part))
        self._apply_control_records(draining=False)

    def advance_clock(self, seconds: float) -> None:
        """Advance the simulated clock by `seconds`."""
        self.now_ms += round(seconds * 1000)
        self._apply_control_records(draining=False)

    def broadcast_record(self, record: journal.Record) -> None:
        """Apply `record` to every partition."""
        for partition in range(len(self.engines)):
            self._append_record(partition, record)
        self._apply_control_records(draining=isinstance(record, journal.Drain))

    def drain(self) -> dict[tuple[str, ...], Verdict]:
        """Run every phase of `--until-idle`, and return each key's latest verdict."""
        for phase in range(1, self.engines[0].drain_phase_count + 1):
            self.broadcast_record(journal.Drain(phase))
        return self.get_latest_verdicts()

    def get_latest_verdicts(self) -> dict[tuple[str, ...], Verdict]:
        """Return each key's latest verdict, sorted by key."""
        return dict(sorted({verdict.identity: verdict for verdict in self.published}.items()))

    def _apply_control_records(self, *, draining: bool) -> None:
        made_progress = True
        while made_progress:
            made_progress = False
            for engine in self.engines:
                records = engine.get_control_records(self.now_ms, caught_up=True, draining=draining)
                for partition, record in records:
                    self._append_record(partition, record)
                    made_progress = True

    def _append_record(self, partition: int, record: journal.Record) -> None:
        log, value = self.journals[partition], journal.encode_record(record)
        output = self.engines[partition].apply(journal.decode_record(value), len(log), self.now_ms)
        log.append((self.now_ms, value))
        self.published += output.verdicts
        if erased := set(output.tombstones):
            self.published = [verdict for verdict in self.published if verdict.identity not in erased]
        self.rejections += output.rejections
