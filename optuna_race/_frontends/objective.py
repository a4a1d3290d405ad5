"""What to race: a search space, an algorithm, and the instances to run it on."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np
from optuna import Trial

from optuna_race._core.checks import check_count, check_optional_count, check_optional_positive
from optuna_race._core.runs.aggregates import AggregateOption, aggregate_of
from optuna_race._core.runs.slots import SlotSupply
from optuna_race._frontends.streaming import run_trial
from optuna_race._study.fingerprint import name_of
from optuna_race._study.problem import HasProblem, Problem, instance_list
from optuna_race._study.space import Space
from optuna_race._workers.target import Result, Target


class RaceObjective(HasProblem):
    """An algorithm to tune over problem instances.

    Pass it to :func:`optuna_race.optimize`, or to ``study.optimize`` like any objective.

    Example:
        >>> def suggest(trial):
        ...     return {"x": trial.suggest_float("x", -5, 5)}
        >>> def run(config, instance, seed):
        ...     return (config["x"] - instance) ** 2
        >>> objective = RaceObjective(suggest, run, [0.9, 1.0, 1.1])

    Args:
        suggest: ``suggest(trial)`` returns the configuration. It is also tried on scratch trials,
            so it must have no side effects. It may raise :class:`Forbidden`.
        run: ``run(config, instance, seed)`` returns a cost or a :class:`Result`. If it declares a
            keyword-only ``context``, it gets a :class:`RunContext`. It may be ``async``, and may
            raise :class:`Retry`. For a :class:`Tuner` it may be ``None``.
        instances: Any objects.
        n_slots: The length of a paper-style or streaming race. By default the number of
            instances, held between 10 and 50. A small budget lowers it.
        deterministic: The seed makes no difference, so no instance is run twice.
        aggregate: What to optimise over the instances: ``"mean"``, ``"median"``, ``"geometric"``,
            ``"rank"``, or a function of an array of costs. One, or one for each direction.
        names: A label for each instance. A resumed study then knows files and instances of your
            own classes by these, and not by their contents.
        block_size: Instances come in blocks of this many, which are met together between tests.
        shuffle: Whether each pass over the instances takes a new order.
        cutoff: Declares that the cost is a run time, and that runs give up after this long.
        penalty: A run that gives up costs ``penalty * cutoff``; 10 gives PAR10.
        ordinals: The categorical parameters whose choices are in order.
        failure_cost: What every failed run costs; one for each direction. By default a failure
            costs as much as a timeout, or without a ``cutoff`` twice as much as the worst run, and
            counts against nobody if all configurations fail alike.
    """

    def __init__(
        self,
        suggest: Callable[[Any], Any],
        run: Callable[..., Any] | None,
        instances: Iterable[Any],
        *,
        n_slots: int | None = None,
        deterministic: bool = False,
        aggregate: AggregateOption | Sequence[AggregateOption] = "mean",
        names: Iterable[str] | None = None,
        block_size: int = 1,
        shuffle: bool = True,
        cutoff: float | None = None,
        penalty: float = 1.0,
        ordinals: Collection[str] = (),
        failure_cost: float | Sequence[float] | None = None,
    ) -> None:
        for name, function in (("suggest", suggest), ("run", run)):
            if not callable(function) and (name, function) != ("run", None):
                raise TypeError(f"`{name}` must be a function, but is {function!r:.80}.")
        check_optional_count("n_slots", n_slots)
        check_count("block_size", block_size)
        check_optional_positive("cutoff", cutoff)
        if not penalty >= 1 or (penalty != 1 and cutoff is None):
            raise ValueError(f"`penalty` must be at least 1 and needs a `cutoff`; got {penalty!r}.")
        self.suggest = suggest
        self.run = run
        self.instances = instance_list(instances)
        if len(self.instances) % block_size:
            raise ValueError(
                f"{len(self.instances)} instances do not make whole blocks of {block_size}. "
                "Change `block_size` or the instances."
            )
        self.names = _names(self.instances, names)
        several = not (callable(aggregate) or isinstance(aggregate, str))
        self._problem = Problem(
            space=Space(suggest, ordinals),
            target=Target(run),
            instances=self.instances,
            names=self.names,
            named=names is not None,
            supply=SlotSupply(
                len(self.instances), n_slots and int(n_slots), bool(deterministic), int(block_size)
            ),
            shuffle=bool(shuffle),
            aggregate=[*map(aggregate_of, aggregate)] if several else aggregate_of(aggregate),  # type: ignore[arg-type]
            cutoff=None if cutoff is None else float(cutoff),
            penalty=float(penalty),
            failure_cost=_failure_costs(failure_cost),
            score=self._score,
        )

    def __call__(self, trial: Trial) -> float | list[float]:
        """Walk one trial along the study's slots, until the pruner stops it."""
        return run_trial(self._problem, trial)

    def _score(
        self, instance_index: int, seed: int, candidates: list[int]
    ) -> Sequence[Result] | None:
        """A subclass may cost a slot's live candidates together, after all of them have run."""
        return None


def _failure_costs(given: Any) -> list[float] | None:
    costs = None if given is None else np.atleast_1d(given)
    if costs is not None and not (costs.dtype.kind in "iuf" and np.isfinite(costs).all()):
        raise ValueError(f"`failure_cost` must be a finite number, or several, but is {given!r}.")
    return None if costs is None else [float(cost) for cost in costs]


def _names(instances: Sequence[Any], names: Iterable[str] | None) -> list[str]:
    if names is None:
        return [name_of(instance, index) for index, instance in enumerate(instances)]
    labels = [str(name) for name in names]
    if len(labels) != len(instances):
        raise ValueError(
            f"Got {len(labels)} `names` for {len(instances)} instances; give one each."
        )
    return labels
