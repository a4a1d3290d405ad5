import copy

import numpy as np
import optuna
import pytest
from scipy import stats

from optuna_race import RaceObjective, ablation, elites, optimize, runs, validate
from tests.racing.targets import bowl, bowl_run, box, mixed, new_study, noise

FAR = {"x0": 0.9, "x1": 0.9}


@pytest.fixture(scope="module")
def tuned():
    study = new_study()
    optimize(study, bowl(), max_runs=200)
    return study


def test_the_interval_of_a_mean_is_the_paired_t_interval(tuned):
    before = len(runs(tuned))
    result = validate(tuned, bowl(), range(100, 130), baseline=FAR, n_elites=1)
    (entry,) = result.entries
    costs = [[run.cost for run in e.runs] for e in (result.baseline, entry)]
    low, high = stats.ttest_rel(*costs).confidence_interval()
    assert entry.gain == pytest.approx((low + high) / 2)
    assert entry.high - entry.low == pytest.approx(high - low, rel=0.1)
    assert entry.better
    assert "better" in str(result)
    assert len(runs(tuned)) == before
    assert not {run.seed for run in entry.runs} & {run.seed for run in runs(tuned)}


def test_a_gain_is_positive_when_maximising_too():
    study, objective = new_study(direction="maximize"), bowl(run=lambda *a: -bowl_run(*a))
    optimize(study, objective, max_runs=100)
    assert validate(study, objective, range(3), baseline=FAR, n_repeats=4).entries[0].better


def test_workers_give_the_same_validation(tuned):
    def table(**options):
        return str(validate(tuned, bowl(), range(6), baseline=FAR, n_repeats=2, **options))

    assert table() == table(n_jobs=2)


@pytest.mark.parametrize(("aggregate", "n_seeds"), [(np.mean, 200), (np.median, 60)])
def test_pure_noise_is_rarely_called_a_gain(aggregate, n_seeds):
    # Part of the noise belongs to the instance, and does not average out over repeats.
    def run(config, instance, seed):
        return noise(config, instance) + noise(config, seed)

    study = new_study("original", n_candidates=3, pruner=optuna.pruners.NopPruner())
    objective = bowl(run=run, aggregate=aggregate)
    optimize(study, objective, n_races=1)
    assert len(elites(study)) == 3
    claims = 0
    for seed in range(n_seeds):
        instances = range(100 * seed, 100 * seed + 8)
        own = copy.deepcopy(study)
        result = validate(own, objective, instances, baseline=FAR, n_repeats=2, seed=seed)
        claims += any(entry.better for entry in result.entries)
    assert claims <= 0.05 * n_seeds


def test_a_baseline_that_fails_is_counted_and_one_that_is_incomplete_is_named(tuned):
    def run(config, instance, seed):
        return bowl_run(config, instance, seed) / (config["x0"] != 0.9 or instance != 0)

    result = validate(tuned, bowl(run=run), range(5), baseline=FAR)
    assert (result.baseline.n_failed, result.entries[0].n_failed) == (1, 0)
    with pytest.raises(ValueError, match="'x1', which the baseline lacks"):
        validate(tuned, bowl(), range(5), baseline={"x0": 0.5})
    with pytest.raises(TypeError, match="not all arguments converted"):
        validate(tuned, bowl(), ["a file name"])
    with pytest.raises(ValueError, match="no elites yet"):
        validate(new_study(), bowl(), range(5))


def test_ablation_puts_the_two_parameters_that_matter_first():
    def run(config, instance, seed):
        return 3 * config["x5"] + 2 * config["x2"] + 0.1 * noise(config, seed)

    study, objective = new_study(), RaceObjective(box(8), run, range(10))
    optimize(study, objective, max_runs=300)
    path = ablation(study, objective, baseline={f"x{i}": 0.9 for i in range(8)})
    assert path.parameters[:2] == ["x5", "x2"]
    assert len(path.parameters) == 8
    assert path.steps[-1].params == study.best_params
    assert "x5: 0.9 ->" in str(path)


def test_ablation_switches_conditional_parameters_on_with_their_parent():
    study = new_study()
    optimize(study, mixed(), max_runs=200)
    baseline = {"rate": 0.5, "share": 0.5, "size": 10, "depth": 12, "method": "plain"}
    path = ablation(study, mixed(), baseline=baseline)
    assert path.parameters[0] == "method"
    assert path.steps[1].params["tenure"] == study.best_params["tenure"]
    assert path.steps[-1].params == study.best_params
