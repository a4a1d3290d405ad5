"""What to race: a search space, an algorithm, and the instances to run it on."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from optuna import Study, Trial

from optuna_race._checks import check_count, check_optional_count, check_optional_positive
from optuna_race._costs import Aggregate, settle, signs_of, values_of
from optuna_race._fingerprint import fingerprint, name_of
from optuna_race._space import Space
from optuna_race._streaming.walk import walk
from optuna_race._target import Job, Outcome, Result, Run, RunContext, Target, outcome_of
from optuna_race.race._slots import Slots, SlotSupply


class RaceObjective:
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
            keyword-only ``context``, it gets a :class:`RunContext`.
        instances: Any objects.
        n_slots: The length of a paper-style or streaming race. By default the number of
            instances, held between 10 and 50. A small budget lowers it.
        deterministic: The seed makes no difference, so no instance is run twice.
        aggregate: Turns a candidate's array of costs into its trial's value. One function, or one
            for each direction.
        names: A label for each instance. A resumed study then knows instances of your own classes
            by these and not by their attributes.
        block_size: Instances come in blocks of this many, which are met together between tests.
        shuffle: Whether each pass over the instances takes a new order.
        cutoff: Declares that the cost is a run time, and that runs give up after this long.
        penalty: A run that gives up costs ``penalty * cutoff``; 10 gives PAR10.
        ordinals: The categorical parameters whose choices are in order.
    """

    # For a subclass that knows; otherwise parameters are counted as `suggest` reveals them.
    _n_parameters: int | None = None

    def __init__(
        self,
        suggest: Callable[[Any], Any],
        run: Callable[..., Any],
        instances: Iterable[Any],
        *,
        n_slots: int | None = None,
        deterministic: bool = False,
        aggregate: Aggregate | Sequence[Aggregate] = np.mean,
        names: Iterable[str] | None = None,
        block_size: int = 1,
        shuffle: bool = True,
        cutoff: float | None = None,
        penalty: float = 1.0,
        ordinals: Collection[str] = (),
    ) -> None:
        for name, function in (("suggest", suggest), ("run", run)):
            if not callable(function):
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
        self._named = names is not None
        self.names = _names(self.instances, names)
        self._aggregate = aggregate
        self._cutoff = None if cutoff is None else float(cutoff)
        self._penalty = float(penalty)
        self._shuffle = bool(shuffle)
        self._supply = SlotSupply(
            len(self.instances), n_slots and int(n_slots), bool(deterministic), int(block_size)
        )
        self._space = Space(suggest, ordinals)
        self._target = Target(run)

    def __call__(self, trial: Trial) -> float | list[float]:
        """Walk one trial along the study's slots, until the pruner stops it."""
        return walk(self, trial)

    def _score(
        self, instance_index: int, seed: int, candidates: list[int]
    ) -> Sequence[Result] | None:
        """A subclass may cost a slot's live candidates together, after all of them have run."""
        return None

    def _rescored(self, runs: list[Run], n_objectives: int) -> list[Run]:
        """Those of one slot's runs to which ``_score`` gives a new cost."""
        runs = [run for run in runs if run.status not in ("failed", "timeout")]
        candidates = [run.candidate for run in runs]
        results = self._score(runs[0].instance, runs[0].seed, candidates) if runs else None
        scored = []
        for old, result in zip(runs, results, strict=True) if results is not None else ():
            job = Job(None, old.seed, RunContext(old.candidate, old.instance, old.bound), old.slot)
            outcome = outcome_of(result, old.time)._replace(time=old.time)
            run = self._settle(job, outcome, old.trial, old.race, n_objectives)
            scored.append(run._replace(metrics=old.metrics | run.metrics))
        return scored

    @cached_property
    def _identities(self) -> list[list[str]]:
        return [
            [name, fingerprint(instance, look_inside=not self._named)]
            for name, instance in zip(self.names, self.instances, strict=True)
        ]

    def _check_study(self, study: Study) -> None:
        signs = signs_of(study)
        values_of(np.empty((0, len(signs))), signs, self._aggregate)
        if self._cutoff is not None and signs != (1.0,):
            raise ValueError(
                "With a `cutoff` the cost is a run time, so the study must have the single "
                'direction "minimize".'
            )

    def _setup(self, loop: str, variant: str | None, seed: int, **options: Any) -> dict[str, Any]:
        """What must stay the same for a study's results to compare."""
        options |= {
            "deterministic": self._supply.deterministic,
            "block_size": self._supply.block_size,
            "shuffle": self._shuffle,
            "cutoff": self._cutoff,
            "penalty": self._penalty,
        }
        return {
            "loop": loop,
            "variant": variant,
            "seed": seed,
            "instances": self._identities,
            "ordinals": sorted(self._space.ordinals),
            "options": options,
        }

    def _slots(self, seed: int) -> Slots:
        block_size = self._supply.block_size
        return Slots(seed, len(self.instances), block_size=block_size, shuffle=self._shuffle)

    def _settle(self, job: Job, outcome: Outcome, trial: int, race: int, n_objectives: int) -> Run:
        return settle(
            job,
            outcome,
            trial=trial,
            race=race,
            n_objectives=n_objectives,
            cutoff=self._cutoff,
            penalty=self._penalty,
        )


def instance_list(instances: Iterable[Any]) -> list[Any]:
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


def _names(instances: Sequence[Any], names: Iterable[str] | None) -> list[str]:
    if names is None:
        return [name_of(instance, index) for index, instance in enumerate(instances)]
    labels = [str(name) for name in names]
    if len(labels) != len(instances):
        raise ValueError(
            f"Got {len(labels)} `names` for {len(instances)} instances; give one each."
        )
    return labels


def check_objective(objective: object) -> None:
    if not isinstance(objective, RaceObjective):
        raise TypeError(
            f"`objective` must be a RaceObjective(suggest, run, instances), but is "
            f"{objective!r:.80}. An ordinary objective goes to `study.optimize`."
        )
