"""Fault injection. Each method returns after the fault has occurred, without waiting for recovery."""

import os
import shutil
import signal
from contextlib import contextmanager
from functools import partial

from chaos.cluster_metadata import fetch_partitions, is_fully_replicated
from chaos.disk import start_on_small_disk
from chaos.load import BLOCK_ENTITIES
from chaos.worker_pool import MAX_WORKERS
from consense.stream.engine.erasure import SuppressionList
from consense.stream.engine.journal import Erase
from consense.stream.kafka.client.types import Connection
from consense.stream.kafka.deployment import Deployment
from consense.stream.kafka.topics import Topics

COMMIT_FAULT_POINTS = "records-sent", "offsets-sent", "commit-sent", "after-commit"
TRANSACTION_TOPIC, OFFSETS_TOPIC = "__transaction_state", "__consumer_offsets"
FAILOVER_S = 6
"""Longer than `broker.session.timeout.ms`, after which the controller elects new leaders."""


class FaultInjector:
    def __init__(self, pool, cluster, prefix, rng, session_timeout_s, load):
        self._load, self._prefix = load, prefix
        self._pool, self._cluster, self._rng, self._session_timeout_s = pool, cluster, rng, session_timeout_s
        self._journal_topic = f"{prefix}.journal"

    def inject_fault(self, fault_type):
        """Inject `fault_type` into a random running worker, and return a description."""
        worker = self._rng.choice(self._pool.running_workers)
        return FAULT_TYPES[fault_type](self, worker) or worker.name

    def kill_worker(self, worker, fault_point=None):
        if not fault_point:
            self._pool.sleep(self._rng.uniform(0, self._session_timeout_s))
        self._pool.kill(worker, fault_point)
        worker.start()

    def kill_in_recovery(self, worker):
        self._pool.kill(worker, "after-commit")
        worker.start("in-recovery SIGKILL")
        self._pool.wait_for_exit(worker, -signal.SIGKILL, "be killed in recovery")
        worker.start()

    def erase_entities(self, worker, fault_point):
        """Erase some of the first entities and a random one, and kill `worker` at `fault_point` of that erasure."""
        self._pool.wait_until(worker.has_joined, f"{worker.name} to join")
        entities = list(dict.fromkeys(entity for entity, _ in self._load.expected_answer_ids))
        erased = {*self._rng.sample(entities[:BLOCK_ENTITIES], 3), self._rng.choice(entities)}
        self._load.erased_entities |= erased
        worker.write_command(f"{fault_point} SIGKILL")
        names = SuppressionList.from_names(erased, ())
        deployment = Deployment(
            Connection(self._cluster.bootstrap), self._prefix, Topics.from_prefix(self._prefix)
        )
        deployment.broadcast_record(Erase(names))
        self._pool.wait_for_exit(worker, -signal.SIGKILL, f"be killed at {fault_point}")
        worker.start()

    def pause_worker(self, worker, fault_point=None):
        # A zombie can cause duplicates only if its partitions are reassigned to another worker.
        self._scale_up_to(2)
        self._pool.wait_until(
            lambda: all(member.has_joined() for member in self._pool.running_workers), "the workers to join"
        )
        self._pool.pause(worker, fault_point)
        self._pool.sleep(seconds := self._session_timeout_s * self._rng.uniform(2, 3.5))
        worker.process.send_signal(signal.SIGCONT)
        return f"{worker.name} for {seconds:.1f} s"

    def add_worker(self, worker):
        if len(self._pool.running_workers) == MAX_WORKERS:
            self._pool.terminate(worker)
        [started] = self._scale_up_to(len(self._pool.running_workers) + 1)
        self._pool.wait_until(started.has_joined, f"{started.name} to join")
        return started.name

    def remove_worker(self, worker):
        self._scale_up_to(2)
        self._pool.terminate(worker)

    def kill_without_restart(self, worker):
        """No process reuses the transactional id, so the open transaction remains until the broker aborts it."""
        self._scale_up_to(2)
        self._pool.kill(worker, "offsets-sent")

    def kill_brokers(self, worker):
        with self._pause_in_transaction(worker) as description:
            self._cluster.kill()
        self._cluster.start()
        return description

    def kill_leader(self, worker, topic=None):
        """Kill the leader of a random partition of `topic`, which defaults to the journal."""
        node_id = self._choose_leader(topic or self._journal_topic)
        with self._pause_in_transaction(worker) as description:
            self._cluster.nodes[node_id].kill()
        self._pool.sleep(self._rng.uniform(0, FAILOVER_S))
        self._cluster.start()
        return f"node {node_id}, {description}"

    def pause_broker(self, worker):
        topic = self._rng.choice((self._journal_topic, TRANSACTION_TOPIC, OFFSETS_TOPIC))
        node_id = self._choose_leader(topic)
        with self._cluster.nodes[node_id].suspend_process():
            self._pool.sleep(seconds := FAILOVER_S * self._rng.uniform(1, 2))
        return f"node {node_id}, a leader of {topic}, for {seconds:.1f} s"

    def restart_brokers(self, worker):
        """Stop each node gracefully and start it again, one at a time."""
        for node in self._cluster.nodes.values():
            self._wait_for_replication()
            node.stop()
            node.start()
        return f"{len(self._cluster.nodes)} nodes"

    def delete_store(self, worker):
        self._pool.kill(worker, "after-commit")
        delete_all = self._rng.random() < 0.5
        for path in worker.state_directory.glob("*" if delete_all else "journal-*"):
            path.unlink()
        worker.start()
        return f"{worker.name}, {'with' if delete_all else 'but not'} its id"

    def truncate_store(self, worker):
        self._pool.kill(worker, "after-checkpoint")
        pattern = self._rng.choice(("journal-*", "journal-*.sqlite", "journal-*-wal"))
        fraction = self._rng.random()
        for path in worker.state_directory.glob(pattern):
            os.truncate(path, int(path.stat().st_size * fraction))
        worker.start()
        return f"{worker.name}, {pattern} to {fraction:.0%}"

    def restore_stale_store(self, worker):
        """Replace the worker's state with its first backup, to simulate a restored volume."""
        backup = worker.state_directory.with_suffix(".backup")
        if not backup.exists():
            self._pool.pause(worker, "after-checkpoint")
            shutil.copytree(worker.state_directory, backup)
            worker.process.send_signal(signal.SIGCONT)
        self._pool.kill(worker, "after-checkpoint")
        shutil.rmtree(worker.state_directory)
        shutil.copytree(backup, worker.state_directory)
        worker.start()

    def fill_disk(self, worker):
        self._pool.terminate(worker)
        with start_on_small_disk(worker, self._rng.randrange(128 << 10)) as mechanism:
            self._pool.wait_for_exit(worker, 1, "exit on a full disk")
        assert "free disk space" in worker.log_path.read_text(), worker.log_path.read_text()
        worker.start()
        return f"{worker.name}, by {mechanism}"

    @contextmanager
    def _pause_in_transaction(self, worker):
        fault_point = self._rng.choice(COMMIT_FAULT_POINTS[:3])
        self._pool.pause(worker, fault_point)
        yield f"with {worker.name} at {fault_point}"
        worker.process.send_signal(signal.SIGCONT)

    def _wait_for_replication(self):
        self._pool.wait_until(lambda: is_fully_replicated(self._cluster), "all replicas to be in sync")

    def _choose_leader(self, topic):
        """Wait until another replica can take over, and return the id of a node that leads part of `topic`."""
        self._wait_for_replication()
        leader_ids = []

        def fetch_leaders():
            partitions = fetch_partitions(self._cluster.nodes[1]).get(topic, [])
            leader_ids.extend(partition["leader"] for partition in partitions if partition["leader"] > 0)
            return leader_ids

        self._pool.wait_until(fetch_leaders, f"a leader of {topic}")
        return self._rng.choice(leader_ids)

    def _scale_up_to(self, count):
        idle = [worker for worker in self._pool.workers if not worker.process]
        started = self._rng.sample(idle, max(0, count - len(self._pool.running_workers)))
        for worker in started:
            worker.start()
        return started


