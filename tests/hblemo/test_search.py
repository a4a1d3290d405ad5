"""What the search finds, on problems of every shape."""

from itertools import groupby

import numpy as np
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from benchmarks import hblemo_driver
from hblemo_sampler import BilevelProblem, archive, follower_evaluations, problems
from hblemo_sampler._algorithm.engine import Options
from hblemo_sampler._algorithm.published.engine import initial_sizes
from tests.hblemo import toy
from tests.hblemo.toy import UNIT, solve

both_variants = pytest.mark.parametrize("variant", ["frugal", "published"])


def is_certified(trial):
    return trial.constraints["hblemo:uncertified"] == 0


@pytest.mark.parametrize(("name", "n_trials", "limit"), [("TP1", 600, 0.1), ("TP2", 400, 0.01)])
def test_the_archive_covers_the_true_front_with_true_replies(name, n_trials, limit):
    objective = problems.load(name)
    found = archive(solve(objective, n_trials, objective.problem, directions=objective.directions))
    assert toy.distance(objective.front(200), found) < limit
    assert max(objective.reply_error(trial.params) for trial in found) < 1e-6


def test_a_linear_problem_that_both_levels_maximise_reaches_its_front():
    objective = problems.load("TP4")
    found = archive(solve(objective, 300, objective.problem, directions=objective.directions))
    values = np.array([trial.values for trial in found])
    # The front is 270 long.
    assert np.linalg.norm(objective.front(500)[:, None] - values, axis=2).min() < 3
    assert max(objective.reply_error(trial.params) for trial in found) < 1e-6


def test_a_leader_that_gains_from_wrong_replies_gets_none():
    objective = problems.load("DS1", deceptive=True)
    study = solve(objective, 200, objective.problem)
    assert max(objective.reply_error(trial.params) for trial in study.trials) < 1e-6


def test_the_published_variant_certifies_some_of_the_subpopulations_it_shows_the_leader():
    study = solve(toy.leader, 1200, variant="published")
    wrong = [trial for trial in study.trials if toy.reply_error(trial) > 1e-4]
    assert len(wrong) > 200
    assert not any(map(is_certified, wrong))
    assert len(archive(study)) > 10
    # The first 55 trials are 5 subpopulations of 11; near the archive they shrink to 4.
    assert len({trial.params["y"] for trial in study.trials[:50]}) == 5
    sizes = [trial.system_attrs["hblemo:reply"]["subpopulation_size"] for trial in study.trials]
    assert (sizes[0], np.median(sizes[600:])) == (11, 4)


@pytest.mark.parametrize(
    ("n_upper", "n_lower", "sizes"),
    [(1, 2, (5, 11)), (1, 14, (5, 65)), (2, 3, (8, 12)), (10, 10, (20, 20)), (1, 9, (5, 42))],
)
def test_initial_sizes_are_the_papers(n_upper, n_lower, sizes):
    assert initial_sizes(n_upper, n_lower, 20 * (n_upper + n_lower)) == sizes


def test_the_published_variant_covers_the_front():
    study = solve(toy.leader, 600, variant="published", **toy.WIDE_START["published"])
    assert toy.distance(toy.FRONT, archive(study)) < 0.05


def test_a_local_optimum_of_the_follower_is_not_taken_for_its_reply():
    def two_wells(y, x):
        depth = np.minimum(20 * (x[:, 1] - 0.8) ** 2, 0.3 + 20 * (x[:, 1] - 0.2) ** 2)
        return np.column_stack([x[:, 0] ** 2 + depth, (x[:, 0] - y["y"]) ** 2 + depth])

    def prefers_the_shallow_well(trial):
        y, a, b = (trial.suggest_float(name, 0, 1) for name in "yab")
        return y + b, 1 - a + b

    study = solve(prefers_the_shallow_well, 250, toy.problem(follower=two_wells))
    assert all(trial.params["b"] == pytest.approx(0.8, abs=1e-4) for trial in archive(study))


