import pickle

import numpy as np
import optuna
import pytest
from optuna.trial import FixedTrial
from sklearn.datasets import load_iris, make_blobs, make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import confusion_matrix, f1_score, hinge_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from hblemo_sampler import HBLEMOSampler, archive
from hblemo_sampler.svm import SVMObjective, datasets

X, y = make_classification(
    120, 4, weights=[0.7], class_sep=0.9, scale=[1, 10, 100, 0.1], random_state=3
)
FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)
SHORT_RUNS = {"local_search": False, "max_follower_generations": 30, "seed": 0}
SPLIT = [(np.arange(80), np.arange(80, 120))]


def scaled_svc(**options):
    return make_pipeline(StandardScaler(), SVC(tol=1e-6, **options))


def search(objective, n_trials, sampler=None, **options):
    sampler = sampler or HBLEMOSampler(objective.problem, seed=0)
    study = optuna.create_study(directions=objective.directions, sampler=sampler)
    study.optimize(objective, n_trials=n_trials, **options)
    return study


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_leader_and_the_classifier_equal_a_scaled_weighted_svc(kernel):
    objective = SVMObjective(X, y, formulation=1, kernel=kernel, class_weight="search")
    trial = FixedTrial({"C": 2.0, "gamma": 0.3, "weight_1": 1.8})
    svc = scaled_svc(C=2.0, kernel=kernel, gamma=0.3, class_weight={1: 1.8})
    decisions = cross_val_predict(svc, X, y, cv=FOLDS, method="decision_function")
    expected = [hinge_loss(y, decisions), *(1 - f1_score(y, decisions > 0, average=None)[::-1])]
    assert objective(trial) == pytest.approx(expected, abs=1e-3)
    np.testing.assert_allclose(
        objective.classifier(trial).decision_function(X),
        svc.fit(X, y).decision_function(X),
        atol=0.01,
    )


@pytest.mark.parametrize("kernel", ["linear", "gaussian"])
@pytest.mark.parametrize("limits", [["KEPT_BYTES"], ["KEPT_BYTES", "CACHE_BYTES"]])
def test_data_too_large_to_share_its_kernel_gives_the_same_losses(kernel, limits, monkeypatch):
    X, y = load_iris(return_X_y=True)
    trial = FixedTrial({"C": 2.0, "kappa": 0.01, "gamma": 0.3})
    shared = SVMObjective(X, y, kernel=kernel)(trial)
    for name in limits:
        monkeypatch.setattr(f"hblemo_sampler.svm._gram.{name}", 0)
    assert SVMObjective(X, y, kernel=kernel)(trial) == pytest.approx(shared, abs=1e-3)


def test_the_balanced_hinge_loss_is_the_mean_over_the_classes():
    svc = scaled_svc(kernel="linear")
    decisions = cross_val_predict(svc, X, y, cv=FOLDS, method="decision_function")
    expected = hinge_loss(y, decisions, sample_weight=1 / np.bincount(y)[y])
    objective = SVMObjective(X, y, formulation=1, balanced_hinge=True)
    assert objective(FixedTrial({"C": 1.0}))[0] == pytest.approx(expected, abs=1e-3)


def test_several_classes_vote_as_in_svc():
    X, y = load_iris(return_X_y=True)
    objective = SVMObjective(X, y, formulation=2, kernel="gaussian")
    trial, svc = FixedTrial({"C": 1.0, "gamma": 0.2}), scaled_svc(gamma=0.2, break_ties=True)
    predicted = cross_val_predict(svc, X, y, cv=FOLDS)
    negative_f1 = np.mean([f1_score(y != k, predicted != k) for k in range(3)])
    expected = 1 - f1_score(y, predicted, average="macro"), 1 - negative_f1
    assert objective(trial)[1:] == pytest.approx(expected)
    np.testing.assert_allclose(
        objective.classifier(trial).decision_function(X),
        svc.fit(X, y).decision_function(X),
        atol=0.01,
    )


