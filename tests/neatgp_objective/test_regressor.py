import copy
import dataclasses
import inspect
import itertools
import pickle
import re
import time

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import sympy
from deap import gp
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

from neatgp_objective import NeatGPRegressor, evolve
from tests.neatgp_objective.trees import table

QUICK = {"n_restarts": 3, "n_refinements": 60, "n_generations": 30}
QUICKEST = {"n_restarts": 1, "n_refinements": 5, "n_generations": 3}


def inputs(n_rows, n_inputs=3, low=1, high=4, seed=0):
    return np.random.default_rng(seed).uniform(low, high, (n_rows, n_inputs))


def noisy(y, share, seed=0):
    return y + np.random.default_rng(seed).normal(0, share * y.std(), len(y))


def functions_in(model):
    return {node.name for node in model.evolution_.best if node.arity}


def expected_failures(estimator):
    reason = "neat-GP's path depends on rounding, which differs between weights and copies"
    paper = estimator.search == "paper"
    return {"check_sample_weight_equivalence_on_dense_data": reason} if paper else {}


@parametrize_with_checks(
    [NeatGPRegressor(**QUICKEST), NeatGPRegressor(search="paper", linear_scaling=True)],
    expected_failed_checks=expected_failures,
)
def test_it_passes_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("low", "target", "most_nodes"),
    [
        (1, lambda a, b, c: 3e-9 * a**2 * np.sqrt(b) / c, 12),
        (1, lambda a, b, c: 7.3 * a * b / (b + 0.62), 12),
        (1, lambda a, b, c: 2.2 * a * np.exp(-0.37 * b) + 40, 14),
        (1, lambda a, b, c: 1.7 * a**1.43, 6),
        (-4, lambda a, b, c: a * b - 3.3 * c**2 + 1e4, 13),
        (-4, lambda a, b, c: 1.3 * np.sin(5.1 * a + 0.4), 10),
        (-4, lambda a, b, c: 2.7 * a / b, 6),  # a pole that is really there
    ],
)
def test_it_finds_a_formula_with_its_constants(low, target, most_nodes):
    X, X_test = inputs(200, low=low), inputs(200, low=low, seed=1)

    def size(seed):
        model = NeatGPRegressor(random_state=seed).fit(X, target(*X.T))
        assert 1 - model.score(X_test, target(*X_test.T)) < 1e-12
        return model.size_

    # The search stops soon after an exact fit, which now and then is a longer form.
    assert size(0) <= most_nodes or size(1) <= most_nodes


@pytest.mark.parametrize(
    ("target", "text"),
    [
        (lambda a, b, c: a * b, "x0 * x1"),
        (lambda a, b, c: 7.3 * (0.34 * a * b), "2.482 * x0 * x1"),
        (lambda a, b, c: np.pi * a, "3.14159265359 * x0"),
        (lambda a, b, c: -(a**3) / c, "-x0**3 / x2"),
        (lambda a, b, c: 2.1 * np.sqrt(a / b), "2.1 * sqrt(x0 / x1)"),
        (lambda a, b, c: 0.3 * a - 1.7 * c + 12.5, "0.3 * x0 - 1.7 * x2 + 12.5"),
        (lambda a, b, c: 0 * a - 4.2, "-4.2"),
        (lambda a, b, c: 0 * a, "0"),
    ],
)
def test_an_exact_fit_is_written_simply_and_ends_the_search(target, text):
    X = inputs(100)
    model = NeatGPRegressor(random_state=0).fit(X, target(*X.T))
    assert str(model) == model.formula_ == text
    assert model.evolution_.n_evaluations < 5 * 5100


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("abs", lambda a, b: 2 * np.abs(a - b)),
        ("min", lambda a, b: 3 * np.minimum(a, b)),
        ("max", lambda a, b: np.maximum(a, 2.2) + b),
        ("pow", lambda a, b: a**b),
    ],
)
def test_it_can_use_abs_min_max_and_pow(name, target):
    X = inputs(100, 2)
    model = NeatGPRegressor(functions=["sub", name], random_state=0).fit(X, target(*X.T))
    assert name in functions_in(model) <= {"add", "mul", "sub", name}
    assert 1 - model.score(X, target(*X.T)) < 1e-12


