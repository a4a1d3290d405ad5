"""The best region of the small instances crashes on the large one."""

from optuna_race import optimize
from tests.racing.targets import bowl, new_study


def run(config, size, seed):
    if config["x0"] < 0.5 and size == 1000:
        raise MemoryError
    return size * (1 + (config["x0"] - 0.2) ** 2)


def test_a_search_that_settles_where_all_crash_still_names_a_winner_that_works():
    n_crashing = 0
    for seed in range(8):
        study = new_study("guided", seed=seed)
        optimize(study, bowl(1, [1, 2, 3, 4, 1000], run), max_runs=200)
        n_crashing += study.best_params["x0"] < 0.5
    assert n_crashing <= 1
