"""CPU time and accuracy of a default fit at real sizes, beside a 3 by 3 grid search over `SVC`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import train_test_split

from benchmarks import svm_common as common
from hblemo_sampler.svm import BilevelSVC

RESULTS = Path(__file__).parent / "results" / "svm_speed.csv"


def measure(seed: int, data: str) -> list[dict[str, Any]]:
    if data == "digits":
        X, X_test, y, y_test = common.split(load_digits(return_X_y=True), seed)
    else:
        both = make_classification(10_000, 20, n_informative=8, flip_y=0.05, random_state=seed)
        X, X_test, y, y_test = train_test_split(*both, train_size=5000, random_state=seed)
    grid = {"svc__C": [0.1, 1, 10], "svc__gamma": [g / X.shape[1] for g in (0.1, 1, 10)]}
    models = {
        "grid search": common.tuned_svc("gaussian", seed, grid=grid),
        **{kernel: BilevelSVC(kernel=kernel, random_state=seed) for kernel in common.KERNELS},
    }
    return [
        {
            "model": name,
            "seconds": common.cpu_seconds(model.fit, X, y),
            "accuracy": 100 * model.score(X_test, y_test),
        }
        for name, model in models.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=11)
    parser.add_argument("--output", type=Path, default=RESULTS, help="resumed if it exists")
    args = parser.parse_args()
    common.warm_up()
    cases = [(seed, data) for seed in range(args.seeds) for data in ("digits", "5,000 rows")]
    results = common.collect(args.output, ["seed", "data"], cases, measure)
    rows = [
        [*key, f"{runs.seconds.mean():.1f}", f"{runs.accuracy.mean():.1f}"]
        for key, runs in results.groupby(["data", "model"], sort=False)
    ]
    common.print_table(["data", "model", "seconds", "accuracy"], rows)


if __name__ == "__main__":
    main()
