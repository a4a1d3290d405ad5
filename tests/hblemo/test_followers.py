"""Followers of every kind, each beside an answer that is known by other means."""

from itertools import product

import numpy as np
import pytest
from optuna.distributions import CategoricalDistribution as Choice
from optuna.distributions import FloatDistribution as Real
from optuna.distributions import IntDistribution as Whole
from scipy.optimize import linprog

from hblemo_sampler import BilevelProblem, HBLEMOSampler, archive
from hblemo_sampler._algorithm.local_search import local_search
from hblemo_sampler._follower import CheckedFollower
from tests.hblemo.toy import UNIT, certified, minimise

# Arcs of a network from node 0 to node 3. The leader's toll is on the third.
ARCS = [(0, 1), (0, 2), (1, 3), (2, 3), (1, 2), (0, 3)]
INCIDENCE = np.array([[(a == n) - (b == n) for a, b in ARCS] for n in range(4)], dtype=float)
SUPPLY = np.array([1.0, 0, 0, -1])


def arc_costs(toll):
    return np.array([1, 3, 1 + toll, 3, 1.5, 7])


def imbalance(y, x):
    """Any one of these follows from the others."""
    return x @ INCIDENCE.T - SUPPLY


@pytest.mark.parametrize(
    "constraints",
    [
        {"follower_equalities": imbalance},
        {"follower_constraints": lambda y, x: np.hstack([imbalance(y, x), -3 * imbalance(y, x)])},
        {
            "follower_constraints": lambda y, x: (
                np.hstack([imbalance(y, x), -imbalance(y, x)]) - 1e-6
            )
        },
        {"follower_constraints": imbalance},  # They sum to 0, so none can be below it.
    ],
    ids=["equalities", "pairs", "pairs with room", "implied"],
)
def test_every_certified_flow_in_a_toll_network_is_the_cheapest(constraints):
    problem = BilevelProblem(
        {"toll": Real(0, 6)},
        {f"arc{i}": UNIT for i in range(6)},
        lambda y, x: x @ arc_costs(y["toll"]),
        **constraints,
    )
    study = minimise(problem, lambda toll, arc2, **_: -toll * arc2, 80)
    assert len(certified(study)) > 70
    for toll, *flow in (trial.params.values() for trial in certified(study)):
        cheapest = linprog(arc_costs(toll), A_eq=INCIDENCE, b_eq=SUPPLY).fun
        assert flow @ arc_costs(toll) == pytest.approx(cheapest, abs=1e-4)
        assert np.abs(imbalance(None, np.array(flow))).max() < 1e-5
    assert -3.5001 < study.best_value < -3.2


@pytest.mark.parametrize("toll", [3.502, 3.508])
@pytest.mark.parametrize("arc", range(6))
@pytest.mark.parametrize("miss", [1e-13, 9e-13, 7e-12])
def test_rounding_errors_in_equalities_do_not_certify_a_slightly_dearer_route(toll, arc, miss):
    problem = BilevelProblem(
        {"toll": Real(0, 6)},
        {f"arc{i}": UNIT for i in range(6)},
        lambda y, x: x @ arc_costs(y["toll"]),
        follower_equalities=imbalance,
    )
    dearer = np.abs([1, 0, 1, 0, 0, 0] - miss * np.eye(6)[arc])
    evaluate = CheckedFollower(problem).at(np.array([toll / 6]))
    end, is_certified = local_search(evaluate, dearer, np.array([7.0]))
    assert is_certified and end.f[0] == pytest.approx(5.5, abs=1e-6)


@pytest.mark.parametrize("as_pair", [False, True])
def test_a_curved_equality_is_met_at_the_followers_optimum(as_pair):
    def circle(y, x):
        return (x**2).sum(axis=1, keepdims=True) - 1

    constraints = {"follower_equalities": circle}
    if as_pair:
        constraints = {"follower_constraints": lambda y, x: circle(y, x) * [1, -1]}
    lower = dict.fromkeys("ab", Real(-2, 2))
    problem = BilevelProblem({"u": Real(-3, 3)}, lower, lambda y, x: x @ [y["u"], 1], **constraints)
    study = minimise(problem, lambda u, a, b: a + b, 40)
    assert len(certified(study)) > 35
    for u, a, b in (trial.params.values() for trial in certified(study)):
        assert [a, b] == pytest.approx(-np.array([u, 1]) / np.hypot(u, 1), abs=1e-3)
        assert a**2 + b**2 == pytest.approx(1, abs=1e-7)


def test_equalities_are_refused_without_local_search():
    problem = BilevelProblem({}, {"v": UNIT}, lambda y, x: x, follower_equalities=lambda y, x: x)
    with pytest.raises(ValueError, match="need local search"):
        HBLEMOSampler(problem, local_search=False)