@pytest.mark.parametrize("functions", [None, ["add", "mul"], ["div", "sqrt", "max", "tan", "cos"]])
def test_text_sympy_and_deap_all_compute_the_predictions(functions):
    X, y = table(60)
    model = NeatGPRegressor(functions=functions, random_state=0, **QUICK).fit(X, noisy(y, 0.05))
    tree = gp.compile(model.evolution_.best, model.evolution_.pset)
    np.testing.assert_allclose(tree(*X.T), model.predict(X), atol=1e-6)
    assert len(model.evolution_.best) == model.size_
    assert functions is None or functions_in(model) <= {"add", "mul", *functions}
    names = vars(np) | {"x0": X[:, 0], "x1": X[:, 1], "max": np.maximum}
    for entry, protected in zip(model.front_, itertools.cycle([True, False])):
        function = sympy.lambdify(["x0", "x1"], entry.to_sympy(protected=protected))
        np.testing.assert_allclose(function(*X.T), entry.predict(X), atol=1e-6)
        np.testing.assert_allclose(eval(entry.formula, names), entry.predict(X), atol=1e-6)


@pytest.mark.filterwarnings("ignore:The model needs more nodes")
def test_the_front_trades_size_for_accuracy_within_the_limit_and_holds_the_model():
    X, y = table(100)
    model = NeatGPRegressor(max_size=9, random_state=0, **QUICK).fit(X, y)
    sizes, errors = np.transpose([(entry.size, entry.train_rmse) for entry in model.front_])
    assert sizes[0] == 1 and sizes[-1] <= 9 and len(sizes) >= 3
    assert (np.diff(sizes) > 0).all() and (np.diff(errors) < 0).all()
    assert model.formula_ in [entry.formula for entry in model.front_]
    for entry in model.front_:
        assert entry.train_rmse == pytest.approx(np.sqrt(np.mean((entry.predict(X) - y) ** 2)))


def test_noise_is_not_fitted():
    X, sizes = inputs(300), []
    for seed in range(3):
        model = NeatGPRegressor(random_state=seed, **QUICK)
        rng, truth = np.random.default_rng(seed), 1.7 * X[:, 0] ** 3 / X[:, 1] ** 2
        targets = rng.normal(size=300), noisy(truth, 0.1, seed), truth * rng.normal(1, 0.05, 300)
        sizes.append([model.fit(X, y).size_ for y in targets])
    assert (np.median(sizes, axis=0) <= [1, 11, 13]).all()


def test_on_the_diabetes_data_it_is_about_as_good_as_linear_regression():
    X, y = load_diabetes(return_X_y=True)
    gaps = []
    for fold in range(3):
        test = np.arange(len(y)) % 3 == fold
        ours, linear = (
            model.fit(X[~test], y[~test]).score(X[test], y[test])
            for model in (NeatGPRegressor(random_state=0, **QUICK), LinearRegression())
        )
        gaps.append(linear - ours)
    assert np.median(gaps) < 0.05


def test_rows_between_the_training_rows_meet_no_pole():
    for seed in range(5):
        X = inputs(40, 2, -2, 2, seed)
        y = noisy(np.tanh(3 * X[:, 0]) + X[:, 1], 0.2, seed)
        y[0] += 6  # invites a pole beside this row
        model = NeatGPRegressor(functions=["sub", "div", "tan", "log"], random_state=0, **QUICK)
        between = inputs(100_000, 2, X.min(axis=0), X.max(axis=0))
        assert np.abs(model.fit(X, y).predict(between)).max() < 5 * np.ptp(y)


@pytest.mark.parametrize(
    "options", [QUICK, {"search": "paper"}, {"search": "paper", "linear_scaling": True}]
)
def test_weights_decide_which_rows_count(options):
    X = inputs(600, 2)
    first = np.arange(600) % 3 == 0
    y = np.where(first, X[:, 0] * X[:, 1], X[:, 0] - X[:, 1])
    for rows in (first, ~first):
        weights = np.where(rows, 1000, 1e-3)
        model = NeatGPRegressor(random_state=0, **options).fit(X, y, sample_weight=weights)
        # A fit to all rows would score below 0 on both kinds.
        assert model.score(X[rows], y[rows]) > 0.9 and model.score(X[~rows], y[~rows]) < 0
        squares = (model.predict(X) - y) ** 2
        assert model.evolution_.train_rmse**2 == pytest.approx(np.average(squares, weights=weights))


