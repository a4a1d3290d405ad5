"""The default BilevelSVC beside GridSearchCV(SVC), on the same splits."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from benchmarks import svm_common as common
from hblemo_sampler.svm import BilevelSVC

SETS = ("Versicolor/virginica", "Haberman", "Wisconsin", "Diagnostic")
OURS, OURS_BALANCED = "BilevelSVC", "the same fit, by balanced accuracy"
PEER, PEER_BALANCED = "tuned SVC", "tuned class-weighted SVC"


def measure(data: tuple[Any, Any], kernel: str, seed: int, weighted: bool) -> list[dict[str, Any]]:
    X, X_test, y, y_test = common.split(data, seed)
    ours = BilevelSVC(kernel=kernel, random_state=seed)
    models = {OURS: ours, PEER: common.tuned_svc(kernel, seed)}
    if weighted:
        models[PEER_BALANCED] = common.tuned_svc(kernel, seed, weighted=True)
    seconds = {name: common.cpu_seconds(model.fit, X, y) for name, model in models.items()}
    if weighted:
        models[OURS_BALANCED] = ours.select("balanced_accuracy")
    return [
        {
            "model": name,
            "accuracy": 100 * accuracy_score(y_test, model.predict(X_test)),
            "balanced": 100 * balanced_accuracy_score(y_test, model.predict(X_test)),
            "majority": 100 * np.mean(y_test == np.bincount(y).argmax()),
            "seconds": seconds.get(name),
        }
        for name, model in models.items()
    ]


def summary(results: pd.DataFrame, ours: str, peer: str, metric: str) -> None:
    rows = []
    for (name, kernel), group in results.groupby(["data", "kernel"], sort=False):
        both = [group[group.model == model].set_index("seed") for model in (ours, peer)]
        if both[0].empty:
            continue
        difference = both[0][metric] - both[1][metric]
        rows.append(
            [
                name,
                kernel,
                f"{group.majority.mean():.1f}",
                *(
                    " / ".join(f"{each[column].mean():.2f}".replace("nan", "-") for each in both)
                    for column in ("accuracy", "balanced", "seconds")
                ),
                f"{difference.mean():+.2f} ± {difference.sem():.2f}",
            ]
        )
    print(f"{ours} / {peer}\n")
    header = ["data", "kernel", "majority", "accuracy", "balanced accuracy", "seconds"]
    common.print_table([*header, f"difference ({metric})"], rows)


def main() -> None:
    parser = common.parser(__doc__, "svm_compare.csv")
    parser.add_argument("--splits", type=int, default=30)
    args = parser.parse_args()
    sets = common.load_sets(args.uci)
    common.warm_up()
    results = common.collect(
        args.output,
        ["seed", "data", "kernel"],
        [
            (s, name, kernel)
            for s in range(args.splits)
            for name in SETS
            for kernel in common.KERNELS
        ],
        lambda seed, name, kernel: measure(sets[name], kernel, seed, name == "Haberman"),
    )
    summary(results, OURS, PEER, "accuracy")
    summary(results, OURS_BALANCED, PEER_BALANCED, "balanced")


if __name__ == "__main__":
    main()
