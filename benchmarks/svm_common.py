"""What the SVM benchmarks share: the data sets, the splits, the peer and the result files."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import optuna
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from hblemo_sampler.svm import BilevelSVC, datasets

KERNELS = ("linear", "gaussian")
GRIDS: dict[str, dict[str, Any]] = {
    "linear": {"svc__C": [0.01, 0.1, 1, 10, 100]},
    "gaussian": {"svc__C": [0.1, 1, 10, 100], "svc__gamma": [0.003, 0.03, 0.1, 0.3, 1]},
}


def parser(description: str | None, results: str | None = None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument(
        "uci", type=Path, help="the folder with haberman.data and breast-cancer-wisconsin.data"
    )
    if results:
        default = Path(__file__).parent / "results" / results
        result.add_argument("--output", type=Path, default=default, help="resumed if it exists")
    return result


def load_sets(uci: Path) -> dict[str, tuple[Any, Any]]:
    return {
        "Separable": datasets.make_separable(),
        "Non-separable": datasets.make_nonseparable(),
        "Setosa/versicolor": datasets.load_iris(("setosa", "versicolor")),
        "Versicolor/virginica": datasets.load_iris(),
        "Noisy": datasets.make_noisy(),
        "Haberman": datasets.load_haberman(uci),
        "Wisconsin": datasets.load_wisconsin(uci),
        "Diagnostic": load_breast_cancer(return_X_y=True),
    }


def split(data: tuple[Any, Any], seed: int) -> Any:
    """``X, X_test, y, y_test``, with a stratified fifth of the rows held back."""
    return train_test_split(*data, test_size=0.2, stratify=data[1], random_state=seed)


def tuned_svc(kernel: str, seed: int, *, weighted: bool = False, grid: Any = None) -> GridSearchCV:
    svc = SVC(
        kernel="linear" if kernel == "linear" else "rbf",
        class_weight="balanced" if weighted else None,
    )
    return GridSearchCV(
        make_pipeline(StandardScaler(), svc),
        grid or GRIDS[kernel],
        scoring="balanced_accuracy" if weighted else "accuracy",
        cv=StratifiedKFold(5, shuffle=True, random_state=seed),
    )


def warm_up() -> None:
    """Compile the solver, so that no timing includes it."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    for kernel in KERNELS:
        BilevelSVC(kernel=kernel, n_trials=2).fit(*datasets.load_iris())


def cpu_seconds(function: Callable[..., Any], *args: Any, **kwargs: Any) -> float:
    start = time.process_time()
    function(*args, **kwargs)
    return time.process_time() - start


def collect(
    path: Path,
    keys: Sequence[str],
    cases: Iterable[tuple[Any, ...]],
    measure: Callable[..., list[dict[str, Any]]],
) -> pd.DataFrame:
    """Append the rows of each case that the file lacks; return the rows of all the cases."""
    wanted = pd.DataFrame(cases, columns=list(keys))
    done = set(pd.read_csv(path)[list(keys)].itertuples(index=False)) if path.exists() else set()
    for case in wanted.itertuples(index=False):
        if case not in done:
            rows = pd.DataFrame([case._asdict() | row for row in measure(*case)])
            rows.to_csv(path, mode="a", header=not path.exists(), index=False, float_format="%.5g")
    return wanted.merge(pd.read_csv(path))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print()
