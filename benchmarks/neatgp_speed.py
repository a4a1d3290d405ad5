"""Time one run of neat-GP beside DEAP with numpy, gplearn and pyoperon, on one thread.

    python -m benchmarks.neatgp_speed

Every system has 100 trees, 100 generations and the same ten functions. The peers use tournaments
of three, 70% crossover and 30% mutation. Needs the ``bench`` extra.
"""

import argparse
import operator
import random
import time
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from deap import algorithms, base, gp, tools
from gplearn.functions import make_function
from gplearn.genetic import SymbolicRegressor as Gplearn
from pyoperon.sklearn import SymbolicRegressor as Operon
from threadpoolctl import threadpool_limits

from neatgp_objective import benchmarks, evolve
from neatgp_objective._engine.jit import Floats
from neatgp_objective._evolve import rmse
from neatgp_objective._primitives import PAPER_FUNCTIONS, primitive_set

PROBLEMS = ("Koza-1", "Pagie-1", "Korns-12")


class Work(NamedTuple):
    n_trees: int
    n_nodes: float  # in all the trees evaluated
    train_rmse: float
    final_size: float


def neat_gp(X: Floats, y: Floats, seed: int) -> Work:
    result = evolve(X, y, seed=seed)
    return Work(
        result.n_evaluations, result._n_nodes_evaluated, result.train_rmse, result.mean_size
    )


class _Error(base.Fitness):  # type: ignore[misc]
    weights: ClassVar = (-1.0,)


class _Tree(gp.PrimitiveTree):  # type: ignore[misc]
    def __init__(self, nodes: Any) -> None:
        super().__init__(nodes)
        self.fitness = _Error()


def deap_numpy(X: Floats, y: Floats, seed: int) -> Work:
    random.seed(seed)
    pset, columns, sizes = primitive_set(PAPER_FUNCTIONS, X.shape[1]), X.T.copy(), []

    def evaluate(tree: _Tree) -> tuple[float]:
        sizes.append(len(tree))
        return (rmse(gp.compile(tree, pset)(*columns), y),)

    toolbox = base.Toolbox()
    toolbox.register("evaluate", evaluate)
    toolbox.register("select", tools.selTournament, tournsize=3)
    toolbox.register("mate", gp.cxOnePoint)
    toolbox.register("subtree", gp.genFull, min_=0, max_=2)
    toolbox.register("mutate", gp.mutUniform, expr=toolbox.subtree, pset=pset)
    for name in ("mate", "mutate"):
        toolbox.decorate(name, gp.staticLimit(operator.attrgetter("height"), 17))
    trees, best = [_Tree(gp.genFull(pset, 2, 2)) for _ in range(100)], tools.HallOfFame(1)
    with np.errstate(all="ignore"):
        algorithms.eaSimple(trees, toolbox, 0.7, 0.3, 100, halloffame=best, verbose=False)
    final_size = float(np.mean([len(tree) for tree in trees]))
    return Work(len(sizes), sum(sizes), best[0].fitness.values[0], final_size)


def gplearn(X: Floats, y: Floats, seed: int) -> Work:
    tanh = make_function(function=np.tanh, name="tanh", arity=1, wrap=False)
    model = Gplearn(
        population_size=100,
        generations=100,
        tournament_size=3,
        function_set=[*PAPER_FUNCTIONS[:-1], tanh],
        metric="rmse",
        stopping_criteria=-1.0,
        p_crossover=0.7,
        p_subtree_mutation=0.3,
        p_hoist_mutation=0,
        p_point_mutation=0,
        random_state=seed,
    ).fit(X, y)
    sizes = model.run_details_["average_length"]
    return Work(100 * len(sizes), 100 * sum(sizes), rmse(model.predict(X), y), sizes[-1])


def pyoperon(X: Floats, y: Floats, seed: int) -> Work:
    model = Operon(
        allowed_symbols="add,sub,mul,div,sin,cos,logabs,sqrtabs,tan,tanh,constant,variable",
        population_size=100,
        pool_size=100,
        generations=100,
        tournament_size=3,
        crossover_probability=0.7,
        mutation_probability=0.3,
        objectives=["rmse"],
        optimizer_iterations=0,
        epsilon=0,
        n_threads=1,
        random_state=seed,
    ).fit(X, y)
    # It does not report the sizes that it evaluates, so the final ones stand in for them.
    size = float(np.mean([individual.Genotype.Length for individual in model.individuals_[:100]]))
    n_trees = model.stats_["evaluation_count"]
    return Work(n_trees, n_trees * size, rmse(model.predict(X), y), size)


# Each system, and its number of seeds: the slow ones get fewer.
SYSTEMS: dict[str, tuple[Callable[[Floats, Floats, int], Work], int]] = {
    "neat-GP": (neat_gp, 10),
    "DEAP + numpy": (deap_numpy, 2),
    "gplearn": (gplearn, 1),
    "pyoperon": (pyoperon, 6),
}


def compare(problem: str, more_seeds: int) -> None:
    ours = None
    for name, (system, n_seeds) in SYSTEMS.items():
        data = [benchmarks.load(problem, seed)[:2] for seed in range(n_seeds * more_seeds)]
        start = time.process_time()
        works = np.array([system(X, y, seed) for seed, (X, y) in enumerate(data)])
        seconds = (time.process_time() - start) / len(data)
        mean = Work(*works.mean(axis=0))
        per_tree = seconds / mean.n_trees
        ours = ours or (seconds, per_tree)
        cells = (
            f"{problem} | {name} | {len(data)} | {seconds:.3g} | {seconds / ours[0]:.1f}",
            f"{mean.n_trees:,.0f} | {per_tree * 1e6:.1f} | {per_tree / ours[1]:.1f}",
            f"{mean.n_nodes * len(data[0][1]) / seconds / 1e6:,.0f}",
            f"{np.median(works[:, 2]):.3g} | {mean.final_size:.0f}",
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--problems", nargs="+", default=PROBLEMS)
    parser.add_argument("--more-seeds", type=int, default=1, help="multiplies the seeds")
    arguments = parser.parse_args()
    evolve([[0.0]], [0.0], n_generations=0)  # compilation is measured by neatgp_scale
    print(
        "| problem | system | seeds | s a run | x ours | trees | µs a tree | x ours "
        "| million node-rows/s | median RMSE | final size |\n" + "|---" * 11 + "|"
    )
    with threadpool_limits(1):
        for problem in arguments.problems:
            compare(problem, arguments.more_seeds)


if __name__ == "__main__":
    main()
