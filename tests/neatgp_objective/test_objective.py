import numpy as np
import optuna
import pytest
from scipy import stats

import optuna_race
from neatgp_objective import NeatGPObjective, benchmarks, evolve
from tests.neatgp_objective.trees import table


def study_for(objective, n_candidates=8):
    return optuna.create_study(
        directions=objective.directions,
        sampler=optuna_race.RaceSampler("gaussian", n_candidates=n_candidates, seed=0),
        pruner=optuna_race.FriedmanPruner(),
    )


def test_it_tunes_the_papers_four_parameters_over_the_papers_sets():
    assert NeatGPObjective().instances == list(benchmarks.EASY)
    assert NeatGPObjective("hard").instances == list(benchmarks.HARD)
    trial = optuna.create_study().ask()
    NeatGPObjective().suggest(trial)
    assert {name: (d.low, d.high) for name, d in trial.distributions.items()} == {
        "p_crossover": (0, 1),
        "beta": (0, 1),
        "h": (0.05, 0.4),
        "p_worst": (0.2, 0.8),
    }
    assert NeatGPObjective.MANUAL == {"p_crossover": 0.7, "beta": 0.5, "h": 0.15, "p_worst": 0.5}


def test_a_run_is_raced_on_training_error_and_records_test_error_and_size():
    objective = NeatGPObjective(["Koza-2", "Nguyen-12"], n_generations=10)
    study = study_for(objective)
    optuna_race.optimize(study, objective, n_races=1)

    runs = [run for run in optuna_race.runs(study) if run.trial == study.best_trial.number]
    assert len(runs) == 10
    for run in runs:
        X, y, X_test, y_test = benchmarks.load(objective.names[run.instance], run.seed)
        result = evolve(X, y, n_generations=10, seed=run.seed, **study.best_params)
        test_rmse = np.sqrt(np.mean((result.predict(X_test) - y_test) ** 2))
        assert run.cost == result.train_rmse
        assert run.metrics == pytest.approx({"test_rmse": test_rmse, "mean_size": result.mean_size})
    assert study.best_value == pytest.approx(stats.gmean([run.cost for run in runs]))


def test_the_value_sees_a_small_problem_beside_a_huge_one_and_survives_an_exact_fit():
    value = NeatGPObjective(["Koza-1", "Korns-15"])._problem.aggregate.function
    assert value(np.array([0.01, 1e24])) == pytest.approx(value(np.array([0.02, 0.5e24])))
    assert value(np.array([0.01, 1e24])) < 0.75 * value(np.array([0.02, 1e24]))
    assert 0 < value(np.array([0.0, 1e24])) == value(np.array([1e-16, 1e24]))
    X, y = table(20)
    tiny = NeatGPObjective([(X, 1e-20 * y)])._problem.aggregate.function
    assert tiny(np.array([1e-22])) < tiny(np.array([2e-22]))


def test_own_data_is_tested_on_rows_that_the_run_never_saw():
    X, y = table(40)
    y[0] = 1e6
    run = NeatGPObjective([(X, y)], n_generations=1).run
    results = [run(NeatGPObjective.MANUAL, (X, y), seed) for seed in range(20)]
    # A formula that was bent to the outlier may be far off on the test rows too, by another amount.
    among_ten = pytest.approx(1e6 / 10**0.5, rel=1e-4)
    has_outlier = {(r.cost > 1e4, r.metrics["test_rmse"] == among_ten) for r in results}
    assert has_outlier == {(True, False), (False, True)}
    given = run(NeatGPObjective.MANUAL, (X[1:], y[1:], X[:1], y[:1]), 0)
    assert given.cost < 10 and given.metrics["test_rmse"] == pytest.approx(1e6, rel=1e-3)


def test_racing_on_error_and_size_keeps_both_ends_of_the_trade_off():
    objective = NeatGPObjective(["Koza-1", "Nguyen-4"], with_size=True, n_generations=40)
    study = study_for(objective, n_candidates=20)
    optuna_race.optimize(study, objective, n_races=1)
    front = sorted(trial.values for trial in study.best_trials)
    (least_error, its_size), (its_error, least_size) = front[0], front[-1]
    assert least_error < its_error / 1.5 and least_size < its_size / 1.2
    assert all(run.cost[1] == run.metrics["mean_size"] for run in optuna_race.runs(study))


def test_it_also_races_under_optunas_own_loop():
    objective = NeatGPObjective(["Koza-1", table(30)], n_generations=5)
    study = study_for(objective)
    study.optimize(objective, n_trials=12)
    assert {run.instance for run in optuna_race.runs(study)} == {0, 1}
    assert 0 < study.best_value < 2


def test_resuming_with_other_fixed_options_is_refused():
    objective = NeatGPObjective(["Koza-1"], n_generations=2)
    study = study_for(objective)
    optuna_race.optimize(study, objective, n_races=1)
    with pytest.raises(ValueError, match="n_generations"):
        optuna_race.optimize(study, NeatGPObjective(["Koza-1"], n_generations=3), n_races=2)


@pytest.mark.parametrize(
    ("problems", "options", "message"),
    [
        ("Koza-1", {}, "'easy', 'hard' or a list"),
        ([], {}, "empty"),
        (["Koza-1", "Koza-9"], {}, r"problems\[1\]: There is no benchmark"),
        (table(20), {}, "also goes in a list"),
        ([([[np.nan]] * 9, [1] * 9)], {}, r"problems\[0\]: X holds NaN"),
        ([table(3)], {}, "too few"),
        ([(*table(9), np.ones((2, 3)), [1, 2])], {}, "3 columns"),
        ("easy", {"functions": ["power"]}, "functions must be"),
        ("easy", {"population_size": 2}, "add trees"),
        ("easy", {"h": 0.1}, "'h' cannot be fixed"),
    ],
)
def test_mistakes_are_explained_before_any_race(problems, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        NeatGPObjective(problems, **options)