def test_max_time_ends_even_a_run_of_neat_gp():
    X, y = table(500)
    model = NeatGPRegressor(max_time=0.2, n_generations=10**9, n_restarts=10**9, random_state=0)
    model.fit(X[:9], y[:9])  # compiles
    start = time.process_time()
    assert model.fit(X, noisy(y, 0.1)).score(X, y) > 0.5
    assert time.process_time() - start < 10


@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([[1.0]], [2.0]),
        ([[0.0, 1.0]] * 4, [1, 2, 3, 4]),
        (inputs(30) * 1e150, np.arange(30) * 1e140),
        (inputs(30) * 1e-200, np.arange(30) * 1e-200),
        (np.rint(inputs(50, low=0, high=1)), np.arange(50) % 3),
        (inputs(20, 300), np.arange(20)),
        (inputs(20_000), inputs(20_000)[:, 0] ** 2),
    ],
    ids=["one row", "equal rows", "huge", "tiny", "binary", "wide", "tall"],
)
def test_awkward_tables_give_at_least_the_mean(X, y):
    model = NeatGPRegressor(random_state=0, **QUICK).fit(X, y)
    assert model.evolution_.train_rmse <= np.std(y) * (1 + 1e-9)


def test_the_seed_alone_decides_the_result():
    X, y = table(200)
    # Two seeds may well end at the same formula, if it is simple.
    y = noisy(y * np.exp(np.sin(5 * X[:, 0] * X[:, 1])), 0.1)
    fronts = [NeatGPRegressor(random_state=s, **QUICK).fit(X, y).front_ for s in (1, 1, 2)]
    assert fronts[0] == fronts[1] != fronts[2]
    assert pickle.loads(pickle.dumps(fronts[0])) == fronts[0]


def test_the_result_does_not_depend_on_n_jobs():
    X, y = table(200)
    model = NeatGPRegressor(random_state=0, n_restarts=9, n_generations=8)
    alone, shared = (clone(model).set_params(n_jobs=n).fit(X, noisy(y, 0.1)) for n in (1, 2))
    assert (alone.front_, alone.evolution_) == (shared.front_, shared.evolution_)


@pytest.mark.parametrize("verbose", [0, 1])
def test_verbose_shows_a_progress_bar(verbose, capsys):
    NeatGPRegressor(verbose=verbose, random_state=0, **QUICKEST).fit(*table(30))
    out, err = capsys.readouterr()
    assert not out and ("1/1" in err and "R^2" in err if verbose else not err)


@pytest.mark.parametrize("frame", [pd.DataFrame, polars.DataFrame, pyarrow.table])
def test_every_predictor_checks_the_names_of_every_kind_of_table(frame):
    a, b = inputs(50, 2).T
    X = frame({"mass": a, "volume": b})
    model = NeatGPRegressor(random_state=0).fit(X, a / b)
    assert model.formula_ == "mass / volume"
    for predictor in (model, model.front_[-1], model.evolution_, evolve(X, a / b, seed=0)):
        assert predictor.predict(X).shape == (50,)
        for other in ({"volume": b, "mass": a}, {"mass": a, "speed": b}):
            with pytest.raises(ValueError, match="feature names should match"):
                predictor.predict(frame(other))
    with pytest.raises(ValueError, match="dates"):
        model.fit(frame({"day": np.arange(50).astype("datetime64[ms]"), "mass": a}), b)


@pytest.mark.parametrize("start", [1_700_001_234, 1.7e12, -5e7])
@pytest.mark.parametrize("law", [lambda t: 20 + 0.0123 * t, lambda t: 3 * np.exp(-t / 300)])
def test_the_printed_formula_is_the_model_on_timestamps(start, law):
    t = 10 * np.arange(100.0)
    model = NeatGPRegressor(random_state=0, **QUICK).fit(start + t[:, None], noisy(law(t), 0.01))
    assert model.score(start + t[:, None], law(t)) > 0.999
    later = start + 1.5 * t
    printed = eval(model.formula_, vars(np) | {"x0": later})
    np.testing.assert_allclose(printed, model.predict(later[:, None]), rtol=1e-9)


