import functools
import itertools
import operator
import random

import pytest
from deap import base, gp, tools

from neatgp_objective import eaNeatGP

CASES = list(itertools.product([False, True], repeat=3))


def population_of(pset, weights, n=60):
    fitness = type("Fitness", (base.Fitness,), {"weights": weights})

    class Individual(gp.PrimitiveTree):
        def __init__(self, nodes):
            super().__init__(nodes)
            self.fitness = fitness()

    random.seed(0)
    return [Individual(gp.genFull(pset, 1, 1)) for _ in range(n)]


def toolbox_of(evaluate):
    toolbox = base.Toolbox()
    toolbox.register("evaluate", lambda tree: (evaluate(tree),))
    return toolbox


@pytest.fixture
def logic():
    pset = gp.PrimitiveSet("logic", 3)
    pset.addPrimitive(operator.and_, 2)
    pset.addPrimitive(operator.xor, 2)
    pset.addPrimitive(operator.not_, 1)
    pset.addPrimitive(lambda test, a, b: a if test else b, 3, name="choose")
    pset.addTerminal(True)
    return pset


def hits(pset, tree):
    circuit = gp.compile(tree, pset)
    return sum(circuit(*bits) == (sum(bits) % 2 == 0) for bits in CASES)


@pytest.mark.parametrize("crossover", ["subtree", "neat"])
def test_it_solves_even_parity_with_a_primitive_of_three_arguments(logic, crossover):
    population, best = population_of(logic, (1.0,), 200), tools.HallOfFame(1)
    assert max(hits(logic, tree) for tree in population) < 8
    stats = tools.Statistics(lambda tree: tree.fitness.values[0])
    stats.register("most", max)
    toolbox = toolbox_of(functools.partial(hits, logic))
    options = {"optimum": 8, "stats": stats, "halloffame": best, "verbose": False}

    final, log = eaNeatGP(population, toolbox, logic, 40, crossover=crossover, **options)

    assert hits(logic, best[0]) == 8
    assert final is population and len(final) == 200
    assert all(tree.fitness.values == (hits(logic, tree),) for tree in final)
    assert log.select("nevals") == [200] + [100] * 40
    assert log.select("most") == sorted(log.select("most"))


def test_ephemeral_constants_come_from_the_users_generator_and_are_inherited():
    drawn = []

    def draw():
        drawn.append(random.randrange(10**6))
        return drawn[-1]

    pset = gp.PrimitiveSet("sums", 0)
    pset.addPrimitive(operator.add, 2)
    pset.addPrimitive(operator.sub, 2)
    pset.addEphemeralConstant("number", draw)
    population = population_of(pset, (-1.0,))
    n_first = len(drawn)
    toolbox = toolbox_of(lambda tree: abs(gp.compile(tree, pset) - 12345))

    eaNeatGP(population, toolbox, pset, 20, p_crossover=1, verbose=False)
    assert len(drawn) == n_first
    eaNeatGP(population, toolbox, pset, 20, verbose=False)

    leaves = {node.value for tree in population for node in tree if node.arity == 0}
    assert leaves <= set(drawn) and leaves - set(drawn[:n_first])


def test_seeding_random_fixes_the_run(logic):
    def final_trees():
        toolbox = toolbox_of(lambda tree: 8 - hits(logic, tree))
        final, _ = eaNeatGP(population_of(logic, (-1.0,)), toolbox, logic, 5, verbose=False)
        return list(map(str, final))

    assert final_trees() == final_trees()


def test_a_fitness_of_nan_is_the_worst(logic):
    toolbox = toolbox_of(lambda tree: float("nan") if tree[0].name == "choose" else 1.0)
    final, _ = eaNeatGP(population_of(logic, (-1.0,)), toolbox, logic, 30, verbose=False)
    assert final[0].fitness.values == (1.0,)


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        ((1.0,), {}, "pass `optimum`"),
        ((1.0,), {"optimum": 2}, "beats optimum=2"),
        ((-1.0, -1.0), {}, "one weight"),
        ((-1.0,), {"p_worst": 1}, "p_worst"),
    ],
)
def test_misuse_is_explained(logic, weights, options, message):
    toolbox = toolbox_of(functools.partial(hits, logic))
    with pytest.raises(ValueError, match=message):
        eaNeatGP(population_of(logic, weights), toolbox, logic, 1, **options)


def test_trees_that_the_engine_cannot_hold_are_refused(logic):
    population, toolbox = population_of(logic, (-1.0,)), toolbox_of(len)
    negation, leaf = logic.mapping["not_"], logic.mapping["ARG0"]
    for nodes, message in [
        ([negation] * 18 + [leaf], "the limit is 17"),
        ([negation], "not a whole tree"),
        ([gp.Primitive("foreign", [object], object), leaf], "'foreign', which is not in pset"),
    ]:
        with pytest.raises(ValueError, match=message):
            eaNeatGP([*population, type(population[0])(nodes)], toolbox, logic, 1)

    typed = gp.PrimitiveSetTyped("typed", [float], bool)
    typed.addPrimitive(operator.lt, [float, float], bool)
    with pytest.raises(ValueError, match="untyped"):
        eaNeatGP(population, toolbox, typed, 1)
