"""The statistical tests as Optuna pruners."""

import abc

import numpy as np
from numpy.typing import ArrayLike
from optuna import Study
from optuna.pruners import BasePruner, NopPruner
from optuna.trial import FrozenTrial

from optuna_race._checks import check_confidence, check_count, check_optional_count
from optuna_race._streaming.roles import role_of
from optuna_race._streaming.stream import stream_of
from optuna_race.race._friedman import friedman_test, friedman_wins
from optuna_race.race._race import Rule
from optuna_race.race._ranks import Floats, Mask, as_costs, mean_ranks, undominated
from optuna_race.race._t_test import Correction, mean_costs, t_test_survivors, t_test_wins

_FIRST_TEST_UNDER_OTHER_SAMPLERS = 3


class RacePruner(BasePruner):
    def __init__(
        self, *, confidence: float = 0.95, first_test: int | None = None, each_test: int = 1
    ) -> None:
        check_confidence(confidence)
        check_optional_count("first_test", first_test)
        check_count("each_test", each_test)
        self.confidence = confidence
        self.first_test = first_test
        self.each_test = each_test

    def survivors(self, costs: ArrayLike) -> Mask:
        """A mask of the candidates that cannot be told from the best.

        ``costs`` is slots x candidates, minimised. With a third axis of objectives, a candidate
        leaves when another is significantly better on one of them and no worse on any.
        """
        table = as_costs(costs, ndim=(2, 3))
        if table.ndim == 2:
            return self._survivors(table)
        tables = np.moveaxis(table, 2, 0)
        scores = np.array([self._scores(costs) for costs in tables])
        return undominated(scores, np.array([self._wins(costs) for costs in tables]))

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        stream = stream_of(study)
        first_test, each_test = schedule_of(study, stream.block_size)
        n_steps = len(trial.intermediate_values)
        if n_steps < first_test or (n_steps - first_test) % each_test:
            return False
        if (role := role_of(trial)) is not None and n_steps < role.quota:
            return False
        table = stream.beside_rivals(study, trial)
        if table is None or len(table) < first_test:
            return False
        return stream.stops_scout(trial, table) or not self.survivors(table)[-1]

    @abc.abstractmethod
    def _survivors(self, costs: Floats) -> Mask: ...

    @abc.abstractmethod
    def _wins(self, costs: Floats) -> Mask: ...

    @abc.abstractmethod
    def _scores(self, costs: Floats) -> Floats: ...


class FriedmanPruner(RacePruner):
    """Drop the candidates that rank significantly worse than the best, as F-Race does.

    Only ranks within a slot count, so instances may differ in scale. Under ``study.optimize`` it
    works with any sampler: report each cost with a step that names its instance, and the trial is
    tested against the best completed trials on the steps that they share. Under the variant
    ``guided`` it also stops the trials that were drawn only to feed the model.

    Example:
        >>> import optuna
        >>> def objective(trial):
        ...     x = trial.suggest_float("x", -5, 5)
        ...     for step, target in enumerate([0.9, 1.0, 1.1, 1.2]):
        ...         trial.report((x - target) ** 2, step)
        ...         if trial.should_prune():
        ...             raise optuna.TrialPruned
        ...     return (x - 1.05) ** 2
        >>> optuna.create_study(pruner=FriedmanPruner()).optimize(objective, n_trials=10)

    Args:
        confidence: The level of each test.
        first_test: The slots (or blocks) before the first test; by default the variant's own.
        each_test: The slots (or blocks) between tests.
    """

    def _survivors(self, costs: Floats) -> Mask:
        return friedman_test(costs, self.confidence).survivors

    def _wins(self, costs: Floats) -> Mask:
        return friedman_wins(costs, self.confidence)

    def _scores(self, costs: Floats) -> Floats:
        return mean_ranks(costs)


class TTestPruner(RacePruner):
    """Drop the candidates whose mean cost is significantly worse than the lowest.

    Use it when the size of a difference matters and instances are alike in scale, as with run
    times. As in irace, a candidate that is never better than the leader, and sometimes worse, goes
    without a test. The other arguments are those of :class:`FriedmanPruner`.

    Args:
        correction: ``"bonferroni"`` or ``"holm"`` allows for the number of candidates.
    """

    def __init__(
        self,
        *,
        confidence: float = 0.95,
        first_test: int | None = None,
        each_test: int = 1,
        correction: Correction = None,
    ) -> None:
        super().__init__(confidence=confidence, first_test=first_test, each_test=each_test)
        if correction not in (None, "bonferroni", "holm"):
            raise ValueError(
                f'`correction` must be None, "bonferroni" or "holm", but is {correction!r}.'
            )
        self.correction = correction

    def _survivors(self, costs: Floats) -> Mask:
        return t_test_survivors(costs, self.confidence, self.correction)

    def _wins(self, costs: Floats) -> Mask:
        return t_test_wins(costs, self.confidence, self.correction)

    def _scores(self, costs: Floats) -> Floats:
        return mean_costs(costs)


def schedule_of(study: Study, block_size: int) -> tuple[int, int]:
    """The slots before the first test, and between tests."""
    variant = getattr(study.sampler, "_variant", None)
    usual = getattr(variant, "first_test", _FIRST_TEST_UNDER_OTHER_SAMPLERS)
    first_test = getattr(study.pruner, "first_test", None) or usual
    return int(first_test) * block_size, int(getattr(study.pruner, "each_test", 1)) * block_size


def rule_of(pruner: BasePruner) -> Rule:
    if isinstance(pruner, NopPruner):
        return Rule(lambda costs: np.ones(costs.shape[1], dtype=bool), mean_ranks)
    if not hasattr(pruner, "survivors"):
        raise ValueError(
            f"A lock-step race cannot use {type(pruner).__name__}, which judges one trial at a "
            "time (Optuna installs MedianPruner when given none). Pass "
            "`pruner=optuna_race.FriedmanPruner()` to `create_study`."
        )
    return Rule(pruner.survivors, getattr(pruner, "_scores", mean_ranks))
