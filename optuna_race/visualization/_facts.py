"""The report's tables of what happened: who left and why, failures, the space and the setup."""

from collections import Counter
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import TrialState

from optuna_race._core.runs.table import Run
from optuna_race._core.text import counted
from optuna_race._core.trials import Exit
from optuna_race._study import stored
from optuna_race._study.reader import exit_of
from optuna_race.visualization._answers import amount, has_leader, spending, with_interval
from optuna_race.visualization._page import folded, paragraph, table
from optuna_race.visualization._view import View

_MAX_FAILURES = 20
_MAX_DEPARTURES = 1000
_OUTRANKED = "Others looked better when the next elites were chosen. No test ruled it out."
_REJECTED = "The target rejected it."
_MEANINGS = {
    "lost the test": "The test found it worse than the best. The search races of guided test "
    "at a lower confidence than the others.",
    "outranked": _OUTRANKED,
    "was outranked": "It fell behind the best so far. No test need have ruled it out.",
    "too slow": "Capping stopped it, since it could no longer keep up with the elites.",
    "rejected": _REJECTED,
    "was rejected": _REJECTED,
    "ran out of budget": "The budget ended before its run.",
    "left the search space": "The search space changed, and no longer holds it.",
}


def departures(view: View) -> list[str]:
    latest = {candidate: trials[-1] for candidate, trials in view.trials_of.items()}
    outcomes = {
        candidate: exit_of(trial) or Exit("pruned")
        for candidate, trial in latest.items()
        if trial.state == TrialState.PRUNED and candidate not in view.elite_candidates
    }
    if not outcomes:
        return []
    reasons = Counter(why.reason for why in outcomes.values()).most_common()
    summary = [[f"{n:,}", reason, _MEANINGS.get(reason, "")] for reason, n in reasons]
    known = view.estimator.estimates if has_leader(view) else []
    values = {e.candidate: estimate_cells(view, e.candidate) for e in known}
    order = list(dict.fromkeys([*(c for c in values if c in outcomes), *outcomes]))
    rows = [
        [
            view.tag(latest[c].number),
            str(outcomes[c]),
            len(view.runs_of.get(c, ())),
            *values.get(c, ()),
        ]
        for c in order[:_MAX_DEPARTURES]
    ]
    which = "Each of them" if len(rows) == len(order) else f"The best {len(rows):,} of them"
    header = ["", "outcome", "runs", *(f"estimated {view.measure(o)}" for o in view.objectives)]
    return [
        table(["left", "because", "which means"], summary),
        folded(f"{which}, best first", table(header, rows)),
    ]


def estimate_cells(view: View, candidate: int) -> list[str]:
    if candidate not in view.estimator.row_of:
        return [""] * len(view.objectives)
    return [with_interval(*view.estimator.of(candidate, o), None) for o in view.objectives]


def is_failure(run: Run) -> bool:
    return run.status in ("failed", "timeout", "rejected")


def failures(view: View) -> list[str]:
    failed, parts = list(filter(is_failure, view.runs)), []
    if n_crashed := sum(trial.state == TrialState.FAIL for trial in view.trials):
        parts.append(paragraph(f"{counted(n_crashed, 'trial')} ended in the state FAIL."))
    if failed:
        parts += _failed_runs(view, failed)
    elif view.runs and view.is_race:
        parts.append(paragraph("No run failed."))
    if n_capped := sum(run.status == "capped" for run in view.runs):
        text = f"Capping stopped {counted(n_capped, 'run')} early to save time. That is no failure."
        parts.append(paragraph(text))
    return parts


def _failed_runs(view: View, failed: list[Run]) -> list[str]:
    first: dict[tuple[str, str], Run] = {}
    for run in failed:
        first.setdefault((run.status, run.error or ""), run)
    counts = Counter((run.status, run.error or "") for run in failed)
    statuses = Counter(run.status for run in failed)
    text = f"{len(failed):,} of the {len(view.runs):,} runs did not succeed: "
    text += ", ".join(f"{n:,} {status}" for status, n in statuses.most_common()) + "."
    if len(counts) > _MAX_FAILURES:
        text += f" The table has {_MAX_FAILURES} of {len(counts):,} different errors."
    rows = [
        [n, *kind, view.name(run.trial), view.instance_name(run.instance), run.seed]
        for kind, n in counts.most_common(_MAX_FAILURES)
        for run in [first[kind]]
    ]
    header = ["runs", "status", "error", "first in", "on instance", "with seed"]
    return [paragraph(text), table(header, rows)]


