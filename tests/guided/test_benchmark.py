import warnings

import numpy as np
import optuna
import pytest
from scipy import stats

from benchmarks.tuning import ours, peers, results, scenarios, tables, tuners


@pytest.mark.parametrize("differences", [[1, -2, 2, 0, 5], [0.3, -1, 2, 4, 6, 7], [0, 0, 1, 1]])
def test_the_tpe_peer_gets_scipys_p_values(differences):
    expected = stats.wilcoxon(differences, alternative="greater", zero_method="zsplit").pvalue
    assert peers._signed_rank_test(np.array(differences, float)).pvalue == pytest.approx(expected)


def report(path, costs, **columns):
    for (tuner, budget), values in costs.items():
        for seed, cost in enumerate(values):
            more = {name: column[seed] for name, column in columns.items()}
            results.append(path, results.Row("risk", tuner, budget, seed, cost, **more))
    return tables.report(path, list(tuners.BY_RUNS), [])


def test_tables_give_means_and_the_least_lead_over_any_peer(tmp_path):
    costs = {("guided", 1000): [11, 17], ("tpe", 1000): [0, 8], ("smac", 1000): [-50, 50]}
    text = report(tmp_path / "results.csv", costs)
    assert "| 14.0 ± 3.0 (2 seeds) |" in text
    assert "| risk | -2.0 tpe |" in text


def test_tables_set_the_worst_seed_against_the_best_median_at_equal_runs(tmp_path):
    costs = {("guided", 1000): [5, 6, 12], ("tpe", 1000): [3, 4, 90], ("r-irace", 3000): [1, 1]}
    assert "| risk | 3.00 |" in report(tmp_path / "results.csv", costs)


def test_tables_count_losses_to_the_baseline_and_covering_intervals(tmp_path):
    costs = {("guided", 300): [1] * 4, ("guided-baseline", 300): [1] * 4}
    columns = {"low": [0] * 4, "high": [2] * 4, "truth": [-1, 0, 1, 3]}
    text = report(tmp_path / "results.csv", costs, over_baseline=[-5, 0, 1.9, 2.1], **columns)
    assert "| risk | 1 of 4 | 2 of 4 |" in text


def test_a_winner_is_set_against_the_baseline_by_a_paired_t_statistic():
    own, baseline = np.array([[3, 50, 7, 200.0], [2, 47, 8, 195]])
    expected = stats.ttest_rel(own, baseline).statistic
    assert tuners.standard_errors_above_zero(own - baseline) == pytest.approx(expected)
    assert tuners.standard_errors_above_zero(own - own) == 0


@pytest.mark.parametrize("name", scenarios.WITH_BASELINE)
def test_a_baseline_lies_in_its_space_and_a_seed_repeats_its_run(name):
    if package := {"highs": "highspy", "pyvrp": "pyvrp"}.get(name):
        pytest.importorskip(package)
    scenario = scenarios.load(name)
    # FixedTrial warns of a value out of range.
    with warnings.catch_warnings(action="error"):
        assert scenario.suggest(optuna.trial.FixedTrial(scenario.baseline)) == scenario.baseline
    settings = scenario.settings(scenario.baseline)
    first, again = ([scenario.cost(settings, x, 7) for x in scenario.train[:10]] for _ in range(2))
    assert first == again
    assert len(set(first)) > 1


def test_guided_is_stored_with_its_interval_and_its_cost_on_both_sets_of_instances():
    scenario, row = scenarios.load("negative"), tuners.run("negative", "guided", 100, 0)
    settings = scenario.settings(ours.lock_step("guided", scenario, 100, 0))
    for stored, instances in ((row.truth, scenario.train), (row.cost, scenario.test)):
        costs = [scenario.cost(settings, x, -seed) for x in instances for seed in range(1, 41)]
        assert stored == pytest.approx(np.mean(costs), abs=2)
    assert row.low < row.high
