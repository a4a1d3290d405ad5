"""The rules on arrays: ranks, crowding, variation, the box and the stopping rule."""

import numpy as np
import pytest
from deap import base, tools

from hblemo_sampler._algorithm.box import Axis, Box
from hblemo_sampler._algorithm.follower import Subpopulation, evolve
from hblemo_sampler._algorithm.ranking import crowding, ranks, thin
from hblemo_sampler._algorithm.stopping import HypervolumeRule
from hblemo_sampler._algorithm.variation import crossover, mutate


class Fitness(base.Fitness):
    weights = (-1.0, -1.0, -1.0)


class Individual:
    def __init__(self, values):
        self.fitness = Fitness(tuple(values))


def test_ranks_and_crowding_equal_deaps():
    values = np.random.default_rng(0).random((80, 3))
    individuals = [Individual(row) for row in values]
    rank = ranks(values, np.zeros(80))
    distance = crowding(values, rank)
    for number, front in enumerate(tools.sortNondominated(individuals, 80)):
        tools.emo.assignCrowdingDist(front)
        rows = [individuals.index(member) for member in front]
        assert set(rank[rows]) == {number}
        # DEAP divides by the number of objectives.
        assert distance[rows] / 3 == pytest.approx([m.fitness.crowding_dist for m in front])


def test_infeasible_points_rank_last_in_the_order_of_their_violation():
    values = np.array([[0.0, 0.0], [5, 5], [0, 0], [6, 6]])
    assert ranks(values, np.array([2.0, 0, 1, 0])).tolist() == [3, 0, 2, 1]


def test_thinning_keeps_the_ends_and_leaves_no_hole():
    t = np.sort(np.random.default_rng(0).random(2000) ** 2)
    kept = np.sort(t[thin(np.column_stack([t, 1 - t]), 50)])
    assert (len(kept), kept[0], kept[-1]) == (50, t[0], t[-1])
    assert np.diff(kept).max() < 2.5 / 49


def test_crossover_spread_follows_the_distribution_of_index_15():
    children = crossover(np.ones((50_000, 1)), -np.ones((50_000, 1)), np.random.default_rng(0))
    spread = np.abs(children[children != 1])
    assert len(spread) / 50_000 == pytest.approx(0.9 * 0.5, abs=0.01)
    assert (spread < 0.9).mean() == pytest.approx(0.5 * 0.9**16, abs=0.01)


def test_mutation_steps_follow_the_distribution_of_index_20():
    steps = mutate(np.zeros((10_000, 20)), np.random.default_rng(0))
    assert (steps != 0).mean() == pytest.approx(0.1, abs=0.005)
    assert (np.abs(steps[steps != 0]) > 0.05).mean() == pytest.approx(0.95**21, abs=0.01)


def test_every_value_of_a_grid_gets_an_equal_share_of_the_box():
    values = Box([Axis(1, 7, step=2)]).decode((np.arange(400)[:, None] + 0.5) / 400)
    assert np.unique(values, return_counts=True)[1].tolist() == [100] * 4


def test_the_middle_of_a_log_axis_is_the_geometric_mean():
    assert Box([Axis(1e-4, 1, log=True)]).decode(np.array([0.5])) == pytest.approx(1e-2)


def test_all_choices_are_equally_far_apart():
    box = Box([Axis(0, 3, step=1, unordered=True)])
    points = box.encode(np.arange(4.0)[:, None])
    assert box.distances(points, points[0]) == pytest.approx([0, 1, 1, 1])


@pytest.mark.parametrize("n_objectives", [1, 2, 6])
def test_the_rule_needs_ten_generations_without_progress(n_objectives):
    front = 1 + np.eye(n_objectives)
    rule = HypervolumeRule(0.01)
    verdicts = []
    for offset in [3, 2, 1] + [0] * 10:
        rule.record(front + offset)
        verdicts.append(rule.is_met())
    assert verdicts == [False] * 12 + [True]


@pytest.mark.parametrize(("tolerance", "is_met"), [(0.35, False), (0.38, True)])
def test_the_rule_compares_the_papers_ratio(tolerance, is_met):
    # Against (1.1, 1.1) the ends cover 0.21 and the middle adds 0.25: 0.25 / 0.67 is 0.373.
    ends = np.array([[0.0, 1.0], [1.0, 0.0]])
    rule = HypervolumeRule(tolerance)
    for front in [ends] * 9 + [np.vstack([ends, [0.5, 0.5]])]:
        rule.record(front)
    assert rule.is_met() == is_met


def test_the_followers_nsga2_finds_a_constrained_front_and_stops_by_the_rule():
    def evaluate(x):
        return x, 1 - x.sum(axis=1, keepdims=True)

    rng = np.random.default_rng(0)
    start = Subpopulation.of(rng.random((30, 2)), evaluate)
    members, n_generations = evolve(start, evaluate, 200, 0.002, rng)
    assert n_generations < 200
    assert (members.x.sum(axis=1) >= 1).all()
    assert members.x.sum(axis=1).mean() < 1.03
    front = np.linspace([0, 1], [1, 0], 100)
    assert np.linalg.norm(front[:, None] - members.f, axis=2).min(axis=1).mean() < 0.04
