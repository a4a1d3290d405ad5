"""neat-GP in the style of ``deap.algorithms``: DEAP's trees and fitness, the engine's breeding."""

from __future__ import annotations

import copy
import math
import random
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from deap import gp, tools

from neatgp_objective import _checks
from neatgp_objective._engine.breeding import (
    WORST_COST,
    new_population,
    next_generation,
    with_room,
)
from neatgp_objective._engine.forest import (
    MAX_DEPTH,
    Forest,
    Symbols,
    new_forest,
    plant,
    read_prefix,
)
from neatgp_objective._engine.jit import Entry
from neatgp_objective._engine.rng import new_rng
from neatgp_objective._engine.species import speciate

_speciate = Entry(speciate)
_next_generation = Entry(next_generation)


def eaNeatGP(
    population: list[Any],
    toolbox: Any,
    pset: gp.PrimitiveSet,
    ngen: int,
    *,
    p_crossover: float = 0.7,
    beta: float = 0.5,
    h: float = 0.15,
    p_worst: float = 0.5,
    crossover: Literal["subtree", "neat"] = "subtree",
    p_top_parent: float = 0.5,
    optimum: float | None = None,
    seed: int | None = None,
    stats: Any = None,
    halloffame: Any = None,
    verbose: bool = __debug__,
) -> tuple[list[Any], tools.Logbook]:
    """Run neat-GP on your own primitives and fitness, like ``deap.algorithms.eaSimple``.

    Args:
        population: ``PrimitiveTree`` individuals with a one-valued ``fitness``. It is changed in
            place. neat-GP starts small: ``gp.genFull(pset, 2, 2)`` makes the paper's first trees.
        toolbox: Only its ``evaluate`` and ``map`` are used; neat-GP brings its own operators.
        pset: An untyped primitive set, with primitives of any arity.
        ngen: The number of generations.
        optimum: A fitness that no tree can beat. Species share the distance from it. It is
            required for a maximised fitness, and 0 by default for a minimised one.
        seed: For breeding. By default it is drawn from ``random``, so ``random.seed`` fixes a run.

    The other arguments are those of :func:`evolve` and of ``eaSimple``.

    Returns:
        The final population, and a logbook with ``gen``, ``nevals``, ``species`` and the stats.
    """
    size = _checks.checked_count("The size of the population", len(population), 2)
    ngen = _checks.checked_count("ngen", ngen, 0)
    settings = _checks.checked_settings(
        size,
        crossover,
        p_crossover=p_crossover,
        beta=beta,
        h=h,
        p_worst=p_worst,
        p_top_parent=p_top_parent,
    )
    scale = _CostScale(population[0], optimum)
    alphabet = _Alphabet(pset)
    rng = new_rng(random.getrandbits(64) if seed is None else _checks.checked_seed(seed))

    forest, state = new_forest(alphabet.symbols, sum(map(len, population))), new_population(size)
    state.roots[:] = [alphabet.plant(forest, individual) for individual in population]
    _speciate(forest, state.roots, state.species, 0, settings.beta, settings.h, rng)

    logbook = tools.Logbook()
    logbook.header = ["gen", "nevals", "species", *(stats.fields if stats else ())]
    for gen in range(ngen + 1):
        if gen > 0:
            forest = with_room(forest, state.roots, settings.neat_crossover)
            n_survivors = _next_generation(forest, state, settings, rng)
            survivors = [population[place] for place in state.order[:n_survivors]]
            trees = (alphabet.read(forest, root) for root in state.roots[n_survivors:])
            population[:] = survivors + [_individual(survivors[0], tree) for tree in trees]

        new = [individual for individual in population if not individual.fitness.valid]
        for individual, values in zip(new, toolbox.map(toolbox.evaluate, new), strict=True):
            individual.fitness.values = values
        state.costs[:] = [scale.cost(individual) for individual in population]

        if halloffame is not None:
            halloffame.update(population)
        record = stats.compile(population) if stats else {}
        n_species = int(np.count_nonzero(state.species.size))
        logbook.record(gen=gen, nevals=len(new), species=n_species, **record)
        if verbose:
            print(logbook.stream)
    return population, logbook


def _individual(model: Any, tree: Sequence[Any]) -> Any:
    individual = type(model)(tree)
    individual.fitness = copy.deepcopy(model.fitness)
    del individual.fitness.values
    return individual


