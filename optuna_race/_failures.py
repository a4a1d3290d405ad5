"""Logging failed runs, and telling a broken target from a bad configuration."""

import math

import optuna

from optuna_race._target import Outcome, Run

logger = optuna.logging.get_logger("optuna.race")

PROBATION = 12
"""A target whose first this many runs all break is taken to be broken."""

_MAX_LOGGED = 20


def broke(run: Run) -> bool:
    """Unlike NaN or an exception, an infinite cost is an answer: a very bad configuration."""
    if run.status == "failed":
        return not any(map(math.isinf, run.costs))
    return run.status == "timeout" and any(map(math.isnan, run.costs))


class FailureLog:
    """A line for each of the first failures, and a traceback for each new kind."""

    def __init__(self) -> None:
        self._kinds: set[str] = set()
        self._count = 0

    def note(self, run: Run, outcome: Outcome, instance_name: str) -> None:
        if not (run.status == "failed" or broke(run)):
            return
        reason = _reason(run)
        kind = reason.partition(":")[0]
        novel = kind not in self._kinds
        self._kinds.add(kind)
        self._count += 1
        if novel or self._count <= _MAX_LOGGED:
            if novel and outcome.raised:
                reason = f"{outcome.raised.summary}\n{outcome.raised.trace}".rstrip()
            logger.warning(
                f"Trial {run.trial} ranks last on {instance_name!r} with seed {run.seed}: {reason}"
            )
        if self._count == _MAX_LOGGED:
            logger.warning("More failures like these show only in optuna_race.runs(study).")


def broken_target(run: Run, outcome: Outcome, n_runs: int) -> BaseException:
    """The target's own exception, if it raised one."""
    error = outcome.raised.exception() if outcome.raised else RuntimeError(_reason(run))
    error.add_note(
        f"The first {n_runs} runs all failed, so the race stopped. Mend `run` and start again; if "
        "most configurations cannot run, raise optuna_race.Forbidden for them in `suggest`."
    )
    return error


def _reason(run: Run) -> str:
    return run.error or f"`run` ended with the status {run.status!r}"