def test_the_surrogate_counts_one_kind_of_error_three_times():
    predicted = cross_val_predict(scaled_svc(kernel="linear"), X, y, cv=FOLDS)
    tn, fp, fn, tp = confusion_matrix(y, predicted).ravel()
    values = SVMObjective(X, y, formulation=1, surrogate=True)(FixedTrial({"C": 1.0}))
    expected = (fp + 3 * fn - 2 * (tp + fn)) / len(y), (3 * fp + fn - 2 * (tn + fp)) / len(y)
    assert values[1:] == pytest.approx(expected)


def test_the_holdout_is_a_stratified_thirty_percent():
    y = np.repeat([0, 1], [100, 20])
    (fold,) = SVMObjective(X, y, cv="holdout")._folds
    assert np.bincount(y[fold.held_out]).tolist() == [30, 6]
    np.testing.assert_allclose(fold.mean, np.delete(X, fold.held_out, axis=0).mean(axis=0))


@pytest.mark.parametrize("formulation", range(1, 7))
@pytest.mark.parametrize("literal", [False, True])
def test_the_evolved_followers_objectives_are_the_thesiss_equations(formulation, literal):
    objective = SVMObjective(
        X, y, formulation=formulation, follower="evolve", cv=SPLIT, literal=literal
    )
    planes = np.random.default_rng(0).normal(size=(3, 5))
    C, kappa = 3.0, 0.2
    found = objective.problem.follower({"C": C, "kappa": kappa}, planes)

    t = 2 * y[:80] - 1
    ratio = kappa * np.sum(t > 0) / np.sum(t < 0)
    for plane, values in zip(planes, found, strict=True):
        m = t * (StandardScaler().fit_transform(X[:80]) @ plane[:4] + plane[4])
        norm, xi, eta = plane[:4] @ plane[:4], np.sum(1 - m[m < 1]), np.sum(m[m > 1] - 1)
        expected = {
            1: [norm / 2 + C * xi],
            2: [norm, xi],
            3: [norm / 2 + C * xi - C * ratio * eta],
            4: [norm, xi - ratio * eta],
            5: [norm, xi, -eta],
            6: [norm / 2 - C * eta, xi],
        }[formulation]
        if literal:
            expected += [
                xi / 80,
                *(np.mean(m < 0) - 2 * np.mean(m * (t == s) > 0) for s in (1, -1)),
            ]
        np.testing.assert_allclose(values, expected)


def test_the_evolved_gaussian_classifier_is_the_function_that_the_follower_trained():
    objective = SVMObjective(X, y, formulation=2, kernel="gaussian", follower="evolve", cv=SPLIT)
    plane = np.random.default_rng(0).normal(size=len(objective.problem.lower))
    trial = FixedTrial({"gamma": 0.2, **dict(zip(objective.problem.lower, plane, strict=True))})
    hinge = objective(trial)[0]
    classifier = objective.classifier(trial)
    ((norm, slack),) = objective.problem.follower({"gamma": 0.2}, plane[None])

    assert hinge == pytest.approx(hinge_loss(y[80:], classifier.decision_function(X[80:])))
    assert slack == pytest.approx(80 * hinge_loss(y[:80], classifier.decision_function(X[:80])))
    (machine,) = classifier._machines
    assert norm == pytest.approx(
        machine.coef[0] @ rbf_kernel(machine.points, gamma=0.2) @ machine.coef[0]
    )


@pytest.mark.parametrize("follower", ["exact", "evolve"])
@pytest.mark.parametrize("kernel", ["linear", "gaussian"])
@pytest.mark.parametrize("formulation", range(1, 7))
def test_every_formulation_learns_under_the_sampler(formulation, kernel, follower):
    """A short search of a front that is mostly poor hyperplanes needs a wide gap to be sure."""
    X, y = make_blobs(260, centers=[[-2, -1], [2, 1]], cluster_std=0.5, random_state=0)
    objective = SVMObjective(
        X[:60], y[:60], formulation=formulation, kernel=kernel, follower=follower
    )
    sampler = HBLEMOSampler(objective.problem, **SHORT_RUNS | {"max_follower_generations": 10})
    study = search(objective, 40 if follower == "evolve" else 10, sampler)
    best = min(archive(study), key=lambda trial: trial.values)
    assert objective.classifier(best).score(X[60:], y[60:]) > 0.9


