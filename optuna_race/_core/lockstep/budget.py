"""The limits of a study, and what they leave."""

from collections.abc import Callable
from typing import NamedTuple

from optuna_race._core.runs.table import RunTable

# While the target's speed is unknown, races are planned as if this many runs were left.
_HORIZON = 500


class Budget(NamedTuple):
    max_runs: int | None = None
    n_races: int | None = None
    max_target_time: float | None = None
    timeout: float | None = None
    elapsed: Callable[[], float] = lambda: 0.0
    """The seconds since this call began."""

    @property
    def clock_only(self) -> bool:
        return (self.max_runs, self.n_races, self.max_target_time) == (None, None, None)

    @property
    def by_time(self) -> bool:
        return self.clock_only or self.max_target_time is not None

    def time_is_up(self) -> bool:
        return self.timeout is not None and self.elapsed() >= self.timeout

    def runs_left(self, table: RunTable, spent: int, n_before: int, cutoff: float) -> int | None:
        """An estimate under a budget of time; ``None`` under one of races alone.

        ``spent`` includes runs that are promised but not made, and ``n_before`` of the table's
        runs are from before this call.
        """
        promised = spent - table.n_runs
        limits = [] if self.max_runs is None else [self.max_runs - spent]
        if self.max_target_time is not None:
            left = self.max_target_time - table.target_time
            # A run starts only if its cutoff fits.
            if left <= 0 or left < cutoff:
                limits.append(0)
            elif table.target_time > 0:
                limits.append(
                    1 + int((left - cutoff) / table.target_time * table.n_runs) - promised
                )
            else:
                limits.append(_HORIZON - spent)
        if self.clock_only and self.timeout is not None:
            made, elapsed = table.n_runs - n_before, max(self.elapsed(), 1e-9)
            expected = int(made * (self.timeout - elapsed) / elapsed) - promised
            limits.append(expected if made else max(_HORIZON, spent))
        return max(0, min(limits)) if limits else None

    def has_time(self, spent: float, bound: float, cutoff: float, share: float | None) -> bool:
        """Whether a run with this bound may start in a race that may use this ``share``."""
        limit = self.max_target_time
        if limit is None:
            return True
        # The races that follow cannot use the last cutoff, which is why it is not shared out.
        if share is not None and spent > share * (limit - cutoff):
            return False
        return spent < limit and bound <= limit - spent
