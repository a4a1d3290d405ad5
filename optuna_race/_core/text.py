"""Numbers and tables for a terminal."""

import sys
from collections.abc import Callable, Sequence
from typing import Any


def text_table(
    rows: Sequence[Sequence[str]],
    *,
    align: Callable[[str, int], str] = str.ljust,
    widest: int = sys.maxsize,
) -> str:
    """A cell beyond ``widest`` sticks out, so that one long value does not stretch every row."""
    widths = [min(max(map(len, column)), widest) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(align, row, widths)).rstrip() for row in rows)


def shown(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(shown, value))})"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
