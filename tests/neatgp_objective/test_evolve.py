import pickle
import signal
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pytest
from deap import gp

from neatgp_objective import benchmarks, evolve
from neatgp_objective._engine import loop
from neatgp_objective._engine.forest import SIZE
from tests.neatgp_objective.trees import table


def summary(result):
    return result.train_rmse, result.mean_size, result.n_species, str(result.best)


@pytest.mark.parametrize(
    ("name", "most_error"), [("Koza-1", 0.06), ("Nguyen-7", 0.025), ("Pagie-1", 0.21)]
)
def test_thirty_seeds_give_the_errors_sizes_and_species_expected_of_neat_gp(name, most_error):
    results = [evolve(*benchmarks.load(name, seed)[:2], seed=seed) for seed in range(30)]
    assert np.median([result.train_rmse for result in results]) <= most_error
    assert 15 <= np.mean([result.mean_size for result in results]) <= 45
    assert 40 <= np.mean([result.n_species for result in results]) <= 70


@pytest.mark.parametrize(("p_worst", "expected"), [(0.2, 2100), (0.5, 5100), (0.8, 8100)])
def test_each_generation_evaluates_only_its_children(p_worst, expected):
    assert evolve(*table(20), p_worst=p_worst, seed=0).n_evaluations == expected


@pytest.mark.parametrize("crossover", ["subtree", "neat"])
def test_the_best_error_never_rises(crossover):
    errors = [
        evolve(*table(20), n_generations=n, crossover=crossover, seed=0).train_rmse
        for n in range(60)
    ]
    assert np.diff(errors).max() < 1e-12
    assert len(set(errors)) > 3


@pytest.mark.parametrize("linear_scaling", [False, True])
def test_the_deap_tree_computes_the_predictions_and_the_training_error(linear_scaling):
    X, y = table(300)
    # Poles would amplify rounding. `test_evaluator.py` compares the other functions.
    functions = ["add", "sub", "mul", "sin", "cos", "tanh"]
    result = evolve(X, y, functions=functions, linear_scaling=linear_scaling, seed=0)
    assert isinstance(result.best, gp.PrimitiveTree)
    output = gp.compile(result.best, result.pset)(*X.T)
    np.testing.assert_allclose(result.predict(X), output, rtol=1e-7, atol=1e-7)
    assert result.train_rmse == pytest.approx(np.sqrt(np.mean((output - y) ** 2)))


def test_linear_scaling_finds_a_formula_far_from_unit_scale():
    X = table(100)[0]
    result = evolve(X, 1e6 + 500 * X[:, 0] * X[:, 1], linear_scaling=True, seed=0)
    assert result.train_rmse < 1e-6


def test_only_the_chosen_functions_are_used():
    result = evolve(*table(50), functions=["sub", "square", "exp"], seed=0)
    assert {node.name for node in result.best if node.arity} <= {"sub", "square", "exp"}
    assert len(result.best) > 3


def test_the_seed_alone_decides_the_result(monkeypatch):
    X, y = table(3000)
    options = {"n_generations": 30, "seed": 5}
    expected = summary(evolve(X, y, **options))
    assert summary(evolve(X, y, n_generations=30, seed=6)) != expected
    assert summary(evolve(X, y, cache_mb=0, **options)) == expected
    assert summary(evolve(np.asfortranarray(X), y, cache_mb=1, **options)) == expected
    monkeypatch.setattr(loop, "_FIRST_CAPACITY", 1)  # the forest is rebuilt again and again
    monkeypatch.setattr(loop, "_WORK_PER_CALL", 30_000)
    assert summary(evolve(X, y, **options)) == expected


def test_a_result_survives_pickling_with_its_tree():
    X, y = table(20)
    result = evolve(X, y, seed=1)
    expected = summary(result)
    copy = pickle.loads(pickle.dumps(result))
    assert summary(copy) == expected
    np.testing.assert_array_equal(copy.predict(X), result.predict(X))


