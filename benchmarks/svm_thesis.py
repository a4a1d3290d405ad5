"""Tables 1 to 5 of Fernandes (2021), redone: mean test accuracy over the archive, on 5 splits."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np
import optuna
import pandas as pd

from benchmarks import svm_common as common
from hblemo_sampler import HBLEMOSampler, archive, follower_evaluations
from hblemo_sampler.svm import SVMObjective

N_TRIALS = {"exact": 40, "evolve": 600}
SAMPLER_OPTIONS: dict[str, dict[str, Any]] = {
    "exact": {},
    "evolve": {"variant": "published", "local_search": False, "max_follower_generations": 20},
}
# With the exact follower, formulations that reach the same models are the same search.
EXACT_FAMILY = {1: 1, 2: 1, 3: 3, 4: 3, 5: 3, 6: 3}

# Formulations 1 to 6, after 100 and after 200 generations.
THESIS_TABLES = {
    ("Versicolor/virginica", "linear"): [
        (91.67, 92.00, 93.16, 94.93, 94.00, 94.01),
        (91.43, 92.00, 93.99, 95.44, 95.02, 94.68),
    ],
    ("Versicolor/virginica", "gaussian"): [
        (94.99, 92.93, 96.82, 93.89, 92.19, 96.64),
        (91.43, 90.58, 95.81, 95.48, 93.20, 94.67),
    ],
    ("Noisy", "linear"): [
        (87.79, 88.22, 92.47, 92.40, 93.00, 93.31),
        (85.22, 85.35, 94.57, 92.76, 93.50, 92.50),
    ],
    ("Noisy", "gaussian"): [
        (86.84, 89.91, 93.02, 95.13, 92.24, 89.63),
        (88.17, 89.35, 92.63, 92.36, 92.88, 92.80),
    ],
    ("Haberman", "linear"): [
        (63.37, 67.59, 69.70, 72.10, 68.83, 73.41),
        (65.37, 65.90, 69.18, 72.89, 71.17, 71.82),
    ],
    ("Haberman", "gaussian"): [
        (69.51, 62.26, 67.37, 69.79, 71.55, 72.00),
        (63.15, 62.19, 71.81, 69.93, 71.59, 72.83),
    ],
    ("Wisconsin", "linear"): [
        (76.46, 67.44, 91.96, 97.03, 92.71, 95.49),
        (78.02, 72.26, 93.30, 95.72, 95.34, 95.87),
    ],
    ("Wisconsin", "gaussian"): [
        (91.66, 86.61, 96.58, 96.51, 95.80, 96.16),
        (92.31, 90.57, 95.12, 96.53, 94.95, 96.62),
    ],
}
THESIS_SVC = {  # linear, Gaussian
    "Setosa/versicolor": (100, 100),
    "Versicolor/virginica": (95.33, 96.40),
    "Noisy": (93.34, 92.00),
    "Haberman": (73.07, 76.46),
    "Wisconsin": (96.93, 97.25),
}


def measure(
    data: tuple[Any, Any], seed: int, kernel: str, method: str, formulation: int
) -> dict[str, Any]:
    X, X_test, y, y_test = common.split(data, seed)
    if method == "svc":
        peer = common.tuned_svc(kernel, seed)
        seconds = common.cpu_seconds(peer.fit, X, y)
        models, n_evaluations = [peer], 0
    else:
        objective = SVMObjective(
            X, y, formulation=formulation, kernel=kernel, follower=method, seed=seed
        )
        sampler = HBLEMOSampler(
            objective.problem, stop_on_convergence=False, seed=seed, **SAMPLER_OPTIONS[method]
        )
        study = optuna.create_study(directions=objective.directions, sampler=sampler)
        seconds = common.cpu_seconds(study.optimize, objective, n_trials=N_TRIALS[method])
        models = [objective.classifier(trial) for trial in archive(study)]
        n_evaluations = follower_evaluations(study)
    return {
        "accuracy": 100 * np.mean([model.predict(X_test) == y_test for model in models]),
        "archive": len(models),
        "follower_evaluations": n_evaluations,
        "seconds": seconds,
    }


def report(results: pd.DataFrame) -> None:
    groups = results.groupby(["data", "kernel", "method", "formulation"]).accuracy
    cell = groups.agg(lambda values: f"{values.mean():.1f} ({values.std():.1f})")
    for name in results.data.unique():
        rows = []
        for kernel in common.KERNELS:
            if (name, kernel) in THESIS_TABLES:
                pairs = zip(*THESIS_TABLES[name, kernel], strict=True)
                rows.append([f"{kernel}, thesis", *(f"{a:.1f} / {b:.1f}" for a, b in pairs)])
            for method, numbers in ("evolve", EXACT_FAMILY), ("exact", EXACT_FAMILY.values()):
                rows.append(
                    [f"{kernel}, {method}", *(cell[name, kernel, method, k] for k in numbers)]
                )
        common.print_table([name, *map(str, EXACT_FAMILY)], rows)
    rows = []
    for name in results.data.unique():
        theirs = [f"{value:.1f}" for value in THESIS_SVC.get(name, ())] or ["-", "-"]
        linear, gaussian = (cell[name, kernel, "svc", 0] for kernel in common.KERNELS)
        rows.append([name, linear, theirs[0], gaussian, theirs[1]])
    common.print_table(["tuned SVC", "linear", "thesis", "gaussian", "thesis"], rows)
    print(results.groupby("method")[["archive", "follower_evaluations", "seconds"]].median())


def main() -> None:
    parser = common.parser(__doc__, "svm_thesis.csv")
    parser.add_argument("--splits", type=int, default=5)
    args = parser.parse_args()
    sets = common.load_sets(args.uci)
    del sets["Diagnostic"]
    methods = [("svc", 0), ("exact", 1), ("exact", 3), *(("evolve", k) for k in EXACT_FAMILY)]
    cases = product(range(args.splits), sets, common.KERNELS, methods)
    common.warm_up()
    results = common.collect(
        args.output,
        ["data", "seed", "kernel", "method", "formulation"],
        [(name, seed, kernel, *method) for seed, name, kernel, method in cases],
        lambda name, *case: [measure(sets[name], *case)],
    )
    report(results)


if __name__ == "__main__":
    main()