def test_the_printed_formula_is_the_model_at_zero_and_beyond_the_training_rows():
    x = np.linspace(0, 1, 41)
    for y in (np.log(np.where(x > 0, x, 1)), np.sqrt(1.3 - x)):
        model = NeatGPRegressor(random_state=0, **QUICK).fit(x[:, None], y)
        printed = eval(model.formula_, vars(np) | {"x0": 2 * x})
        np.testing.assert_allclose(printed, model.predict(2 * x[:, None]), rtol=1e-6)


@pytest.mark.parametrize(
    ("labels", "text"),
    [
        (["gamma", "speed (m/s)"], "gamma / `speed (m/s)`"),
        ([2020, 2021], "`2020` / `2021`"),
        ([1, 0], "x1 / x0"),
        ([0, 1], "x0 / x1"),
        (["mass", 7], "mass / `7`"),
        (pd.Index([np.str_("a"), np.str_("b")], dtype=object), "a / b"),
        (pd.MultiIndex.from_tuples([("mass", "mean"), ("volume", "")]), "mass_mean / volume"),
    ],
)
def test_column_labels_name_the_variables_and_fix_their_order(labels, text):
    X = inputs(50, 2)
    frame = pd.DataFrame(X, columns=labels)
    model = NeatGPRegressor(random_state=0).fit(frame, X[:, 0] / X[:, 1])
    assert model.formula_ == text
    above, below = (sympy.Symbol(name.strip("`")) for name in text.split(" / "))
    assert model.to_sympy(protected=False) == above / below
    assert model.score(frame, X[:, 0] / X[:, 1]) == pytest.approx(1)
    for predictor in (model, model.front_[-1], model.evolution_):
        with pytest.raises(ValueError, match="order"):
            predictor.predict(frame.iloc[:, ::-1])


@pytest.mark.parametrize(
    "options",
    [
        {"search": "best"},
        {"loss": "huber"},
        {"loss": "robust", "search": "paper"},
        {"n_jobs": 0},
        {"verbose": -1},
        {"max_size": 0},
        {"max_size": 20, "search": "paper"},
        {"max_time": 0},
        {"max_time": "1"},
        {"n_restarts": 0},
        {"n_refinements": 1.5},
        {"random_state": -1},
        {"functions": ["power"]},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))}"):
        NeatGPRegressor(**options).fit(*table(5))


@pytest.mark.parametrize("weights", [[1, 1], [1, -1, 1], [0, 0, 0], [1, np.nan, 1]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match=r"^sample_weight"):
        NeatGPRegressor().fit(*table(3), sample_weight=weights)


@pytest.mark.parametrize("options", [{}, {"h": 0.3, "linear_scaling": True}])
def test_the_papers_search_is_evolve(options):
    assert set(inspect.signature(evolve).parameters) - {"X", "y", "seed"} < set(
        NeatGPRegressor().get_params()
    )
    X, y = table(30)
    model = NeatGPRegressor(search="paper", random_state=4, **options).fit(X, y)
    assert model.evolution_ == evolve(X, y, seed=4, **options)


def test_a_model_pickled_by_the_first_release_predicts_the_same():
    X, y = table(30)
    model = NeatGPRegressor(search="paper", loss="squared", n_generations=0).fit(X, y)
    # sin(x1) - 0.5 * x0, with that release's numbers for the inputs and the constant
    prefix = ((1, 0.0), (4, 0.0), (13, 0.0), (2, 0.0), (14, 0.5), (12, 0.0))
    old = copy.copy(model)
    old.evolution_ = dataclasses.replace(model.evolution_, _prefix=prefix)
    del vars(old.evolution_)["_first_input"]
    for name in list(vars(old)):
        if re.match("search|loss|max_|n_re|n_jobs|verbose|_names|size_|front_", name):
            delattr(old, name)
    loaded = pickle.loads(pickle.dumps(old))
    np.testing.assert_allclose(loaded.predict(X), np.sin(X[:, 1]) - 0.5 * X[:, 0])
    assert loaded.get_params() == model.get_params()
    assert loaded.to_sympy().free_symbols == set(sympy.symbols("x0 x1"))
