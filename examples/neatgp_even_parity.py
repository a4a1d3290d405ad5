"""neat-GP on a DEAP problem of your own: even parity of four bits, from Boolean primitives."""

import itertools
import operator
import random
from typing import Any

import numpy as np
from deap import base, creator, gp, tools

from neatgp_objective import eaNeatGP

N_BITS = 4
CASES = list(itertools.product([False, True], repeat=N_BITS))

pset = gp.PrimitiveSet("parity", N_BITS, prefix="bit")
pset.addPrimitive(operator.and_, 2)
pset.addPrimitive(operator.or_, 2)
pset.addPrimitive(operator.xor, 2)
pset.addPrimitive(operator.not_, 1)
pset.addTerminal(True)
pset.addTerminal(False)

creator.create("Hits", base.Fitness, weights=(1.0,))
creator.create("Individual", gp.PrimitiveTree, fitness=creator.Hits)


def count_hits(individual: Any) -> tuple[int]:
    circuit = gp.compile(individual, pset)
    return (sum(circuit(*bits) == (sum(bits) % 2 == 0) for bits in CASES),)


toolbox = base.Toolbox()
toolbox.register("evaluate", count_hits)

stats = tools.Statistics()
stats.register("hits", lambda trees: max(tree.fitness.values[0] for tree in trees))
stats.register("size", lambda trees: np.mean([len(tree) for tree in trees]))

random.seed(0)
population = [creator.Individual(gp.genFull(pset, 2, 2)) for _ in range(500)]
best = tools.HallOfFame(1)
eaNeatGP(
    population, toolbox, pset, 30, p_worst=0.8, optimum=len(CASES), stats=stats, halloffame=best
)
print(f"{best[0].fitness.values[0]:.0f} of {len(CASES)} cases: {best[0]}")
