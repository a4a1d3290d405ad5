"""The stored results as Markdown tables."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import product

import numpy as np

from benchmarks.tuning.results import Results
from benchmarks.tuning.scenarios import DEVELOPMENT, HELD_OUT, TIMED

Entry = tuple[str, int]
Claim = tuple[Entry, list[Entry]]

N_SEEDS = 20
_PEERS = ("r-irace", "tpe", "random")
# Ours, and the peers whose best it is set against.
_CLAIMS: list[Claim] = [
    (("guided", 1000), [("r-irace", 3000)]),
    (("guided", 300), [("r-irace", 1000)]),
    (("guided", 1000), [(peer, 1000) for peer in _PEERS]),
    (("guided", 300), [(peer, 300) for peer in _PEERS]),
    (("streaming", 1000), [("tpe", 1000)]),
    (("irace", 1000), [("r-irace", 1000)]),
]
_CAPPING_CLAIMS: list[Claim] = [
    ((f"{variant}-capped", budget), [(f"{variant}-uncapped", factor * budget)])
    for variant, factor, budget in product(("guided", "irace"), (2, 1), (8, 16))
]


def report(results: Results, by_runs: Sequence[str], by_time: Sequence[str]) -> str:
    # Under a short budget a few winners are a hundred times worse than the rest, and would be all
    # that a plain mean shows.
    logs: Results = defaultdict(dict)
    for key, costs in results.items():
        if key[1] in by_time:
            logs[key] = {seed: math.log10(cost) for seed, cost in costs.items()}
    return "\n\n".join(
        [
            _costs(results, by_runs, DEVELOPMENT, "runs"),
            _costs(results, by_runs, HELD_OUT, "runs"),
            _gains(results, _CLAIMS, DEVELOPMENT + HELD_OUT),
            _costs(logs, by_time, TIMED, "cutoffs"),
            _gains(logs, _CAPPING_CLAIMS, TIMED),
        ]
    )


def _estimate(results: Results, name: str, entry: Entry) -> tuple[float, float] | None:
    """The mean and its standard error."""
    costs = list(results[name, *entry].values())
    if len(costs) < 2:
        return None
    return float(np.mean(costs)), float(np.std(costs, ddof=1)) / math.sqrt(len(costs))


def _costs(results: Results, tuners: Sequence[str], names: Sequence[str], unit: str) -> str:
    entries = {key[1:] for key in results if key[0] in names and key[1] in tuners}
    rows = [["tuner", unit, *names]]
    for entry in sorted(entries, key=lambda entry: (entry[1], tuners.index(entry[0]))):
        cells = [_shown(results, name, entry) for name in names]
        rows.append([entry[0], f"{entry[1]:,}", *cells])
    return _markdown(rows)


def _shown(results: Results, name: str, entry: Entry) -> str:
    estimate, n_seeds = _estimate(results, name, entry), len(results[name, *entry])
    if estimate is None:
        return ""
    mean, error = estimate
    digits = max(0, 1 - math.floor(math.log10(error or 1)))
    return f"{mean:.{digits}f} ± {error:.{digits}f}" + (
        f" ({n_seeds} seeds)" if n_seeds != N_SEEDS else ""
    )


def _gains(results: Results, claims: Sequence[Claim], names: Sequence[str]) -> str:
    """How far ours is ahead, in standard errors of the difference."""
    rows = [["ours", "against", *names]]
    for entry, rivals in claims:
        rival = rivals[0][0] if len(rivals) == 1 else "the best peer"
        rows.append([f"{entry[0]}, {entry[1]:,}", f"{rival}, {rivals[0][1]:,}"])
        for name in names:
            own = _estimate(results, name, entry)
            best = min(filter(None, (_estimate(results, name, r) for r in rivals)), default=None)
            gain = (best[0] - own[0]) / math.hypot(best[1], own[1]) if own and best else None
            rows[-1].append("" if gain is None else f"{gain:+.1f}")
    return _markdown(rows)


def _markdown(rows: list[list[str]]) -> str:
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
