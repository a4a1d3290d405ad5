import numpy as np
import pytest

from hblemo_sampler._algorithm.local_search import local_search

ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 5)))[0]


def bowl(x, centre):
    return ((((x - centre) @ ROTATION) * np.logspace(0, 2, 5)) ** 2).sum(axis=1)


def off_the_diagonal(x):
    return np.abs(x - np.clip(x.mean(), 0.3, 0.6)).max()


def concave(x):
    height = 1 + x[:, 1:].sum(axis=1)
    return [x[:, 0], height - x[:, 0] ** 2 / height]


# Name: variables, objectives, constraints, and the distance to the Pareto set.
CASES = {
    "ill-conditioned": (5, lambda x: [bowl(x, 0.3), bowl(x, 0.6)], None, off_the_diagonal),
    "unlike scales": (
        5,
        lambda x: [1e6 + ((x - 0.3) ** 2).sum(axis=1), 1e-6 * ((x - 0.6) ** 2).sum(axis=1)],
        None,
        off_the_diagonal,
    ),
    "curved valley": (
        2,
        lambda x: [100 * (4 * x[:, 1] - 2 - (4 * x[:, 0] - 2) ** 2) ** 2 + (3 - 4 * x[:, 0]) ** 2],
        None,
        lambda x: np.abs(x - 0.75).max(),
    ),
    "concave front on a bound": (5, concave, None, lambda x: x[1:].max()),
    "kinks": (5, lambda x: [np.abs(x - 0.3).sum(axis=1)], None, lambda x: np.abs(x - 0.3).max()),
    "linear programme": (
        2,
        lambda x: [-x[:, 0], -x[:, 1]],
        lambda x: [x @ [1, 2] - 1, x @ [2, 1] - 1],
        lambda x: abs(max(x @ [1, 2], x @ [2, 1]) - 1),
    ),
    "small ball": (
        3,
        lambda x: list(x.T),
        lambda x: [((x - 0.5) ** 2).sum(axis=1) - 0.02**2],
        lambda x: abs(np.linalg.norm(np.minimum(x - 0.5, 0)) - 0.02),
    ),
}


def evaluator(objectives, constraints=None):
    def evaluate(x):
        assert ((x >= 0) & (x <= 1)).all()
        g = np.column_stack(constraints(x)) if constraints else np.zeros((len(x), 0))
        return np.column_stack(objectives(x)), g

    return evaluate


@pytest.mark.parametrize("name", CASES)
def test_it_ends_certified_and_feasible_on_the_pareto_set(name):
    n_variables, objectives, constraints, distance = CASES[name]
    evaluate = evaluator(objectives, constraints)
    starts = np.random.default_rng(1).random((6, n_variables))
    for start in starts:
        point, certified = local_search(evaluate, start, np.ptp(evaluate(starts)[0], axis=0))
        assert certified
        assert (evaluate(point.x[None])[1] <= 0).all()
        assert distance(point.x) < 1e-4


def test_it_solves_the_scalarised_problem_of_its_start():
    evaluate = evaluator(lambda x: list(x.T), lambda x: [0.5 - x.sum(axis=1)])
    point, _ = local_search(evaluate, np.array([0.6, 0.8]), np.array([1.0, 2.0]))
    # Both objectives gain the same share of their scales: 0.3 of 1 and 0.6 of 2.
    assert point.x == pytest.approx([0.3, 0.2], abs=1e-5)


def test_an_optimal_start_costs_one_call_and_stays_where_it_is():
    calls = []

    def objectives(x):
        calls.append(len(x))
        return [((x - 0.3) ** 2).sum(axis=1), ((x - 0.6) ** 2).sum(axis=1)]

    point, certified = local_search(evaluator(objectives), np.full(4, 0.45), np.ones(2))
    assert (certified, point.x.tolist(), calls) == (True, [0.45] * 4, [9])


def test_a_variable_that_the_follower_ignores_is_left_alone():
    evaluate = evaluator(lambda x: [(x[:, 0] - 0.5) ** 2])
    point, _ = local_search(evaluate, np.array([0.9, 0.123]), np.ones(1))
    assert point.x == pytest.approx([0.5, 0.123], abs=1e-6)


def test_a_weakly_optimal_start_is_improved():
    evaluate = evaluator(lambda x: [x[:, 0], 1 - x[:, 0] + (x[:, 1] - 0.5) ** 2])
    point, certified = local_search(evaluate, np.array([0.0, 0.9]), np.ones(2))
    assert certified
    assert point.x[1] == pytest.approx(0.5, abs=1e-4)


def test_nothing_is_certified_where_nothing_is_feasible():
    evaluate = evaluator(lambda x: list(x.T), lambda x: [1 + x[:, 0]])
    assert not local_search(evaluate, np.array([0.5, 0.5]), np.ones(2))[1]
