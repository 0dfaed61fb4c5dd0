"""Runs a subprocess and measures its elapsed time, CPU time and peak memory."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

TESTS_DIRECTORY = Path(__file__).resolve().parents[1]
sys.path.append(str(TESTS_DIRECTORY))
CONSENSE_COMMAND = [sys.executable, "-m", "consense.stream.cli"]


class ResourceUsage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float


def start_process(*command, **options):
    return subprocess.Popen(list(map(str, command)), **options)


def _read_process_files(process_id, name):
    """Yield the file `name` in /proc of the process and of each of its running descendants."""
    with suppress(FileNotFoundError, ProcessLookupError):
        yield Path(f"/proc/{process_id}/{name}").read_text()
        for path in Path(f"/proc/{process_id}/task").glob("*/children"):
            for child_id in path.read_text().split():
                yield from _read_process_files(child_id, name)


def read_peak_mib(process):
    """Return the sum of the peak RSS of `process` and its children. The `wait4` value would include the parent's."""
    lines = (line for text in _read_process_files(process.pid, "status") for line in text.splitlines())
    return sum(int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM"))


def read_cpu_seconds(process):
    """Return the user and system CPU time of `process` and its children."""
    rows = (text.rpartition(")")[2].split() for text in _read_process_files(process.pid, "stat"))
    return sum(int(ticks) for fields in rows for ticks in fields[11:15]) / os.sysconf("SC_CLK_TCK")


def measure_command(*command, stdout=subprocess.DEVNULL):
    """Run `command` to completion and return its `ResourceUsage`. Raise `RuntimeError` if it fails."""
    started, peak = time.monotonic(), 0
    with start_process(*command, stdout=stdout, stderr=subprocess.DEVNULL) as process:
        while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            peak = max(peak, read_peak_mib(process))
            time.sleep(min(0.1, 0.001 + (time.monotonic() - started) / 200))
        usage = ResourceUsage(time.monotonic() - started, read_cpu_seconds(process), peak)
    if process.returncode:
        raise RuntimeError(f"exit status {process.returncode}: {' '.join(map(str, command))}")
    return usage
