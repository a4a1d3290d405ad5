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
    #: The numbers of the evaluations whose replies were refuted during this one.
    refuted: tuple[int, ...] = ()


def signs(objective: Benchmark) -> list[float]:
    return [-1.0 if direction == "maximize" else 1.0 for direction in objective.directions]


def lead(objective: Benchmark, params: dict[str, Any]) -> tuple[list[float], dict[str, float]]:
    values, constraints = objective._leader(*objective._split(params))
    named = {f"G{number}": float(value) for number, value in enumerate(constraints, start=1)}
    return np.multiply(values, signs(objective)).tolist(), named


def hblemo(objective: Benchmark, variant: str, options: Options) -> Iterator[Evaluation]:
    """The evaluations of one run, until the upper stopping rule is met."""
    search = Search(objective.problem, variant, options)
    number = 0
    while not search.engine.converged:
        reply = search.engine.ask(number)
        params = search.params(reply)
        outcome = Outcome(reply, *lead(objective, params), number)
        review = search.engine.review(outcome)
        if review.refuted:
            search.engine.withdraw(review.refuted)
        if number not in review.refuted:
            search.engine.tell(outcome._replace(is_searched=review.is_searched))
        yield Evaluation(
            params,
            list(outcome.values),
            outcome.violation,
            reply.certified and number not in review.refuted,
            search.follower.n_evaluations,
            review.refuted,
        )
        number += 1
