"""A disk cache for the results of baselines. Delete its directory after changing a baseline or a metric."""

import hashlib
import json
import os
from pathlib import Path

import msgspec

CACHE_ROOT = Path(__file__).resolve().parents[3] / ".cache"


def load_or_compute(inputs, compute):
    """Return the JSON-compatible result of `compute()`, cached under the hash of `inputs`."""
    path = CACHE_ROOT / "accuracy" / f"{hashlib.sha256(msgspec.json.encode(inputs)).hexdigest()}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_suffix(f".{os.getpid()}")
        temporary_path.write_text(json.dumps(compute()))
        temporary_path.replace(path)
    return json.loads(path.read_text())
