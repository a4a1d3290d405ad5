"""With 5% positives: `select("balanced_accuracy")` beside a class-weighted grid search."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from sklearn.datasets import make_classification
from sklearn.metrics import balanced_accuracy_score

from benchmarks import svm_common as common
from hblemo_sampler.svm import BilevelSVC

RESULTS = Path(__file__).parent / "results" / "svm_imbalance.csv"
N_TRAINING, N_TEST = 2000, 20_000


def measure(seed: int, kernel: str) -> list[dict[str, Any]]:
    X, y = make_classification(
        N_TRAINING + N_TEST, 10, n_informative=5, weights=[0.95], random_state=seed
    )
    training, X_test, y_test = (X[:N_TRAINING], y[:N_TRAINING]), X[N_TRAINING:], y[N_TRAINING:]
    ours = BilevelSVC(kernel=kernel, random_state=seed)
    peer = common.tuned_svc(kernel, seed, weighted=True)
    seconds = [common.cpu_seconds(model.fit, *training) for model in (ours, peer)]
    scores = [
        100 * balanced_accuracy_score(y_test, model.predict(X_test))
        for model in (ours.select("balanced_accuracy"), peer)
    ]
    return [dict(zip(["ours", "peer", "seconds", "peer_seconds"], scores + seconds, strict=True))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=12)
    parser.add_argument("--output", type=Path, default=RESULTS, help="resumed if it exists")
    args = parser.parse_args()
    common.warm_up()
    cases = [(seed, kernel) for seed in range(args.splits) for kernel in common.KERNELS]
    results = common.collect(args.output, ["seed", "kernel"], cases, measure)
    rows = [
        [
            kernel,
            f"{runs.ours.mean():.1f} / {runs.peer.mean():.1f}",
            f"{(runs.ours - runs.peer).mean():+.1f} ± {(runs.ours - runs.peer).sem():.1f}",
            f"{runs.seconds.mean():.1f} / {runs.peer_seconds.mean():.1f}",
        ]
        for kernel, runs in results.groupby("kernel", sort=False)
    ]
    common.print_table(["kernel", "balanced accuracy", "difference", "seconds"], rows)


if __name__ == "__main__":
    main()
