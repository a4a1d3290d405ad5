"""A `BilevelSVC` that a release pickled opens whole. The JSON holds what that release read."""

import gzip
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

from hblemo_sampler import archive
from hblemo_sampler.svm import SVMObjective

STORED = Path(__file__).parents[1] / "compatibility" / "stored" / "format-2"


@pytest.fixture(params=["linear", "gaussian"])
def stored(request):
    model = pickle.loads(gzip.decompress((STORED / f"svc-{request.param}.pickle.gz").read_bytes()))
    return model, json.loads((STORED / f"svc-{request.param}.json").read_text())


def test_it_predicts_and_selects_the_same(stored):
    model, known = stored
    rows = known["rows"]
    assert model.predict(rows).tolist() == known["predict"]
    np.testing.assert_allclose(model.decision_function(rows), known["decision_function"], atol=1e-9)
    assert [each.predict(rows).tolist() for each in model.front_] == known["front"]
    assert (model.best_params_, model.best_score_) == (known["best_params"], known["best_score"])
    assert model.select("balanced_accuracy").trial_number_ == known["balanced"]


def test_its_study_is_whole_and_goes_on(stored):
    model, known = stored
    study = model.study_
    assert [trial.values for trial in study.trials] == known["values"]
    assert [trial.number for trial in archive(study)] == known["archive"]
    objective = SVMObjective(known["X"], known["y"], kernel=model.kernel, class_weight="search")
    study.optimize(objective, n_trials=3)
    assert len({tuple(trial.params.values()) for trial in study.trials}) == len(known["values"]) + 3


def test_it_can_be_cloned_and_fitted_again(stored):
    model, known = stored
    assert clone(model).fit(known["X"], known["y"]).score(known["X"], known["y"]) > 0.8