@pytest.mark.parametrize(
    "limits",
    [
        lambda u, a, b: [(a - u) ** 2 + (b - 0.3) ** 2],
        lambda u, a, b: [u - a, 0.3 - b, a + b - u - 0.3],
        lambda u, a, b: [(a - u) ** 2 + (b - 1.3) ** 2 - 1, b - 0.3],
        lambda u, a, b: [np.abs(a - u) + np.abs(b - 0.3)],
    ],
    ids=["disc", "triangle", "tangent", "diamond"],
)
def test_a_feasible_set_may_be_a_single_point(limits):
    problem = BilevelProblem(
        {"u": UNIT},
        dict.fromkeys("ab", Real(-2, 3)),
        lambda y, x: x @ [1, 2],
        lambda y, x: np.column_stack(limits(y["u"], *x.T)),
    )
    study = minimise(problem, lambda u, a, b: (a - 0.6) ** 2, 20)
    assert len(certified(study)) > 15
    for u, a, b in (trial.params.values() for trial in certified(study)):
        assert [a, b] == pytest.approx([u, 0.3], abs=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {
            "variant": "published",
            "population_size": 400,
            "subpopulation_size": 4,
            "max_follower_generations": 10,
        },
        {"local_search": False},
    ],
)
def test_an_integer_follower_gives_moore_and_bards_optimum(options):
    def limits(y, x):
        u, v = y["u"], x[:, 0]
        rows = [20 * v - 25 * u - 30, u + 2 * v - 10, 2 * u - v - 15, 15 - 2 * u - 10 * v]
        return np.column_stack(rows)

    problem = BilevelProblem({"u": Whole(0, 10)}, {"v": Whole(0, 5)}, lambda y, x: x[:, 0], limits)
    study = minimise(
        problem, lambda u, v: -u - 10 * v, 150 if "variant" in options else 12, **options
    )
    assert study.best_params == {"u": 2, "v": 2}


# Too many packs to try them all leave room for a miss, which comes in one search of about 20.
@pytest.mark.parametrize(("n_items", "n_misses"), [(8, 0), (15, 2)])
def test_a_knapsack_is_packed_as_enumeration_packs_it(n_items, n_misses):
    weights, gains = np.random.default_rng(0).uniform(1, 10, (2, n_items))
    packs = np.array(list(product([0, 1], repeat=n_items)))
    problem = BilevelProblem(
        {"room": Real(10, 30)},
        {f"x{i}": Whole(0, 1) for i in range(n_items)},
        lambda y, x: -x @ gains,
        lambda y, x: x @ weights - y["room"],
    )

    def is_missed(seed):
        leader = lambda room, **x: list(x.values()) @ gains - 1.5 * room  # noqa: E731
        room, *pack = minimise(problem, leader, 12, seed=seed).best_params.values()
        return pack @ gains != pytest.approx((packs @ gains)[packs @ weights <= room].max())

    assert sum(map(is_missed, range(5))) <= n_misses


def test_wide_integer_and_stepped_ranges_are_searched_to_the_step():
    lower = {"n": Whole(0, 10_000), "m": Whole(1, 500, log=True), "s": Real(0, 1, step=0.1)}
    problem = BilevelProblem(
        {"u": UNIT}, lower, lambda y, x: ((x - y["u"] * np.array([9000, 400, 1])) ** 2).sum(axis=1)
    )
    for trial in minimise(problem, lambda u, **_: (u - 0.5) ** 2, 15).trials:
        u, n, m, s = trial.params.values()
        assert (n, m, s) == (round(9000 * u), max(round(400 * u), 1), pytest.approx(round(u, 1)))


@pytest.mark.parametrize(
    ("choices", "number"), [(["bus", "car", "bike"], [0, 1, 2]), ([10, 2.5, 4], [10, 2.5, 4])]
)
def test_a_choice_is_made_with_the_continuous_variable_that_suits_it(choices, number):
    centres, floors = np.array([0.1, 0.9, 0.5]), np.array([[0.0, 1], [0.6, -0.5], [0.25, 0]])

    def cost(y, x):
        mode = (x[:, :1] == number).argmax(axis=1)
        assert np.isin(x[:, 0], number).all()
        return floors[mode] @ [1, y["u"]] + 50 * (x[:, 1] - centres[mode]) ** 2

    problem = BilevelProblem({"u": UNIT}, {"mode": Choice(choices), "v": UNIT}, cost)
    for trial in minimise(problem, lambda u, mode, v: u - v, 30).trials:
        u, mode, v = trial.params.values()
        costs = floors @ [1, u]
        assert costs[choices.index(mode)] == pytest.approx(costs.min(), abs=1e-6)
        assert v == pytest.approx(centres[choices.index(mode)], abs=1e-5)


