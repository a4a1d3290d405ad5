from __future__ import annotations

import zlib
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import optuna
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from hblemo_sampler import _dashboard, _private, _records
from hblemo_sampler._algorithm.engine import MIN_SUBPOPULATION, Options
from hblemo_sampler._follower import BudgetSpent
from hblemo_sampler._problem import BilevelProblem
from hblemo_sampler._search import VARIANTS, Search
from hblemo_sampler._space import Space
from hblemo_sampler._turn import Turn

# Under Optuna's logger, so that `optuna.logging.set_verbosity` applies.
_logger = optuna.logging.get_logger("optuna.hblemo_sampler")


class HBLEMOSampler(BaseSampler):
    """Solves bilevel problems, with one or several objectives at each level, by H-BLEMO.

    A trial is one evaluation of the leader; the follower is searched inside the sampler. A reply
    that would lead the archive must stand a search of the follower's whole range. A trial that is
    no solution, for its reply or for the leader's constraints, keeps its values but ends PRUNED.

    Example:
        >>> import optuna
        >>> from hblemo_sampler import HBLEMOSampler, archive, problems
        >>> objective = problems.load("TP1")
        >>> sampler = HBLEMOSampler(objective.problem, seed=0)
        >>> study = optuna.create_study(directions=objective.directions, sampler=sampler)
        >>> study.optimize(objective, n_trials=50)
        >>> front = archive(study)

    Args:
        problem: The variables of both levels, and the follower.
        variant: `"frugal"` certifies a reply before the leader evaluates it. `"published"` is Deb
            and Sinha's algorithm, in which the leader evaluates whole subpopulations.
        local_search: If false, "certified" means no more than non-dominated for the follower when
            its NSGA-II run ended.
        stop_on_convergence: Whether `study.optimize` ends once the search has stopped gaining.
            The study's user attribute `hblemo_stop` then says on what evidence.
        population_size: The trials in a generation, by default 20 for each variable. The frugal
            variant breeds more often than that, from at most this many parents (by default 40).
        subpopulation_size: The largest population of the follower's NSGA-II.
        max_follower_generations: The longest run of the follower's NSGA-II.
        max_follower_evaluations: The study's budget, counted as `follower_evaluations` does. Once
            it is spent, `study.optimize` ends, and a trial that has no reply yet is pruned.
        seed: Draws derive from this and the trial's number, so workers may share one seed.
    """

    def __init__(
        self,
        problem: BilevelProblem,
        *,
        variant: str = "frugal",
        local_search: bool = True,
        stop_on_convergence: bool = True,
        population_size: int | None = None,
        subpopulation_size: int | None = None,
        max_follower_generations: int = 200,
        max_follower_evaluations: int | None = None,
        seed: int | None = None,
    ) -> None:
        if not isinstance(problem, BilevelProblem):
            raise TypeError(
                f"`problem` must be a BilevelProblem, but got {problem!r}. A built-in objective "
                "has one as `.problem`."
            )
        if variant not in VARIANTS:
            raise ValueError(f"`variant` must be one of {list(VARIANTS)}, but got {variant!r}.")
        is_searched = problem.solver is None and Space(problem.lower).box.continuous.any()
        if problem.follower_equalities is not None and is_searched and not local_search:
            raise ValueError(
                "`follower_equalities` need local search: NSGA-II alone never meets one exactly. "
                "Leave local_search=True, or give the problem a `solver`."
            )
        if max_follower_evaluations is not None:
            _checked_count("max_follower_evaluations", max_follower_evaluations, 1)
        if seed is None:
            seed = int(np.random.default_rng().integers(2**63))
        self._options = Options(
            _checked_count("seed", seed, 0),
            local_search,
            _checked_count("max_follower_generations", max_follower_generations, 1),
            _checked_size("population_size", population_size),
            _checked_size("subpopulation_size", subpopulation_size),
        )
        self._problem = problem
        self._variant = variant
        self._stop_on_convergence = stop_on_convergence
        self._budget = max_follower_evaluations
        self._distributions = problem.upper | problem.lower
        self._space = Space(self._distributions)
        self._turn = Turn()
        self._search = self._new_search()
        self._deferred_error: Exception | None = None
        self._study_identity: object = None
        self._warned: set[str] = set()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_turn" not in state:  # See `_migration`.
            self._turn, self._study_identity = Turn(), None
            self._search = self._new_search()

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return dict(self._distributions)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        fixed = trial.system_attrs.get("fixed_params", {})
        upper = None
        if fixed.keys() & self._problem.upper.keys():
            upper = self._draw(trial, self._problem.upper) | fixed
        with self._turn:
            search = self._search_for(study)
            error, self._deferred_error = self._deferred_error, None
            if error is not None:
                raise error
            try:
                reply = search.propose(study, trial, upper)
            except BudgetSpent:
                self._stop(study, trial, self._budget_message())
                raise optuna.TrialPruned(self._budget_message()) from None
            if not reply.certified and self._variant == "frugal":
                self._warn_once(
                    "The follower gave no certified reply to several upper points in a row, so a "
                    "trial is pruned. Check that the follower is deterministic and has "
                    "feasible points; if it is not smooth, pass local_search=False."
                )
            params = search.params(reply)
        return {name: params[name] for name in search_space if name in params}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        self._check_distribution(param_name, param_distribution)
        self._warn_once(
            f"{param_name!r} is drawn at random, since H-BLEMO searches only the problem's "
            f"variables: {list(self._distributions)}."
        )
        return self._draw(trial, {param_name: param_distribution})[param_name]

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        with self._turn:
            search = self._search_for(study)
            if _records.read_record(trial) is None and self._needs_no_reply(trial):
                search.propose(study, trial, self._draw(trial, self._problem.upper) | trial.params)
                trial = _private.get_trial(study, trial.number)
            if not self._has_evaluated_its_reply(search, trial):
                _records.disown_reply(study, trial)
                trial = _private.get_trial(study, trial.number)
            is_complete = state == TrialState.COMPLETE
            try:
                if is_complete and values is not None:
                    self._review(search, study, trial, values)
            finally:
                trial = _private.get_trial(study, trial.number)
                _records.write_verdict(study, trial, is_complete=is_complete)
            if search.engine.converged and self._stop_on_convergence:
                reason = (
                    f"It has converged: {search.engine.why_converged()}. Pass "
                    "stop_on_convergence=False to search on regardless."
                )
                search.engine.rearm()
                self._stop(study, trial, reason)
        if state != TrialState.FAIL:  # An error here would hide the objective's own.
            for name, distribution in trial.distributions.items():
                self._check_distribution(name, distribution)

    def _review(
        self, search: Search, study: Study, trial: FrozenTrial, values: Sequence[float]
    ) -> None:
        try:
            refuted = search.review(study, trial, values).refuted
        except BudgetSpent:
            self._stop(study, trial, self._budget_message())
        except Exception as error:
            # From here it would pass by the `catch` of `study.optimize`. The next trial raises it.
            self._deferred_error = error
            _logger.warning(f"Trial {trial.number} is uncertified: the follower raised {error!r}.")
        else:
            if late := sorted(set(refuted) - {trial.number}):
                _dashboard.note_refuted(study, late)
            if search.has_stale_trials:
                self._warn_once(
                    "The follower has a better reply than that of a finished trial, and this "
                    "storage cannot be corrected. In a study that is loaded again, trust "
                    "`archive(study)` only, or use a database or a journal file."
                )

    def _new_search(self) -> Search:
        return Search(self._problem, self._variant, self._options, self._budget, self._turn)

    def _budget_message(self) -> str:
        return f"The follower's budget, max_follower_evaluations={self._budget}, is spent."

    def _search_for(self, study: Study) -> Search:
        # Names and ids repeat from one storage to the next; the first trial's start does not.
        identity = study.study_name, _private.get_trial(study, 0).datetime_start
        if identity != self._study_identity:
            _records.register_problem(study, self._problem)
            _dashboard.write_note(study)
            self._search = self._new_search()
            self._study_identity = identity
        return self._search

    def _needs_no_reply(self, trial: FrozenTrial) -> bool:
        """Whether a trial that never consulted the sampler, being fully enqueued, is sound."""
        return not self._problem.lower and bool(trial.params)

    def _has_evaluated_its_reply(self, search: Search, trial: FrozenTrial) -> bool:
        """False if fixed parameters or other ranges have put something else in its place."""
        reply = _records.read_reply(trial)
        if reply is None:
            return False
        return all(
            self._distributions.get(n, d) == d for n, d in trial.distributions.items()
        ) and all(
            self._space.is_same(name, trial.params[name], value)
            for name, value in search.params(reply).items()
            if name in trial.params
        )

    def _check_distribution(self, name: str, suggested: BaseDistribution) -> None:
        expected = self._distributions.get(name, suggested)
        if suggested != expected:
            raise ValueError(
                f"The objective suggests {name!r} from {suggested}, but the BilevelProblem has "
                f"{expected}. Use the same range in both."
            )

    def _draw(
        self, trial: FrozenTrial, distributions: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        names = zlib.crc32(repr(list(distributions)).encode())
        rng = np.random.default_rng([self._options.seed, trial.number, names])
        return Space(distributions).draw(rng)

    def _stop(self, study: Study, trial: FrozenTrial, reason: str) -> None:
        _logger.info(message := f"H-BLEMO stops at trial {trial.number}. {reason}")
        study.set_user_attr(_dashboard.STOP_KEY, message)
        if _private.is_in_optimize(study):
            study.stop()

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            _logger.warning(message)


def _checked_count(name: str, value: object, least: int) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"`{name}` must be an integer of at least {least}, but got {value!r}.")
    return int(value)


def _checked_size(name: str, value: int | None) -> int | None:
    return None if value is None else _checked_count(name, value, MIN_SUBPOPULATION)
