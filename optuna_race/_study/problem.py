"""All that a `RaceObjective` says about its job, in the form that both loops and the checks use."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from optuna_race._core.runs.aggregates import Aggregate, for_directions
from optuna_race._core.runs.evidence import Terms
from optuna_race._core.runs.slots import Slots, SlotSupply
from optuna_race._core.runs.table import Run, has_cost
from optuna_race._study.fingerprint import Identities
from optuna_race._study.optuna_internals import Store
from optuna_race._study.space import Space
from optuna_race._workers.target import Job, Outcome, Result, RunContext, Target, outcome_of

_MAX_ERROR_LENGTH = 500


@dataclass(frozen=True, kw_only=True)
class Problem:
    space: Space
    target: Target
    instances: list[Any]
    names: list[str]
    named: bool
    """The user chose the names."""
    supply: SlotSupply
    shuffle: bool
    aggregate: Aggregate | list[Aggregate]
    cutoff: float | None
    penalty: float
    failure_cost: list[float] | None = None
    score: Callable[[int, int, list[int]], Sequence[Result] | None]
    """May cost a slot's live candidates together, after all of them have run."""
    n_parameters: int | None = None
    """If it is known; otherwise parameters are counted as ``suggest`` reveals them."""
    exclusive: bool = False
    """No configuration may have two runs under way at once."""
    fixed_options: dict[str, Any] = field(default_factory=dict)
    """Further settings of the target that must not change within a study."""

    def aggregates(self, signs: Sequence[float]) -> list[Aggregate]:
        """One for each direction. Refuses a study whose directions do not suit the problem."""
        if self.cutoff is not None and tuple(signs) != (1.0,):
            raise ValueError(
                "With a `cutoff` the cost is a run time, so the study must have the single "
                'direction "minimize".'
            )
        return list(for_directions(self.aggregate, len(signs)))

    def terms(self, signs: Sequence[float]) -> Terms:
        price, supply = self.failure_cost, self.supply
        if price is not None and len(price) != len(signs):
            raise ValueError(
                f"`failure_cost` has {len(price)} cost(s), but the study has {len(signs)} "
                "direction(s). Give one for each."
            )
        known = supply.n_instances, supply.deterministic, self.cutoff, self.penalty, price
        return Terms(signs, self.aggregates(signs), *known)

    def setup(
        self, loop: str, variant: str | None, seed: int, terms: Terms, **options: Any
    ) -> dict[str, Any]:
        """What must stay the same for a study's results to compare."""
        options |= self.fixed_options | {
            "deterministic": self.supply.deterministic,
            "block_size": self.supply.block_size,
            "shuffle": self.shuffle,
            "cutoff": self.cutoff,
            "penalty": self.penalty,
            "failure_cost": self.failure_cost,
        }
        return {
            "loop": loop,
            "variant": variant,
            "seed": seed,
            "instances": self.identities,
            "ordinals": sorted(self.space.ordinals),
            "aggregates": [(own.name, own.signature()) for own in terms.aggregates],
            "options": options,
        }

    def extended(self, kind: type["Problem"], **changes: Any) -> "Problem":
        """The same as one of a subclass, whose own fields are among the ``changes``."""
        return kind(**{each.name: getattr(self, each.name) for each in fields(Problem)} | changes)

    def check_study(self, store: Store) -> None:
        """Before the setup is compared, a subclass may refuse a study for reasons of its own."""

    def on(self, instances: list[Any]) -> "Problem":
        """The one that settles and scores runs on these other instances."""
        return self

    def content(self, instance: Any) -> Any:
        """What makes it the same instance, in whichever list it stands."""
        return instance

    def take_up(self, store: Store) -> None:
        """After that, it may learn from the study's runs."""

    def refuted(self, runs: Iterable[Run]) -> list[Run]:
        """Those whose answers other runs have since proved wrong, as rejected ones."""
        return []

    def slots(self, seed: int) -> Slots:
        block_size = self.supply.block_size
        return Slots(seed, len(self.instances), block_size=block_size, shuffle=self.shuffle)

    def settle(self, job: Job, outcome: Outcome, trial: int, race: int, n_objectives: int) -> Run:
        """An outcome as a run, with the cutoff and its penalty applied."""
        if outcome.fatal:
            assert outcome.raised is not None
            raise outcome.raised.exception()
        costs, status, time = _costs(outcome, n_objectives), outcome.status, outcome.time
        error = outcome.raised.summary[:_MAX_ERROR_LENGTH] if outcome.raised else None
        if status == "ok" and not all(map(math.isfinite, costs)):
            status, error = "failed", f"`run` returned {costs[0] if len(costs) == 1 else costs}"
        elif status == "ok" and not all(map(math.isfinite, (outcome.constraints or {}).values())):
            status, error = "failed", f"`run` returned the constraints {outcome.constraints}"
        bound, cutoff = job.context.bound, self.cutoff
        if cutoff is not None and bound is not None and status in ("ok", "timeout", "capped"):
            unfinished = status != "ok" or costs[0] >= bound
            if time is None:
                time = bound if unfinished else max(0.0, costs[0])
            if unfinished:
                status, costs = "capped" if bound < cutoff else "timeout", (self.penalty * cutoff,)
        run = Run(
            trial=trial,
            candidate=job.context.candidate,
            instance=job.context.instance_index,
            seed=job.seed,
            cost=costs[0] if n_objectives == 1 else costs,
            time=outcome.elapsed if time is None else time,
            status=status,
            slot=job.slot,
            race=race,
            metrics=outcome.metrics or {},
            bound=bound,
            error=error,
            constraints=outcome.constraints or {},
            text=outcome.text,
        )
        if min(costs) < 0 and has_cost(run):
            self._check_sign(costs)
        return run

    def rescored(self, runs: list[Run], n_objectives: int) -> list[Run]:
        """Those of one slot's runs to which ``score`` gives a new cost."""
        runs = [run for run in runs if run.status not in ("failed", "timeout")]
        candidates = [run.candidate for run in runs]
        results = self.score(runs[0].instance, runs[0].seed, candidates) if runs else None
        scored = []
        for old, result in zip(runs, results, strict=True) if results is not None else ():
            job = Job(None, old.seed, RunContext(old.candidate, old.instance, old.bound), old.slot)
            outcome = outcome_of(result, old.time)._replace(time=old.time)
            run = self.settle(job, outcome, old.trial, old.race, n_objectives)
            scored.append(
                run._replace(metrics=old.metrics | run.metrics, text=run.text or old.text)
            )
        return scored

    def _check_sign(self, costs: Sequence[float]) -> None:
        for cost, aggregate in zip(costs, for_directions(self.aggregate, len(costs)), strict=True):
            if cost < 0 and aggregate.name == "geometric":
                raise ValueError(
                    f"`run` returned {cost}, and a geometric mean needs costs of at least 0. "
                    'Use aggregate="rank" to weigh all instances alike.'
                )

    @cached_property
    def identities(self) -> Identities:
        return Identities(self.instances, self.names, self.named)