@pytest.mark.parametrize(
    "options",
    [
        {"population_size": 2},
        {"population_size": 3000, "n_generations": 10},
        {"n_generations": 1500},
        {"h": 0, "beta": 0, "p_crossover": 0},
        {"h": 1, "beta": 1, "p_crossover": 1, "functions": ["add", "mul"]},
    ],
)
def test_extreme_settings_run_to_the_end(options):
    X, y = table(20)
    result = evolve(X, y, seed=0, **options)
    size, n_generations = options.get("population_size", 100), options.get("n_generations", 100)
    assert result.n_evaluations == size + n_generations * size // 2
    assert result.best.height <= 17
    assert np.isfinite(result.train_rmse)


@pytest.mark.parametrize("crossover", ["subtree", "neat"])
def test_compiled_code_stays_inside_its_arrays_when_the_forest_is_tight(crossover, monkeypatch):
    monkeypatch.setattr(loop, "_FIRST_CAPACITY", 1)
    spare, advance = [], loop._advance

    def watched(forest, population, *rest):
        advance(forest, population, *rest)
        largest = forest.nodes[population.roots, SIZE].max()  # bounds the scratch rows in use
        spare.append(len(forest.nodes) - max(forest.n_used[0], largest))

    monkeypatch.setattr(loop, "_advance", watched)
    for size in (3, 10):
        options = {"population_size": size, "p_worst": 0.7, "h": 0, "n_generations": 1500}
        evolve(*table(20), crossover=crossover, seed=0, **options)
    assert len(spare) > 20 and min(spare) >= 0


def test_memory_stays_near_the_cap_on_many_rows():
    X, y = table(100_000)
    evolve(X[:9], y[:9], n_generations=0)
    tracemalloc.start()
    evolve(X, y, n_generations=2, cache_mb=16, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 15 << 20 < peak < 40 << 20


def test_ctrl_c_stops_a_long_run():
    script = (
        "import numpy as np, signal; from neatgp_objective import evolve\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "X = np.random.default_rng(0).random((200_000, 2)); evolve(X[:9], X[:9, 0])\n"
        "print(flush=True); evolve(X, np.exp(X[:, 0]), n_generations=10**9)"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        try:
            process.stdout.readline()
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[1.0], [np.nan]], [1, 2], "X holds NaN or infinity, first in row 1"),
        ([[1.0], [2.0]], [np.inf, 2], "y holds NaN or infinity, first in row 0"),
        (np.empty((0, 2)), [], "X is empty"),
        (np.empty((2, 0)), [1, 2], "X is empty"),
        ([1.0, 2.0], [1, 2], r"reshape\(-1, 1\)"),
        ([[1.0], [2.0]], [1, 2, 3], r"expected the shape \(2,\), got \(3,\)"),
        ([[1.0], [2.0]], [[1], [2]], r"got \(2, 1\)"),
        ([[1.0], [2.0, 3.0]], [1, 2], "X must be a dense array"),
        ([["a"], ["b"]], [1, 2], "X must be a dense array"),
        ([[1j], [2.0]], [1, 2], "complex"),
        ([[1.0], [2.0]], [1e200, 2], "Rescale"),
    ],
)
def test_bad_data_is_refused_before_compiled_code_runs(X, y, message, monkeypatch):
    monkeypatch.delattr(loop, "run")
    with pytest.raises(ValueError, match=message):
        evolve(X, y)


@pytest.mark.parametrize(
    "option",
    [
        {"p_crossover": 1.5},
        {"beta": np.nan},
        {"h": "0.1"},
        {"p_worst": 0.999},
        {"p_worst": 0},
        {"population_size": 1},
        {"population_size": 10.0},
        {"n_generations": -1},
        {"seed": -1},
        {"functions": ["add", "power"]},
        {"functions": "add"},
        {"functions": []},
        {"crossover": "uniform"},
        {"linear_scaling": "no"},
        {"cache_mb": -1},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))}"):
        evolve(*table(5), **option)


def test_predict_refuses_another_number_of_columns():
    with pytest.raises(ValueError, match="3 columns, but the tree expects 2"):
        evolve(*table(5), n_generations=0).predict(np.ones((4, 3)))
