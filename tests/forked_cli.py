"""Runs the CLI in a fork of a process that has imported it, which saves a second of imports for each command."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["forked_cli_preload"])
_STREAM_NAMES = "stdin", "stdout", "stderr"


def _run_main(arguments, directory, environment):
    from consense.stream.cli import main

    os.environ.clear()
    os.environ.update(environment)
    for descriptor, name in enumerate(_STREAM_NAMES):
        os.dup2(os.open(directory / name, os.O_WRONLY if descriptor else os.O_RDONLY), descriptor)
    sys.stdin, sys.argv = open(0, closefd=False), ["consense", *arguments]  # noqa: SIM115
    main()


def run_forked(arguments, timeout_s):
    """Return the `CompletedProcess` of the CLI with `arguments`, in the current directory and environment."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for stream_name in _STREAM_NAMES:
            (directory / stream_name).touch()
        process = _CONTEXT.Process(target=_run_main, args=(arguments, directory, dict(os.environ)))
        process.start()
        try:
            process.join(timeout_s)
            assert process.exitcode is not None, f"consense {arguments} ran for over {timeout_s} s"
        finally:
            process.kill()
            process.join()
        stdout, stderr = ((directory / each).read_text() for each in _STREAM_NAMES[1:])
        return subprocess.CompletedProcess(arguments, process.exitcode, stdout, stderr)
