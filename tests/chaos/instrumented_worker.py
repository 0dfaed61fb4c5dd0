"""`consense`, patched to send itself a signal at a selected fault point.

Usage: `python -m chaos.instrumented_worker COMMAND_PATH DISABLED_SAFEGUARD run ...`

The file COMMAND_PATH contains a fault point and a signal name, or `drain`. It is deleted when the fault triggers.
"""

import os
import random
import signal
import sys
import threading
import time
from pathlib import Path

from chaos.checker import TopicReader
from chaos.disabled_safeguards import SAFEGUARD_PATCHES
from consense.stream.cli import main
from consense.stream.engine.engine import Engine
from consense.stream.engine.store import Store
from consense.stream.kafka.client.admin import Admin
from consense.stream.kafka.client.errors import BrokerError
from consense.stream.kafka.client.internals.send_buffer import SendBuffer
from consense.stream.kafka.client.internals.transaction_manager import TransactionManager
from consense.stream.kafka.worker import truncation
from consense.stream.kafka.worker.task import Task
from consense.stream.kafka.worker.transaction import Transaction
from consense.stream.kafka.worker.worker import Worker

MAX_RECOVERY_WAIT_S = 30


def patch_method(owner, name):
    """Return a decorator that replaces `owner.name`. The replacement's first argument is the original method."""
    original = getattr(owner, name)
    return lambda patch: setattr(owner, name, lambda *args, **options: patch(original, *args, **options))


def install_fault_points(command_path):
    has_output = published = False
    start_time = time.monotonic()

    def read_command():
        return command_path.read_text().split() if command_path.exists() else [None]

    def trigger_fault(fault_point, max_delay_s=0.0):
        requested_point, *signal_names = read_command()
        if requested_point != fault_point:
            return
        command_path.unlink()
        target = os.getpid(), signal.Signals[signal_names[0]]
        if max_delay_s:
            threading.Timer(random.uniform(0, max_delay_s), os.kill, target).start()
        else:
            os.kill(*target)
            time.sleep(0.01)  # The signal may be delivered to another thread after a short delay.

    def trigger_commit_fault(fault_point, max_delay_s=0.0):
        if has_output:
            trigger_fault(fault_point, max_delay_s)

    @patch_method(Transaction, "commit")
    def _(commit, self, *args):
        nonlocal has_output, published
        # Inject faults only into commits that have output. The router always has output, so its commits
        # qualify only directly after verdicts. Otherwise every fault would occur during task recovery.
        has_output = bool(self.verdicts or (published and self.input_counts["answer", "accepted"]))
        published = bool(self.verdicts)
        trigger_commit_fault("before-commit")
        written = commit(self, *args)
        if published:
            trigger_fault("after-commit")
        return written

    @patch_method(SendBuffer, "flush")
    def _(flush, self):
        written = flush(self)
        trigger_commit_fault("records-sent")
        return written

    @patch_method(TransactionManager, "_wait_for_response")
    def _(wait_for_response, self, request, action, *args):
        if action == "commit":
            trigger_commit_fault("commit-sent", 0.002)
        wait_for_response(self, request, action, *args)
        if action == "commit offsets":
            trigger_commit_fault("offsets-sent")

    @patch_method(Engine, "checkpoint")
    def _(checkpoint, *args):
        trigger_fault("in-checkpoint", 0.003)
        checkpoint(*args)
        trigger_fault("after-checkpoint")

    @patch_method(Task, "apply_records")
    def _(apply_records, self, *args):
        # If every assigned store is up to date, nothing is recovered.
        if self.is_recovering or time.monotonic() > start_time + MAX_RECOVERY_WAIT_S:
            trigger_fault("in-recovery", 0.02)
        apply_records(self, *args)

    # Snapshots are made frequent. The checker needs the whole journal, so records are archived before their deletion.
    truncation.MAX_DEAD_RATIO, truncation.MIN_DEAD_BYTES, truncation.MAX_TRANSACTION_BYTES = 0.1, 100_000, 1

    @patch_method(truncation.SnapshotWriter, "write_parts")
    def _(write_parts, self, transaction):
        if not self.part.is_last:
            trigger_fault("in-snapshot", 0.05)
        write_parts(self, transaction)

    @patch_method(Admin, "delete_records")
    def _(delete_records, self, partition, offset):
        if offset > self.fetch_beginning_offsets([partition])[partition]:
            bootstrap = sys.argv[sys.argv.index("--bootstrap") + 1]
            reader = TopicReader(bootstrap, partition[0].removesuffix(".journal"), command_path.parent)
            try:
                reader.archive_journal(partition[1], offset)
            except AssertionError as error:  # The brokers were killed.
                raise BrokerError(str(error)) from None
            trigger_fault("before-truncation")
        delete_records(self, partition, offset)

    @patch_method(Store, "purge_removed_keys")
    def _(purge_removed_keys, self):
        trigger_fault("in-erasure", 0.05)
        purge_removed_keys(self)

    @patch_method(Worker, "_run_iteration")
    def _(run_iteration, self):
        # Drain without a restart, because a restart would hide a worker that a fault has blocked.
        if read_command() == ["drain"]:
            object.__setattr__(self._config, "until_idle", True)
        return run_iteration(self)


if __name__ == "__main__":
    command_path, disabled_safeguard = sys.argv.pop(1), sys.argv.pop(1)
    if disabled_safeguard:
        SAFEGUARD_PATCHES[disabled_safeguard][0](patch_method)
    install_fault_points(Path(command_path))
    main()
