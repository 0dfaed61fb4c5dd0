"""The worker loop: runs the router and the assigned tasks, and commits one transaction per iteration.

Invariants: a task applies no record until the previous transaction has committed; only the stateless router runs
during a commit. After any failure, all state since the last checkpoint is discarded, and consumption resumes from
the group's committed offsets.
"""

import logging
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from consense.core.methods.registry import PipelineConfig
from consense.stream.engine import journal
from consense.stream.engine.configuration import build_config_record
from consense.stream.engine.store import StoreError
from consense.stream.kafka.client.errors import BrokerError
from consense.stream.kafka.client.factory import ClientFactory
from consense.stream.kafka.client.producer import Producer
from consense.stream.kafka.client.record_batch import FetchedRecords
from consense.stream.kafka.client.types import Membership, Partition
from consense.stream.kafka.deployment import Deployment
from consense.stream.kafka.journal_reader import open_snapshot
from consense.stream.kafka.topics import ensure_topics, fetch_partition_counts
from consense.stream.kafka.worker.input_clock import MAX_CLOCK_SKEW_MS, InputClock
from consense.stream.kafka.worker.input_positions import write_input_positions
from consense.stream.kafka.worker.recovery import Recovery
from consense.stream.kafka.worker.router import Router
from consense.stream.kafka.worker.state_directory import StateDirectory
from consense.stream.kafka.worker.task_manager import TaskManager
from consense.stream.kafka.worker.topic_monitor import TopicMonitor
from consense.stream.kafka.worker.transaction import Transaction
from consense.stream.kafka.worker.truncation import JournalTruncator
from consense.stream.observability.metrics import Metrics

log = logging.getLogger(__name__)

MIN_POLL_TIMEOUT_S, MAX_POLL_TIMEOUT_S = 0.02, 0.5
MAX_POLL_BYTES = 8 << 20
RETRY_DELAY_S = 1.0
APPLY_TIME_LIMIT_S, DRAIN_APPLY_TIME_LIMIT_S = 0.3, 1.0
"""Time that one iteration may spend applying journal records. A drain favors throughput over latency."""


@dataclass(frozen=True)
class WorkerConfig:
    """The settings of `consense run`."""

    deployment: Deployment
    pipeline: PipelineConfig
    windowing: journal.Windowing
    state_directory: Path
    partition_count: int | None = None
    until_idle: bool = False
    instance_id: str | None = None
    session_timeout_s: float = 10
    skip_deleted: bool = False


def run_worker(
    config: WorkerConfig, client_factory: ClientFactory, metrics: Metrics, stop: threading.Event
) -> None:
    """Run a worker until `stop` is set or, with `config.until_idle`, until the group has no unprocessed input.

    Retries without limit while the broker is unreachable.

    Args:
        config: The worker's settings.
        client_factory: Creates the worker's consumer and producers.
        metrics: Receives the worker's metrics and health.
        stop: Set by another thread to request shutdown.

    Raises:
        ConsenseError: On a failure that a retry cannot resolve.
    """
    with closing(StateDirectory(config.state_directory)) as directory:
        while not stop.is_set():
            try:
                with ExitStack() as resources:
                    if Worker(config, client_factory, directory, metrics, stop, resources).run():
                        return
                log.info("the topics have changed; reconnecting")
            except BrokerError as error:
                log.warning("%s; retrying", error)
                metrics.record_iteration(in_group=False)
                stop.wait(RETRY_DELAY_S)


