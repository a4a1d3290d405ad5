"""The statistical tests as Optuna pruners."""

from numpy.typing import ArrayLike
from optuna import Study
from optuna.trial import FrozenTrial

from optuna_race._core.checks import check_confidence, check_count, check_optional_count
from optuna_race._core.statistics.elimination import Elimination
from optuna_race._core.statistics.ranks import Mask
from optuna_race._core.statistics.t_test import Correction
from optuna_race._frontends.rules import RacingPruner
from optuna_race._frontends.session import session_of


class _TestPruner(RacingPruner):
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
        return self._elimination.survivors(costs)

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        return session_of(study).should_stop(trial, self.survivors)


class FriedmanPruner(_TestPruner):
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

    @property
    def _elimination(self) -> Elimination:
        return Elimination("friedman", float(self.confidence))


class TTestPruner(_TestPruner):
    """Drop the candidates whose mean cost is significantly worse than the lowest.

    Use it when the size of a difference matters and instances are alike in scale, as with run
    times. As in irace, a candidate that is never better than the leader, and sometimes worse, goes
    without a test, unless ties leave too few differences to go by. The other arguments are those of
    :class:`FriedmanPruner`.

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

    @property
    def _elimination(self) -> Elimination:
        return Elimination("t", float(self.confidence), self.correction)