SINGLE_BROKER_FAULT_TYPES = {
    "kill": FaultInjector.kill_worker,
    **{
        f"kill-{fault_point}": partial(FaultInjector.kill_worker, fault_point=fault_point)
        for fault_point in (*COMMIT_FAULT_POINTS, "in-checkpoint")
    },
    **{
        f"erase-kill-{fault_point}": partial(FaultInjector.erase_entities, fault_point=fault_point)
        for fault_point in ("in-erasure", "in-snapshot", "before-truncation")
    },
    "kill-in-recovery": FaultInjector.kill_in_recovery,
    "pause": FaultInjector.pause_worker,
    **{
        f"pause-{fault_point}": partial(FaultInjector.pause_worker, fault_point=fault_point)
        for fault_point in ("before-commit", "records-sent", "offsets-sent")
    },
    "join": FaultInjector.add_worker,
    "leave": FaultInjector.remove_worker,
    "kill-without-restart": FaultInjector.kill_without_restart,
    "kill-broker": FaultInjector.kill_brokers,
    "delete-store": FaultInjector.delete_store,
    "truncate-store": FaultInjector.truncate_store,
    "stale-store": FaultInjector.restore_stale_store,
    "fill-disk": FaultInjector.fill_disk,
}
FAULT_TYPES = SINGLE_BROKER_FAULT_TYPES | {
    "kill-journal-leader": FaultInjector.kill_leader,
    "kill-transaction-coordinator": partial(FaultInjector.kill_leader, topic=TRANSACTION_TOPIC),
    "kill-group-coordinator": partial(FaultInjector.kill_leader, topic=OFFSETS_TOPIC),
    "pause-broker": FaultInjector.pause_broker,
    "rolling-restart": FaultInjector.restart_brokers,
}


def schedule_faults(count, rng, fault_types):
    """Return `count` fault types in random order. Every type occurs once before any type repeats."""
    round_count = -(-count // len(fault_types))
    return [
        fault_type for _ in range(round_count) for fault_type in rng.sample(fault_types, len(fault_types))
    ][:count]
