"""Studies in format 1, whose files are never rewritten. See tests/compatibility for more."""

import json
import shutil
from pathlib import Path

import optuna
import pytest

from optuna_race import elites, open_journal, optimize, races, runs
from tests.racing.targets import bowl, new_study

STORED = Path(__file__).parent / "stored"


def summary(study):
    return {
        "elites": [trial.number for trial in elites(study)],
        "races": [[race.kind, race.candidates, race.slots, race.elites] for race in races(study)],
        "runs": [
            [run.trial, run.candidate, run.instance, run.seed, repr(run.cost), run.status]
            for run in runs(study)
        ],
    }


def two_costs(config, instance, seed):
    return config["x0"], config["x1"] - config["x0"]


OPTIONS = {"two-costs": {"run": two_costs}, "scouted": {"n_slots": 4}, "capped": {"cutoff": 2}}


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        ("interrupted", "guided"),
        ("finished", "irace"),
        ("two-costs", "gaussian"),
        ("streaming", "gaussian"),
        ("scouted", "guided"),
        ("capped", "guided"),
    ],
)
def test_a_stored_study_opens_whole_and_goes_on(name, variant, tmp_path):
    storage = open_journal(shutil.copy(STORED / "format-1.journal", tmp_path))
    expected = json.loads((STORED / "format-1.json").read_text())[name]
    assert summary(optuna.load_study(study_name=name, storage=storage)) == expected

    study = new_study(variant, storage=storage, study_name=name)
    objective = bowl(**OPTIONS.get(name, {}))
    if name in ("streaming", "scouted"):
        study.optimize(objective, n_trials=5)
    else:
        optimize(study, objective, max_runs=250, dashboard=False)
    after = summary(study)["runs"]
    assert len(after) > len(expected["runs"])
    assert all(run in after for run in expected["runs"])
    assert len({(run.candidate, run.slot) for run in runs(study)}) == len(after)
