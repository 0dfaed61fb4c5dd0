"""Runs one implementation on one workload and measures its resource usage."""

import os
import signal
import subprocess
import tempfile
import threading
import time
import uuid
from collections import deque
from contextlib import closing
from pathlib import Path

import measure
import msgspec
from measure import CONSENSE_COMMAND, TESTS_DIRECTORY, ResourceUsage
from speed_topics import create_topics

CACHE, BENCH = TESTS_DIRECTORY.parent / ".cache", TESTS_DIRECTORY / "bench"
METHODS = ("uniform", "adaptive")
PEERS = {
    "quix": [CACHE / "quix" / "bin" / "python", BENCH / "quix" / "main.py"],
    "bytewax": [CACHE / "bytewax" / "bin" / "python", BENCH / "bytewax" / "main.py"],
    "kafka-streams": [BENCH / "kafka-streams" / "run"],
}
SAMPLE_INTERVAL_S, POLL_INTERVAL_S, STAGE_TIMEOUT_S = 0.05, 1.0, 1800


class MonitoredProcess:
    """A subprocess whose timer starts when it writes `start_marker` to standard error."""

    def __init__(self, command, start_marker):
        self._process = measure.start_process(*command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        self._log, self._samples, self._started, self._peak = deque(maxlen=40), [], None, 0
        self._deadline = time.monotonic() + STAGE_TIMEOUT_S
        self._log_reader = threading.Thread(target=self._read_log, args=[start_marker], daemon=True)
        self._log_reader.start()

    def _read_log(self, start_marker):
        for line in self._process.stderr:
            self._log.append(line.decode(errors="replace"))
            if not self._started and start_marker in line:
                self._started = self._take_sample()

    def _take_sample(self):
        return time.time(), measure.read_cpu_seconds(self._process)

    def raise_error(self, cause):
        raise RuntimeError(f"{cause}: {' '.join(self._process.args)}\n{''.join(self._log)}")

    def sample_usage(self, seconds):
        """Sample CPU time and memory for `seconds`. Return the exit status, or None if it is still running."""
        end_time = time.monotonic() + seconds
        while time.monotonic() < end_time:
            time.sleep(SAMPLE_INTERVAL_S)
            exit_info = os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            self._samples.append(self._take_sample())
            self._peak = max(self._peak, measure.read_peak_mib(self._process))
            if exit_info:
                self._log_reader.join(5)
                return exit_info.si_status
            if time.monotonic() > self._deadline:
                self.raise_error("stage timed out")
        return None

    def restart_timer(self, action):
        """Call `action` while the process is suspended, so that it does no unmeasured work. Restart the timer."""
        self._process.send_signal(signal.SIGSTOP)
        action()
        self._started, self._deadline = self._take_sample(), time.monotonic() + STAGE_TIMEOUT_S
        self._process.send_signal(signal.SIGCONT)

    def get_usage(self, end_time):
        if not self._started:
            self.raise_error("the start marker was not logged")
        cpu = next((cpu for timestamp, cpu in self._samples if timestamp >= end_time), self._samples[-1][1])
        return ResourceUsage(end_time - self._started[0], cpu - self._started[1], self._peak)

    def close(self):
        self._process.terminate()
        try:
            self._process.wait(10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def _collect_verdicts(topics, verdicts, pending_keys):
    """Add new verdicts to `verdicts`, remove their keys from `pending_keys`, and return the last timestamp."""
    last_timestamp = 0
    for key, value, timestamp in topics.read_verdicts():
        verdicts[key], last_timestamp = value, max(last_timestamp, timestamp)
        pending_keys.discard(key)
    return last_timestamp


def _run_consense(command, stages, topics, verdicts):
    for stage in stages:
        topics.load_batches(stage.batches)
        with closing(MonitoredProcess(command, b"holding journal partitions")) as worker:
            if status := worker.sample_usage(float("inf")):
                worker.raise_error(f"exit status {status}")
            end_time = _collect_verdicts(topics, verdicts, pending_keys := set(stage.keys))
            if pending_keys:
                worker.raise_error(f"{len(pending_keys)} keys have no verdict")
            yield worker.get_usage(end_time)


def _run_peer(command, stages, topics, verdicts):
    topics.load_batches(stages[0].batches)
    with closing(MonitoredProcess(command, b"reading")) as peer:
        for stage_index, stage in enumerate(stages):
            if stage_index:
                peer.restart_timer(lambda stage=stage: topics.load_batches(stage.batches))
            pending_keys, end_time, unread_count = set(stage.keys), 0, 0
            while pending_keys:
                if (status := peer.sample_usage(POLL_INTERVAL_S)) is not None:
                    peer.raise_error(f"exit status {status}")
                # Reading uses CPU, so read only when the verdict count is sufficient and has stopped increasing.
                previous_count, unread_count = unread_count, topics.count_unread()
                if previous_count == unread_count >= len(pending_keys):
                    end_time = max(end_time, _collect_verdicts(topics, verdicts, pending_keys))
            yield peer.get_usage(end_time)


def run_implementation(implementation, source, bootstrap):
    """Return the total `ResourceUsage` of all stages, and the last verdict of each key."""
    prefix, verdicts = f"speed-{uuid.uuid4().hex[:8]}", {}
    with tempfile.TemporaryDirectory() as directory, create_topics(bootstrap, prefix) as topics:
        state, settings = Path(directory) / "state", Path(directory) / "settings.json"
        if implementation in METHODS:
            command = [
                *CONSENSE_COMMAND,
                "run",
                "--bootstrap",
                bootstrap,
                "--prefix",
                prefix,
                "--state-dir",
                state,
            ]
            stages = _run_consense(
                [*command, "--method", implementation, "--until-idle"], source.stages, topics, verdicts
            )
        else:
            settings.write_bytes(msgspec.json.encode(source.build_peer_settings()))
            stages = _run_peer(
                [*PEERS[implementation], bootstrap, prefix, state, settings], source.stages, topics, verdicts
            )
        seconds, cpu_seconds, peaks = zip(*stages)
    return ResourceUsage(sum(seconds), sum(cpu_seconds), max(peaks)), verdicts
