"""The search space behind a define-by-run ``suggest``, explored on scratch trials."""

from collections.abc import Callable, Collection, Container, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from optuna import TrialPruned
from optuna.distributions import BaseDistribution, check_distribution_compatibility
from optuna.trial import FrozenTrial

from optuna_race._core.draws import Chooser, Configuration, Draw, Key, at_point
from optuna_race._core.log import logger
from optuna_race._core.runs.table import Axis, Point
from optuna_race._study.coordinates import (
    axis_of,
    coordinate_of,
    locate,
    n_levels,
    value_at,
    value_at_level,
)
from optuna_race._study.optuna_internals import Picker, ScratchTrial, contains
from optuna_race._study.stored import WARM_START_ADVICE
from optuna_race._workers.target import Forbidden

_MAX_ENUMERATED = 2048
# The survey ends after this many draws in a row that showed no new parameter.
_SURVEY_PATIENCE = 40
_FAITHFUL_DRAWS = 20
_LOOSENING_DRAWS = 100
_MAX_DRAWS = 20_000


class MissingParameter(ValueError):
    pass


class _TooManyError(Exception):
    pass


def configuration_of(trial: FrozenTrial | ScratchTrial) -> Configuration:
    return Configuration(trial.params, trial.distributions, trial.user_attrs)


def picker(
    choose: Chooser, ordinals: Collection[str] = (), baseline: Mapping[str, Any] = {}
) -> Picker:
    def pick(name: str, distribution: BaseDistribution) -> Any:
        axis = axis_of(name, distribution, ordinals)
        if axis.levels == 1:
            return value_at_level(distribution, 0)
        coordinate = choose(name, axis)
        # The way to a coordinate and back would round the user's value into a change.
        known = name in baseline and contains(distribution, baseline[name])
        if known and coordinate == coordinate_of(distribution, axis, baseline[name]):
            return baseline[name]
        return value_at(distribution, axis, coordinate)

    return pick


def fixed(params: Mapping[str, Any], owner: str, otherwise: Picker | None = None) -> Picker:
    """Pick ``params``. What they lack comes from ``otherwise``, or is an error naming ``owner``."""

    def pick(name: str, distribution: BaseDistribution) -> Any:
        if name in params:
            try:
                return distribution.to_external_repr(distribution.to_internal_repr(params[name]))
            except ValueError as error:
                raise ValueError(f"The parameter {name!r} of {owner} is invalid: {error}") from None
        if distribution.single():
            return value_at_level(distribution, 0)
        if otherwise is None:
            raise MissingParameter(
                f"`suggest` asks for the parameter {name!r}, which {owner} lacks. It has "
                f"{sorted(params)}."
            )
        return otherwise(name, distribution)

    return pick


