"""Logging failed runs, and the error that ends a race whose target is down."""

from collections.abc import Sequence

from optuna_race._core.log import Wording, logger
from optuna_race._core.runs.outage import Outage, is_suspect
from optuna_race._core.runs.table import Run, broke
from optuna_race._workers.target import Outcome, Raised

_MAX_LOGGED = 20


class FailureLog:
    """A line for each of the first failures, and a traceback for each new kind."""

    def __init__(self, instance_names: Sequence[str]) -> None:
        self._names = instance_names
        self._kinds: set[str] = set()
        self._count = 0
        self._last: tuple[Run, Raised | None] | None = None

    def note(self, run: Run, outcome: Outcome, quietly: bool = False) -> None:
        if is_suspect(run):
            self._last = run, outcome.raised
        if quietly or not (run.status in ("failed", "rejected") or broke(run)):
            return
        reason = _reason(run)
        kind = reason.partition(":")[0]
        novel = kind not in self._kinds
        self._kinds.add(kind)
        self._count += 1
        if novel or self._count <= _MAX_LOGGED:
            if outcome.raised and (novel or outcome.raised.explains_itself):
                reason = f"{outcome.raised.summary}\n{outcome.raised.trace}".rstrip()
            name = self._names[run.instance]
            logger.warning(
                f"Trial {run.trial} ranks last on {name!r} with seed {run.seed}: {reason}"
            )
        if self._count == _MAX_LOGGED:
            where = Wording("optuna_race.runs(study)", "`optuna-race report JOURNAL --csv FILE`")
            logger.warning("More failures like these show only in %s.", where)

    def last_error(self, note: str, failures: Sequence[Run]) -> BaseException:
        """The target's own exception, if it raised one in this process."""
        run, raised = self._last or (failures[-1], None)
        error = raised.exception() if raised else RuntimeError(_reason(run))
        error.add_note(note)
        return error

    def outage_error(self, outage: Outage) -> BaseException:
        if outage.ever_worked:
            return self.last_error(
                f"The last {len(outage.runs)} runs all failed, and so did a repeat of runs that "
                "had worked, so the race stopped. Those failures are not kept and cost no budget. "
                "Once the target works again, the same call goes on.",
                outage.runs,
            )
        if all(run.status == "rejected" for run in outage.runs):
            return RuntimeError(
                "there is no winner: every run was rejected. They are not kept, so mend the "
                "target or its check, and start again."
            )
        return self.last_error(
            f"The first {len(outage.runs)} runs all failed, so the race stopped. Mend `run`, or "
            "raise its `cutoff`, and start again; if most configurations cannot run, raise "
            "optuna_race.Forbidden for them in `suggest`.",
            outage.runs,
        )


def _reason(run: Run) -> str:
    return run.error or f"`run` ended with the status {run.status!r}"
