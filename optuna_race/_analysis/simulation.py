"""Draws of every candidate's value over all training instances, as far as the runs allow.

Each draw takes the candidates' effects and the instances' offsets from the model, and predicts
every instance. It then corrects the prediction by what the model misses, such as timeouts: in
the candidate's own runs, and in runs of candidates with nearly its effect. Since the effects are
shrunk by all the evidence, a winner's luck is not mistaken for merit.
"""

import numpy as np
from scipy import special

from optuna_race._analysis.offsets import Drawn, seeds_are_known
from optuna_race._analysis.record import Indices
from optuna_race._analysis.surface import Surface
from optuna_race._core.statistics.ranks import Floats

# The runs of similar candidates count as this many of a candidate's own.
_BORROWED = 120
_SAMPLE = 40
_NEIGHBOURHOOD = 0.25
_GRID = 12
_POPULATION = 512
# What n slots have never shown may still happen at a rate of this over n (Jeffreys' interval).
_UNSEEN_EVENTS = 2.5


def draw_values(
    surface: Surface, effects: Floats, deterministic: bool, rng: np.random.Generator
) -> Floats:
    """Minimised values, in the shape of ``effects``: candidates x draws."""
    if surface.aggregate == "rank":
        return np.column_stack([_mean_ranks(own, surface.noise) for own in effects.T])
    values = np.column_stack([_draw(surface, own, deterministic, rng) for own in effects.T])
    return values.clip(surface.values.min(), surface.values.max())


def with_unmet_instances(surface: Surface, effects: Floats, high: Floats) -> Floats:
    """Raise the upper ends of the candidates' means for the instances that no run has met.

    The draws take those instances to be like the others. A few of them may instead go as badly for
    a candidate as the study's unluckiest run went for its own.
    """
    costs = surface.costs
    usual = surface.harden(effects - effects[costs.who].mean(axis=0)).mean(axis=1)
    worst_luck = (surface.compress(surface.values) - usual[costs.who]).max()
    worst = surface.expand(usual + worst_luck).clip(max=surface.values.max())
    unmet = 1 - (costs.instance_of.max() + 1) / costs.n_instances
    share = unmet * min(1, _UNSEEN_EVENTS / len(costs.instance_of))
    return np.asarray(high + share * (worst - high).clip(min=0))


def _mean_ranks(effects: Floats, noise: float) -> Floats:
    """Among all candidates, had each of them run every slot."""
    grid = np.unique(np.quantile(effects, np.linspace(0, 1, 4 * _GRID)))
    losses = special.ndtr((grid[:, None] - effects) / (noise * np.sqrt(2))).sum(axis=1)
    return np.asarray(0.5 + np.interp(effects, grid, losses))


def _draw(
    surface: Surface, effects: Floats, deterministic: bool, rng: np.random.Generator
) -> Floats:
    costs, who = surface.costs, surface.costs.who
    effects = effects - effects[who].mean()
    drawn = surface.offsets.of(surface.scores - effects[who], surface.noise, rng)
    effects = surface.harden(effects)
    predicted = surface.offsets.by_run(drawn) + effects[who]
    population = _population(surface, drawn, deterministic, rng)
    grid = np.unique(np.quantile(effects, np.linspace(0, 1, _GRID)))
    scores = grid[:, None] + population

    order = np.argsort(effects[who], kind="stable")
    ordered = effects[who][order]
    width = min(len(who), max(_SAMPLE, int(_NEIGHBOURHOOD * len(who))))

    def neighbours(of: Floats, count: int) -> Indices:
        first = (np.searchsorted(ordered, of) - width // 2).clip(0, len(who) - width)
        return np.asarray(order[first[:, None] + rng.integers(width, size=count)])

    borrowed, weights = neighbours(effects, _SAMPLE), rng.exponential(size=len(who))
    n_runs = np.bincount(who)
    # What a deterministic candidate has run is known, and only the rest is predicted.
    known = n_runs / costs.n_instances if deterministic else 0.0

    def pooled(amounts: Floats) -> Floats:
        total = np.bincount(who, weights * amounts) + _BORROWED * amounts[borrowed].mean(axis=1)
        guess = total / (np.bincount(who, weights) + _BORROWED)
        return np.asarray(known * np.bincount(who, amounts) / n_runs + (1 - known) * guess)

    errors = surface.compress(surface.values) - predicted
    if surface.aggregate == "geometric":
        return surface.expand(effects + population.mean() + pooled(errors))
    if surface.aggregate == "median":
        near = neighbours(grid, len(population))
        errors_within = errors.clip(*np.quantile(errors, [0.1, 0.9]))
        medians = np.median(scores + errors[near], axis=1) - errors_within[near].mean(axis=1)
        return surface.expand(np.interp(effects, grid, medians) + pooled(errors_within))
    everywhere, expected = surface.expand(scores), surface.expand(predicted)
    means = surface.expand(np.interp(effects, grid, surface.compress(everywhere.mean(axis=1))))
    slopes = np.exp(np.interp(effects, grid, np.log(surface.slope(everywhere).mean(axis=1))))
    return np.asarray(
        means + slopes / pooled(surface.slope(expected)) * pooled(surface.values - expected)
    )


def _population(
    surface: Surface, drawn: Drawn, deterministic: bool, rng: np.random.Generator
) -> Floats:
    """The offsets of slots that stand for all training instances, with new seeds."""
    costs, n_met = surface.costs, len(drawn.instances)
    shares = rng.dirichlet(np.ones(n_met))
    if deterministic or seeds_are_known(costs.instance_of):
        # Only the instances that no run has met are in doubt.
        shares = (1 + rng.multinomial(costs.n_instances - n_met, shares)) / costs.n_instances
    size = n_met * -(-_POPULATION // n_met)
    instances = np.searchsorted(shares.cumsum()[:-1], (np.arange(size) + 0.5) / size)
    if deterministic:
        return np.asarray(
            (drawn.instances + np.bincount(costs.instance_of, drawn.slots))[instances]
        )
    seeds = rng.permutation(np.resize(rng.permutation(drawn.slots), size))
    return np.asarray(drawn.instances[instances] + seeds - seeds.mean())