class _CostScale:
    """From a DEAP fitness to a cost: the distance from the optimum."""

    def __init__(self, individual: Any, optimum: float | None) -> None:
        weights = getattr(getattr(individual, "fitness", None), "weights", None)
        if weights is None or len(weights) != 1:
            raise ValueError(
                f"neat-GP needs individuals whose `fitness` has one weight, but found {weights}."
            )
        if optimum is None and weights[0] > 0:
            raise ValueError(
                "The fitness is maximised, so pass `optimum`: the best fitness possible, or any "
                "bound on it."
            )
        self._sign = -1.0 if weights[0] > 0 else 1.0
        self._optimum = 0.0 if optimum is None else float(optimum)
        if not math.isfinite(self._optimum):
            raise ValueError(f"optimum must be finite, got {optimum!r}.")

    def cost(self, individual: Any) -> float:
        value = float(individual.fitness.values[0])
        cost = self._sign * (value - self._optimum)
        if not math.isfinite(cost):
            return WORST_COST
        # DEAP stores value * weight, so a fitness at the optimum may come back rounded past it.
        if cost < 0 and not math.isclose(value, self._optimum):
            raise ValueError(
                f"{individual} has the fitness {value}, which beats optimum={self._optimum}. "
                "Pass an `optimum` that no tree can beat."
            )
        return min(max(cost, 0.0), WORST_COST)


class _Alphabet:
    """Translates between DEAP's nodes and the engine's symbols."""

    def __init__(self, pset: gp.PrimitiveSet) -> None:
        functions, terminals = pset.primitives[pset.ret], pset.terminals[pset.ret]
        types = {*pset.ins, *(t for f in functions for t in (f.ret, *f.args))}
        if types - {pset.ret}:
            raise ValueError("neat-GP cannot keep types apart. Use an untyped gp.PrimitiveSet.")
        if not functions or not terminals:
            raise ValueError("pset needs at least one primitive and one terminal or argument.")
        # DEAP lists an ephemeral constant as a class, whose instances are the leaves.
        fixed = [terminal for terminal in terminals if not isinstance(terminal, type)]
        self._nodes: list[Any] = [
            *functions,
            *fixed,
            *(t for t in terminals if isinstance(t, type)),
        ]
        self._symbol_of = {node.name: symbol for symbol, node in enumerate(self._nodes)}
        # To the engine an ephemeral leaf is a number that no other leaf has.
        self._leaves: dict[float, Any] = {}
        self.symbols = Symbols(
            arities=np.array([f.arity for f in functions] + [0] * len(terminals), np.int64),
            functions=np.arange(len(functions), dtype=np.int64),
            first_terminal=len(functions),
            first_ephemeral=len(functions) + len(fixed),
        )

    def plant(self, forest: Forest, tree: gp.PrimitiveTree) -> int:
        prefix = [self._encode(node) for node in tree]
        if not _is_whole([self.symbols.arities[symbol] for symbol, _ in prefix]):
            raise ValueError("An individual of the population is not a whole tree.")
        if tree.height >= MAX_DEPTH:
            raise ValueError(f"A tree has the height {tree.height}; the limit is {MAX_DEPTH - 1}.")
        return plant(forest, prefix)

    def read(self, forest: Forest, root: int) -> list[Any]:
        return [self._decode(symbol, tag) for symbol, tag in read_prefix(forest, root)]

    def _encode(self, node: Any) -> tuple[int, float]:
        symbol = self._symbol_of.get(node.name)
        if symbol is None and node.arity == 0 and self.symbols.first_ephemeral < len(self._nodes):
            symbol = self.symbols.first_ephemeral  # a constant that `from_string` has read
        if symbol is None:
            raise ValueError(f"A tree holds {node.name!r}, which is not in pset.")
        tag = 2.0 + len(self._leaves)  # the engine's own tags are below 1
        if symbol >= self.symbols.first_ephemeral:
            self._leaves[tag] = node
        return symbol, tag

    def _decode(self, symbol: int, tag: float) -> Any:
        if symbol < self.symbols.first_ephemeral:
            return self._nodes[symbol]
        if tag not in self._leaves:
            self._leaves[tag] = self._nodes[symbol]()
        return self._leaves[tag]


def _is_whole(arities: Sequence[int]) -> bool:
    open_places = 1 + np.cumsum(np.array(arities, np.int64) - 1)
    return bool(len(arities) and open_places[-1] == 0 and (open_places[:-1] > 0).all())
