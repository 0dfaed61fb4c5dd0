"""Locates the data files of installed packages."""

from importlib.util import find_spec
from pathlib import Path

from consense.core.errors import ConsenseError


def find_package_file(package: str, relative_path: str) -> Path:
    """Locate a file of `package` without importing it, because the import can take longer than a whole run."""
    spec = find_spec(package)
    path = Path(spec.origin).parent / relative_path if spec and spec.origin else None
    if path is None or not path.exists():
        raise ConsenseError(
            f"the word lists need {relative_path} of the package {package}; reinstall consense-stream"
        )
    return path
