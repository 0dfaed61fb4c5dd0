"""The imports of the fork server of `forked_cli`. The variables are those that `main` sets before its imports."""

import os
from importlib import import_module

os.environ.update(OPENBLAS_NUM_THREADS="1", ARROW_DEFAULT_MEMORY_POOL="system")
for name in "api", "cli", "cli.output", "cli.row_errors", "kafka.worker.worker":
    import_module(f"consense.stream.{name}")
