"""The Optuna sampler: a variant, and a seed."""

from collections.abc import Sequence
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from optuna_race._core.checks import check_optional_count
from optuna_race._core.runs.seeds import fresh_seed
from optuna_race._core.variant import SamplerSettings, Variant
from optuna_race._frontends.session import session_of
from optuna_race._variants import DEFAULT_VARIANT, VARIANTS


class RaceSampler(BaseSampler):
    """Draw each race's candidates from what the races before it found.

    It serves :func:`optuna_race.optimize`, and under ``study.optimize`` any objective with any
    pruner.

    Example:
        >>> import optuna
        >>> study = optuna.create_study(sampler=RaceSampler(seed=0))
        >>> study.optimize(lambda trial: trial.suggest_float("x", -5, 5) ** 2, n_trials=30)

    Args:
        variant: ``"guided"`` draws from a model of all results so far. ``"irace"`` is irace's
            elitist racing. ``"original"``, ``"elitism"`` and ``"gaussian"`` are the variants of
            Trujillo et al. (2020).
        n_candidates: The size of a race. By default it follows from the budget, and is 20 under
            ``study.optimize``.
        seed: Fixes the candidates, the order of the instances and the seeds of the runs.
    """

    def __init__(
        self,
        variant: str | Variant = DEFAULT_VARIANT,
        *,
        n_candidates: int | None = None,
        seed: int | None = None,
    ) -> None:
        if not isinstance(variant, Variant):
            if variant not in VARIANTS:
                raise ValueError(f"`variant` must be one of {list(VARIANTS)}, but is {variant!r}.")
            variant = VARIANTS[variant]()
        check_optional_count("n_candidates", n_candidates, minimum=2)
        check_optional_count("seed", seed, minimum=0)
        self._seeded = seed is not None
        self._settings = SamplerSettings(
            variant,
            None if n_candidates is None else int(n_candidates),
            fresh_seed() if seed is None else int(seed),
        )

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        # A trial's draw answers parameters one by one, which also suits conditional spaces.
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {
            name: self.sample_independent(study, trial, name, distribution)
            for name, distribution in search_space.items()
        }

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        return session_of(study).picker(trial.number, self._settings)(
            param_name, param_distribution
        )

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        session_of(study).pickers.pop(trial.number, None)

    def reseed_rng(self) -> None:
        """Nothing to do: a trial's draws follow from the seed and its number."""
