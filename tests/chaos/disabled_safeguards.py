"""Patches that each disable one safeguard, with the faults that expose it. The checker must detect each."""

from dataclasses import replace

from consense.stream.kafka.client.producer import Producer
from consense.stream.kafka.worker.task import Task


def republish_in_recovery(patch_method):
    """Publish verdicts again for the records that are replayed during recovery."""

    @patch_method(Task, "apply_records")
    def _(apply_records, self, fetched, transaction, *args):
        committed, self.committed_offset = self.committed_offset, 0
        apply_records(self, fetched, transaction, *args)
        self.committed_offset = committed
        transaction.offsets[self.partition] = max(committed, self.position)


def commit_output_first(patch_method):
    """Commit the output first, then the offsets in a separate transaction."""

    @patch_method(Producer, "commit")
    def _(commit, self, *offsets):
        flush, self._send_buffer.flush = self._send_buffer.flush, dict
        written = flush()
        commit(self)
        commit(self, *offsets)
        del self._send_buffer.flush
        return written


def commit_offsets_first(patch_method):
    """Commit the offsets first, then the output in a separate transaction."""
    deferred_sends = []

    @patch_method(Producer, "send")
    def _(send, *args, **options):
        deferred_sends.append(lambda: send(*args, **options))

    @patch_method(Producer, "commit")
    def _(commit, self, *offsets):
        sends, deferred_sends[:] = deferred_sends[:], []
        self._send_buffer.flush = dict
        commit(self, *offsets)
        del self._send_buffer.flush
        for send in sends:
            send()
        return commit(self)


def disable_fencing(patch_method):
    """Send offsets without the group generation, so that the broker cannot fence a zombie."""

    @patch_method(Producer, "commit")
    def _(commit, self, offsets=None, membership=None, *args):
        if membership:
            empty_metadata = membership.metadata._replace(
                generation_id=-1, member_id="", group_instance_id=None
            )
            membership = replace(membership, metadata=empty_metadata)
        return commit(self, offsets, membership, *args)


SAFEGUARD_PATCHES = {
    "unmuted-recovery": (republish_in_recovery, ["delete-store"]),
    "output-first": (commit_output_first, ["kill-offsets-sent"]),
    "offsets-first": (commit_offsets_first, ["kill-records-sent"]),
    "unfenced": (disable_fencing, ["pause-before-commit"]),
}
