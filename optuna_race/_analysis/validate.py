"""Checking the elites against a baseline on instances that the race never saw."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial

from optuna_race._analysis.held_out import (
    Contender,
    HeldOut,
    baseline_params,
    one_or_all,
    open_held_out,
)
from optuna_race._analysis.results import best_trials
from optuna_race._core.checks import check_confidence, check_optional_count
from optuna_race._core.runs.seeds import Purpose, generator
from optuna_race._core.runs.table import Run
from optuna_race._core.statistics.interval import margin_of_error
from optuna_race._core.text import shown, text_table
from optuna_race._study import stored
from optuna_race._study.optuna_internals import Store
from optuna_race._study.problem import HasProblem

_MAX_STORED_INSTANCES = 500


class Entry(NamedTuple):
    """One configuration in a :class:`Validation`. With several directions, numbers are tuples.

    ``trial`` is ``None`` for the baseline. ``gain`` is how much better ``value`` is than the
    baseline's, in either direction, and lies between ``low`` and ``high``.
    """

    trial: int | None
    params: dict[str, Any]
    value: Any
    n_failed: int
    runs: list[Run]
    gain: Any = None
    low: Any = None
    high: Any = None
    fails_more: bool = False
    """It failed on more runs than the baseline did."""

    @property
    def better(self) -> bool:
        """Whether the whole interval is above zero, for every direction, with no more failures."""
        above = self.low is not None and bool(np.all(np.asarray(self.low) > 0))
        return above and not self.fails_more

    @property
    def verdict(self) -> str:
        """``"better"``, ``"worse"``, ``"fails more often"`` or ``"no clear gain"``."""
        if self.fails_more:
            return "fails more often"
        worse = self.high is not None and np.all(np.asarray(self.high) < 0)
        return "better" if self.better else "worse" if worse else "no clear gain"


@dataclass(frozen=True)
class Validation:
    """What :func:`validate` found. Print it for a table."""

    entries: list[Entry]
    """The elites, in the study's order."""
    baseline: Entry | None
    confidence: float
    instance_names: list[str]

    def __str__(self) -> str:
        rows = [["", "value", "failed runs"]]
        if self.baseline is not None:
            rows[0] += ["gain", f"{100 * self.confidence:g}% interval", ""]
            rows.append(["baseline", shown(self.baseline.value), str(self.baseline.n_failed)])
            rows[1] += [""] * 3
        for entry in self.entries:
            rows.append([f"trial {entry.trial}", shown(entry.value), str(entry.n_failed)])
            if self.baseline is not None:
                rows[-1] += [
                    shown(entry.gain),
                    f"{shown(entry.low)} to {shown(entry.high)}",
                    entry.verdict,
                ]
        return text_table(rows)


def validate(
    study: Study,
    objective: HasProblem,
    instances: Iterable[Any],
    *,
    baseline: Mapping[str, Any] | None = None,
    n_repeats: int = 1,
    n_elites: int | None = None,
    trials: Sequence[FrozenTrial] | None = None,
    confidence: float = 0.95,
    seed: int = 0,
    n_jobs: int = 1,
    executor: Executor | None = None,
    run_timeout: float | None = None,
) -> Validation:
    """Run the elites and a baseline on held-out instances, with the same new seeds.

    A winner's own value is too good, since it was picked for that value. These runs play no part
    in the choice and are outside the budget. A summary is stored in the study for the report.

    Args:
        study: Holds the elites.
        objective: Supplies ``suggest``, ``run`` and ``aggregate``.
        instances: The held-out instances.
        baseline: Parameters as in ``study.best_params``, such as the algorithm's defaults. By
            default, those given to :func:`optimize`.
        n_repeats: Seeds for each instance.
        n_elites: Take only the best so many.
        trials: Validate these in place of the elites.
        confidence: The chance that all the intervals together hold their true gains. With five
            instances or more the intervals are about new instances; with fewer, about new seeds.
        seed: Fixes the seeds of the runs.
        n_jobs: As for :func:`optimize`, like ``executor`` and ``run_timeout``.
    """
    check_confidence(confidence)
    check_optional_count("n_elites", n_elites)
    baseline = baseline_params(study, objective, baseline)
    chosen = {stored.candidate_of(trial): trial for trial in (trials or best_trials(study))}
    chosen = dict(list(chosen.items())[:n_elites])
    contenders = [Contender(f"trial {t.number}", t.params, c) for c, t in chosen.items()]
    if baseline is not None:
        contenders.append(Contender("the baseline", baseline, len(Store(study).trials())))
    with open_held_out(
        study,
        objective,
        instances,
        n_repeats=n_repeats,
        seed=seed,
        n_jobs=n_jobs,
        executor=executor,
        run_timeout=run_timeout,
    ) as held_out:
        runs = held_out.run(contenders)
    numbers = [*(trial.number for trial in chosen.values()), None]
    values = held_out.values(held_out.table(runs)[0])
    entries = [
        Entry(number, dict(c.params), one_or_all(value), sum(r.status != "ok" for r in own), own)
        for number, c, value, own in zip(numbers, contenders, values, runs, strict=False)
    ]
    if baseline is None:
        result = Validation(entries, None, confidence, held_out.names)
    else:
        gains = _gains(held_out, runs, confidence, seed)
        compared = [
            entry._replace(**gain, fails_more=entry.n_failed > entries[-1].n_failed)
            for entry, gain in zip(entries, gains, strict=False)
        ]
        result = Validation(compared, entries[-1], confidence, held_out.names)
    summary = _summary(result) | {"n_trials": len(Store(study).trials())}
    if baseline is not None:
        summary["by_instance"] = _by_instance(held_out, runs)
    stored.write_attr(Store(study), stored.VALIDATION, summary)
    return result


def _gains(
    held_out: HeldOut, runs: list[list[Run]], confidence: float, seed: int
) -> list[dict[str, Any]]:
    table, instance_of = held_out.table(runs)

    def gains(rows: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        values = held_out.values(table[rows]) * held_out.signs
        return np.asarray(values[-1] - values[:-1])

    centres = gains(np.arange(len(table)))
    # Bonferroni: of many elites, one would look better by chance.
    level = 1 - (1 - confidence) / centres.size
    margins = margin_of_error(gains, instance_of, level, generator(seed, Purpose.HELD_OUT, 1))
    return [
        {"gain": one_or_all(gain), "low": one_or_all(gain - m), "high": one_or_all(gain + m)}
        for gain, m in zip(centres, margins, strict=True)
    ]


def _by_instance(held_out: HeldOut, runs: list[list[Run]]) -> list[list[Any]]:
    """The name, and the mean costs of the first entry and of the baseline."""
    table, instance_of = held_out.table(runs)
    solved = np.unique(instance_of)
    rows = []
    for instance in solved[:: len(solved) // _MAX_STORED_INSTANCES + 1].tolist():
        costs = table[instance_of == instance][:, [0, -1]].mean(axis=0) * held_out.signs
        means = (stored.to_json_numbers(one_or_all(own)) for own in costs)
        rows.append([held_out.names[instance], *means])
    return rows


def _summary(result: Validation) -> dict[str, Any]:
    entries = [*result.entries, *([result.baseline] if result.baseline else [])]
    return {
        "confidence": result.confidence,
        "n_instances": len(result.instance_names),
        "n_slots": len(entries[0].runs),
        "entries": [
            {"trial": entry.trial, "n_failed": entry.n_failed}
            | {
                name: stored.to_json_numbers(number)
                for name in ("value", "gain", "low", "high")
                if (number := getattr(entry, name)) is not None
            }
            for entry in entries
        ],
    }
