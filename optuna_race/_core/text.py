"""Numbers and tables for a terminal."""

import math
import sys
from collections.abc import Sequence
from typing import Any


def text_table(rows: Sequence[Sequence[str]], *, widest: int = sys.maxsize) -> str:
    """A cell beyond ``widest`` sticks out, so that one long value does not stretch every row."""
    widths = [min(max(map(len, column)), widest) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def shown(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(shown, value))})"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def rounded(value: float, margin: float = 0.0) -> str:
    """With the digits that are known: down to the second of ``margin``, and at least one.

    Without a margin it has six, which leaves out the noise of floating point.
    """
    digits = 6
    if 0 < margin < math.inf and 0 < abs(value) < math.inf:
        digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(margin)) + 2
    return f"{float(f'{value:.{min(max(digits, 1), 12)}g}') + 0:.12g}"


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"
