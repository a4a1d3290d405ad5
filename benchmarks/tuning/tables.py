"""The stored results as Markdown tables, with one row for each scenario."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.tuning.results import Results, read
from benchmarks.tuning.scenarios import DEVELOPMENT, HELD_OUT, TIMED

# A tuner and its budget.
Entry = tuple[str, int]
# From a scenario's name to its cell.
Column = Callable[[str], str]

N_SEEDS = 20
_IRACE = ("r-irace", "r-irace-t")
_PEERS = (*_IRACE, "tpe", "random", "smac")
CLEARLY = 2  # standard errors


def report(path: Path, by_runs: Sequence[str], by_time: Sequence[str]) -> str:
    costs = read(path)
    # Under a short budget a few winners are a hundred times worse than the rest, and would be all
    # that a plain mean shows.
    logs: Results = defaultdict(dict)
    for key, values in costs.items():
        if key[1] in by_time:
            logs[key] = {seed: math.log10(cost) for seed, cost in values.items()}
    untimed = {
        "The lead of guided, in standard errors; of several rivals, the least.": _leads(costs),
        "Safety: the worst seed over the best tuner's median, and counts of seeds.": _safety(path),
    }
    for budget in sorted({key[2] for key in costs if key[1] in by_runs}):
        title = f"Cost after {budget:,} runs." if budget else "Cost without tuning."
        untimed[title] = _means(costs, by_runs, budget)
    timed = {"The lead of capping, in standard errors.": _capping_leads(logs)}
    for budget in sorted({key[2] for key in logs}):
        timed[f"log10 of the cost after {budget} cutoffs."] = _means(logs, by_time, budget)
    tables = [table(*each, DEVELOPMENT + HELD_OUT) for each in untimed.items()]
    tables += [table(*each, TIMED) for each in timed.items()]
    return "\n\n".join(filter(None, tables))


def _means(costs: Results, tuners: Sequence[str], budget: int) -> dict[str, Column]:
    return {tuner: partial(mean_cell, costs, (tuner, budget)) for tuner in tuners}


def _leads(costs: Results) -> dict[str, Column]:
    def lead(own: Entry, rivals: Sequence[str], budget: int) -> Column:
        return partial(lead_cell, costs, own, [(rival, budget) for rival in rivals])

    return {
        "peers, 300": lead(("guided", 300), _PEERS, 300),
        "peers, 1,000": lead(("guided", 1000), _PEERS, 1000),
        "500 against R irace's 3,000": lead(("guided", 500), _IRACE, 3000),
        "streaming against tpe": lead(("streaming", 1000), ["tpe"], 1000),
        "irace against r-irace": lead(("irace", 1000), ["r-irace"], 1000),
    }


def _capping_leads(logs: Results) -> dict[str, Column]:
    return {
        f"{variant}, {budget} against {uncapped}": partial(
            lead_cell, logs, (f"{variant}-capped", budget), [(f"{variant}-uncapped", uncapped)]
        )
        for variant in ("guided", "irace")
        for budget, uncapped in ((8, 16), (16, 32), (8, 8), (16, 16))
    }


def _safety(path: Path) -> dict[str, Column]:
    excess = read(path, "over_baseline")

    def worse(budget: int, name: str) -> str:
        return count_cell([e > CLEARLY for e in excess[name, "guided-baseline", budget].values()])

    return {
        "worst seed, 1,000": partial(_worst_seed, read(path), ("guided", 1000)),
        **{f"clearly worse than the baseline, {n:,}": partial(worse, n) for n in (300, 1000)},
        **{
            f"interval covers, {n:,}": partial(coverage_cell, path, ("guided", n))
            for n in (300, 500, 1000)
        },
    }


def coverage_cell(path: Path, entry: Entry, name: str) -> str:
    low, high, truth = (read(path, c)[name, *entry] for c in ("low", "high", "truth"))
    return count_cell([low[seed] <= value <= high[seed] for seed, value in truth.items()])


def count_cell(outcomes: Sequence[bool]) -> str:
    return f"{sum(outcomes)} of {len(outcomes)}" if outcomes else ""


def _worst_seed(costs: Results, entry: Entry, name: str) -> str:
    own = costs.get((name, *entry))
    if not own:
        return ""
    rivals = [list(c.values()) for (n, _, b), c in costs.items() if (n, b) == (name, entry[1])]
    worst, best = max(own.values()), min(np.median(c) for c in rivals if c)
    # A ratio says nothing of costs that can be negative.
    return f"{worst / best:.2f}" if best > 0 else f"{worst:.3g} against {best:.3g}"


def _estimate(costs: Results, name: str, entry: Entry) -> tuple[float, float] | None:
    """The mean and its standard error."""
    values = list(costs[name, *entry].values())
    if len(values) < 2:
        return None
    return float(np.mean(values)), float(np.std(values, ddof=1)) / math.sqrt(len(values))


def mean_cell(costs: Results, entry: Entry, name: str, n_seeds: int = N_SEEDS) -> str:
    estimate, values = _estimate(costs, name, entry), list(costs[name, *entry].values())
    if estimate is None:
        return f"{values[0]:.4g}" + (" (1 seed)" if entry[1] else "") if values else ""
    mean, error = estimate
    digits = max(0, 1 - math.floor(math.log10(error or 1)))
    seeds = f" ({len(values)} seeds)" if len(values) != n_seeds else ""
    return f"{mean:.{digits}f} ± {error:.{digits}f}{seeds}"


def lead_cell(costs: Results, entry: Entry, rivals: Sequence[Entry], name: str) -> str:
    """Against the rival with the least lead: one with a lower mean may have too wide an error."""
    own, leads = _estimate(costs, name, entry), []
    for rival in rivals:
        if own and (other := _estimate(costs, name, rival)):
            error = math.hypot(other[1], own[1]) or math.ulp(0)
            leads.append(((other[0] - own[0]) / error, rival[0]))
    if not leads:
        return ""
    lead, tuner = min(leads)
    return f"{lead:+.1f}" + (f" {tuner}" if len(rivals) > 1 else "")


def table(title: str, columns: Mapping[str, Column], names: Sequence[str]) -> str:
    """Rows and columns without results are left out."""
    cells = {head: [column(name) for name in names] for head, column in columns.items()}
    cells = {head: column for head, column in cells.items() if any(column)}
    rows = [row for row in zip(names, *cells.values(), strict=True) if any(row[1:])]
    lines = [["scenario", *cells], ["---"] * (len(cells) + 1), *rows]
    return f"{title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""
