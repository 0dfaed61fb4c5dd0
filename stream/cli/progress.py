"""Progress bars for commands."""

from typing import Any

from tqdm import tqdm


def create_progress_bar(action: str, unit: str, total: int | None = None) -> tqdm[Any]:
    """Return a progress bar that is displayed after one second, and only on a terminal.

    Args:
        action: Label of the bar.
        unit: Suffix of the displayed count.
        total: Final count, if known.
    """
    return tqdm(desc=action, unit=unit, total=total, unit_scale=True, disable=None, delay=1, leave=False)
