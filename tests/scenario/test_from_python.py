import optuna
import pytest

import optuna_race
from optuna_race.scenario import read_scenario


def test_a_scenario_tunes_and_validates_from_python(folder):
    folder.write("start.txt", "x mode y\n88 bad 0.25\n")
    folder.write("a", "first")
    folder.options(
        'configurationsFile = "start.txt"; testInstances = c("t", "u"); maxExperiments = 0'
    )
    scenario = read_scenario(folder.path)
    assert scenario.baseline == {"x": 88, "mode": "bad", "y": 0.25}
    assert len(scenario.parameters) == 3
    study = optuna.create_study(
        sampler=optuna_race.RaceSampler(seed=0), pruner=optuna_race.FriedmanPruner()
    )
    optuna_race.optimize(study, scenario.objective, max_runs=60, baseline=scenario.baseline)
    result = optuna_race.validate(study, scenario.objective, scenario.test_instances)
    assert result.instance_names == ["t", "u"]
    assert result.entries[0].gain > 0

    folder.write("a", "other")
    with pytest.raises(ValueError, match=r"'a' has other contents.*warm_start"):
        optuna_race.optimize(study, read_scenario(folder.scenario).objective, max_runs=90)
