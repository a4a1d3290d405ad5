from collections import Counter
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from scipy import stats

from optuna_race._core.runs.table import Axis, RunTable
from optuna_race._core.variant import Round
from optuna_race._study.coordinates import axis_of, coordinate_of, value_at
from optuna_race._study.optuna_internals import contains
from optuna_race._variants.irace import Irace
from optuna_race._variants.paper import Gaussian

REAL, ORDINAL, CATEGORY = Axis(0, True), Axis(5, True), Axis(4, False)
AXES = {"x": REAL, "level": ORDINAL, "kind": CATEGORY}


def table_of(*points):
    table = RunTable()
    for candidate, point in enumerate(points):
        table.add_candidate(candidate, point, AXES)
    return table


def sample(proposal, table, n_rounds, name, **options):
    rng, model = np.random.default_rng(0), None
    for number in range(n_rounds):
        round_ = Round(number, list(table.points), 16, number / 5, 4, **options)
        model = proposal.fit(table, round_, model, rng)
    draws = list(islice(proposal.draws(table, round_, model, rng), 3000))
    return [draw.choose(name, AXES[name]) for draw in draws], [draw.parent for draw in draws]


@pytest.mark.parametrize("proposal", [Gaussian(), Irace()])
@pytest.mark.parametrize(("n_rounds", "width"), [(2, 0.25), (4, 0.0625)])
def test_widths_follow_the_papers_formula_and_draws_are_truncated(proposal, n_rounds, width):
    values, _ = sample(proposal, table_of({"x": 0.1}), n_rounds, "x")
    expected = stats.truncnorm(-0.1 / width, 0.9 / width, loc=0.1, scale=width)
    assert stats.kstest(values, expected.cdf).pvalue > 0.01


def test_parents_are_uniform_for_gaussian_and_by_rank_for_irace():
    table = table_of({"x": 0.1}, {"x": 0.5}, {"x": 0.9})
    for proposal, shares in ((Gaussian(), [1 / 3] * 3), (Irace(), [3 / 6, 2 / 6, 1 / 6])):
        parents = sample(proposal, table, 2, "x")[1]
        assert np.bincount(parents) / 3000 == pytest.approx(shares, abs=0.03)


def test_ordinals_stay_at_the_top_level_and_do_not_drift():
    top, _ = sample(Irace(), table_of({"level": 0.9}), 4, "level")
    assert Counter(map(ORDINAL.level, top))[4] > 2500
    middle, _ = sample(Irace(), table_of({"level": 0.5}), 4, "level")
    assert np.mean([ORDINAL.level(u) for u in middle]) == pytest.approx(2, abs=0.03)


def test_categoricals_lean_towards_the_elites_level():
    values, _ = sample(Irace(), table_of({"kind": CATEGORY.centre(2)}), 2, "kind")
    shares = np.bincount([CATEGORY.level(u) for u in values]) / 3000
    assert shares == pytest.approx([0.2, 0.2, 0.4, 0.2], abs=0.03)


def test_a_soft_restart_widens_a_collapsed_lineage():
    def spread(model):
        realise = lambda choose: {"x": choose("x", REAL)}  # noqa: E731
        return np.std(sample(model, table_of({"x": 0.5}), 20, "x", realise=realise)[0])

    assert spread(Irace(soft_restart=False)) < 1e-5
    assert spread(Irace()) > 1e-3


def test_iraces_start_is_more_even_than_chance():
    values, _ = sample(Irace(), table_of({"x": 0.5}), 1, "x")
    assert np.bincount((np.array(values[:16]) * 16).astype(int)).tolist() == [1] * 16


@pytest.mark.parametrize(
    "distribution",
    [
        FloatDistribution(-1e308, 1e308),
        FloatDistribution(1e-9, 3, log=True),
        FloatDistribution(-0.3, 0.9, step=0.1),
        IntDistribution(-7, 8, step=5),
        IntDistribution(1, 10**6, log=True),
        CategoricalDistribution([None, "a", 2.5]),
    ],
)
@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(coordinate=st.floats(0, 1))
def test_every_coordinate_gives_a_valid_value_that_maps_back(distribution, coordinate):
    axis = axis_of("p", distribution, ())
    value = value_at(distribution, axis, coordinate)
    assert contains(distribution, value)
    again = value_at(distribution, axis, coordinate_of(distribution, axis, value))
    assert again == (value if axis.levels else pytest.approx(value, rel=1e-9))