def test_an_equality_may_tie_an_integer_to_a_continuous_variable():
    problem = BilevelProblem(
        {"u": Real(0, 9)},
        {"n": Whole(0, 200), "v": Real(0, 10)},
        lambda y, x: x[:, 1],
        follower_equalities=lambda y, x: x.sum(axis=1) - y["u"],
    )
    for trial in minimise(problem, lambda u, n, v: (u - 4.5) ** 2, 12).trials:
        u, n, v = trial.params.values()
        assert n + v == pytest.approx(u) and -1e-6 < v < 1 + 1e-6


@pytest.mark.parametrize("variant", ["frugal", "published"])
def test_a_solvers_values_reach_the_leader_bit_for_bit(variant):
    lower = {
        "plain": Real(-7, 100),
        "log": Real(1e-9, 1e3, log=True),
        "step": Real(0, 1, step=0.1),
        "whole": Whole(-5, 10**6),
        "kind": Choice(["a", None, 3]),
    }
    given = {}

    def solver(y):
        assert y["u"] not in given
        u = y["u"]
        given[u] = [29 * u, u**3 + 1e-9, round(u, 1), int(1e6 * u), ["a", None, 3][int(2.9 * u)]]
        return given[u] if u < 0.8 else None

    problem = BilevelProblem({"u": UNIT}, lower, solver=solver)
    study = minimise(problem, lambda u, **_: -u, 60, variant=variant, enqueued=[{"u": 0.1 + 0.2}])
    assert len(certified(study)) > 30
    for u, *reply in (trial.params.values() for trial in certified(study)):
        assert u < 0.8
        assert reply == given[u]
        assert type(reply[3]) is int


def test_a_solvers_rounding_error_on_an_integer_is_mended_but_a_fraction_is_refused():
    def run(value):
        problem = BilevelProblem(
            {"u": UNIT}, {"n": Whole(0, 5)}, solver=lambda y: np.array([value])
        )
        return minimise(problem, lambda u, n: u, 1).best_params["n"]

    assert run(2.9999999) == 3
    with pytest.raises(ValueError, match="between the steps of 'n'"):
        run(2.5)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("source", ["follower", "follower_constraints", "solver"])
def test_where_the_follower_is_undefined_it_is_infeasible(bad, source):
    """It wants v = u, but has no values above v = 0.6, nor any below u = 0.2."""

    def spoil(y, x, values):
        return np.where((x[:, 0] > 0.6) | (y["u"] < 0.2), bad, values)

    def follower(y, x):
        return (x[:, 0] - y["u"]) ** 2

    functions = {"follower": follower} | {
        source: {
            "follower": lambda y, x: spoil(y, x, follower(y, x)),
            "follower_constraints": lambda y, x: spoil(y, x, -1.0),
            "solver": lambda y: [bad if y["u"] < 0.2 else min(y["u"], 0.6)],
        }[source]
    }
    study = minimise(BilevelProblem({"u": UNIT}, {"v": UNIT}, **functions), lambda u, v: -v, 15)
    assert study.best_value == pytest.approx(-0.6, abs=1e-5)
    for u, v in (trial.params.values() for trial in study.trials):
        assert u >= 0.2 and v == pytest.approx(min(u, 0.6), abs=1e-5)


def test_an_optimum_on_a_slanting_edge_of_the_undefined_is_found():
    def follower(y, x):
        return np.where(x @ [1, 2] > 1, np.nan, ((x - [y["u"], 0.8]) ** 2).sum(axis=1))

    problem = BilevelProblem({"u": Real(0.4, 1)}, dict.fromkeys("ab", UNIT), follower)
    for trial in minimise(problem, lambda u, a, b: b, 4).trials:
        u, a, b = trial.params.values()
        assert [a, b] == pytest.approx([u, 0.8] - (u + 0.6) / 5 * np.array([1, 2]), abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"variant": "published"}, {"local_search": False}])
def test_a_follower_that_is_undefined_everywhere_is_an_error(options):
    problem = BilevelProblem({"u": UNIT}, {"v": UNIT}, lambda y, x: x * np.nan)
    with pytest.raises(ValueError, match=r"`follower` returned NaN.* at y=\{'u'"):
        minimise(problem, lambda u, v: u, 1, **options)


def test_a_ridge_that_runs_across_the_axes_is_followed_to_its_end():
    def follower(y, x):
        return 3 * np.abs(x[:, 0] - 2 * x[:, 1]) + (x.sum(axis=1) - y["u"]) ** 2

    problem = BilevelProblem({"u": Real(0.3, 1.2)}, dict.fromkeys("ab", UNIT), follower)
    (trial,) = archive(minimise(problem, lambda u, a, b: (u - 0.9) ** 2 - a, 25))[:1]
    u, a, b = trial.params.values()
    assert [a, b] == pytest.approx([2 * u / 3, u / 3], abs=2e-3)
