"""Tunes a process that consense owns: the CLI's, or a helper's. It must precede the imports of NumPy and Arrow."""

import atexit
import ctypes
import gc
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import LazyLoader

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LAZY_MODULES = "numpy.f2py", "numpy.testing", "numpy.polynomial"


class _ImportHook:
    """Avoids slow imports that no command needs.

    Arrow and SciPy load pandas and pytest if they are installed. SciPy also copies every attribute of NumPy, which
    imports all its subpackages.
    """

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, *_: object) -> ModuleSpec | None:
        if name in ("pandas", "pytest"):
            raise ModuleNotFoundError(name=name)
        if name in _LAZY_MODULES and (spec := PathFinder.find_spec(name, path)) and spec.loader:
            spec.loader = LazyLoader(spec.loader)
            return spec
        return None


def configure_process() -> None:
    """Configure the allocators, the garbage collector, imports and threads."""
    # With glibc's default thresholds, every batch page-faults its arrays again.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 16 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        mallopt(_M_ARENA_MAX, 1)  # Otherwise each thread keeps its own free memory.
    sys.meta_path.insert(0, _ImportHook)
    # Commands allocate millions of objects with few reference cycles, so collections can be infrequent.
    gc.set_threshold(200_000, 20, 100)
    atexit.register(gc.freeze)  # Otherwise the interpreter traverses every object several times as it exits.
    # A thread that only does I/O waits this long for the GIL after each system call.
    sys.setswitchinterval(0.001)
    # The matrices are too small to benefit from BLAS threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's own allocator reserves a GiB of address space, and keeps what it frees.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
