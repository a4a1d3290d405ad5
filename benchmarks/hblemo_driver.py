"""Drives H-BLEMO's ask/tell object on a test problem with no study in between.

The points are those that `HBLEMOSampler` gives for the same seed; a test holds them equal.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hblemo_sampler._algorithm.engine import Options
from hblemo_sampler._algorithm.members import Outcome
from hblemo_sampler._search import Search
from hblemo_sampler.problems import Benchmark


class Evaluation(NamedTuple):
    """One evaluation of the leader, with its values turned to be minimised."""

    params: dict[str, Any]
    values: list[float]
    violation: float
    certified: bool
    n_follower_evaluations: int


def signs(objective: Benchmark) -> list[float]:
    return [-1.0 if direction == "maximize" else 1.0 for direction in objective.directions]


def lead(objective: Benchmark, params: dict[str, Any]) -> tuple[list[float], float]:
    values, constraints = objective._leader(*objective._split(params))
    violation = sum(max(float(constraint), 0.0) for constraint in constraints)
    return np.multiply(values, signs(objective)).tolist(), violation


def hblemo(objective: Benchmark, variant: str, options: Options) -> Iterator[Evaluation]:
    """The evaluations of one run, until the upper stopping rule is met."""
    search = Search(objective.problem, variant, options)
    number = 0
    while not search.engine.converged:
        reply = search.engine.ask(number)
        params = search.params(reply)
        values, violation = lead(objective, params)
        search.engine.tell(Outcome(reply, values, violation))
        yield Evaluation(params, values, violation, reply.certified, search.follower.n_evaluations)
        number += 1
