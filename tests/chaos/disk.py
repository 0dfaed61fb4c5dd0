"""Simulates a full disk for one worker: a small tmpfs if mounting is permitted, otherwise a file size limit."""

import resource
import shutil
import subprocess
from contextlib import contextmanager

MIN_FILE_BYTES = 32 << 10
"""The file size limit also applies to the worker's log."""


@contextmanager
def start_on_small_disk(worker, spare_bytes):
    """Start `worker` with `spare_bytes` of free space, and yield the name of the mechanism used.

    On exit, the state directory is moved back to its original file system with its current contents.
    The id file is linked, not copied: a copy would be another worker, which cannot complete this one's transaction.
    """
    state_directory, staging_directory = (
        worker.state_directory,
        worker.state_directory.with_suffix(".staging"),
    )
    size = sum(path.stat().st_size + 4096 for path in state_directory.iterdir()) + spare_bytes
    id_path = state_directory / "worker-id"
    id_target = id_path.rename(state_directory.with_suffix(".id"))
    state_directory.rename(staging_directory)
    state_directory.mkdir()
    mount_command = ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", state_directory]
    mounted = shutil.which("mount") and not subprocess.run(mount_command, capture_output=True).returncode
    try:
        shutil.copytree(staging_directory, state_directory, dirs_exist_ok=True)
        shutil.rmtree(staging_directory)
        id_path.symlink_to(id_target.resolve())
        worker.start()
        if not mounted:
            resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE, (MIN_FILE_BYTES + spare_bytes,) * 2)
        yield "tmpfs" if mounted else "RLIMIT_FSIZE"
        id_path.unlink()
        shutil.copytree(state_directory, staging_directory)
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", state_directory], check=True)
    shutil.rmtree(state_directory)
    staging_directory.rename(state_directory)
    id_target.rename(id_path)
