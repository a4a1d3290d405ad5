"""The leader: an Optuna objective that judges SVMs on validation rows."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import Any, Literal

import numpy as np
from optuna.distributions import FloatDistribution
from optuna.trial import BaseTrial, FrozenTrial
from sklearn.exceptions import ConvergenceWarning

from hblemo_sampler import BilevelProblem
from hblemo_sampler.svm._classifier import Machine, SVMClassifier, make_classifier
from hblemo_sampler.svm._data import checked_data, make_folds
from hblemo_sampler.svm._evolve import EvolvedFollower
from hblemo_sampler.svm._exact import Effort, ExactFollower, Reply
from hblemo_sampler.svm._formulations import FORMULATIONS, LeaderSpace
from hblemo_sampler.svm._losses import losses
from hblemo_sampler.svm._smo import MAX_ITER


class SVMObjective:
    """An SVM's hyperparameters and training as a bilevel problem.

    The follower trains; the leader minimises the hinge loss, 1 - F1 and 1 - negative F1 on
    validation rows that are fixed for the whole study. Features are standardised inside each
    training part.

    Example:
        >>> import optuna
        >>> from hblemo_sampler import HBLEMOSampler
        >>> from hblemo_sampler.svm import SVMObjective, datasets
        >>> objective = SVMObjective(*datasets.load_iris())
        >>> sampler = HBLEMOSampler(objective.problem, seed=0)
        >>> study = optuna.create_study(directions=objective.directions, sampler=sampler)
        >>> study.optimize(objective, n_trials=50)
        >>> classifier = objective.classifier(study.best_trials[0])

    Args:
        X: Numeric features, one row a sample, for at most 20,000 samples.
        y: Labels of any type, in 2 to 30 classes.
        formulation: 1 or 2 for the soft margin, 3 to 6 for the total margin.
        kernel: ``"linear"``, or ``"gaussian"`` (also spelled ``"rbf"``).
        follower: ``"exact"`` solves the dual, and works under any sampler. ``"evolve"`` leaves the
            hyperplane to the NSGA-II inside ``HBLEMOSampler``.
        seed: Fixes the folds and the Nystroem landmarks. Give every worker of a study the same.
        class_weight: ``"search"`` makes the weights leader variables. ``None``, ``"balanced"``
            and a dict fix them, as in scikit-learn.
        cv: A number of stratified folds (lowered to the size of the smallest class),
            ``"holdout"`` for one stratified 70/30 split, or a scikit-learn splitter. The default is
            5 for the exact follower and ``"holdout"`` for the evolved one, which needs a
            hyperplane's worth of variables for every fold.
        balanced_hinge: Average the hinge loss over the classes, not the rows. With a rare class,
            all three losses otherwise favour missing much of it.
        surrogate: Give the leader the thesis's linear stand-ins for the two F1 losses.
        literal: Give the evolved follower the hinge loss and both stand-ins, on its training
            rows, besides the objectives of its formulation.
        max_iter: The most steps in one exact solve. A trial that needs more warns, and is marked
            infeasible by the constraint ``"unconverged"``.

    Attributes:
        problem: The ``BilevelProblem`` for ``HBLEMOSampler``.
        directions: The directions for ``optuna.create_study``.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        formulation: int = 4,
        kernel: str = "linear",
        follower: str = "exact",
        seed: int | None = 0,
        class_weight: str | dict[Any, float] | None = None,
        cv: Any = None,
        balanced_hinge: bool = False,
        surrogate: bool = False,
        literal: bool = False,
        max_iter: int = MAX_ITER,
    ) -> None:
        _check_options(formulation, kernel, follower, literal, max_iter)
        exact = follower == "exact"
        if cv is None:
            cv = 5 if exact else "holdout"
        self._data = data = checked_data(X, y)
        self._folds = folds = make_folds(data, cv, seed)
        self._losses = partial(losses, surrogate=surrogate, balanced=balanced_hinge)
        self._max_iter = max_iter

        costs = FORMULATIONS[formulation].costs
        if exact:
            # Every point of the follower's front solves a weighted sum. The leader picks the
            # point, so the weights of that sum join its variables.
            costs = ("C", "kappa") if FORMULATIONS[formulation].total_margin else ("C",)
        space = LeaderSpace(data, costs, kernel != "linear", class_weight)
        self._balanced = space.balanced
        upper = space.distributions
        lower: dict[str, FloatDistribution] = {}

        self._follower: ExactFollower | EvolvedFollower
        if exact:
            self._follower = ExactFollower(data, folds, space, max_iter)
            self.problem = BilevelProblem(upper, lower)
        else:
            self._follower = EvolvedFollower(
                data, folds, space, formulation=formulation, literal=literal, seed=seed
            )
            lower = self._follower.distributions
            self.problem = BilevelProblem(upper, lower, self._follower)
        self._distributions = upper | lower
        self.directions: list[Literal["minimize"]] = ["minimize"] * 3

    def __call__(self, trial: BaseTrial) -> tuple[float, float, float]:
        return self._evaluate(trial, Effort())[0]

    def _evaluate(
        self, trial: BaseTrial, effort: Effort
    ) -> tuple[tuple[float, float, float], Reply]:
        params = {
            name: trial.suggest_float(name, each.low, each.high, log=each.log)
            for name, each in self._distributions.items()
        }
        reply = self._follower.on_folds(params, effort)
        if reply.n_unconverged:
            trial.set_constraint("unconverged", reply.n_unconverged)
            self._warn_unconverged(reply, params)
        data, decisions = self._data, reply.decisions
        if decisions is None:
            decisions = np.hstack([m.decide(data.X[m.fold.held_out]) for m in reply.machines])
        codes = np.concatenate([data.codes[fold.held_out] for fold in self._folds])
        values = self._losses(decisions[:, None], codes, len(data.classes))
        hinge, f1_loss, negative_f1_loss = values[0].tolist()
        return (hinge, f1_loss, negative_f1_loss), reply

    def classifier(self, trial: BaseTrial) -> SVMClassifier:
        """The fitted model of a trial.

        The exact follower trains it on all rows. For the evolved follower it is the trial's own
        hyperplane, or the mean of its hyperplanes if there are several folds.
        """
        return self._classifier(trial, Effort())

    def _classifier(self, trial: BaseTrial, effort: Effort) -> SVMClassifier:
        if trial.params.keys() != self._distributions.keys():
            raise ValueError(
                f"Trial {trial.number} has the parameters {list(trial.params)}, but this objective "
                f"has {list(self._distributions)}. Use the options that the study was run with."
            )
        reply = self._follower.final(trial.params, effort)
        if reply.n_unconverged:
            self._warn_unconverged(reply, trial.params)
        classifier = make_classifier(self._data, reply.machines, trial.params)
        classifier.trial_number_ = trial.number
        if isinstance(trial, FrozenTrial) and trial.values is not None:
            classifier.values_ = tuple(trial.values)
        return classifier

    def _validation_cases(
        self, trial: BaseTrial, machines: list[Machine]
    ) -> list[tuple[SVMClassifier, Any, Any]]:
        """For each fold, the arguments of a scorer: its classifier and its held-out X and y."""
        data = self._data._replace(feature_names=None)
        return [
            (
                make_classifier(data, [machine], trial.params),
                data.X[machine.fold.held_out],
                data.classes[data.codes[machine.fold.held_out]],
            )
            for machine in machines
        ]

    def _warn_unconverged(self, reply: Reply, params: Mapping[str, float]) -> None:
        warnings.warn(
            f"{reply.n_unconverged} SVM solve(s) did not converge in {self._max_iter:,} steps at "
            f"C={params['C']:.3g}. Raise max_iter.",
            ConvergenceWarning,
            stacklevel=4,
        )


def _check_options(
    formulation: int, kernel: str, follower: str, literal: bool, max_iter: int
) -> None:
    for name, value, choices in [
        ("formulation", formulation, tuple(FORMULATIONS)),
        ("kernel", kernel, ("linear", "gaussian", "rbf")),
        ("follower", follower, ("exact", "evolve")),
    ]:
        if value not in choices:
            raise ValueError(f"{name} must be one of {choices}, not {value!r}.")
    if literal and follower == "exact":
        raise ValueError(
            "literal=True gives the follower step functions, which the dual cannot express. "
            "Use it with follower='evolve'."
        )
    check_count("max_iter", max_iter)


def check_count(name: str, value: object) -> None:
    if not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}.")
