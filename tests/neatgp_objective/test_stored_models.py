"""Regressors that a release pickled, each beside what that release said of it."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sympy
from sklearn.base import clone

STORED = Path(__file__).parents[1] / "compatibility" / "stored" / "format-2"

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def stored(name):
    said = json.loads((STORED / f"neatgp-{name}.json").read_text())
    rows = np.array(said["rows"])
    X = pd.DataFrame(rows, columns=said["columns"]) if said["columns"] else rows
    return pickle.loads((STORED / f"neatgp-{name}.pickle").read_bytes()), X, said


@pytest.mark.parametrize("name", ["refined", "paper", "numbered"])
def test_a_stored_model_opens_whole_and_predicts_the_same(name):
    model, X, said = stored(name)
    for predictor in (model, model.evolution_):
        np.testing.assert_allclose(predictor.predict(X), said["predictions"], rtol=1e-8)
    assert (str(model), model.size_) == (said["formula"], said["size"])
    assert str(model.evolution_.best) == said["tree"]
    assert isinstance(model.to_sympy(), sympy.Expr)
    assert clone(model).get_params().items() >= said["params"].items()
    for entry, then in zip(model.front_, said["front"], strict=True):
        np.testing.assert_allclose(entry.predict(X), then.pop("predictions"), rtol=1e-8)
        assert {field: getattr(entry, field) for field in then} == then
