import numpy as np
import optuna
import pandas as pd
import pytest
from scipy.interpolate import RegularGridInterpolator
from sklearn.datasets import load_iris

from hblemo_sampler import BilevelProblem, HBLEMOSampler, archive, problems
from hblemo_sampler.svm import SVMObjective
from hblemo_sampler.visualization import plot_archive, plot_decision_boundaries, plot_svm_front
from tests.visualization.studies import note_of, traces


def points(trace):
    return np.column_stack([trace[axis] for axis in "xyz" if axis in trace]).tolist()


@pytest.fixture(scope="module", params=[2, 3], ids=["two classes", "three classes"])
def svm(request):
    X, y = load_iris(return_X_y=True)
    rows = y >= 3 - request.param
    X, y = pd.DataFrame(X[rows, 2:], columns=["<b>length</b>", "width"]), y[rows]
    objective = SVMObjective(X, y, class_weight="search", cv=2)
    sampler = HBLEMOSampler(objective.problem, seed=0)
    study = optuna.create_study(directions=objective.directions, sampler=sampler)
    study.optimize(objective, n_trials=20)
    return study, objective, X, y


def test_the_archive_is_drawn_apart_from_the_other_trials_and_beside_the_front(bilevel):
    study, front = bilevel[0], problems.load("TP1").front(50)
    figure = plot_archive(study, front)
    assert points(*traces(figure, "archive")) == [trial.values for trial in archive(study)]
    assert points(*traces(figure, "true front")) == front.tolist()
    invalid = [t.values for t in study.trials if any(v > 0 for v in t.constraints.values())]
    assert points(*traces(figure, "infeasible or uncertified")) == invalid
    assert sum(len(trace.x) for trace in figure.data) == len(study.trials) + len(front)


def test_one_objective_is_drawn_against_the_trial_number(bilevel):
    figure = plot_archive(bilevel[0], problems.load("TP1").front(50), objectives=[1])
    assert points(*traces(figure, "archive")) == [
        [trial.number, trial.values[1]] for trial in archive(bilevel[0])
    ]
    assert figure.layout.shapes[0].y0 == pytest.approx(-1)


def test_three_objectives_are_drawn_in_space_and_in_pairs(svm):
    values = np.array([trial.values for trial in archive(svm[0])])
    (trace,) = traces(plot_archive(svm[0]), "archive")
    assert (trace.type, points(trace)) == ("scatter3d", values.tolist())
    pairs = [values[:, pair].tolist() for pair in ([0, 1], [0, 2], [1, 2])]
    assert list(map(points, plot_svm_front(svm[0]).data)) == pairs


def test_the_colour_scale_of_the_costs_is_labelled_with_whole_values():
    study = optuna.create_study(directions=["minimize"] * 3)
    costs = {"C": optuna.distributions.FloatDistribution(0.01, 100, log=True)}
    study.sampler = HBLEMOSampler(BilevelProblem(costs, {}))
    for C in 0.015, 0.3:
        study.enqueue_trial({"C": C})
        study.tell(study.ask(costs), [C, -C, 0])
    scale = plot_svm_front(study).layout.coloraxis.colorbar
    assert scale.ticktext == ("0.02", "0.05", "0.1", "0.2")
    assert 10 ** np.array(scale.tickvals) == pytest.approx([0.02, 0.05, 0.1, 0.2])


def test_regions_and_rings_agree_with_the_classifiers_predictions(svm):
    study, objective, X, y = svm
    figure = plot_decision_boundaries(study, objective, max_size=1)
    predicted = objective.classifier(archive(study, max_size=1)[0]).predict(X)
    regions = [trace for trace in figure.data if trace.type == "contour"]
    leads = [RegularGridInterpolator((t.x, t.y), t.z.T)(X.to_numpy()) for t in regions]
    assert np.mean(np.unique(y)[np.argmax(leads, axis=0)] == predicted) > 0.97
    assert sorted(points(*traces(figure, "misclassified"))) == sorted(
        X[predicted != y].values.tolist()
    )
    assert figure.layout.xaxis.title.text == "&lt;b&gt;length&lt;/b&gt;"


def test_an_empty_study_gives_a_figure_that_says_so(svm):
    empty = optuna.create_study(directions=["minimize"] * 3)
    for figure in (
        plot_archive(empty),
        plot_svm_front(empty),
        plot_decision_boundaries(empty, svm[1]),
    ):
        assert "empty" in note_of(figure)


def test_wrong_fronts_objectives_features_and_studies_are_refused(bilevel, svm):
    with pytest.raises(ValueError, match=r"2 column\(s\).*shape \(2, 5\)"):
        plot_archive(bilevel[0], np.zeros((2, 5)))
    with pytest.raises(ValueError, match="from 0 to 1"):
        plot_archive(bilevel[0], objectives=[0, 2])
    with pytest.raises(ValueError, match="two of the 2 column"):
        plot_decision_boundaries(*svm[:2], features=(1, 2))
    with pytest.raises(ValueError, match="three objectives"):
        plot_svm_front(bilevel[0])