class Worker:
    """One member of the consumer group.

    The constructor creates missing topics, subscribes to the group, and registers cleanup with `resources`.
    It raises `BrokerError` if the broker is unreachable.
    """

    def __init__(
        self,
        config: WorkerConfig,
        client_factory: ClientFactory,
        directory: StateDirectory,
        metrics: Metrics,
        stop: threading.Event,
        resources: ExitStack,
    ) -> None:
        self._config, self._client_factory, self._metrics, self._stop = config, client_factory, metrics, stop
        deployment = config.deployment
        self._topics = topics = deployment.topics
        check_topics = partial(ensure_topics, deployment.connection, topics, config.partition_count)
        self._metadata = check_topics(stop)
        self._topic_monitor = resources.enter_context(closing(TopicMonitor(check_topics, self._metadata)))
        partition_count = self._metadata.partition_counts[topics.journal]
        config_record = build_config_record(config.pipeline, config.windowing, partition_count)
        config_record = replace(config_record, verdict_log_id=self._metadata.verdict_log_id)
        deployment.initialize_journal(config_record, stop)
        self._journal_partitions = [(topics.journal, index) for index in range(partition_count)]
        self._transactional_id = f"{deployment.group}-{directory.id}"
        self._consumer = client_factory.create_consumer(
            group=deployment.group,
            instance_id=config.instance_id,
            session_timeout_s=config.session_timeout_s,
            stop=stop,
        )
        # A static member does not leave the group, so it keeps its partitions across a restart.
        resources.callback(self._consumer.close, leave=config.until_idle or not config.instance_id)
        stored_partitions = [
            partition
            for partition in self._journal_partitions
            if directory.get_store_path(partition[1]).exists()
        ]
        self._consumer.subscribe([topics.answers, topics.assessments, topics.journal], stored_partitions)
        self._tasks = TaskManager(
            directory,
            self._metadata.topic_ids[topics.journal],
            config.pipeline,
            config_record,
            self._open_snapshot,
        )
        resources.callback(self._tasks.close_tasks)
        self._truncator = JournalTruncator(
            deployment, directory.path, self._metadata.journal_segment_ms, stop
        )
        resources.callback(self._truncator.close)
        self._checked_metadata = self._metadata
        self._membership: Membership | None = None
        self._pending_commit: tuple[Transaction, Future[dict[Partition, int]]] | None = None
        self._input_clock = InputClock()
        self._router = Router(
            config.pipeline,
            partition_count,
            self._metadata.max_record_bytes,
            lambda fetched: self._input_clock.list_timestamps_ms(
                fetched, self._tasks.estimate_broker_time_ms()
            ),
            self._consumer.seek,
        )
        resources.callback(self._router.close)
        self._recovery = Recovery(deployment, self._metadata, self._consumer, stop)

    def run(self) -> bool:
        """Run iterations until shutdown. Recovers from `BrokerError` and from a corrupt store.

        Returns:
            False if the topics have changed, so that a new `Worker` must replace this one.
        """
        log.info("validating %s with %s", self._topics.answers, self._config.pipeline.model.method)
        while not self._stop.is_set():
            try:
                with (
                    closing(self._create_producer()) as self._producer,
                    ThreadPoolExecutor(1) as self._committer,
                ):
                    while not self._stop.is_set() and self._run_iteration():
                        if self._topic_monitor.has_metadata_changed():
                            return False
                    self._finish_commit()
                    self._tasks.checkpoint(now=True)
                    return True
            except BrokerError as error:
                log.warning("%s; resuming from the last commit", error)
            except StoreError as error:
                self._tasks.reset_store(error)
            self._tasks.close_tasks()
            self._membership = self._pending_commit = None
            self._metrics.record_iteration(in_group=False)
        return True

    def _run_iteration(self) -> bool:
        """Poll, process and commit once. Return False when a drain is complete."""
        is_draining = self._config.until_idle
        timeout_s = 0 if is_draining else self._tasks.get_seconds_until_due()
        timeout_s = min(max(timeout_s, MIN_POLL_TIMEOUT_S), MAX_POLL_TIMEOUT_S)
        fetches = self._consumer.poll(0 if self._router.is_busy else timeout_s, MAX_POLL_BYTES)
        self._metrics.record_iteration(in_group=self._consumer.membership is not None)
        if self._consumer.membership != self._membership:
            self._finish_commit()
        if self._consumer.membership is None:
            return True
        transaction = Transaction(self._topics, self._metadata.max_record_bytes)
        if self._consumer.membership != self._membership:
            self._handle_assignment(self._consumer.membership, transaction)
            return True

        # 1. Route input records to the journal.
        input_fetches = [fetched for fetched in fetches if fetched.partition[0] != self._topics.journal]
        self._router.route_inputs(input_fetches, transaction, wait=not fetches)
        # Pipelining raises the throughput, but delays each record by several iterations.
        has_backlog = any(self._consumer.get_lag(fetched.partition) for fetched in input_fetches)
        for partition in self._membership.partitions:
            if self._consumer.get_lag(partition) == 0:
                self._input_clock.mark_caught_up(
                    partition, self._tasks.estimate_broker_time_ms() - MAX_CLOCK_SKEW_MS
                )
        self._finish_commit()
        if (metadata := self._topic_monitor.get_metadata()) is not self._checked_metadata:
            self._checked_metadata = metadata
            self._check_log_starts(metadata.journal_starts)
        # 2. Apply journal records.
        journal_fetches = [fetched for fetched in fetches if fetched.partition[0] == self._topics.journal]
        time_limit_s = DRAIN_APPLY_TIME_LIMIT_S if is_draining else APPLY_TIME_LIMIT_S
        self._tasks.apply_records(journal_fetches, transaction, time_limit_s)
        if transaction.has_erasure:
            self._tasks.delete_unassigned_stores(self._journal_partitions)
        self._seek_to_unapplied(journal_fetches)
        if input_fetches and not has_backlog:
            self._router.route_inputs([], transaction, wait=True)
        write_input_positions(transaction, transaction.offsets, self._metadata.topic_ids)
        # 3. Add control records.
        total_lag = self._update_gauges()
        self._tasks.write_control_records(
            transaction, caught_up=not (total_lag or self._router.is_busy), draining=is_draining
        )
        self._truncator.write_records(
            self._tasks.values(), transaction, self._tasks.estimate_broker_time_ms()
        )
        if is_draining and not fetches and not transaction and self._is_group_idle():
            if (phase := self._tasks.get_next_drain_phase()) is None:
                return False
            for _, index in self._journal_partitions:
                transaction.write_journal(index, journal.encode_record(journal.Drain(phase)))
        # 4. Commit. With a backlog, the next records are routed meanwhile.
        self._start_commit(transaction)
        if not (has_backlog or self._router.is_busy):
            self._finish_commit()
        return True

    @contextmanager
    def _open_snapshot(self, partition: Partition, start: int) -> Iterator[IO[bytes]]:
        with (
            closing(self._client_factory.create_consumer(stop=self._stop)) as consumer,
            open_snapshot(consumer, partition, start, self._stop) as file,
        ):
            yield file

    def _check_log_starts(self, log_starts: Mapping[Partition, int]) -> None:
        if any(task.position < log_starts[partition] for partition, task in self._tasks.items()):
            raise BrokerError("the journal was truncated after a task's position")
        self._tasks.apply_log_starts(log_starts)

    def _create_producer(self) -> Producer:
        topics, counts = self._topics, self._metadata.partition_counts
        outputs = topics.journal, topics.verdicts, topics.dead_letters
        return self._client_factory.resume_producer(
            self._transactional_id,
            self._config.deployment.group,
            [(topic, index) for topic in outputs for index in range(counts[topic])],
            max_record_bytes=self._metadata.max_record_bytes,
            stop=self._stop,
        )

    def _handle_assignment(self, membership: Membership, transaction: Transaction) -> None:
        """Open and close tasks to match `membership`, commit missing offsets, and seek each partition."""
        self._membership = membership
        self._router.discard_pending()
        plan = self._recovery.plan_resume(membership.partitions, skip_deleted=self._config.skip_deleted)
        assigned = sorted(membership.partitions.intersection(self._journal_partitions))
        log.info("holding journal partitions %s", [index for _, index in assigned])
        if self._stop.is_set():
            return
        self._tasks.assign_partitions(
            {partition: plan.positions[partition] for partition in assigned},
            plan.high_watermarks,
            plan.log_starts,
        )
        transaction.offsets = plan.new_offsets
        # A version 1 journal has no positions yet. Its tasks are unconfigured, because the fingerprint has changed.
        is_configured = any(task.engine.is_configured for task in self._tasks.values())
        write_input_positions(
            transaction, plan.new_offsets if is_configured else plan.positions, self._metadata.topic_ids
        )
        self._tasks.republish_partitions(plan.republished, transaction)
        self._start_commit(transaction)
        self._wait_for_commit()
        for partition, offset in plan.positions.items():
            self._consumer.seek(
                partition, self._tasks[partition].position if partition in assigned else offset
            )

    def _seek_to_unapplied(self, journal_fetches: list[FetchedRecords]) -> None:
        """Seek each partition to the first fetched record that this iteration did not apply."""
        for fetched in journal_fetches:
            if (position := self._tasks[fetched.partition].position) < fetched.next_offset:
                self._consumer.seek(fetched.partition, position)

    def _start_commit(self, transaction: Transaction) -> None:
        if not transaction:
            return
        assert self._membership
        if not transaction.offsets:
            # The group coordinator fences only transactions that contain offsets.
            transaction.offsets = self._tasks.get_committed_offsets()
        arguments = self._producer, self._membership, self._recovery.build_offset_metadata
        self._pending_commit = transaction, self._committer.submit(transaction.commit, *arguments)

    def _wait_for_commit(self) -> None:
        if not self._pending_commit:
            return
        (transaction, future), self._pending_commit = self._pending_commit, None
        try:
            written_offsets = future.result()
        except BrokerError:
            self._metrics.transactions.labels("failed").inc()
            raise
        self._tasks.record_commit(transaction.offsets, written_offsets)
        self._metrics.record_commit(transaction, self._tasks.estimate_broker_time_ms())

    def _finish_commit(self) -> None:
        """Wait for any commit in progress, and then do the work that requires committed positions."""
        self._wait_for_commit()
        self._tasks.checkpoint()
        self._truncator.truncate_partitions(self._tasks.values())

    def _update_gauges(self) -> int:
        """Update the gauges, and return the total lag of the router and the tasks, in records."""
        assert self._membership
        lag_by_stage = {"router": 0, "task": 0}
        for partition in self._membership.partitions:
            stage = "task" if partition[0] == self._topics.journal else "router"
            lag_by_stage[stage] += self._consumer.get_lag(partition) or 0
        tasks = self._tasks.values()
        self._metrics.update_gauges(
            lag_by_stage, [task.engine for task in tasks], sum(task.is_recovering for task in tasks)
        )
        return sum(lag_by_stage.values())

    def _is_group_idle(self) -> bool:
        """Return whether the group has committed the end of each input topic, and then of the journal."""
        if any(task.is_waiting or task.is_recovering for task in self._tasks.values()):
            return False
        if not self._truncator.is_idle(self._tasks.values()):
            return False
        input_topics = [self._topics.answers, self._topics.assessments]
        counts = fetch_partition_counts(self._config.deployment.connection, input_topics, self._stop)
        input_partitions: list[Partition] = [
            (topic, index) for topic, count in counts.items() for index in range(count)
        ]
        # Committed offsets are read before end offsets, so a concurrent commit cannot cause a false True.
        return all(
            self._consumer.fetch_committed_offsets(partitions) == fetch_end_offsets(partitions)
            for partitions, fetch_end_offsets in (
                (input_partitions, self._consumer.fetch_end_offsets),
                (self._journal_partitions, self._consumer.fetch_high_watermarks),
            )
        )
