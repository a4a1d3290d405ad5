import collections
import itertools
import math

import numpy as np
import pytest

from neatgp_objective._engine import breeding, species, variation
from neatgp_objective._engine.forest import MAX_DEPTH, Symbols, new_forest, plant
from neatgp_objective._engine.jit import Entry, interpreted
from neatgp_objective._engine.rng import new_rng
from tests.neatgp_objective.trees import (
    delta,
    depth,
    nested,
    parse,
    regression_forest,
    size,
    subtrees,
)

dissimilarity = Entry(species.dissimilarity)
speciate = Entry(species.speciate)
next_generation = Entry(breeding.next_generation)
full_tree = Entry(variation.full_tree)
mutate = Entry(variation.mutate)
subtree_crossover = Entry(variation.subtree_crossover)
neat_crossover = Entry(variation.neat_crossover)

MANUAL = breeding.Settings(0.7, 0.5, 0.15, 0.5, p_top_parent=0.5, neat_crossover=False)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("add(x0, x1)", "mul(x1, x0)", 0),
        ("x0", "add(x0, x1)", 1),
        ("sin(x0)", "add(x0, x1)", 1),
        ("add(x0, x1)", "add(sin(x0), x1)", 0.2667),
        ("add(mul(x0, x0), x1)", "add(x0, mul(x1, x1))", 0.5),
        ("add(sin(x0), mul(x0, x1))", "add(mul(x0, x1), mul(x0, x1))", 0.1364),
        ("add(x0, sin(x1))", "add(x0, sin(cos(x1)))", 0.1714),
        ("add(mul(x0, x1), mul(x0, x1))", "add(mul(x0, x1), mul(x0, sin(x1)))", 0.1385),
        ("sin(add(x0, x1))", "sin(cos(x0))", 0.55),
        ("x0", "x1", 0),
    ],
)
def test_dissimilarity_has_the_values_of_the_authors_code(a, b, expected):
    forest = regression_forest()
    a, b = parse(forest, a), parse(forest, b)
    assert dissimilarity(forest, a, b, 0.5, math.inf) == pytest.approx(expected, abs=5e-5)
    assert dissimilarity(forest, b, a, 0.5, math.inf) == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize("arities", [(1, 1, 1, 2), (1, 2, 3, 4)])
def test_shortcuts_never_change_which_side_of_the_threshold_a_pair_is_on(arities):
    symbols = Symbols(np.array([*arities, 0, 0]), np.arange(4), 4, 6)
    forest, rng = new_forest(symbols, 2**16), new_rng(0)
    line = [plant(forest, [(0, 0.0)] * (MAX_DEPTH - 1) + [(4, 0.0)])]
    for step in range(400):
        line.append(mutate(forest, line[-1] if step % 8 else line[0], rng))
    trees = {root: nested(forest, root) for root in line}
    assert max(map(depth, trees.values())) == MAX_DEPTH
    for i, gap, beta in itertools.product(range(390), (0, 1, 3, 9), (0.0, 0.4, 1.0)):
        a, b = line[i], line[i + gap]
        expected = delta(trees[a], trees[b], beta)
        assert dissimilarity(forest, a, b, beta, expected + 1e-9) == pytest.approx(expected)
        assert dissimilarity(forest, a, b, beta, 0.0) <= expected + 1e-12


def test_a_newcomer_joins_each_fitting_species_equally_often_and_never_another():
    forest, rng = regression_forest(), new_rng(0)
    texts = ["sin(x0)"] * 5 + ["cos(x1)", "add(x0, x1)", "tan(x0)", "x0", "x1"]
    roots = np.array([parse(forest, text) for text in texts])
    joined = collections.Counter()
    for _ in range(1000):
        state = species.new_species(len(roots))
        state.of_tree[:7] = [0] * 5 + [3, 1]
        speciate(forest, roots, state, 7, 0.5, 0.15, rng)
        joined[state.of_tree[7]] += 1
        assert state.of_tree[8] == state.of_tree[9] not in (0, 1, 3)
    assert joined.keys() == {0, 3}
    assert 440 < joined[0] < 560


def test_full_trees_have_every_leaf_on_the_last_level_and_uniform_symbols():
    forest, rng = regression_forest(), new_rng(0)
    trees = [nested(forest, full_tree(forest, 3, rng)) for _ in range(3000)]
    assert all(depth(tree) == 3 and all(depth(c) == 2 for c in tree[1:]) for tree in trees)
    roots = collections.Counter(tree[0] for tree in trees)
    assert len(roots) == 16 and all(130 < count < 245 for count in roots.values())
    leaves = [tree[1][1][0] for tree in trees]
    constants = [value for _, value in leaves if value != 0]
    assert 900 < len(set(constants)) == len(constants) < 1100
    assert -1 <= min(constants) < -0.98 and 0.98 < max(constants) < 1


def replacements(tree, new):
    """Every tree that has `new` in place of one subtree of `tree` other than the whole."""
    for k in range(1, len(tree)):
        for child in [new, *replacements(tree[k], new)]:
            yield (*tree[:k], child, *tree[k + 1 :])


