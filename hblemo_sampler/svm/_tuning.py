"""The study behind a `BilevelSVC`, on its threads and within its time."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna.trial import FrozenTrial

from hblemo_sampler import HBLEMOSampler
from hblemo_sampler._algorithm.ranking import dominates
from hblemo_sampler.svm._classifier import Machine, SVMClassifier
from hblemo_sampler.svm._exact import Effort
from hblemo_sampler.svm._kernels import Floats
from hblemo_sampler.svm._objective import SVMObjective

#: Training on all rows from cold, and scoring, take about as long as so many folds of a trial.
_FINAL_COST = 3


class _Member(NamedTuple):
    values: Floats
    machines: list[Machine]
    seconds: float


class Tuning:
    """Keeps the machines of the trials on the front, which would else have to be solved again."""

    def __init__(self, objective: SVMObjective, effort: Effort) -> None:
        self._objective, self._effort = objective, effort
        self._front: dict[int, _Member] = {}

    def search(self, n_trials: int, seed: int, *, from_balanced: bool) -> optuna.Study:
        objective = self._objective
        sampler = HBLEMOSampler(objective.problem, stop_on_convergence=False, seed=seed)
        with _without_progress_logs():
            study = optuna.create_study(directions=objective.directions, sampler=sampler)
            # With a very rare class most settings never predict it, and so show no way to improve.
            # Under a deadline, the one trial that must end should be a quick and sensible one.
            if from_balanced or self._effort.deadline < math.inf:
                study.enqueue_trial(objective._balanced)
            study.optimize(self._evaluate, n_trials=n_trials)
        return study

    def cases(self, trial: FrozenTrial) -> list[tuple[SVMClassifier, Any, Any]]:
        return self._objective._validation_cases(trial, self._front[trial.number].machines)

    def classifiers(self, trials: list[FrozenTrial], pick: int) -> list[SVMClassifier | None]:
        """Trained on all rows; None where the time ran out, which it never does for `pick`."""

        def train(place: int) -> SVMClassifier | None:
            deadline = math.inf if place == pick else self._effort.deadline
            try:
                return self._objective._classifier(trials[place], Effort(deadline=deadline))
            except TimeoutError:
                return None

        order = sorted(range(len(trials)), key=lambda place: place != pick)
        trained = dict(zip(order, self._effort.map(train, order), strict=True))
        return [trained[place] for place in range(len(trials))]

    def _evaluate(self, trial: optuna.Trial) -> tuple[float, float, float]:
        start = time.monotonic()
        reserve = _FINAL_COST * sum(m.seconds / len(m.machines) for m in self._front.values())
        deadline = self._effort.deadline - reserve if self._front else math.inf
        try:
            values, reply = self._objective._evaluate(
                trial, self._effort._replace(deadline=deadline)
            )
        except TimeoutError:
            trial.study.stop()
            raise optuna.TrialPruned("max_time is spent.") from None
        new = _Member(np.array(values), reply.machines, time.monotonic() - start)
        is_beaten = any(dominates(m.values, new.values) for m in self._front.values())
        if not (reply.n_unconverged or is_beaten):
            kept = {n: m for n, m in self._front.items() if not dominates(new.values, m.values)}
            self._front = kept | {trial.number: new}
        return values


@contextmanager
def _without_progress_logs() -> Iterator[None]:
    """Hush this thread alone: Optuna's verbosity is global, and the caller may be a study too."""
    thread = threading.get_ident()

    def keep(record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO or record.thread != thread

    names = optuna.Study.__module__, optuna.storages.InMemoryStorage.__module__
    for name in names:
        logging.getLogger(name).addFilter(keep)
    try:
        yield
    finally:
        for name in names:
            logging.getLogger(name).removeFilter(keep)