def test_the_leader_sets_a_variable_that_the_follower_ignores():
    def leader(trial):
        y, a, b = (trial.suggest_float(name, 0, 1) for name in "yab")
        return (y - 0.3) ** 2 + (a - 0.5) ** 2 + (b - 0.9) ** 2

    bilevel = toy.problem(follower=lambda y, x: (x[:, 0] - y["y"]) ** 2)
    study = solve(leader, 400, bilevel, directions=["minimize"])
    assert study.best_params == pytest.approx({"y": 0.4, "a": 0.4, "b": 0.9}, abs=0.01)
    assert archive(study)[0].number == study.best_trial.number


def test_maximising_the_negated_objectives_gives_the_same_points():
    def negated(trial):
        first, second = toy.leader(trial)
        return first, -second

    mixed = solve(negated, 80, directions=["minimize", "maximize"])
    plain = solve(toy.leader, 80)
    assert [t.params for t in archive(mixed)] == [t.params for t in archive(plain)]


@both_variants
def test_upper_variables_may_be_of_every_distribution(variant):
    upper = {
        "kind": CategoricalDistribution(["a", None, 3, "best"]),
        "count": IntDistribution(1, 9, step=2),
        "width": IntDistribution(1, 100, log=True),
        "rate": FloatDistribution(1e-4, 1, log=True),
        "level": FloatDistribution(0, 1, step=0.1),
        "fixed": FloatDistribution(2, 2),
    }
    seen = []

    def solver(y):
        seen.append(y)
        return [y["level"]]

    study = toy.new_study(
        BilevelProblem(upper, {"x": UNIT}, solver=solver),
        directions=["minimize"],
        variant=variant,
        population_size=40,
    )
    for _ in range(500):
        trial = study.ask(upper | {"x": UNIT})
        p = trial.params
        assert {name: p[name] for name in upper} in seen
        cost = (p["kind"] != "best") + abs(p["count"] - 7) + abs(np.log10(p["rate"] / 0.01))
        study.tell(trial, cost + abs(np.log10(p["width"] / 10)) + abs(p["x"] - 0.3))
    assert study.best_value < 0.3
    assert {type(y["count"]) for y in seen} == {type(y["width"]) for y in seen} == {int}


@both_variants
def test_with_no_upper_variables_the_leader_chooses_among_the_replies(variant):
    def leader(trial):
        a, b = trial.suggest_float("a", 0, 1), trial.suggest_float("b", 0, 1)
        return b - a

    bilevel = toy.problem(upper={}, follower=lambda y, x: toy.follower({"y": 0.6}, x))
    study = solve(leader, 200, bilevel, directions=["minimize"], variant=variant)
    assert study.best_params == pytest.approx({"a": 0.6, "b": 0.36}, abs=0.01)


@both_variants
def test_with_no_lower_variables_every_trial_is_certified(variant):
    def leader(trial):
        u, v = trial.suggest_float("u", 0, 1), trial.suggest_float("v", 0, 1)
        return u, 1 - u + (v - 0.7) ** 2

    study = solve(leader, 150, BilevelProblem({"u": UNIT, "v": UNIT}, {}), variant=variant)
    assert all(map(is_certified, study.trials))
    assert toy.distance(np.linspace([0, 1], [1, 0], 50), archive(study)) < 0.03
    assert follower_evaluations(study) == 0


@both_variants
def test_a_solver_takes_the_place_of_the_search(variant):
    calls = []

    def solver(y):
        calls.append(y)
        if y["y"] > 0.9:
            return []
        return [[share * y["y"], y["y"] ** 2] for share in np.linspace(0, 1, 5)]

    bilevel = toy.problem(follower=None, solver=solver)
    study = solve(toy.leader, 400, bilevel, variant=variant, **toy.WIDE_START[variant])
    found = archive(study)
    assert all(toy.reply_error(trial) < 1e-12 and trial.params["y"] <= 0.9 for trial in found)
    assert toy.distance(toy.FRONT[:90], found) < 0.03
    assert follower_evaluations(study) == len(calls)


