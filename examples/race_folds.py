"""Race scikit-learn models over cross-validation folds: poor ones never see most of the folds."""

from typing import Any

import optuna
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import optuna_race

X, y = load_breast_cancer(return_X_y=True)


def suggest(trial: optuna.Trial) -> Any:
    if trial.suggest_categorical("model", ["logistic", "neighbours"]) == "logistic":
        return LogisticRegression(C=trial.suggest_float("C", 1e-3, 1e2, log=True), max_iter=500)
    return KNeighborsClassifier(trial.suggest_int("n_neighbors", 1, 100, log=True))


def run(model: Any, fold: tuple[Any, Any], seed: int) -> float:
    train, test = fold
    fitted = make_pipeline(StandardScaler(), clone(model)).fit(X[train], y[train])
    return float(log_loss(y[test], fitted.predict_proba(X[test])))


def main() -> None:
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=3, random_state=0).split(X, y)
    objective = optuna_race.RaceObjective(suggest, run, folds, deterministic=True)
    study = optuna.create_study(
        sampler=optuna_race.RaceSampler(seed=0), pruner=optuna_race.FriedmanPruner()
    )
    optuna_race.optimize(study, objective, max_runs=150)
    print(f"{study.best_params} has a log loss of {study.best_value:.3f}.")
    print(f"{len(optuna_race.runs(study))} fits tried {len(study.trials)} models.")


if __name__ == "__main__":
    main()
