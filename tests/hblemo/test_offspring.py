"""Which points the frugal variant breeds from."""

import numpy as np
import pytest

from hblemo_sampler._algorithm.box import Axis, Box
from hblemo_sampler._algorithm.frugal.offspring import Breeder
from hblemo_sampler._algorithm.members import Members, Outcome, Reply, no_members

FEASIBLE, PROMISING, DOMINATED = (0.0, 0.01, 0.02), 0.5, 0.9


def children(objectives):
    """Bred from three feasible points near y = 0, after two infeasible ones far from them."""
    rows = [(y, [1 - y, y], -1.0) for y in FEASIBLE]
    rows += [(PROMISING, [0.5, 0.5], 1.0), (DOMINATED, [2.0, 2.0], 1.0)]
    outcomes = [
        Outcome(
            Reply(np.array([y]), np.array([0.5]), np.zeros(1), 0.0, True),
            values[:objectives],
            {"limit": excess},
            number,
        )
        for number, (y, values, excess) in enumerate(rows)
    ]
    breeder = Breeder(Box([Axis(0, 1)]), no_members(1, 1))
    breeder.note(Members.of(outcomes))
    front = Members.of(outcomes[: len(FEASIBLE)])
    return breeder.breed(front, front, False, 1000, np.random.default_rng(0))


def test_an_infeasible_point_that_would_widen_the_front_has_children_far_from_it():
    bred = [child for child in children(2) if child.parent[0] == PROMISING]
    steps = np.array([[*(child.y - child.parent), *(child.x - child.inherited)] for child in bred])
    assert 30 < len(steps) < 200
    assert np.abs(steps).max(axis=1).min() >= 0.1
    assert steps[:, 0].min() < 0 < steps[:, 0].max()


@pytest.mark.parametrize(("objectives", "infeasible"), [(2, {PROMISING}), (1, set())])
def test_no_other_infeasible_point_is_a_parent(objectives, infeasible):
    assert {child.parent[0] for child in children(objectives)} - set(FEASIBLE) == infeasible
