from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import ArrayLike
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from hblemo_sampler._algorithm.box import Array

FollowerFunction = Callable[[dict[str, Any], Array], ArrayLike]


class BilevelProblem:
    """The variables of both levels, and the follower that answers the leader.

    The leader is an ordinary Optuna objective, which suggests these same distributions.

    Args:
        upper: The leader's variables, of any Optuna distribution. May be empty.
        lower: The follower's variables, likewise. Empty where the objective solves the follower
            itself.
        follower: `follower(y, x)` gives an `(n, objectives)` array, to be minimised. `y` is a dict
            of upper values, and `x` an `(n, len(lower))` array with columns in `lower`'s order. A
            categorical column holds the choice if all choices are numbers, and else its position.
            NaN or infinity, from any of the three functions, makes a point infeasible.
        follower_constraints: Called likewise; gives `(n, constraints)`, feasible at <= 0.
        follower_equalities: Called likewise; gives `(n, equalities)`, met at 0.
        solver: `solver(y)` gives exact replies as `(n, len(lower))`, or None where the follower
            has no feasible reply. It takes the place of the search. Under `n_jobs`, several threads
            call it at once.
    """

    def __init__(
        self,
        upper: Mapping[str, BaseDistribution],
        lower: Mapping[str, BaseDistribution],
        follower: FollowerFunction | None = None,
        follower_constraints: FollowerFunction | None = None,
        *,
        follower_equalities: FollowerFunction | None = None,
        solver: Callable[[dict[str, Any]], ArrayLike | None] | None = None,
    ) -> None:
        self.upper = _checked_variables("upper", upper)
        self.lower = _checked_variables("lower", lower)
        self.follower = follower
        self.follower_constraints = follower_constraints
        self.follower_equalities = follower_equalities
        self.solver = solver
        self._check_lower()
        self._check_functions()

    def __repr__(self) -> str:
        return f"BilevelProblem(upper={list(self.upper)}, lower={list(self.lower)})"

    def _check_lower(self) -> None:
        for name in self.lower.keys() & self.upper.keys():
            raise ValueError(f"{name!r} is in both `upper` and `lower`; give it to one level.")

    def _check_functions(self) -> None:
        for name in ("follower", "follower_constraints", "follower_equalities", "solver"):
            function = getattr(self, name)
            if function is not None and not callable(function):
                raise TypeError(f"`{name}` must be callable, but got {function!r}.")
            if function is not None and not self.lower:
                raise ValueError(
                    f"`{name}` was given, but `lower` is empty, so it would never be called. "
                    "List the follower's variables in `lower`, or leave it out."
                )
        if self.lower and self.follower is None and self.solver is None:
            raise ValueError("A problem with lower variables needs a `follower` or a `solver`.")


def _checked_variables(
    level: str, variables: Mapping[str, BaseDistribution]
) -> dict[str, BaseDistribution]:
    if not isinstance(variables, Mapping):
        raise TypeError(f"`{level}` must map names to distributions, but got {variables!r}.")
    known = (FloatDistribution, IntDistribution, CategoricalDistribution)
    for name, distribution in variables.items():
        if not isinstance(name, str) or not isinstance(distribution, known):
            raise TypeError(
                f"`{level}` must map names to Optuna distributions such as FloatDistribution(0, 1),"
                f" but has {name!r}: {distribution!r}."
            )
    return dict(variables)
