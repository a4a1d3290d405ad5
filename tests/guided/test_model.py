import json
from itertools import islice

import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.gaussian_process.kernels import Matern

import optuna_race
from optuna_race._core.runs.table import Axis
from optuna_race._core.streaming.stream import stand_in
from optuna_race._core.variant import Evidence, Round
from optuna_race._variants.guided.evidence import (
    WINDOW,
    Regression,
    run_scores,
    sample_of,
    slot_scores,
    window,
)
from optuna_race._variants.guided.layout import Layout
from optuna_race._variants.guided.model import Model
from optuna_race._variants.guided.process import Process, _matern, prior
from optuna_race._variants.guided.variant import Guided
from tests.racing.targets import mixed, new_study

REAL = Axis(0, True)
AXES = {"x": REAL, "y": REAL, "idle": REAL, "kind": Axis(3, False)}


def bowl(point):
    return 4 * (point["x"] - 0.3) ** 2 + 2 * (point["y"] - 0.7) ** 2 + 0.5 * (point["kind"] > 1 / 3)


def raced(n_races, cost=bowl, noise=0.1, scale=lambda slot: 1):
    """Races of 12 uniform candidates on two slots, each with one member of the race before."""
    rng, evidence = np.random.default_rng(0), Evidence()
    for candidate in range(12 * n_races):
        point = {name: rng.random() for name in AXES} | {
            "kind": AXES["kind"].centre(rng.integers(3))
        }
        evidence.add_candidate(candidate, point, AXES)
    for slot in range(2 * n_races):
        first = 12 * (slot // 2)
        for candidate in range(max(0, first - 1), first + 12):
            value = cost(evidence.points[candidate]) + noise * rng.standard_normal()
            evidence.add(stand_in(candidate, slot, [scale(slot) * value]))
    return evidence


def gather(evidence, candidates):
    sample = sample_of(evidence, candidates)
    return [Regression(sample).observations(run_scores(sample, 0, by_size=True))]


def proposed(evidence, count, **options):
    round_, rng = Round(1, [], count, 0.5, len(AXES), **options), np.random.default_rng(1)
    model = json.loads(json.dumps(Guided().fit(evidence, round_, None, rng)))
    draws = islice(Guided().draws(evidence, round_, model, rng), count)
    return model, [{name: d.choose(name, axis) for name, axis in AXES.items()} for d in draws]


def test_the_kernel_is_scikit_learns_matern():
    a, b = np.random.default_rng(0).random((2, 20, 5))
    assert _matern(a, b)[0] == pytest.approx(Matern(nu=2.5)(a, b), abs=1e-5)


def test_the_gradient_of_the_likelihood_matches_finite_differences():
    evidence = raced(3)
    layout = Layout(AXES, list(evidence.points.values()))
    (observed,) = gather(evidence, list(evidence.points))
    at = prior(len(AXES)) + np.random.default_rng(0).normal(0, 0.5, len(AXES) + 4)
    numeric = optimize.approx_fprime(at, lambda h: Process(layout, observed, h).surprise()[0], 2e-3)
    assert Process(layout, observed, at).surprise()[1] == pytest.approx(numeric, abs=0.05)


def test_effects_are_generalised_least_squares_with_an_offset_for_each_slot():
    evidence = raced(3)
    runs = [(c, slot, cost) for c in evidence.points for slot, (cost,) in evidence.costs[c].items()]
    who, slots, costs = map(np.array, zip(*runs, strict=True))
    design = np.eye(len(evidence.points))[who]
    precision = np.linalg.inv(np.eye(len(runs)) + 5 * (slots[:, None] == slots))
    covariance = np.linalg.inv(design.T @ precision @ design)
    (observed,) = gather(evidence, list(evidence.points))
    assert observed.noise == pytest.approx(covariance)
    scores = sum(slot_scores(slots, costs))
    assert observed.effects == pytest.approx(covariance @ design.T @ precision @ scores)


def test_scores_follow_ranks_share_ties_and_put_failures_last():
    ranked, extra = slot_scores(np.zeros(6, int), np.array([3, 1, np.inf, 2, 2, 2.5]))
    blom = stats.norm.ppf((np.arange(1, 7) - 3 / 8) / (6 + 1 / 4))
    tied = blom[1:3].mean()
    assert ranked == pytest.approx([blom[4], blom[0], blom[5], tied, tied, blom[3]])
    assert list(extra > 0) == [False, False, True, False, False, False]


def test_a_failure_scores_no_better_than_a_disaster():
    costs = np.array([*range(10), 1000, np.inf])
    assert (np.diff(sum(slot_scores(np.zeros(12, int), costs))) > 0).all()


def test_a_timeout_scores_worse_than_a_capped_run_of_the_same_cost():
    evidence = Evidence()
    for candidate, cost in enumerate([*range(1, 9), 500, 500]):
        evidence.add_candidate(candidate, {"x": 0.5}, AXES)
        evidence.add(stand_in(candidate, 0, [cost]))
    evidence.add(evidence.runs[8][0]._replace(status="capped"))
    effects = gather(evidence, list(range(10)))[0].effects
    assert effects[7] < effects[8] < effects[9] - 1


def test_the_scale_of_an_instance_changes_nothing():
    assert proposed(raced(4, scale=lambda slot: 16.0**slot), 5) == proposed(raced(4), 5)


def test_the_model_learns_which_parameters_matter_and_where_the_optimum_is():
    evidence = raced(12)
    model, (best,) = proposed(evidence, 1, closing=True)
    relevance = model["objectives"][0]["relevance"]
    assert relevance["idle"] < min(relevance["x"], relevance["y"]) - 1
    assert bowl(best) < np.quantile([bowl(point) for point in evidence.points.values()], 0.03)


def test_the_model_sees_through_a_lucky_pair_of_runs():
    evidence = raced(12)
    truth = sorted(evidence.points, key=lambda c: bowl(evidence.points[c]))
    for slot in (100, 101):
        evidence.add(stand_in(truth[0], slot, [1.0]))
        evidence.add(stand_in(truth[70], slot, [0.9]))
    fitted = Model(evidence, None).fitted
    assert fitted[truth[0]] < fitted[truth[70]]


@pytest.mark.parametrize("cost", [0.0, np.inf])
def test_draws_never_end_and_stay_in_range_when_all_costs_are_alike(cost):
    evidence, rng = raced(2, lambda point: cost, noise=0), np.random.default_rng(0)
    round_ = Round(1, [], 3, 0.5, len(AXES))
    draws = Guided().draws(evidence, round_, Guided().fit(evidence, round_, None, rng), rng)
    values = {draw.choose("x", REAL) for draw in islice(draws, 200)}
    assert len(values) > 150
    assert all(0 <= value <= 1 for value in values)


def test_the_window_is_bounded_and_keeps_the_start_the_end_and_the_elites():
    seen = window(raced(300), [1001])
    assert len(seen) <= WINDOW + 1
    assert {0, 1001, 3599} <= set(seen)


def test_conditions_are_learnt_from_the_points():
    axes = {"a": Axis(3, False), "b": Axis(2, False), "n": Axis(5, True)}
    axes |= dict.fromkeys(["nested", "deep", "both"], REAL)

    def suggest(row):
        point = {name: axes[name].centre(axes[name].level(row[name])) for name in ("a", "n")}
        if point["a"] > 1 / 3:
            point["b"] = axes["b"].centre(axes["b"].level(row["b"]))
            if point["b"] < 0.5:
                point["nested"] = row["nested"]
        if point["n"] > 0.4:
            point["deep"] = row["deep"]
            if point["a"] < 2 / 3:
                point["both"] = row["both"]
        return point

    names, rows = sorted(axes), np.random.default_rng(0).random((300, len(axes)))
    points = [suggest(dict(zip(names, row, strict=True))) for row in rows]
    expected = [[point.get(name, np.nan) for name in names] for point in points[100:]]
    np.testing.assert_allclose(Layout(axes, points[:100]).as_run(rows[100:]), expected)


def test_rounding_errors_in_the_model_do_not_change_a_study(monkeypatch):
    """They differ between processors, and with the number of threads."""

    def tried():
        study = new_study("guided")
        optuna_race.optimize(study, mixed(), max_runs=200)
        return [trial.params for trial in study.trials]

    expected, exact, rng = tried(), Process.mean, np.random.default_rng(0)
    monkeypatch.setattr(
        Process, "mean", lambda *args: (mean := exact(*args)) + rng.normal(0, 1e-14, len(mean))
    )
    assert tried() == expected