class HasProblem:
    """The base of `RaceObjective`, for the layers beneath it."""

    _problem: Problem


def problem_of(objective: object) -> Problem:
    if not isinstance(objective, HasProblem):
        raise TypeError(
            f"`objective` must be a RaceObjective(suggest, run, instances), but is "
            f"{objective!r:.80}. An ordinary objective goes to `study.optimize`."
        )
    return objective._problem


def instance_list(instances: Iterable[Any]) -> list[Any]:
    # Iterating over a table gives its column names, or its columns.
    if hasattr(instances, "columns"):
        raise TypeError(
            '`instances` is a table. Pass its rows, such as `frame.to_dict("records")` or '
            "`list(frame.itertuples())` for a pandas DataFrame."
        )
    if isinstance(instances, str | bytes | set | frozenset | Mapping) or not isinstance(
        instances, Iterable
    ):
        raise TypeError(
            f"`instances` must be a list, in a fixed order, but is {instances!r:.80}. Put a single "
            "instance in a list; sort a set; of a dict, take its keys or its values."
        )
    found = list(instances)
    if not found:
        raise ValueError(
            "`instances` is empty. Give at least one instance; [None] will do for an algorithm "
            "that needs only a seed."
        )
    return found


def _costs(outcome: Outcome, n_objectives: int) -> tuple[float, ...]:
    costs = outcome.costs or ()
    if len(costs) == n_objectives:
        return costs
    if costs and outcome.status == "ok" and all(map(math.isfinite, costs)):
        raise ValueError(
            f"`run` returned {len(costs)} costs, but the study has {n_objectives} "
            "direction(s). Return one cost for each direction given to `create_study`."
        )
    return (math.nan,) * n_objectives
