import numpy as np
import pytest
from scipy import stats

from benchmarks.tuning import peers, results, tables


@pytest.mark.parametrize("differences", [[1, -2, 2, 0, 5], [0.3, -1, 2, 4, 6, 7], [0, 0, 1, 1]])
def test_the_tpe_peer_gets_scipys_p_values(differences):
    expected = stats.wilcoxon(differences, alternative="greater", zero_method="zsplit").pvalue
    assert peers._signed_rank_test(np.array(differences, float)).pvalue == pytest.approx(expected)


def test_tables_give_means_standard_errors_and_gains(tmp_path):
    path = tmp_path / "results.csv"
    for seed, cost in enumerate([1, 7]):
        results.append(path, results.Row("bowl", "guided", 1000, seed, cost))
    for seed, cost in enumerate([10, 18]):
        results.append(path, results.Row("bowl", "r-irace", 3000, seed, cost))
    report = tables.report(results.read(path), ["guided", "r-irace"], [])
    assert "| 4.0 ± 3.0 (2 seeds) |" in report
    assert "| +2.0 |" in report
