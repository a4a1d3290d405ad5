import moocore
import numpy as np
import optuna
import pytest
from scipy.optimize import linprog, minimize

from hblemo_sampler import problems

# Ideal, nadir and the hypervolume between them, from a brute-force search of each problem.
FRONTS = {
    "TP1": ((-2, -1), (-1, 0), 0.3115),
    "TP2": ((0.5, 0), (1, 0.5), 0.8332),
    "TP4": ((474.682, 1600.458), (581.396, 1850.061), 0.5),
    "DS1": ((0, 0), (1.1, 1.1), 0.7853),
    "DS2": ((-0.2388, -0.8378), (0.8090, 0.0138), 0.6043),
    "DS3": ((-0.1882, -0.2427), (1.3, 1), 0.5568),
    "DS4": ((0, 0), (1, 2), 0.4999),
    "DS5": ((0, 0), (1, 1.8), 0.5),
}
HALVES = [j / 2 for j in range(1, 11)]
ANGLE = np.pi / 32
# One solution of each problem, by the paper's formulas: y and x.
SOLUTIONS = {
    "TP1": ([np.hypot(0.7, 0.3)], [-0.7, -0.3]),
    "TP2": ([0.8], [0.8] + [0] * 13),
    "TP4": ([6437 / 44, 955 / 33], [0, 2989 / 44, 0]),
    "DS1": ([2.2, *HALVES[:9]], [2 * 2.2 * 0.2, *HALVES[:9]]),
    "DS2": ([0.4] + [0] * 9, [0.06] + [0] * 9),
    "DS3": (
        [0.0, 1.0, *HALVES[2:]],
        [-0.2 * np.cos(ANGLE), 1 - 0.2 * np.sin(ANGLE), *HALVES[2:]],
    ),
    "DS4": ([1.6], [0.75] + [0] * 8),
    "DS5": ([1.4], [0.65] + [0] * 8),
}


def named(objective, y, x):
    return dict(zip([*objective.problem.upper, *objective.problem.lower], [*y, *x], strict=True))


@pytest.mark.parametrize("name", FRONTS)
def test_fronts_have_the_known_ends_and_hypervolume(name):
    ideal, nadir, volume = FRONTS[name]
    front = problems.load(name).front(2000)
    assert front.shape == (2000, 2)
    assert front.min(axis=0) == pytest.approx(ideal, abs=1e-3)
    assert front.max(axis=0) == pytest.approx(nadir, abs=1e-3)
    scaled = (front - ideal) / np.subtract(nadir, ideal)
    assert moocore.hypervolume(scaled, ref=[1, 1]) == pytest.approx(volume, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "deceptive"), [(n, False) for n in SOLUTIONS] + [(f"DS{i}", True) for i in (1, 2, 3)]
)
def test_a_known_solution_is_feasible_and_on_the_front(name, deceptive):
    objective = problems.load(name, deceptive=deceptive)
    params = named(objective, *SOLUTIONS[name])
    trial = optuna.trial.FixedTrial(params)
    values = objective(trial)
    assert all(violation <= 1e-9 for violation in trial.constraints.values())
    assert np.linalg.norm(objective.front(3000) - values, axis=1).min() < 1e-3
    assert objective.reply_error(params) < 1e-12


@pytest.mark.parametrize("name", ["DS1", "DS2", "DS3"])
def test_a_wrong_reply_pays_only_in_the_deceptive_version(name):
    y, x = SOLUTIONS[name]
    honest, deceptive = problems.load(name), problems.load(name, deceptive=True)
    right = np.array(honest(optuna.trial.FixedTrial(named(honest, y, x))))
    wrong = named(honest, y, [*x[:-1], x[-1] + 0.5])
    assert honest(optuna.trial.FixedTrial(wrong)) == pytest.approx(right + 0.25)
    assert deceptive(optuna.trial.FixedTrial(wrong)) == pytest.approx(right - 0.25)
    assert honest.reply_error(wrong) == pytest.approx(0.25 / 10)


@pytest.mark.parametrize("name", ["TP1", "TP2", "TP3", "DS1", "DS2", "DS3", "DS4"])
def test_scipys_optimum_of_a_weighted_sum_has_no_reply_error(name):
    objective = problems.load(name)
    problem = objective.problem
    y = {key: (2 * d.low + d.high) / 3 for key, d in problem.upper.items()}
    bounds = [(d.low, d.high) for d in problem.lower.values()]
    constraints = []
    if problem.follower_constraints:
        slack = lambda x: -problem.follower_constraints(y, x[None])[0]  # noqa: E731
        constraints = {"type": "ineq", "fun": slack}
    start = np.full(len(bounds), 0.3) + (list(y.values()) if len(y) > 1 else 0)
    result = minimize(
        lambda x: problem.follower(y, x[None])[0] @ [0.6, 0.4],
        start,
        method="SLSQP",
        bounds=bounds,
        constraints=constraints,
        tol=1e-10,
    )
    assert objective.reply_error(named(objective, y.values(), result.x)) < 1e-5
    assert objective.reply_error(named(objective, y.values(), start)) > 1e-2


@pytest.mark.parametrize("y", [(120, 5), (20, 40)])
def test_tp4s_reply_is_the_optimum_of_its_linear_programme(y):
    limits = [61 - 3 * y[0] + 9 * y[1], 924 - 5 * y[0] - 9 * y[1], 420 - 3 * y[0] + 3 * y[1]]
    rows = [[-9, -4, 0], [10, -1, -2], [0, 1, 5]]
    x = linprog([-15, -11, -12], rows, limits, bounds=(0, 150)).x
    objective = problems.load("TP4")
    assert objective.reply_error(named(objective, y, x)) < 1e-12
    at_x = objective.problem.follower_constraints({"y1": y[0], "y2": y[1]}, x[None])
    assert at_x[0] == pytest.approx(rows @ x - limits, abs=1e-9)


def test_tp3s_numerical_front_covers_the_points_of_a_coarse_sweep():
    front = problems.load("TP3").front(500)
    for point in [(7.19, 0.93), (12.70, -2.66), (21.39, -6.06)]:
        assert (front <= np.add(point, 0.02)).all(axis=1).any()
    assert front.min(axis=0) == pytest.approx([7.19, -6.06], abs=0.1)


def test_unknown_problems_and_versions_are_refused():
    with pytest.raises(ValueError, match="choose from TP1, TP2"):
        problems.load("DS6")
    with pytest.raises(ValueError, match="no deceptive version"):
        problems.load("TP1", deceptive=True)
