"""Choose a scikit-learn model and its settings. Poor ones never see most of the splits."""

from optuna.distributions import FloatDistribution, IntDistribution
from sklearn.datasets import load_breast_cancer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from optuna_race.sklearn import RaceSearchCV


def main() -> None:
    pipeline = Pipeline([("scale", StandardScaler()), ("model", KNeighborsClassifier())])
    space = [
        {
            "model": [LinearDiscriminantAnalysis("lsqr")],
            "model__shrinkage": FloatDistribution(0, 1),
        },
        {"model": [KNeighborsClassifier()], "model__n_neighbors": IntDistribution(1, 99, log=True)},
    ]
    cv = RepeatedStratifiedKFold(n_splits=5, n_repeats=3, random_state=0)
    search = RaceSearchCV(
        pipeline, space, max_fits=150, cv=cv, scoring="neg_log_loss", random_state=0
    )
    results = search.fit(*load_breast_cancer(return_X_y=True)).cv_results_
    print(f"{search.best_params_} has a log loss of {-search.best_score_:.3f}.")
    print(f"The pipeline as it was has {-results['mean_test_score'][0]:.3f}.")
    print(f"{results['n_fits'].sum()} fits tried {len(results['params'])} settings.")


if __name__ == "__main__":
    main()
