import json
from itertools import islice

import numpy as np
import pytest
from scipy import optimize
from sklearn.gaussian_process.kernels import Matern

import optuna_race
from optuna_race._core.runs.aggregates import aggregate_of
from optuna_race._core.runs.evidence import Evidence, Terms
from optuna_race._core.runs.table import Axis
from optuna_race._core.streaming.stream import stand_in
from optuna_race._core.variant import Round
from optuna_race._model.features import Layout
from optuna_race._model.model import Model
from optuna_race._model.process import Functions, Kernel, Posterior, _matern
from optuna_race._model.regression import Regression
from optuna_race._model.sample import sample_of, window
from optuna_race._model.usual import PRIOR
from optuna_race._variants.guided.variant import Guided
from tests.racing.targets import mixed, new_study

REAL = Axis(0, True)
AXES = {"x": REAL, "y": REAL, "idle": REAL, "kind": Axis(3, False)}
VARIANCES = 0.5, 2.0, 9.0


def bowl(point):
    return 4 * (point["x"] - 0.3) ** 2 + 2 * (point["y"] - 0.7) ** 2 + 0.5 * (point["kind"] > 1 / 3)


def raced(n_races, cost=bowl, noise=0.1, scale=lambda slot: 1, cutoff=None):
    """Races of 12 uniform candidates on two slots, each with one member of the race before."""
    terms = Terms([1.0], [aggregate_of("mean")], cutoff=cutoff, penalty=10 if cutoff else 1)
    rng, evidence = np.random.default_rng(0), Evidence(terms)
    for candidate in range(12 * n_races):
        point = {name: rng.random() for name in AXES}
        evidence.add_candidate(
            candidate, point | {"kind": AXES["kind"].centre(rng.integers(3))}, AXES
        )
    for slot in range(2 * n_races):
        first = 12 * (slot // 2)
        for candidate in range(max(0, first - 1), first + 12):
            value = scale(slot) * (cost(evidence.points[candidate]) + noise * rng.standard_normal())
            run = stand_in(candidate, slot, [value])._replace(instance=slot % 5)
            if cutoff and value > cutoff:
                run = run._replace(status="timeout", cost=10 * cutoff, bound=cutoff)
            evidence.add(run)
    return evidence


def regression():
    """With uneven weights and two effects, and the same problem written out in full."""
    evidence, rng = raced(4), np.random.default_rng(0)
    sample, n = sample_of(evidence, list(evidence.points)), len(evidence.points)
    weights, loading = rng.uniform(0.5, 1, len(sample.who)), rng.normal(size=len(sample.who))
    found = Regression(sample, n, weights, np.column_stack([1 + 0 * loading, loading]), VARIANCES)
    design = np.hstack([np.eye(n)[sample.who], np.eye(n)[sample.who] * loading[:, None]])
    groups = sample.slot, sample.instance_of[sample.slot], 0 * sample.slot
    shared = sum(v * (g[:, None] == g) for v, g in zip(VARIANCES, groups, strict=True))
    layout = Layout(AXES, list(evidence.points.values()), evidence.points[0])
    return found, sample.costs[:, 0], design, np.diag(1 / weights) + shared, layout


def proposed(evidence, count, progress=0.5):
    round_, rng = Round(1, [], count, progress, len(AXES)), np.random.default_rng(1)
    model = json.loads(json.dumps(Guided().fit(evidence, round_, None, rng)))
    draws = islice(Guided().draws(evidence, round_, model, rng), count)
    return model, [{name: d.choose(name, axis) for name, axis in AXES.items()} for d in draws]


def test_the_kernel_is_scikit_learns_matern():
    a, b = np.random.default_rng(0).random((2, 20, 5))
    assert _matern(a, b)[0] == pytest.approx(Matern(nu=2.5)(a, b), abs=1e-5)


def test_the_gradient_of_the_likelihood_matches_finite_differences():
    found, scores, _, _, layout = regression()
    observed, centre = found.observations(scores), PRIOR.of(layout)[0]
    at = centre + np.random.default_rng(0).normal(0, 0.5, len(centre))
    numeric = optimize.approx_fprime(
        at, lambda settings: Posterior(Kernel(layout, PRIOR, settings), observed).surprise(), 2e-3
    )
    assert Posterior(Kernel(layout, PRIOR, at), observed).gradient() == pytest.approx(
        numeric, abs=0.08
    )


def test_the_posterior_and_its_draws_are_those_of_a_process_over_all_runs():
    found, scores, design, covariance, layout = regression()
    kernel = Kernel(layout, PRIOR, PRIOR.of(layout)[0])
    prior = np.kron(np.diag([1, kernel.hardness]), kernel.matrix)
    gain = prior @ design.T @ np.linalg.inv(design @ prior @ design.T + kernel.noise * covariance)
    posterior = Posterior(kernel, found.observations(scores))
    assert posterior.fitted.ravel() == pytest.approx(gain @ scores, abs=0.01)

    draws = (
        posterior.functions(2000, np.random.default_rng(0)).known.swapaxes(0, 1).reshape(-1, 2000)
    )
    assert draws.mean(axis=1) == pytest.approx(gain @ scores, abs=0.15)
    deviations = np.sqrt(np.diag(prior - gain @ design @ prior))
    assert draws.std(axis=1) == pytest.approx(deviations, rel=0.2)


@pytest.mark.parametrize("scale", [lambda slot: 1e-6, lambda slot: 16.0 ** (slot % 5)])
def test_the_model_learns_what_matters_and_where_the_optimum_is_at_any_scale(scale):
    evidence = raced(12, lambda point: 1 + bowl(point), scale=scale)
    model, (best,) = proposed(evidence, 1, progress=1)
    own = model["kernels"]["usual 0"]
    assert own["relevance idle"] < min(own["relevance x"], own["relevance y"]) - 1
    assert bowl(best) < np.quantile([bowl(point) for point in evidence.points.values()], 0.03)


def test_the_model_sees_through_a_lucky_pair_of_runs():
    evidence = raced(12)
    truth = sorted(evidence.points, key=lambda c: bowl(evidence.points[c]))
    for slot in (100, 101):
        evidence.add(stand_in(truth[0], slot, [1.0]))
        evidence.add(stand_in(truth[70], slot, [0.9]))
    assert Model(evidence).ranked([truth[70], truth[0]]) == [truth[0], truth[70]]


def test_timeouts_are_priced_for_candidates_that_never_met_the_hard_instance():
    sizes = [1, 1, 1, 1, 6]
    evidence = raced(20, lambda p: 1 + bowl(p), scale=lambda slot: sizes[slot % 5], cutoff=10)
    model = Model(evidence)
    costs = np.outer([1 + bowl(evidence.points[c]) for c in model.candidates], sizes)
    truth = np.where(costs > 10, 100, costs).mean(axis=1)
    unmet = [all(run.instance != 4 for run in evidence.runs[c].values()) for c in model.candidates]
    errors = np.log(np.median(model.values[:, :, 0], axis=1) / truth)[unmet]
    assert np.median(np.abs(errors)) < 0.15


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
    assert len(seen) <= 400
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
    np.testing.assert_allclose(Layout(axes, points[:100], {}).as_run(rows[100:]), expected)


def test_rounding_errors_in_the_model_do_not_change_a_study(monkeypatch):
    """They differ between processors, and with the number of threads."""

    def tried():
        study = new_study("guided")
        optuna_race.optimize(study, mixed(), max_runs=200)
        return [trial.params for trial in study.trials]

    expected, exact, rng = tried(), Functions.at, np.random.default_rng(0)
    monkeypatch.setattr(
        Functions, "at", lambda *args: (mean := exact(*args)) + rng.normal(0, 1e-14, mean.shape)
    )
    assert tried() == expected
