"""`RaceSearchCV` beside three other searches. See docs/benchmarks/sklearn.md.

    python -m benchmarks.sklearn_search [--seeds 10] [--results FILE] [--searches NAME ...]

It runs what the results file lacks, and prints the tables.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import optuna
import pandas as pd
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna_integration import OptunaSearchCV
from scipy import stats
from sklearn import datasets
from sklearn.base import clone, is_classifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import (
    HalvingRandomSearchCV,
    RandomizedSearchCV,
    RepeatedKFold,
    RepeatedStratifiedKFold,
    cross_val_score,
)
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from threadpoolctl import threadpool_limits

from optuna_race.sklearn import RaceSearchCV

N_SETTINGS, N_SPLITS = 30, 10
N_FITS = N_SETTINGS * N_SPLITS
PEER = "OptunaSearchCV"

SVM = {
    "m__C": FloatDistribution(1e-2, 1e3, log=True),
    "m__gamma": FloatDistribution(1e-5, 1, log=True),
}
NEIGHBOURS = {
    "n_neighbors": IntDistribution(1, 35, log=True),
    "weights": CategoricalDistribution(["uniform", "distance"]),
    "metric": CategoricalDistribution(["euclidean", "manhattan", "cosine"]),
}
TREE = {
    "max_depth": IntDistribution(1, 12),
    "min_samples_leaf": IntDistribution(1, 60, log=True),
    "max_features": FloatDistribution(0.1, 1),
    "splitter": CategoricalDistribution(["best", "random"]),
}


class Task(NamedTuple):
    load: Callable[..., Any]
    estimator: Any
    space: dict[str, Any]


def scaled(model: Any) -> Pipeline:
    return Pipeline([("scale", StandardScaler()), ("m", model)])


TASKS = {
    "cancer, SVM": Task(datasets.load_breast_cancer, scaled(SVC()), SVM),
    "diabetes, SVM": Task(datasets.load_diabetes, scaled(SVR()), SVM),
    "digits, neighbours": Task(datasets.load_digits, KNeighborsClassifier(), NEIGHBOURS),
    "diabetes, neighbours": Task(datasets.load_diabetes, KNeighborsRegressor(), NEIGHBOURS),
    "wine, tree": Task(datasets.load_wine, DecisionTreeClassifier(random_state=0), TREE),
    "diabetes, tree": Task(datasets.load_diabetes, DecisionTreeRegressor(random_state=0), TREE),
}


def for_scipy(space: dict[str, Any]) -> dict[str, Any]:
    def same(known: Any) -> Any:
        if isinstance(known, CategoricalDistribution):
            return list(known.choices)
        if isinstance(known, IntDistribution):
            values = np.arange(known.low, known.high + 1)
            weights = np.log1p(1 / values) if known.log else np.ones(len(values))
            return stats.rv_discrete(values=(values, weights / weights.sum()))
        if known.log:
            return stats.loguniform(known.low, known.high)
        return stats.uniform(known.low, known.high - known.low)

    return {name: same(known) for name, known in space.items()}


SEARCHES: dict[str, Callable[..., Any]] = {
    "RaceSearchCV, half": lambda e, s, **o: RaceSearchCV(e, s, max_fits=N_FITS // 2, **o),
    "RaceSearchCV": lambda e, s, **o: RaceSearchCV(e, s, max_fits=N_FITS, **o),
    PEER: lambda e, s, **o: OptunaSearchCV(e, s, n_trials=N_SETTINGS, **o),
    "RandomizedSearchCV": lambda e, s, **o: RandomizedSearchCV(
        e, for_scipy(s), n_iter=N_SETTINGS, **o
    ),
    # Its rounds have 20, 7 and 3 settings.
    "HalvingRandomSearchCV": lambda e, s, **o: HalvingRandomSearchCV(
        e, for_scipy(s), n_candidates=20, min_resources="exhaust", return_train_score=False, **o
    ),
    "no search": lambda e, s, **o: None,
}


def measure(task_name: str, search_name: str, seed: int) -> dict[str, Any]:
    load, estimator, space = TASKS[task_name]
    X, y = (part[:600] for part in load(return_X_y=True))
    splitter = RepeatedStratifiedKFold if is_classifier(estimator) else RepeatedKFold
    cv = splitter(n_splits=5, n_repeats=N_SPLITS // 5, random_state=seed)
    search = SEARCHES[search_name](estimator, space, cv=cv, refit=False, random_state=seed)
    params, n_fits, start = {}, 0, time.process_time()
    if search is not None:
        params = search.fit(X, y).best_params_
        if isinstance(search, RaceSearchCV):
            n_fits = int(search.cv_results_["n_fits"].sum())
        else:
            n_fits = N_SPLITS * len(search.cv_results_["mean_test_score"])
    seconds = time.process_time() - start
    fresh = splitter(n_splits=5, n_repeats=4, random_state=1000 + seed)
    score = cross_val_score(clone(estimator).set_params(**params), X, y, cv=fresh).mean()
    return {"score": round(100 * score, 4), "fits": n_fits, "seconds": round(seconds, 3)}


def print_table(cells: pd.DataFrame) -> None:
    for row in [["", *cells.columns], ["---"] * (1 + cells.shape[1]), *cells.itertuples()]:
        print("|", " | ".join(map(str, row)), "|")
    print()


def report(results: pd.DataFrame) -> None:
    def mean_and_error(values: pd.DataFrame, sign: str) -> pd.DataFrame:
        by_task = values.groupby("task", sort=False)
        return by_task.mean().map(f"{{:{sign}.2f}} ± ".format) + by_task.sem().map("{:.2f}".format)

    names = [name for name in SEARCHES if name in set(results.search)]
    scores = results.pivot(index=["task", "seed"], columns="search", values="score")[names]
    print_table(mean_and_error(scores, "").loc[list(TASKS)])
    gains = scores.sub(scores[PEER], axis=0).drop(columns=PEER)
    print_table(mean_and_error(gains, "+").loc[list(TASKS)])
    print_table(results.groupby("search")[["fits", "seconds"]].mean().round(2).loc[names])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parent / "results" / "sklearn_search.jsonl"
    parser.add_argument("--results", type=Path, default=default)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--searches", nargs="+", choices=SEARCHES, default=list(SEARCHES))
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    with args.results.open("a+", buffering=1) as file, threadpool_limits(1):
        file.seek(0)
        done = {(row["seed"], row["task"], row["search"]) for row in map(json.loads, file)}
        for seed, task, search in product(range(args.seeds), TASKS, args.searches):
            if (seed, task, search) not in done:
                row = {"task": task, "search": search, "seed": seed} | measure(task, search, seed)
                print(json.dumps(row), file=file)
    report(pd.read_json(args.results, lines=True))


if __name__ == "__main__":
    main()
