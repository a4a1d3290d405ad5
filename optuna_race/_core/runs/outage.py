"""Telling a target that is down from configurations that fail.

An outage can look like an error, an infinite cost, a timeout or a wrong answer. Any such run stays
in doubt until a run that began after it succeeds. Once enough are in doubt, or nothing else will
settle the doubt, runs that succeeded earlier are made again as probes. If those fail too, the
target is down.
"""

from collections import Counter, deque
from collections.abc import Callable, Sequence

from optuna_race._core.runs.table import Run, RunTable, broke

FIRST_RUNS = 12
"""A target whose first this many runs all break has never worked."""
TRIES_OF_AN_INSTANCE = 8
"""An instance is taken to be broken once so many unlike configurations have all failed there."""
# The target is down after so many failed probes, and so many failures with them.
_PROBES, _STREAK = 2, 10
# A failure weighs 1, and more if both its candidate and its instance have worked before.
_SURPRISE = 3
_SUSPICIOUS, _SUSPICIOUS_AT_THE_END = 48, 18

Doubt = tuple[int, Run]
"""With the number of runs that there were when it came in."""


class Outage(Exception):
    """``runs`` are the failures that say nothing about their candidates, oldest first."""

    def __init__(self, runs: list[Run], ever_worked: bool) -> None:
        self.runs = runs
        self.ever_worked = ever_worked


def is_suspect(run: Run) -> bool:
    return run.status not in ("ok", "unscored")


class OutageWatch:
    """``doubts`` are among the ``earlier`` runs. ``on_real`` hears of each that is resolved."""

    def __init__(
        self,
        earlier: RunTable,
        doubts: Sequence[Doubt] = (),
        on_real: Callable[[Run], None] = lambda run: None,
    ) -> None:
        self.clock = earlier.n_runs
        """Counts the results so far. Note it when a run begins."""
        self.ever_worked = False
        """Whether any run has given an answer, however bad."""
        self.doubted = Counter[int]()
        """By candidate."""
        self.n_failed_probes = 0
        self._on_real = on_real
        self._doubts: deque[tuple[int, int, Run]] = deque()
        self._weight = self._to_settle = 0
        self._candidates: set[int] = set()
        self._instances: set[int] = set()
        self._failing_candidates: set[int] = set()
        self._failing_instances: set[int] = set()
        self._good: deque[Run] = deque(maxlen=_PROBES)
        doubted = {(run.candidate, run.slot) for _, run in doubts}
        for run in earlier:
            self.ever_worked |= not broke(run)
            if is_suspect(run) and (run.candidate, run.slot) not in doubted:
                self._note_real_failure(run)
            # One that has left the search space must not run again, even as a probe.
            elif not is_suspect(run) and run.candidate in earlier.points:
                self._note_success(run)
        for clock, run in sorted(doubts, key=lambda doubt: doubt[0]):
            self._doubt(clock, run)

    @property
    def has_succeeded(self) -> bool:
        return bool(self._good)

    @property
    def in_doubt(self) -> list[Run]:
        return [run for _, _, run in self._doubts]

    def is_clear(self, clock: int) -> bool:
        """Whether all the failures up to that time have turned out to be real."""
        return not self._doubts or self._doubts[0][0] > clock

    def accept(self, clock: int) -> None:
        """Take the failures up to that time as real."""
        while not self.is_clear(clock):
            _, weight, run = self._doubts.popleft()
            self._weight -= weight
            self.doubted[run.candidate] -= 1
            self._note_real_failure(run)
            self._on_real(run)

    def close(self) -> None:
        """No further run will come. A study in which none has succeeded has nothing to keep."""
        enough = _SUSPICIOUS if self.ever_worked else 1
        if len(self._doubts) >= enough and not self._candidates and not self._failing_candidates:
            raise Outage(self.in_doubt, ever_worked=False)
        self.accept(self.clock)

    def settle_unexplained(self) -> None:
        """Have the failures so far probed, unless all are of those that never worked."""
        instances = self._failing_instances - self._instances
        candidates = self._failing_candidates - self._candidates
        for run in self.in_doubt:
            if not (
                run.status == "capped" or run.instance in instances or run.candidate in candidates
            ):
                self._to_settle = self.clock

    def note(self, run: Run, began: int) -> None:
        self.clock += 1
        self.ever_worked |= not broke(run)
        if not is_suspect(run):
            self._note_success(run)
            self.accept(began)
            return
        self._doubt(self.clock, run)
        if not self.ever_worked and len(self._doubts) >= FIRST_RUNS:
            raise Outage(self.in_doubt, ever_worked=False)

    def probe(self, ending: bool = False) -> Run | None:
        """The run to make again, if any. When ``ending``, no later run will settle the doubt."""
        suspicious = self._weight >= (_SUSPICIOUS_AT_THE_END if ending else _SUSPICIOUS)
        if not self._good or (self.is_clear(self._to_settle) and not suspicious):
            return None
        return self._good[-1 - self.n_failed_probes % len(self._good)]

    def to_recheck(self) -> list[Run]:
        """After a kill: the failures were real if these runs all end as they did before."""
        return [*list(self._good)[-1:], *self.in_doubt[-_PROBES:]] if self._doubts else []

    def note_probe(self, run: Run, began: int) -> None:
        self.n_failed_probes = self.n_failed_probes + 1 if is_suspect(run) else 0
        if not is_suspect(run):
            self.accept(began)
        elif self.n_failed_probes >= max(_PROBES, _STREAK - len(self._doubts)):
            raise Outage(self.in_doubt, ever_worked=True)

    def _doubt(self, clock: int, run: Run) -> None:
        surprising = run.candidate in self._candidates and run.instance in self._instances
        # Capping is meant to cut runs short.
        weight = 0 if run.status == "capped" else _SURPRISE if surprising else 1
        self._doubts.append((clock, weight, run))
        self._weight += weight
        self.doubted[run.candidate] += 1

    def _note_real_failure(self, run: Run) -> None:
        self._failing_candidates.add(run.candidate)
        self._failing_instances.add(run.instance)

    def _note_success(self, run: Run) -> None:
        self._candidates.add(run.candidate)
        self._instances.add(run.instance)
        self._good.append(run)
