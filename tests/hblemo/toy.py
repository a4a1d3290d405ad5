"""Small problems whose solutions are plain to see."""

import numpy as np
import optuna
from optuna.distributions import FloatDistribution

from hblemo_sampler import BilevelProblem, HBLEMOSampler

UNIT = FloatDistribution(0, 1)
# The published variant starts from only five `y`, and rarely strays far. This gives it 30.
WIDE_START = {"frugal": {}, "published": {"population_size": 120, "subpopulation_size": 4}}


def follower(y, x):
    """Its Pareto set is a in [0, y] and b = y squared."""
    miss = (x[:, 1] - y["y"] ** 2) ** 2
    return np.column_stack([x[:, 0] ** 2 + miss, (x[:, 0] - y["y"]) ** 2 + miss])


def problem(**changes):
    arguments = {"upper": {"y": UNIT}, "lower": {"a": UNIT, "b": UNIT}, "follower": follower}
    return BilevelProblem(**(arguments | changes))


def leader(trial):
    """It would gain from a > y and from b = 0. The solution is a = y, for every y."""
    y, a, b = (trial.suggest_float(name, 0, 1) for name in "yab")
    return b, 1 - a + 0 * y


def reply_error(trial):
    y, a, b = (trial.params[name] for name in "yab")
    return max(a - y, abs(b - y**2))


def new_study(bilevel=None, *, directions=("minimize", "minimize"), storage=None, **options):
    sampler = HBLEMOSampler(bilevel or problem(), **({"seed": 0} | options))
    return optuna.create_study(
        directions=directions, sampler=sampler, storage=storage, study_name="s", load_if_exists=True
    )


def solve(objective, n_trials, bilevel=None, **options):
    study = new_study(bilevel, **options)
    study.optimize(objective, n_trials=n_trials)
    return study


def objective(bilevel, function):
    """`function` takes the variables by name, and gives a value, or that and constraints."""

    def suggest(trial):
        variables = bilevel.upper | bilevel.lower
        result = function(**{name: trial._suggest(name, d) for name, d in variables.items()})
        value, *constraints = np.atleast_1d(result)
        for number, constraint in enumerate(constraints):
            trial.set_constraint(f"G{number}", constraint)
        return value

    return suggest


def minimise(bilevel, function, n_trials, *, enqueued=(), **options):
    study = new_study(bilevel, directions=["minimize"], **options)
    for params in enqueued:
        study.enqueue_trial(params)
    study.optimize(objective(bilevel, function), n_trials=n_trials)
    return study


def certified(study):
    return [trial for trial in study.trials if trial.constraints["hblemo:uncertified"] == 0]


def distance(front, trials):
    """The inverted generational distance."""
    values = np.array([trial.values for trial in trials])
    return np.linalg.norm(front[:, None] - values, axis=2).min(axis=1).mean()


FRONT = np.column_stack([np.linspace(0, 1, 100) ** 2, 1 - np.linspace(0, 1, 100)])
