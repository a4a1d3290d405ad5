"""The SMD problems beside SciPy's answers, and the search on them and on stepped replies."""

import pickle

import numpy as np
import pytest
from optuna.distributions import FloatDistribution as Real
from optuna.trial import FixedTrial
from scipy.optimize import minimize

from benchmarks.hblemo_tolls import Network
from hblemo_sampler import BilevelProblem, archive, problems
from tests.hblemo import toy

NAMES = [f"SMD{k}" for k in range(1, 13)]


def evaluated(objective, y, x):
    params = dict(zip(objective.problem.upper | objective.problem.lower, [*y, *x], strict=True))
    trial = FixedTrial(params)
    return params, objective(trial), list(trial.constraints.values())


def solution(k, n_upper, n_lower):
    """By the paper, but for SMD12's `d`, of which only the first is moved from 0."""
    r = n_upper // 2
    y = np.full(n_upper, (n_upper - 1) ** -0.5 if k in (10, 12) else 0.0)
    c = (n_lower - r - 1) ** -0.5 if k in (10, 12) else float(k in (5, 8))
    d = np.full(r, {2: 1, 7: 1, 10: np.arctan(y[0]), 11: np.exp(-(r**-0.5))}.get(k, 0.0))
    if k == 12:
        d[0] = np.arctan(y[0] - np.sqrt(1 - (r - 1) * y[0] ** 2))
    return y, np.append(np.full(n_lower - r, c), d)


@pytest.mark.parametrize("size", [(2, 3), (3, 6), (10, 10)])
@pytest.mark.parametrize("k", range(1, 13))
def test_the_known_solution_is_a_feasible_reply_with_the_optimal_value(k, size):
    objective = problems.load(f"SMD{k}", n_upper=size[0], n_lower=size[1])
    objective = pickle.loads(pickle.dumps(objective))
    params, value, constraints = evaluated(objective, *solution(k, *size))
    assert objective.directions == ["minimize"]
    assert objective.front().tolist() == [[pytest.approx(value, abs=1e-12)]]
    assert max(constraints, default=0) < 1e-12
    assert objective.reply_error(params) < 1e-20


def test_no_reply_is_better_for_the_leader_of_smd12_than_its_optimum():
    objective = problems.load("SMD12", n_upper=5, n_lower=5)
    y, x = solution(12, 5, 5)
    values = []
    for angle in np.linspace(0, np.pi / 2, 61):
        x[3:] = np.arctan(y[3:] - [np.cos(angle), np.sin(angle)])
        values.append(evaluated(objective, y, x)[1])
    assert min(values) == pytest.approx(objective.front()[0, 0], abs=1e-9)
    assert values[30] > min(values) + 0.04  # The paper's.


@pytest.mark.parametrize("name", [name for name in NAMES if name != "SMD9"])
def test_scipy_finds_no_better_reply_than_the_one_that_errors_are_measured_from(name):
    objective, rng = problems.load(name), np.random.default_rng(0)
    problem, y = objective.problem, {"y1": 0.7, "y2": 0.4}
    bounds = np.array([(d.low, d.high) for d in problem.lower.values()])
    limits = problem.follower_constraints or (lambda y, x: -np.ones((1, 1)))
    starts = rng.uniform(*bounds.clip(-0.7, 1.5).T, (8, 3))
    reply = objective._nearest_reply(np.array([*y.values()]), starts[0])
    assert limits(y, reply[None]).max() < 1e-7
    found = [
        minimize(
            lambda x: problem.follower(y, x[None])[0, 0],
            start,
            method="SLSQP",
            bounds=bounds,
            constraints={"type": "ineq", "fun": lambda x: -limits(y, x[None])[0]},
        )
        for start in [*starts, reply * 1.001]
    ]
    best = min(each.fun for each in found if limits(y, each.x[None]).max() < 1e-6)
    assert problem.follower(y, reply[None])[0, 0] == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize("b", [-3.0, -1.5, 0.2, 0.6, 0.97])
def test_a_grid_finds_no_better_reply_on_the_rings_of_smd9(b):
    objective, y = problems.load("SMD9"), {"y1": 0.0, "y2": b}
    problem = objective.problem
    c, d = np.meshgrid(np.linspace(0, 0.8, 150), np.linspace(-0.99, np.e - 1, 1000))
    grid = np.column_stack([c.ravel(), 0 * c.ravel(), d.ravel()])
    best = problem.follower(y, grid)[problem.follower_constraints(y, grid) <= 0].min()
    reply = objective._nearest_reply(np.array([0, b]), np.ones(3))
    assert best - 0.01 < problem.follower(y, reply[None])[0, 0] <= best + 1e-9


@pytest.mark.parametrize(
    ("name", "sizes", "message"),
    [
        ("SMD1", {"n_upper": 1}, "at least 2"),
        ("SMD1", {"n_upper": 2.5}, "an integer"),
        ("SMD6", {"n_upper": 4}, "`n_lower` of at least 4"),
        ("TP1", {"n_lower": 3}, "fixed size"),
    ],
)
def test_a_size_that_cannot_be_is_refused(name, sizes, message):
    with pytest.raises(ValueError, match=message):
        problems.load(name, **sizes)


@pytest.mark.parametrize("name", ["SMD2", "SMD6"])
def test_the_search_stops_soon_after_it_has_the_optimum(name):
    objective = problems.load(name)
    study = toy.solve(objective, 1000, objective.problem, directions=objective.directions)
    assert study.best_value == pytest.approx(objective.front()[0, 0], abs=1e-6)
    assert objective.reply_error(study.best_params) < 1e-9
    assert len(study.trials) < 700


def test_the_leader_chooses_along_a_slanting_line_of_optimal_replies():
    problem = BilevelProblem(
        {"u": Real(-2, 3)},
        dict.fromkeys("ab", Real(-4, 5)),
        lambda y, x: (x[:, 0] + 2 * x[:, 1] - y["u"]) ** 2,
    )
    study = toy.minimise(problem, lambda u, a, b: (u - 1.31) ** 2 + a**2 + (b - 0.13) ** 2, 300)
    assert study.best_value == pytest.approx((1.31 - 0.26) ** 2 / 6, abs=1e-5)


def test_tolls_reach_the_revenue_that_a_milp_proves():
    network = Network(50, n_tolls=3)
    study = toy.solve(network, 400, network.problem, directions=["maximize"])
    assert 0.99 < archive(study)[0].value / network.optimum() < 1 + 1e-5
