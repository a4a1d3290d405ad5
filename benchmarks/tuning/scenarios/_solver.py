"""A solver that others wrote as a scenario: many options, shipped defaults, checked answers."""

from __future__ import annotations

import inspect
import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from numpy.typing import NDArray

from benchmarks.tuning.space import Config, Parameter, Scenario, choice

# From options, a model, a seed and a limit on work, to the work done and the answer, if any.
Solve = Callable[[Config, Any, int, float], tuple[float, float | None]]

_CACHE = Path(__file__).parents[3] / ".cache"
# Only a solver that is stuck in work that it does not count gets this far.
_CPU_SECONDS = 1.0


def switch(name: str) -> Parameter:
    return choice(name, "false", "true")


def switches(names: str) -> list[Parameter]:
    return [switch(name) for name in names.split()]


class Worker:
    """Solves in a forked process, since some settings abort the solver. An instance is a seed."""

    def __init__(self, solve: Solve, build: Callable[[np.random.Generator], Any]) -> None:
        self.solve, self.build = solve, build
        self.model = cache(lambda instance: build(np.random.default_rng(instance)))
        self.pipe: Connection | None = None

    def __call__(self, *run: Any) -> tuple[float, float | None]:
        if self.pipe is None:
            context = multiprocessing.get_context("fork")
            self.pipe, other = context.Pipe()
            context.Process(target=self._serve, args=(other, self.pipe), daemon=True).start()
            other.close()
        self.pipe.send(run)
        try:
            return self.pipe.recv()
        except EOFError:
            self.pipe = None
            return np.inf, None

    def _serve(self, pipe: Connection, parents_end: Connection) -> None:
        parents_end.close()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        while True:
            options, instance, seed, limit = pipe.recv()
            model = self.model(instance)
            signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
            pipe.send(self.solve(options, model, seed, limit))


@dataclass(frozen=True)
class SolverScenario(Scenario):
    """`solve` is a `Worker`. A crash, or an answer unlike the defaults', counts as a timeout."""

    package: str = ""

    def settings(self, config: Config) -> Config:
        return config

    def measure(self, settings: Any, instance: Any, seed: int, bound: float | None = None) -> float:
        work, answer = self.solve(settings, instance, seed, bound or self.cutoff)
        known = self._answers[instance]
        if answer is None:
            return bound if bound and bound <= work < np.inf else self.cutoff
        wrong = known is not None and abs(answer - known) > 1e-3 * max(1, abs(known))
        return self.cutoff if wrong else min(work, bound or self.cutoff)

    def changes(self, config: Config) -> int:
        """A parameter that the baseline leaves inactive comes with the change of its parent."""
        return sum(config.get(name, value) != value for name, value in self.baseline.items())

    @cached_property
    def _answers(self) -> dict[int, float | None]:
        def solve() -> dict[int, float | None]:
            instances = self.train + self.test
            return {x: self.solve(self.baseline, x, 0, 10 * self.cutoff)[1] for x in instances}

        return self._stored(solve)

    @cached_property
    def baseline_costs(self) -> NDArray[np.float64]:
        def score() -> NDArray[np.float64]:
            return self.instance_costs(self.baseline, self.test)

        return self._stored(score)

    def _stored(self, compute: Callable[[], Any]) -> Any:
        """Computed once for each version of the scenario's code and of its solver."""
        code = (self.solve.solve, self.solve.build, SolverScenario)
        key = [inspect.getsource(inspect.getmodule(part)) for part in code]
        key += [version(self.package), compute.__name__]
        path = _CACHE / joblib.hash(key)
        if not path.exists():
            _CACHE.mkdir(exist_ok=True)
            draft = path.with_suffix(f".{os.getpid()}")
            joblib.dump(compute(), draft)
            draft.replace(path)
        return joblib.load(path)


def scenario(
    package: str,
    parameters: Sequence[Parameter],
    defaults: Config,
    solve: Solve,
    build: Callable[[np.random.Generator], Any],
    cutoff: float,
) -> SolverScenario:
    active = [p for p in parameters if p.parent is None or defaults[p.parent] in p.parent_values]
    return SolverScenario(
        parameters,
        Worker(solve, build),
        lambda rng: int(rng.integers(2**62)),
        n_test=500,
        test_repeats=1,
        cutoff=cutoff,
        baseline={p.name: defaults[p.name] for p in active},
        package=package,
    )
