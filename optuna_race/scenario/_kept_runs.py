"""Runs outside the race are kept in the study, so that only new and failed ones are made."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from optuna_race._core.log import logger
from optuna_race._study import stored
from optuna_race._study.optuna_internals import Store
from optuna_race._workers.target import Job, Outcome, Result, RunContext
from optuna_race.scenario._contents import digest_of
from optuna_race.scenario._files.instances import Instance
from optuna_race.scenario._identity import identities, options_of
from optuna_race.scenario._objective import ScenarioObjective
from optuna_race.scenario._runner.protocol import Runner
from optuna_race.scenario._scenario import Scenario

_RUNS = "optuna_race:scenario:runs:"
_SECONDS_BETWEEN_WRITES = 2.0


def instance_keys(scenario: Scenario, store: Store, instances: Sequence[Instance]) -> list[str]:
    """Equal keys mean the same instance, with the same contents, run in the same way."""
    role = "train" if instances is scenario.train else "test"
    found = zip(instances, identities(scenario, store, instances, role), strict=True)
    options = options_of(scenario)
    return [
        digest_of([json.dumps([options, instance.id, identity], sort_keys=True)])
        for instance, identity in found
    ]


@dataclass(frozen=True)
class _KeptOrNew:
    """A `run` that workers can be sent."""

    runner: Runner
    instance_keys: list[str]
    kept: Mapping[str, list[float]]

    def key(self, config: Mapping[str, Any], seed: int, context: RunContext) -> str:
        instance = self.instance_keys[context.instance_index]
        return digest_of([instance, str(seed), *self.runner.arguments(config)])

    def __call__(
        self, config: Mapping[str, Any], instance: Instance, seed: int, *, context: RunContext
    ) -> Result:
        if (found := self.kept.get(self.key(config, seed, context))) is not None:
            return Result(found[0], found[1])
        return self.runner.run(config, instance, seed, context=context)


@contextlib.contextmanager
def held_out_objective(
    scenario: Scenario, store: Store, instances: Sequence[Instance], fresh: bool
) -> Iterator[ScenarioObjective]:
    """Its values are means. With `fresh`, every run is made anew."""
    batches = [x for key, x in stored.read_attrs(store).items() if key.startswith(_RUNS)]
    batches = [batch for batch in batches if isinstance(batch, dict)]
    kept = {key: run for batch in batches for key, run in batch.items()}
    keys = instance_keys(scenario, store, instances)
    run = _KeptOrNew(scenario.runner, keys, {} if fresh else kept)
    new: dict[str, list[float]] = {}
    n_batches, n_reused, written = len(batches), 0, time.monotonic()

    def write() -> None:
        nonlocal n_batches, written
        if new:
            stored.write_attr(store, f"{_RUNS}{n_batches}", new, upgraded=True)
            n_batches, written = n_batches + 1, time.monotonic()
            new.clear()

    def keep(job: Job, outcome: Outcome) -> None:
        nonlocal n_reused
        # An evaluator's costs depend on who else is tested, and on files that the runner leaves.
        if outcome.status != "ok" or not outcome.costs or scenario.runner.evaluator:
            return
        if (key := run.key(job.config, job.seed, job.context)) in run.kept:
            n_reused += 1
            return
        new[key] = [outcome.costs[0], outcome.elapsed if outcome.time is None else outcome.time]
        if time.monotonic() - written >= _SECONDS_BETWEEN_WRITES:
            write()

    stored.upgrade(store)
    try:
        yield ScenarioObjective(scenario, instances, run, aggregate="mean", on_run=keep)
    finally:
        write()
    if n_reused:
        logger.info(f"{n_reused} of these runs were in the journal, and were not made again.")
