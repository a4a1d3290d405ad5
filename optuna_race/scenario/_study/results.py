"""What a scenario's study found, as plain JSON."""

import math
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial

from optuna_race._analysis.change_table import estimated_changes
from optuna_race._analysis.estimates import Estimator
from optuna_race._analysis.record import StudyRecord
from optuna_race._analysis.results import elites
from optuna_race._core.runs.table import RunTable, has_cost
from optuna_race._core.runs.values import comparable
from optuna_race._study import stored
from optuna_race._study.optuna_internals import Store
from optuna_race._study.reader import StudyReader
from optuna_race._study.stored import candidate_of
from optuna_race.scenario._runner.protocol import configuration_id
from optuna_race.scenario._scenario import Scenario

Json = dict[str, Any]


class NoWinner(RuntimeError):
    pass


def described(
    scenario: Scenario, trial: int | None, candidate: int, params: Mapping[str, Any]
) -> Json:
    """A configuration as the runner gets it."""
    return {
        "trial": trial,
        "id": configuration_id(candidate),
        "params": scenario.parameters._active(params),
        "arguments": scenario.runner.arguments(params),
    }


def summary_of(scenario: Scenario, study: optuna.Study, journal: Path | None) -> Json:
    """Whatever chose the elites, their values are mean costs on the slots that all of them ran."""
    table, trials = StudyReader(study).race_state().table, elites(study)
    _check_winner(table, trials)
    slots, costs = comparable(table, [candidate_of(trial) for trial in trials])
    entries = []
    for index, trial in enumerate(trials):
        runs = table.runs[candidate_of(trial)].values()
        has_value = bool(slots) and any(map(has_cost, runs))
        entries.append(
            described(scenario, trial.number, candidate_of(trial), trial.params)
            | {
                "is_baseline": trial.params == scenario.baseline,
                "value": float(costs[:, index, 0].mean()) if has_value else None,
                "n_averaged": len(slots),
                "score": trial.value,
                "n_runs": len(runs),
                "n_failed": sum(run.status != "ok" for run in runs),
            }
        )
    return {
        "study": study.study_name,
        "journal": journal and str(journal),
        "n_runs": table.n_runs,
        "aggregate": scenario.aggregate,
        "elites": entries,
        "test": None,
    }


def add_changes(scenario: Scenario, study: optuna.Study, summary: Json) -> str:
    """The winner's changes go into the summary, and are returned as text."""
    found = estimated_changes(Estimator(StudyRecord(study)), scenario.parameters._active)
    summary["steps"] = found.as_json() if found else []
    for step in summary["steps"]:
        is_allowed = not scenario.parameters.is_forbidden(step["params"])
        step["arguments"] = scenario.runner.arguments(step["params"]) if is_allowed else None
    stops = [step["parameter"] for step in summary["steps"] if step["arguments"] is None]
    return str(found or "") + f"\nIt is forbidden to stop after {' or '.join(stops)}." * bool(stops)


def store_command_lines(study: optuna.Study, summary: Json) -> None:
    """For the report, which reads the study without its scenario."""
    store = Store(study)
    lines = {str(elite["id"]): shlex.join(elite["arguments"]) for elite in summary["elites"]}
    if stored.read_attrs(store).get(stored.COMMAND_LINES) != lines:
        stored.write_attr(store, stored.COMMAND_LINES, lines)


def _check_winner(table: RunTable, trials: list[FrozenTrial]) -> None:
    own = list(table.runs.get(candidate_of(trials[0]), {}).values()) if trials else []
    if any(run.status == "ok" for run in own):
        return
    costs = {run.cost for run in table if has_cost(run)}
    if len(costs) > 1 and any(map(has_cost, own)):
        return
    if not table.n_runs:
        cause = "no run has been made"
    elif all(run.status == "rejected" for run in table):
        cause = "every run was rejected, since the runner answered Inf"
    elif any(map(has_cost, own)):
        cause = "every run reached its bound. Raise boundMax"
    else:
        n_bad = sum(not has_cost(run) for run in table)
        cause = (
            f"{n_bad} of the {table.n_runs} runs failed or answered Inf, and no elite has a cost"
        )
    raise NoWinner(f"there is no winner: {cause}.")


def finite(number: float | None) -> float | None:
    """JSON has no NaN or infinity."""
    return number if number is not None and math.isfinite(number) else None