def test_the_evolved_follower_takes_several_folds_and_classes():
    X, y = load_iris(return_X_y=True)
    objective = SVMObjective(X[:, 2:], y, formulation=1, follower="evolve", cv=2)
    assert len(objective.problem.lower) == 2 * 3 * 3
    study = search(objective, 30, HBLEMOSampler(objective.problem, **SHORT_RUNS))
    best = min(archive(study), key=lambda trial: trial.values)
    assert objective.classifier(best).score(X[:, 2:], y) > 0.9


@pytest.mark.parametrize("sampler", [optuna.samplers.TPESampler, optuna.samplers.NSGAIISampler])
def test_the_exact_follower_runs_under_other_samplers_in_threads_and_pickled(sampler):
    objective = pickle.loads(pickle.dumps(SVMObjective(X, y, kernel="gaussian")))
    study = search(objective, 14, sampler(seed=0), n_jobs=2)
    for trial in study.best_trials:
        alone = SVMObjective(X, y, kernel="gaussian")(trial)
        assert alone[0] == pytest.approx(trial.values[0], abs=0.01)
        assert objective.classifier(trial).values_ == tuple(trial.values)


@pytest.mark.parametrize("kernel", ["linear", "gaussian"])
def test_no_corner_of_the_search_space_is_unbounded(kernel):
    y = np.repeat([0, 1, 2], [50, 8, 2])
    objective = SVMObjective(X[:60], y, kernel=kernel, class_weight="search")
    upper = objective.problem.upper
    for corner in np.ndindex(*[2] * len(upper)):
        params = {
            name: (d.low, d.high)[k] for (name, d), k in zip(upper.items(), corner, strict=True)
        }
        trial = FixedTrial(params)
        assert np.isfinite(objective(trial)).all()
        assert not trial.constraints


@pytest.mark.parametrize(
    "sampler",
    [
        lambda problem: HBLEMOSampler(problem, seed=0),
        lambda problem: optuna.samplers.NSGAIISampler(population_size=5, seed=0),
        lambda problem: optuna.samplers.TPESampler(seed=0),
    ],
)
def test_a_trial_that_does_not_converge_warns_and_stays_off_the_front(sampler):
    objective = SVMObjective(X, y, formulation=1, max_iter=150)
    with pytest.warns(ConvergenceWarning, match="did not converge in 150 steps"):
        study = search(objective, 20, sampler(objective.problem))
    unconverged = {trial.number for trial in study.trials if "unconverged" in trial.constraints}
    assert unconverged
    assert study.best_trials
    assert unconverged.isdisjoint(trial.number for trial in study.best_trials)


def test_a_trial_of_another_objective_is_refused():
    (trial,) = search(SVMObjective(X, y, kernel="gaussian"), 1).trials
    with pytest.raises(ValueError, match="options that the study was run with"):
        SVMObjective(X, y).classifier(trial)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formulation": 7}, "formulation must be one of"),
        ({"kernel": "poly"}, "kernel must be one of"),
        ({"follower": "smo"}, "follower must be one of"),
        ({"literal": True}, "follower='evolve'"),
        ({"cv": 1}, "cv must be"),
        ({"cv": iter([])}, "no validation rows"),
        ({"cv": 0.3}, "cv must be"),
        ({"cv": KFold(2)}, "no training rows of class 0"),
        ({"class_weight": "auto"}, "class_weight must be"),
        ({"class_weight": {0: 0}}, "must be positive"),
        ({"max_iter": -1}, "max_iter must be"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        SVMObjective(*datasets.load_iris(), **options)
