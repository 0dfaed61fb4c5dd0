"""The worker processes of a scenario. An unexpected exit or a timeout fails the scenario."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

MAX_WORKERS = 3


class WorkerProcess:
    """A restartable worker process. Its state directory persists across restarts."""

    def __init__(self, directory, name, disabled_safeguard, arguments):
        self.name, self.state_directory = name, directory / name
        self._command_path = directory / f"{name}.command"
        self._command = [
            sys.executable,
            "-m",
            "chaos.instrumented_worker",
            self._command_path,
            disabled_safeguard or "",
            "run",
            *arguments,
        ]
        self._start_count = 0
        self.process = None

    def start(self, fault_command=None):
        self._command_path.unlink(missing_ok=True)
        if fault_command:
            self.write_command(fault_command)
        self._start_count += 1
        self.log_path = self.state_directory.with_name(f"{self.name}.{self._start_count:03d}.log")
        with self.log_path.open("w") as log:
            command = list(map(str, [*self._command, "--state-dir", self.state_directory]))
            self.process = subprocess.Popen(command, stderr=log, cwd=Path(__file__).parents[1])

    def write_command(self, text):
        temporary_path = self._command_path.with_suffix(".tmp")
        temporary_path.write_text(text)
        temporary_path.replace(self._command_path)

    def is_paused(self):
        wait_result = os.waitid(
            os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT
        )
        return bool(wait_result and wait_result.si_code == os.CLD_STOPPED)

    def has_joined(self):
        return "holding" in self.log_path.read_text()

    def has_exited(self):
        return self.process.poll() is not None

    def describe_failure(self):
        status = "is running" if self.process.poll() is None else f"has exit status {self.process.returncode}"
        return f"{self.name} {status}:\n{self.log_path.read_text()[-3000:]}"


class WorkerPool:
    def __init__(self, directory, arguments, disabled_safeguard, timeout_s):
        self._timeout_s = timeout_s
        # One worker is a static member, because static members rejoin and are fenced differently.
        extra_arguments = [["--instance-id", "static"]] + [[]] * (MAX_WORKERS - 1)
        self.workers = [
            WorkerProcess(directory, f"worker-{index}", disabled_safeguard, [*arguments, *extra])
            for index, extra in enumerate(extra_arguments)
        ]

    @property
    def running_workers(self):
        return [worker for worker in self.workers if worker.process]

    def wait_until(self, condition, description, may_exit=()):
        """Poll until `condition` is true. Fail on timeout, or if a worker that is not in `may_exit` exits."""
        deadline = time.monotonic() + self._timeout_s
        while not condition():
            for worker in self.running_workers:
                assert worker in may_exit or not worker.has_exited(), worker.describe_failure()
            assert time.monotonic() < deadline, (
                f"waited {self._timeout_s:.0f} s for {description}\n"
                + "\n".join(worker.describe_failure() for worker in self.running_workers)
            )
            time.sleep(0.02)

    def sleep(self, seconds):
        end_time = time.monotonic() + seconds
        self.wait_until(lambda: time.monotonic() >= end_time, "the sleep to end")

    def wait_for_exit(self, worker, status, description, may_exit=()):
        self.wait_until(worker.has_exited, f"{worker.name} to {description}", [worker, *may_exit])
        assert worker.process.returncode == status, worker.describe_failure()
        assert "Traceback" not in worker.log_path.read_text(), worker.describe_failure()
        worker.process = None

    def kill(self, worker, fault_point=None):
        if fault_point:
            worker.write_command(f"{fault_point} SIGKILL")
        else:
            worker.process.kill()
        self.wait_for_exit(worker, -signal.SIGKILL, f"be killed {fault_point or 'immediately'}")

    def pause(self, worker, fault_point=None):
        if fault_point:
            worker.write_command(f"{fault_point} SIGSTOP")
        else:
            worker.process.send_signal(signal.SIGSTOP)
        self.wait_until(worker.is_paused, f"{worker.name} to be paused {fault_point or 'immediately'}")

    def terminate(self, worker):
        # The signal handlers may not be installed before the worker joins.
        self.wait_until(worker.has_joined, f"{worker.name} to join")
        worker.process.terminate()
        self.wait_for_exit(worker, 0, "leave")

    def drain(self):
        workers = self.running_workers
        for worker in workers:
            worker.write_command("drain")
        for worker in workers:
            self.wait_for_exit(worker, 0, "drain", workers)

    def close(self):
        for worker in self.running_workers:
            worker.process.kill()
            worker.process.wait()
            worker.process = None
