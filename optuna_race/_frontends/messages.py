"""What the log says at the start, after a race, and at the end."""

import logging
import math
import textwrap
import time
from collections.abc import Callable, Mapping
from typing import Any

from optuna_race._core.draws import Configuration
from optuna_race._core.lockstep.plan import RaceRecord
from optuna_race._core.lockstep.state import RaceState
from optuna_race._core.log import Wording, logger
from optuna_race._core.streaming.stream import Stream
from optuna_race._core.text import shown
from optuna_race._study import stored
from optuna_race._study.reader import StudyReader

_DRIVER_SECONDS_A_RUN = 0.003


def announce_changes(reader: StudyReader) -> None:
    if lost := reader.excluded - stored.set_of(reader.attrs.get(stored.EXCLUDED, "0")):
        logger.warning(
            f"`suggest` has changed, and {len(lost)} earlier candidate(s) have left the search "
            f"space ({reader.why_excluded or 'they are forbidden'})."
        )
    if reader.hints:
        logger.warning(
            f"{len(reader.hints)} completed trial(s) were not raced in this study. They are hints: "
            f"the best of them are raced anew."
        )


def announce_race(
    state: RaceState, race: RaceRecord, max_runs: int | None, usual: Mapping[str, Any]
) -> None:
    kind = f" ({race.plan.kind})" if race.plan.kind in ("pilot", "final") else ""
    news = (
        f"{len(race.elites)} of {len(race.members)} candidates left after {len(race.slots)} slots"
    )
    if race.plan.kind == "survey":
        news = f"{len(race.members)} candidate(s) surveyed {len(race.slots)} instance(s)"
    total = f" of {max_runs}" if max_runs else ""
    lead = f" In the lead: {_described(state, race.elites[0], usual)}." if race.elites else ""
    logger.info(
        f"Race {race.number}{kind}: {news}; {state.table.n_runs}{total} runs made.{lead}",
        extra={"series": "races"},
    )


def announce_retired(trials: set[int], in_memory: bool) -> None:
    advice = "" if in_memory else " Restart a dashboard that has this study open."
    logger.info(
        f"The earlier elites in trial(s) {', '.join(map(str, sorted(trials)))} are now pruned, "
        f"since their values came from other runs than the winner's.{advice}"
    )


def announce_stored_value(measured: float, stored: float) -> None:
    logger.info(
        f"The winner's value is {shown(measured)}. Optuna shows {shown(stored)} for it, since it "
        "must outrank an earlier trial that got that value from other runs."
    )


def announce_winners(
    state: RaceState,
    baseline: Configuration | None,
    load: str,
    changes: Callable[[], object],
) -> None:
    signs = state.table.signs
    valued = {c: state.final_values[c] for c in state.elites if c in state.final_values}
    for candidate in valued:
        runs = state.table.runs.get(candidate, {}).values()
        if failed := sum(run.status != "ok" for run in runs):
            logger.warning(
                f"{failed} of the {len(runs)} runs of the elite "
                f"trial {state.trial_of[candidate]} did not succeed."
            )
    ranked = [(c, values) for c in state.standings() if (values := valued.get(c))]
    usual = baseline.params if baseline else {}
    known = state.raced.get(baseline.key) if baseline else None
    if baseline is not None and not state.table.runs.get(-1 if known is None else known):
        logger.warning("The baseline has not been raced, since the budget left no room for it.")
    if not ranked:
        logger.warning(f"There is no winner: the elites have no finite cost.{load}")
    elif broken := _broken(state.final_constraints.get(state.elites[0], {})):
        logger.warning(
            "No configuration is known to keep the constraints. The nearest is "
            f"{_described(state, state.elites[0], usual)}, with {broken}.{load}"
        )
    elif len(signs) > 1:
        logger.info(f"Finished with {len(valued)} elite(s).{load}")
    else:
        winner, values = ranked[0]
        verdict = " That is the baseline: nothing has beaten it." if winner == known else ""
        # A command prints its own table of values.
        value = Wording(f", with the value {shown(values[0])},")
        best = f"{_described(state, winner, {} if verdict else usual)}.{verdict}{load}"
        logger.info("Finished with %d elite(s). The best%s is %s", len(valued), value, best)
        if (
            known not in (None, winner)
            and logger.isEnabledFor(logging.INFO)
            and (found := changes())
        ):
            logger.info("%s", found, extra={"in_summary": True})


def announce_if_nearest(stream: Stream, trial: int, bounds: Mapping[str, float]) -> None:
    """For an infeasible trial under ``study.optimize``, which has no end at which to say so."""
    if stream.best is None and (max(bounds.values()), trial) < (stream.nearest or (math.inf,)):
        logger.info(
            "No configuration is known to keep the constraints yet. The nearest is "
            f"trial {trial} with {_broken(bounds)}."
        )


def _broken(bounds: Mapping[str, float]) -> str:
    broken = {name: x for name, x in bounds.items() if x > 0}
    return " and ".join(f"a mean {name!r} of up to {shown(x)}" for name, x in broken.items())


class Load:
    """How busy the workers have been during this call."""

    def __init__(self, n_workers: int) -> None:
        self.n_runs = 0
        self._n_workers = n_workers
        self._seconds = 0.0
        self._start = time.monotonic()

    def add(self, seconds: float) -> None:
        self.n_runs += 1
        self._seconds += seconds

    def resize(self, n_workers: int) -> None:
        """Workers that join count from now on, so the start moves to keep the time on offer."""
        if n_workers != self._n_workers:
            now = time.monotonic()
            self._start = now - (now - self._start) * self._n_workers / n_workers
            self._n_workers = n_workers

    def described(self, run_ahead: bool) -> str:
        if self._n_workers == 1 or not self.n_runs:
            return ""
        share = self._seconds / (self._n_workers * (time.monotonic() - self._start))
        text = f" The {self._n_workers} workers were busy {share:.0%} of the time."
        if share >= 0.5:
            return text
        if self._seconds / self.n_runs < self._n_workers * _DRIVER_SECONDS_A_RUN:
            return f"{text} The runs are too short for so many: use fewer, or make a run do more."
        if run_ahead:
            return f"{text} The budget is too small for so many: use fewer, or raise it."
        return (
            f"{text} Use fewer, or pass run_ahead=True (--run-ahead), which keeps them busy but "
            "makes the result depend on timing."
        )


def _described(state: RaceState, candidate: int, usual: Mapping[str, Any]) -> str:
    """By its changes to the baseline, if there is one."""
    params = state.configurations[candidate].params.items()
    text = ", ".join(f"{name}={shown(x)}" for name, x in params if (name, x) not in usual.items())
    if usual:
        text = "the baseline" + f" with {text}" * bool(text)
    return f"trial {state.trial_of[candidate]} ({textwrap.shorten(text, 160, placeholder=' ...')})"
