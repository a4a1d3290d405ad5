"""Telling a target that is down from configurations that fail.

A failure stays in doubt until a run that began after it succeeds. Once enough are in doubt, runs
that succeeded earlier are made again as probes. If those fail too, the target is down.
"""

from collections import deque

from optuna_race._core.runs.table import Run, RunTable, broke

FIRST_RUNS = 12
"""A target whose first this many runs all fail has never worked."""
_PROBES = 2
# A failure weighs 1, and more if both its candidate and its instance have worked before.
_SURPRISE = 3
_SUSPICIOUS, _SUSPICIOUS_AT_THE_END = 48, 18
# A probe is a call beyond the budget, so a stray failure or two at the end gets none.
_UNEXPLAINED = 3


class Outage(Exception):
    """``runs`` are the failures that say nothing about their candidates, oldest first."""

    def __init__(self, runs: list[Run], ever_worked: bool) -> None:
        self.runs = runs
        self.ever_worked = ever_worked


class OutageWatch:
    def __init__(self, earlier: RunTable) -> None:
        self.clock = 0
        """Counts the results so far. Note it when a run begins."""
        self._doubts: deque[tuple[int, int, Run]] = deque()
        self._weight = 0
        self._candidates: set[int] = set()
        self._instances: set[int] = set()
        self._failing_candidates: set[int] = set()
        self._failing_instances: set[int] = set()
        self._to_settle = 0
        self._good: deque[Run] = deque(maxlen=_PROBES)
        self._n_failed_probes = 0
        for run in earlier:
            if broke(run):
                self._note_real_failure(run)
            # One that has left the search space must not run again, even as a probe.
            elif run.candidate in earlier.points:
                self._note_success(run)

    @property
    def ever_worked(self) -> bool:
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
            self._note_real_failure(run)

    def settle(self) -> None:
        """Have the failures so far probed, however few they are."""
        self._to_settle = self.clock

    def settle_unexplained(self) -> None:
        """The same, if several are neither of a failing candidate nor of a broken instance."""
        broken = self._failing_instances - self._instances
        runs = [run for run in self.in_doubt if run.instance not in broken]
        if sum(run.candidate not in self._failing_candidates for run in runs) >= _UNEXPLAINED:
            self.settle()

    def note(self, run: Run, began: int) -> None:
        self.clock += 1
        if not broke(run):
            self._note_success(run)
            self.accept(began)
            return
        surprising = run.candidate in self._candidates and run.instance in self._instances
        self._doubts.append((self.clock, _SURPRISE if surprising else 1, run))
        self._weight += self._doubts[-1][1]
        if not self.ever_worked and len(self._doubts) >= FIRST_RUNS:
            raise Outage(self.in_doubt, ever_worked=False)

    def probe(self, ending: bool = False) -> Run | None:
        """The run to make again, if any. When ``ending``, no later run will settle the doubt."""
        suspicious = self._weight >= (_SUSPICIOUS_AT_THE_END if ending else _SUSPICIOUS)
        if not self._good or (self.is_clear(self._to_settle) and not suspicious):
            return None
        return self._good[-1 - self._n_failed_probes % len(self._good)]

    def note_probe(self, run: Run, began: int) -> None:
        self._n_failed_probes = self._n_failed_probes + 1 if broke(run) else 0
        if not broke(run):
            self.accept(began)
        elif self._n_failed_probes >= _PROBES:
            raise Outage(self.in_doubt, ever_worked=True)

    def _note_real_failure(self, run: Run) -> None:
        self._failing_candidates.add(run.candidate)
        self._failing_instances.add(run.instance)

    def _note_success(self, run: Run) -> None:
        self._candidates.add(run.candidate)
        self._instances.add(run.instance)
        # A run that gave up at its bound would make a slow probe.
        if run.status == "ok" or not self._good:
            self._good.append(run)