@both_variants
def test_without_local_search_replies_are_non_dominated_in_their_own_run(variant):
    study = solve(toy.leader, 50, local_search=False, variant=variant)
    found = [trial for trial in study.trials if is_certified(trial)]
    assert len(found) > 20
    assert 1e-5 < np.median([toy.reply_error(trial) for trial in found]) < 0.05
    by_y = groupby((trial.params for trial in found), key=lambda params: params["y"])
    run = next(replies for _, group in by_y if len(replies := [*group][:3]) == 3)
    f = toy.follower(run[0], np.array([[p["a"], p["b"]] for p in run]))
    assert not (f[:, None] < f).all(axis=2).any()


def test_many_objectives_at_both_levels_and_many_lower_variables():
    lower = {f"x{i}": UNIT for i in range(30)}

    def follower(y, x):
        rest = ((x[:, 6:] - y["y"]) ** 2).sum(axis=1, keepdims=True)
        return ((x[:, None, :6] - np.eye(6)) ** 2).sum(axis=2) + rest

    def leader(trial):
        y = trial.suggest_float("y", 0, 1)
        x = [trial.suggest_float(name, 0, 1) for name in lower]
        return x[0] + y, x[1] - y, x[2]

    bilevel = BilevelProblem({"y": UNIT}, lower, follower)
    for trial in archive(solve(leader, 30, bilevel, directions=["minimize"] * 3)):
        x = np.array([trial.params[name] for name in lower])
        assert x[:6].sum() == pytest.approx(1, abs=1e-3)
        assert x[6:] == pytest.approx(trial.params["y"], abs=1e-3)


@both_variants
def test_a_follower_with_no_feasible_reply_gives_an_empty_archive(variant):
    bilevel = toy.problem(follower_constraints=lambda y, x: 1 + x[:, 0])
    study = solve(toy.leader, 3, bilevel, variant=variant, max_follower_generations=5)
    assert len(study.trials) == 3
    assert archive(study) == study.best_trials == []


def test_a_small_grid_is_not_repeated_while_new_points_are_at_hand():
    upper = {"i": IntDistribution(0, 9), "j": IntDistribution(0, 9)}

    def leader(trial):
        i, j = trial.suggest_int("i", 0, 9), trial.suggest_int("j", 0, 9)
        return i + j, 9 - i + j

    study = solve(leader, 30, BilevelProblem(upper, {}))
    assert len({tuple(trial.params.values()) for trial in study.trials}) == 30


@both_variants
def test_the_upper_rule_ends_the_study_unless_it_is_switched_off(variant):
    def stepped(trial):
        level = round(trial.suggest_float("u", 0, 1) * 2)
        return level, -level

    options = {"bilevel": BilevelProblem({"u": UNIT}, {}), "variant": variant}
    study = solve(stepped, 400, **options)
    n_trials = len(study.trials)
    assert f"stops at trial {n_trials - 1}." in study.user_attrs["hblemo_stop"]
    assert "hypervolume has stood still" in study.user_attrs["hblemo_stop"]
    # Ten generations of 20, less the clones, which get no trial.
    assert 100 <= n_trials < 400
    study.optimize(stepped, n_trials=50)
    assert len(study.trials) == n_trials + 50
    assert len(solve(stepped, 400, stop_on_convergence=False, **options).trials) == 400

    asked = toy.new_study(**options)
    for _ in range(400):
        trial = asked.ask()
        asked.tell(trial, stepped(trial))
    assert len(asked.trials) == 400


@both_variants
def test_follower_evaluations_are_the_rows_that_the_follower_saw(variant):
    rows = []

    def counting(y, x):
        rows.append(len(x))
        return toy.follower(y, x)

    study = solve(toy.leader, 100, toy.problem(follower=counting), variant=variant)
    assert follower_evaluations(study) == sum(rows) > len(study.trials)


@both_variants
def test_the_benchmarks_driver_gives_the_points_of_the_sampler(variant):
    objective = problems.load("TP1")
    study = solve(objective, 150, objective.problem, variant=variant, seed=3)
    run = hblemo_driver.hblemo(objective, variant, Options(seed=3))
    for trial, evaluation in zip(study.trials, run, strict=False):
        assert (trial.params, trial.values) == (evaluation.params, evaluation.values)
        assert is_certified(trial) == evaluation.certified
    assert evaluation.n_follower_evaluations == follower_evaluations(study)
