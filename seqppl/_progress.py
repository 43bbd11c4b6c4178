"""Progress bars."""

from typing import Any

from tqdm import tqdm


def progress_bar(label: str, total: int | None, unit: str, show: bool = True) -> Any:
    """A bar that appears once the work has taken a second. Text, so notebooks need no widgets."""
    return tqdm(desc=label, total=total, unit=unit, disable=not show, delay=2, leave=False)
