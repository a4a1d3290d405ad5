import json
import math

import numpy as np
import pytest
from scipy import stats

from optuna_race import FriedmanPruner, TTestPruner, friedman_test


@pytest.fixture
def r_cases(reference_data):
    cases = json.loads((reference_data / "friedman_cases.json").read_text())["cases"]
    return [case | {"costs": np.array(case["costs"], dtype=float)} for case in cases]


def kept(mask):
    return np.flatnonzero(mask).tolist()


def test_friedman_matches_r_from_three_candidates_on(r_cases):
    cases = [case for case in r_cases if case["n_candidates"] >= 3]
    assert len(cases) > 30
    for case in cases:
        result = friedman_test(case["costs"])
        expected = [
            math.nan if case[k] is None else case[k] for k in ("friedman_statistic", "friedman_p")
        ]
        assert result[:2] == pytest.approx(expected, rel=1e-8, abs=0, nan_ok=True), case["name"]
        assert kept(result.survivors) == case["survivors"], case["name"]


def test_two_candidates_match_r_wherever_irace_runs_a_test(r_cases):
    cases = [case for case in r_cases if case["n_candidates"] == 2 and case["irace_p"]]
    assert len(cases) > 5
    for case in cases:
        result = friedman_test(case["costs"])
        assert result.pvalue == pytest.approx(case["irace_p"]), case["name"]
        assert kept(result.survivors) == case["survivors"], case["name"]


@pytest.mark.parametrize("correction", [None, "holm", "bonferroni"])
def test_t_test_matches_irace_unless_a_column_is_constant(r_cases, correction):
    cases = [c for c in r_cases if "t_test_survivors" in c and np.ptp(c["costs"], axis=0).all()]
    # irace also drops a candidate on a single difference among ties.
    cases = [case for case in cases if case["name"] != "two_weak_dominance_one_difference"]
    assert len(cases) > 30
    for case in cases:
        survivors = TTestPruner(correction=correction).survivors(case["costs"])
        assert kept(survivors) == case["t_test_survivors"][correction or "none"], case["name"]


@pytest.mark.parametrize("seed", range(10))
def test_friedman_matches_scipy_on_tied_data(seed):
    costs = np.random.default_rng(seed).integers(4, size=(8, 5)) + np.arange(5) // 2
    assert friedman_test(costs)[:2] == pytest.approx(tuple(stats.friedmanchisquare(*costs.T)))


def test_those_within_the_critical_difference_survive():
    costs = [[1, 2, 3, 4], [2, 1, 3, 4], [1, 2, 4, 3], [2, 1, 3, 4], [1, 3, 2, 4]]
    result = friedman_test(costs)
    # Rank sums 7, 9, 15, 19; Conover's margin is t(0.975, 12) * sqrt(2 * (5 * 150 - 716) / 12).
    assert result.critical_difference == pytest.approx(2.178813 * math.sqrt(68 / 12) / 5)
    assert kept(result.survivors) == [0, 1]


def test_two_candidates_are_never_separated_without_a_test():
    assert kept(friedman_test([[i, 2 * i] for i in range(1, 6)]).survivors) == [0, 1]
    assert kept(friedman_test([[i, 2 * i] for i in range(1, 7)]).survivors) == [0]
    assert kept(friedman_test([[2 * i, i] for i in range(1, 7)]).survivors) == [1]
    assert kept(friedman_test(np.ones((20, 2))).survivors) == [0, 1]


@pytest.mark.parametrize("pruner", [FriedmanPruner(), TTestPruner()])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("n_candidates", [2, 4])
def test_failures_rank_last_and_a_slot_of_failures_is_a_tie(pruner, bad, n_candidates):
    costs = np.ones((12, n_candidates))
    costs[:, 0] = costs[3] = bad
    assert kept(pruner.survivors(costs)) == list(range(1, n_candidates))


def test_t_test_agrees_with_scipy():
    costs = np.random.default_rng(1).normal(np.linspace(0, 1.5, 12), size=(15, 12))
    best = costs[:, [costs.mean(axis=0).argmin()]]
    expected = ~(stats.ttest_rel(costs, best).pvalue < 0.05)
    assert 1 < expected.sum() < 12
    assert kept(TTestPruner().survivors(costs)) == kept(expected)


@pytest.mark.parametrize("pruner", [FriedmanPruner(), TTestPruner()])
@pytest.mark.parametrize("n_candidates", [2, 9, 40])
@pytest.mark.parametrize("slots", [[1, 1], [1, 0, 1], [0, 0, 0, 0, 1], [0.3, 0.1 + 0.2]])
@pytest.mark.parametrize("n_objectives", [1, 2])
def test_equal_differences_on_two_slots_drop_nobody(pruner, n_candidates, slots, n_objectives):
    costs = np.outer(slots, np.arange(n_candidates) > 0) + np.arange(len(slots))[:, None]
    assert pruner.survivors(costs if n_objectives == 1 else np.dstack([costs, costs])).all()


@pytest.mark.parametrize("pruner", [FriedmanPruner(), TTestPruner()])
def test_equal_differences_on_many_slots_do(pruner):
    assert kept(pruner.survivors(np.tile([0, 1, 1], (8, 1)))) == [0]


def test_a_constant_leader_does_not_remove_others_untested():
    costs = [[1, 0], [1, 3], [1, 0], [1, 2]]
    assert kept(TTestPruner().survivors(costs)) == [0, 1]


@pytest.mark.parametrize("pruner", [FriedmanPruner(), TTestPruner()])
def test_on_several_objectives_only_the_dominated_leave(pruner):
    centres = np.array([[0, 9], [4, 4], [9, 0], [6, 6], [10, 10]])
    costs = centres + np.random.default_rng(0).normal(0, 0.1, size=(8, 5, 2))
    assert kept(pruner.survivors(costs)) == [0, 1, 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: friedman_test([1, 2, 3]), "row per slot"),
        (lambda: friedman_test([[1, 2]], confidence=95), "between 0 and 1"),
        (lambda: FriedmanPruner(first_test=0), "first_test"),
        (lambda: TTestPruner(correction="sidak"), "holm"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("differences", "dropped"),
    [
        ([1.11, 0.5, 0.47, 1.84, 0], True),
        ([1, 2, 0], True),
        ([1, 0], False),
        ([1, 1, 0], False),
        ([1, 2, 0, 0], False),
    ],
)
def test_one_tied_slot_among_distinct_differences_hides_no_evidence(differences, dropped):
    leader = np.arange(1.0, len(differences) + 1)
    costs = np.column_stack([leader, leader + differences])
    assert kept(TTestPruner().survivors(costs)) == ([0] if dropped else [0, 1])