def test_subtree_crossover_makes_every_non_root_exchange_and_nothing_else():
    forest, rng = regression_forest(), new_rng(0)
    a, b = parse(forest, "add(sin(x0), mul(x0, 0.5))"), parse(forest, "sub(cos(x1), 0.25)")
    possible = {
        child
        for donated in subtrees(nested(forest, b))[1:]
        for child in replacements(nested(forest, a), donated)
    }
    children = {nested(forest, subtree_crossover(forest, a, b, rng)) for _ in range(400)}
    assert children == possible
    leaf = parse(forest, "x1")
    assert subtree_crossover(forest, a, leaf, rng) == a
    assert subtree_crossover(forest, leaf, a, rng) == leaf


def test_neat_crossover_mixes_the_parents_position_by_position():
    forest, rng = regression_forest(), new_rng(0)
    a, b = parse(forest, "add(sin(x0), mul(x0, x0))"), parse(forest, "sub(cos(x1), tan(x1))")
    choices = (["add", "sub"], ["sin", "cos"], ["x0", "x1"], ["mul(x0, x0)", "tan(x1)"])
    possible = {parse(forest, "{}({}({}), {})".format(*c)) for c in itertools.product(*choices)}
    assert {neat_crossover(forest, a, b, rng) for _ in range(400)} == possible


def test_a_child_that_would_be_too_deep_is_a_copy_of_its_parent():
    forest, rng = regression_forest(), new_rng(0)
    a = parse(forest, "sin(" * (MAX_DEPTH - 1) + "x0" + ")" * (MAX_DEPTH - 1))
    children = [subtree_crossover(forest, a, a, rng) for _ in range(500)]
    assert max(depth(nested(forest, child)) for child in children) == MAX_DEPTH
    assert children.count(a) > 200


def test_quotas_follow_cost_between_one_and_a_tenth_of_the_population():
    costs, pool, quotas = np.zeros(100), np.zeros(100, int), np.zeros(100)
    costs[:5] = [0.0, 0.5, 4.0, 8.0, 37.5]  # the mean is 10
    interpreted(breeding.fill_pool)(costs, 5, pool, quotas)
    assert quotas[:5].tolist() == [10, 10, 3, 1, 1]


def first_population(n, settings, rng):
    forest, population = regression_forest(), breeding.new_population(n)
    population.roots[:] = [full_tree(forest, 3, rng) for _ in range(n)]
    speciate(forest, population.roots, population.species, 0, settings.beta, settings.h, rng)
    return forest, population


def ranking(costs, sizes, labels, p_worst):
    def key(i):
        kin = sorted(np.flatnonzero(labels == labels[i]), key=lambda j: (costs[j], sizes[j]))
        marked = kin.index(i) >= max(1, len(kin) - math.floor(p_worst * len(kin) + 0.5))
        return marked, costs[i] * (1 if kin[0] == i else len(kin)), costs[i], sizes[i]

    return sorted(range(len(costs)), key=key)


@pytest.mark.parametrize("p_worst", [0.2, 0.5, 0.8])
@pytest.mark.parametrize("neat", [False, True])
def test_each_generation_keeps_the_best_by_marking_and_shared_cost(p_worst, neat):
    settings, rng = MANUAL._replace(p_worst=p_worst, neat_crossover=neat), new_rng(1)
    forest, population = first_population(45, settings, rng)
    draw, n_survivors = np.random.default_rng(0), 0
    for _ in range(25):
        population.costs[n_survivors:] = draw.integers(0, 30, 45 - n_survivors)  # with ties
        forest = breeding.with_room(forest, population.roots, neat)
        roots, costs = population.roots.copy(), population.costs.copy()
        labels = population.species.of_tree.copy()
        sizes = [size(nested(forest, root)) for root in roots]

        n_survivors = next_generation(forest, population, settings, rng)

        assert n_survivors == {0.2: 36, 0.5: 22, 0.8: 9}[p_worst]
        expected = ranking(costs, sizes, labels, p_worst)[:n_survivors]
        assert population.roots[:n_survivors].tolist() == roots[expected].tolist()
        assert population.costs[:n_survivors].tolist() == costs[expected].tolist()
        assert population.species.of_tree[:n_survivors].tolist() == labels[expected].tolist()
        counts = np.bincount(population.species.of_tree, minlength=45)
        assert population.species.size.tolist() == counts.tolist()


def test_parents_leave_the_pool_when_their_quota_is_spent():
    # Lone leaves cross into copies of the first parent, and so show who it was.
    forest, population = regression_forest(), breeding.new_population(40)
    population.roots[:] = [parse(forest, f"{i}.5") for i in range(40)]
    population.costs[:] = [1.0] + [100.0] * 39  # quotas of 4 and 1
    settings, rng = MANUAL._replace(p_crossover=1.0, p_top_parent=1.0), new_rng(0)
    speciate(forest, population.roots, population.species, 0, 0.5, 0.15, rng)
    assert next_generation(forest, population, settings, rng) == 20
    parents = forest.constants[population.roots[20:]].astype(int).tolist()
    # The best mates twice with each of the next four, which uses all five up. Then pairs follow.
    assert parents == [0] * 8 + [5, 5, 7, 7, 9, 9, 11, 11, 13, 13, 15, 15]


def test_making_room_drops_dead_nodes_and_keeps_the_trees():
    forest, rng = regression_forest(3000), new_rng(0)
    roots = np.array([full_tree(forest, 3, rng) for _ in range(700)][::7])
    before = [nested(forest, root) for root in roots]
    roomy = breeding.with_room(forest, roots)
    assert [nested(roomy, root) for root in roots] == before
    assert roomy.n_used[0] == len({subtree for tree in before for subtree in subtrees(tree)})
