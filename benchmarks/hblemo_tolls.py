"""Tolls on random networks, beside the optimum that a MILP proves.

Runs are appended to benchmarks/results/hblemo_tolls.jsonl; those already there are not repeated.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.distributions import FloatDistribution
from scipy.linalg import block_diag
from scipy.optimize import Bounds, LinearConstraint, milp

from benchmarks.hblemo_results import Run, collect
from hblemo_sampler import BilevelProblem, HBLEMOSampler

RESULTS = Path(__file__).parent / "results" / "hblemo_tolls.jsonl"
N_TRIALS = 2000
MAX_TOLL = 30


class Network:
    """Groups of drivers take their cheapest routes east and south over a grid of 3 by 4 towns.

    Some roads are short and carry a toll, and each group also has a long way round with none.
    The leader keeps the share `kept` of each road's toll.
    """

    def __init__(self, seed: int, n_tolls: int = 6, *, is_shared: bool = False) -> None:
        rng = np.random.default_rng(seed)
        roads = [(town, town + 1) for town in range(12) if town % 4 < 3]
        roads += [(town, town + 4) for town in range(8)]
        tolled = rng.choice(len(roads), n_tolls, replace=False)
        lengths = rng.uniform(6, 16, len(roads))
        lengths[tolled] = rng.uniform(1, 4, n_tolls)

        def routes(start: int, end: int) -> list[list[int]]:
            onward = [(road, to) for road, (at, to) in enumerate(roads) if at == start]
            return (
                [[]]
                if start == end
                else [[r, *more] for r, to in onward for more in routes(to, end)]
            )

        # For each group: its size, the length of each route, and the tolls that the route meets.
        self.groups = []
        for trip in (0, 11), (1, 11), (0, 10), (4, 11):
            uses = np.array([np.bincount(route, minlength=len(roads)) for route in routes(*trip)])
            costs = np.append(uses @ lengths, 16.0 * uses[0].sum())
            meets = np.vstack([uses[:, tolled], np.zeros(n_tolls)])
            self.groups.append((int(rng.integers(5, 20)), costs, meets))
        self.kept = rng.uniform(0.3, 1, n_tolls) if is_shared else np.ones(n_tolls)
        self.problem = BilevelProblem(
            {f"toll{i}": FloatDistribution(0, MAX_TOLL) for i in range(n_tolls)},
            {f"flow{i}": FloatDistribution(0, 80) for i in range(n_tolls)},
            solver=self.flows,
        )

    def flows(self, y: dict[str, float]) -> Any:
        tolls = np.array(list(y.values()))
        return sum(n * meets[(costs + meets @ tolls).argmin()] for n, costs, meets in self.groups)

    def __call__(self, trial: optuna.Trial) -> float:
        tolls, flows = (
            np.array([trial.suggest_float(name, d.low, d.high) for name, d in level.items()])
            for level in (self.problem.upper, self.problem.lower)
        )
        return float(self.kept @ (tolls * flows))

    def optimum(self) -> float:
        """The variables: tolls; then for each group its cost, its revenue and a choice of route."""
        big, on_tolls, own, low, high, gains, is_choice = 400.0, [], [], [], [], [], []
        for n, costs, meets in self.groups:
            k = len(costs)
            one, none, chosen = np.ones((k, 1)), np.zeros((k, 1)), big * np.eye(k)
            # No route is cheaper than the cost; the chosen one is no dearer, and pays the revenue.
            on_tolls += [-meets, meets, -meets * self.kept, 0 * meets[:1]]
            rows = [[one, none, 0 * chosen], [-one, none, chosen], [none, one, chosen]]
            own.append(np.vstack([np.block(rows), [0, 0, *np.ones(k)]]))
            low += [*np.full(3 * k, -np.inf), 1]
            high += [*costs, *(big - costs), *np.full(k, big), 1]
            gains += [0, n, *np.zeros(k)]
            is_choice += [0, 0, *np.ones(k)]
        none = np.zeros(len(self.kept))
        result = milp(
            -np.append(none, gains),
            constraints=LinearConstraint(
                np.hstack([np.vstack(on_tolls), block_diag(*own)]), low, high
            ),
            bounds=Bounds(0, np.append(none + MAX_TOLL, np.where(is_choice, 1, big))),
            integrality=np.append(none, is_choice),
            options={"mip_rel_gap": 1e-7},
        )
        return float(-result.fun)


def measure(seed: int, is_shared: bool) -> Run:
    network = Network(seed, is_shared=is_shared)
    sampler = HBLEMOSampler(network.problem, seed=seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.optimize(network, n_trials=N_TRIALS)
    shares = np.array([t.value for t in study.get_trials(deepcopy=False)]) / network.optimum()
    hit = int(np.argmax(shares > 0.99)) + 1 if shares.max() > 0.99 else None
    return {"share": shares.max(), "trials": len(shares), "trials_to_solve": hit}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=11)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seeds = range(parser.parse_args().seeds)
    cases = [{"seed": seed, "is_shared": shared} for shared in (False, True) for seed in seeds]
    runs = collect(RESULTS, cases, measure)
    print("| shared | within 1% | worst share | median trials to 1% |\n|---|---|---|---|")
    for is_shared in False, True:
        if own := [run for run in runs if run["is_shared"] == is_shared]:
            hits = [run["trials_to_solve"] or np.inf for run in own]
            print(
                f"| {is_shared} | {np.isfinite(hits).sum()} of {len(own)} | "
                f"{min(run['share'] for run in own):.2%} | {np.median(hits):.0f} |"
            )


if __name__ == "__main__":
    main()