class Space:
    def __init__(self, suggest: Callable[[Any], Any], ordinals: Collection[str] = ()) -> None:
        self.suggest = suggest
        self.ordinals = frozenset(ordinals)
        self.last_refusal = ""
        self.baseline: Mapping[str, Any] = {}
        self._ran_dry = False

    def attempt(self, pick: Picker) -> Configuration | None:
        """``None`` if it is forbidden."""
        trial = ScratchTrial(pick)
        try:
            self.suggest(trial)
        except (Forbidden, TrialPruned) as error:
            self.last_refusal = str(error)
            return None
        return configuration_of(trial)

    def config(self, params: Mapping[str, Any], owner: str, number: int = 0) -> Any:
        """What ``suggest`` hands to ``run`` for these parameters."""
        config = self.suggest(ScratchTrial(fixed(params, owner), number))
        return checked_config(config)

    def today(self, old: Configuration) -> Configuration | None:
        """An earlier candidate under ``suggest`` as it is now; ``None`` if it has no place there.

        A value that was given outside its range keeps its place as long as that range stays.
        """

        def pick(name: str, distribution: BaseDistribution) -> Any:
            if name in old.params:
                check_kind(name, old.distributions[name], distribution)
                changed = distribution != old.distributions[name]
                if changed and not contains(distribution, old.params[name]):
                    raise Forbidden(f"{name}={old.params[name]!r} is outside {distribution}")
                return old.params[name]
            if not distribution.single():
                raise Forbidden(f"the parameter {name!r} is new")
            return value_at_level(distribution, 0)

        found = self.attempt(pick)
        if found is None:
            return None
        if gone := [name for name in old.params if name not in found.params]:
            self.last_refusal = f"the parameter {gone[0]!r} is gone"
            return None
        return old._replace(distributions={name: found.distributions[name] for name in old.params})

    def nearest(
        self,
        params: Mapping[str, Any],
        rng: np.random.Generator,
        instead: Callable[[str, BaseDistribution], list[Any]] = lambda name, distribution: [],
    ) -> Configuration | None:
        """Parameters from another study. A misfit is the first of ``instead``, or else is drawn."""
        uniform = picker(at_point({}, rng), self.ordinals)

        def pick(name: str, distribution: BaseDistribution) -> Any:
            if name in params and contains(distribution, params[name]):
                return distribution.to_external_repr(distribution.to_internal_repr(params[name]))
            return (instead(name, distribution) or [uniform(name, distribution)])[0]

        return self.attempt(pick)

    def realise(self, choose: Chooser) -> Point | None:
        found = self.attempt(picker(choose, self.ordinals))
        return None if found is None else self.locate(found)[0]

    def locate(self, configuration: Configuration) -> tuple[Point, dict[str, Axis]]:
        return locate(configuration.params, configuration.distributions, self.ordinals)

    def survey(self, rng: np.random.Generator) -> dict[str, BaseDistribution]:
        """The varying parameters that uniform draws come across, conditional ones included."""
        found: dict[str, BaseDistribution] = {}
        uniform = picker(at_point({}, rng))

        def pick(name: str, distribution: BaseDistribution) -> Any:
            if n_levels(distribution) != 1:
                found.setdefault(name, distribution)
            return uniform(name, distribution)

        idle = 0
        while idle < _SURVEY_PATIENCE and len(found) < _MAX_DRAWS:
            before = len(found)
            self.attempt(pick)
            idle = idle + 1 if len(found) == before else 0
        return found

    @cached_property
    def whole(self) -> dict[Key, Configuration] | None:
        """Every allowed configuration, if there are few enough to list."""
        found = {}
        # An odometer over the levels of the parameters, in the order in which they are asked for.
        path: list[list[int]] = []
        depth = 0

        def pick(name: str, distribution: BaseDistribution) -> Any:
            nonlocal depth
            if depth == len(path):
                path.append([0, n_levels(distribution)])
            level, levels = path[depth]
            if not 0 < levels <= _MAX_ENUMERATED:
                raise _TooManyError
            depth += 1
            return value_at_level(distribution, level)

        for _ in range(_MAX_ENUMERATED):
            depth = 0
            try:
                configuration = self.attempt(pick)
            except _TooManyError:
                return None
            if configuration is not None:
                found[configuration.key] = configuration
            while path and path[-1][0] + 1 == path[-1][1]:
                path.pop()
            if not path:
                return found
            path[-1][0] += 1
        return None

    def forget(self) -> None:
        """What ``suggest`` allows may change between calls, although it is the same function."""
        self.__dict__.pop("whole", None)
        self._ran_dry = False

    def untried(self, taken: Container[Key]) -> list[Configuration] | None:
        if self.whole is None:
            return None
        return [found for key, found in self.whole.items() if key not in taken]

    def draw_new(
        self, draws: Iterator[Draw], taken: Container[Key], rng: np.random.Generator
    ) -> tuple[Configuration, int | None] | None:
        """An allowed configuration that is not taken, and its parent; ``None`` if none turns up.

        A proposal that keeps repeating itself is loosened step by step towards uniform draws.
        """
        for attempt in range(_MAX_DRAWS):
            if attempt >= _LOOSENING_DRAWS:
                draw = Draw(at_point({}, rng))
            else:
                draw = _loosened(next(draws), (attempt - _FAITHFUL_DRAWS) / _LOOSENING_DRAWS, rng)
            found = self.attempt(picker(draw.choose, self.ordinals, self.baseline))
            if found is not None and found.key not in taken:
                return found, draw.parent
            if attempt in (_FAITHFUL_DRAWS, _LOOSENING_DRAWS):
                untried = self.untried(taken)
                if untried == []:
                    return None
                if untried and attempt == _LOOSENING_DRAWS:
                    return untried[rng.integers(len(untried))], None
        if not self._ran_dry and self.whole is None:
            self._ran_dry, reason = True, f" (last: {self.last_refusal})" * bool(self.last_refusal)
            logger.warning(
                f"{_MAX_DRAWS:,} draws in a row were forbidden by `suggest`{reason} or had been "
                "raced, so the search has few new candidates or none. Let `suggest` draw only "
                "what is allowed, such as an exponent in place of a power of 2."
            )
        return None

    def all_forbidden(self) -> ValueError:
        reason = f" (last: {self.last_refusal})" if self.last_refusal else ""
        return ValueError(
            f"`suggest` forbade every configuration tried{reason}. Loosen its rules, or narrow "
            "the ranges to where configurations are allowed."
        )


def _loosened(draw: Draw, share: float, rng: np.random.Generator) -> Draw:
    if share <= 0:
        return draw

    def choose(name: str, axis: Axis) -> float:
        return rng.random() if rng.random() < share else draw.choose(name, axis)

    return Draw(choose, draw.parent)


def checked_config(config: Any) -> Any:
    if config is None:
        raise TypeError(
            "`suggest` returned None. Return the configuration that `run` is to get, such as a "
            "dict of the suggested values."
        )
    return config


def check_kind(name: str, old: BaseDistribution, new: BaseDistribution) -> None:
    """Optuna makes this check in ``suggest_*``, which lock-step trials do not go through."""
    try:
        check_distribution_compatibility(old, new)
    except ValueError as error:
        raise ValueError(
            f"The parameter {name!r} must keep its kind, scale and choices throughout a "
            f"study; give the new version another name, or start a new study. {WARM_START_ADVICE} "
            f"{error}"
        ) from None