def texts(view: View) -> list[str]:
    """Those of the leader's worst runs, beside the baseline's on the same instances."""
    leader, usual = view.elite_candidates[0], view.runs_of.get(view.record.baseline or 0, {})
    runs = [run for run in view.runs_of[leader].values() if run.text is not None]
    if not runs:
        return []
    worst = sorted(runs, key=lambda run: -view.raced_cost(run, 0))[:_MAX_FAILURES]
    header = ["instance", ", ".join(view.nouns), "text"]
    rows = [[view.instance_name(run.instance), run.cost, run.text] for run in worst]
    if view.record.baseline not in (None, leader):
        header.append("the baseline's text")
        others = {run.instance: run.text for run in usual.values()}
        rows = [
            [*row, others.get(run.instance) or ""] for row, run in zip(rows, worst, strict=True)
        ]
    text = f"The {counted(len(worst), 'run')} of {view.name_of(leader)} that went worst."
    return [paragraph(text), table(header, rows)]


def space(view: View) -> list[str]:
    latest = {name: d for trial in view.trials for name, d in trial.distributions.items()}
    used = Counter(name for trials in view.trials_of.values() for name in trials[-1].params)
    total = sum(bool(trials[-1].params) for trials in view.trials_of.values())
    rows = [
        [
            name,
            _range(distribution),
            "all" if used[name] == total else f"{used[name]:,} of {total:,}",
        ]
        for name, distribution in latest.items()
    ]
    return [table(["parameter", "range", "set in"], rows)] if rows else []


def _range(distribution: BaseDistribution) -> str:
    if isinstance(distribution, CategoricalDistribution):
        return ", ".join(map(str, distribution.choices))
    numeric: Any = distribution
    steps = f", in steps of {numeric.step:.12g}" if numeric.step is not None else ""
    steps = ", whole numbers" if repr(numeric.step) == "1" else steps
    return f"{numeric.low:.12g} to {numeric.high:.12g}{steps}{', log scale' * numeric.log}"


def setup(view: View) -> list[str]:
    method, options = view.record.reader.method, view.record.options
    rows: list[list[Any]] = [["trials", f"{len(view.trials):,}"]]
    if view.is_race:
        rows = [
            ["budget used", spending(view)],
            ["candidates", f"{len(view.trials_of):,}"],
            ["races", f"{len(view.all_races):,}"],
        ]
    if view.setup:
        met = len({run.instance for run in view.runs})
        cutoff, test = options.get("cutoff"), stored.elimination_of(view.attrs)
        rows += [
            ["instances", f"{met:,} of {len(view.instance_names):,}"],
            ["deterministic", "yes" if view.record.deterministic else "no"],
            ["time of all runs", f"{amount(sum(run.time for run in view.runs))} seconds"],
            ["cutoff", "none" if cutoff is None else _cutoff(cutoff, options["penalty"])],
            ["loop", view.setup["loop"]],
        ]
        if "aggregates" in method:
            rows.append(["aggregate", ", ".join(method["aggregates"])])
            rows.append(["test", f"{test.test}, at {100 * test.confidence:g}%"])
        if view.setup["variant"]:
            rows += [["variant", view.setup["variant"]], ["seed", view.setup["seed"]]]
        versions = ", ".join(f"{name} {v}" for name, v in method.get("versions", {}).items())
        rows.append(["last tuned with", versions or "versions that the study does not record"])
    return [table([], rows)]


def _cutoff(cutoff: float, penalty: float) -> str:
    return f"{cutoff:g} seconds; a timeout counts as {penalty * cutoff:g}"
