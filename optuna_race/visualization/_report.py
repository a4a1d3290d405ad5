"""One self-contained HTML page about a study."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

from optuna import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_race._analysis.held_out import one_or_all
from optuna_race._analysis.validate import Entry
from optuna_race._core.runs import Run
from optuna_race._core.text import shown
from optuna_race._study import stored
from optuna_race.visualization._held_out import draw_ablation, draw_validation
from optuna_race.visualization._instances import draw_instances
from optuna_race.visualization._parameters import draw_density
from optuna_race.visualization._progress import draw_progress
from optuna_race.visualization._race import draw_race
from optuna_race.visualization._ranks import contest_of, draw_ranks
from optuna_race.visualization._sheet import NothingToShow, Sheet, counted
from optuna_race.visualization._view import View

_MAX_ELITES = 10
_MAX_FAILURES = 20
_MAX_METRICS = 6

# The page needs no network, so it is allowed none.
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; "
    "img-src data: blob:"
)
_STYLE = """
body { font: 15px/1.5 Helvetica, Arial, sans-serif; color: #222; background: white;
       max-width: 960px; margin: 2em auto; padding: 0 1em; overflow-wrap: break-word; }
h2 { margin-top: 1.8em; border-bottom: 1px solid #ddd; }
.table { overflow-x: auto; margin: 1em 0; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 0.25em 1.4em 0.25em 0; text-align: left; vertical-align: top;
         border-bottom: 1px solid #eee; white-space: pre-wrap; }
"""


def write_report(study: Study, path: str | os.PathLike[str]) -> None:
    """Write an HTML page with the winner, how sure it is, the budget, failures and the figures.

    The page needs no network, and is about 5 MB. The study may be unfinished. Whatever
    :func:`~optuna_race.validate` and :func:`~optuna_race.ablation` last found is included.
    """
    from plotly.offline import get_plotlyjs

    view, name = View(study), escape(study.study_name)
    sections = {
        "Winner" if len(view.signs) == 1 else "Best trade-offs": _winner(view),
        "How sure": _certainty(view),
        "Budget": _budget(view),
        "Failures": _failures(view),
        "Elites": _elite_figures(view),
    }
    body = "\n".join(f"<h2>{h}</h2>\n{''.join(parts)}" for h, parts in sections.items() if parts)
    page = (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        f"<title>{name}</title>\n<style>{_STYLE}</style>\n<script>{get_plotlyjs()}</script>\n"
        f"</head>\n<body>\n<h1>{name}</h1>\n{body}\n</body>\n</html>\n"
    )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(page, encoding="utf-8", errors="backslashreplace")


def _winner(view: View) -> list[str]:
    if not view.elites:
        return [_paragraph("There is no winner yet.")]
    elites, first = view.elites[:_MAX_ELITES], view.elites[0]
    finished = first.state == TrialState.COMPLETE
    if len(view.signs) > 1:
        text = f"The study has {counted(len(view.elites), 'elite')}."
    elif finished:
        text = f"Trial {first.number} wins with the value {shown(first.value)} ({view.better(0)})."
    else:
        text = f"Trial {first.number} leads."
    if not finished:
        text += " The study is unfinished, so the elites have no values yet."
    if len(elites) < len(view.elites):
        text += f" The table has the first {len(elites)} of {len(view.elites):,} elites."
    runs = [view.runs_of.get(c, {}).values() for c in view.elite_candidates[:_MAX_ELITES]]
    rows: list[list[Any]] = [
        [f"{name} ({view.better(o)})", *(t.values[o] if t.values else "" for t in elites)]
        for o, name in enumerate(view.cost_names if finished else ())
    ]
    rows.append(["runs", *map(len, runs)])
    rows.append(["failed runs", *(sum(run.status != "ok" for run in own) for own in runs)])
    names = dict.fromkeys(name for trial in elites for name in trial.params)
    rows += [[name, *(_param(t, name, t is first) for t in elites)] for name in names]
    return [_paragraph(text), _table(["", *(f"trial {t.number}" for t in elites)], rows)]


def _param(trial: FrozenTrial, name: str, exact: bool) -> Any:
    """The winner's are given in full, since readers will copy them."""
    value = trial.params.get(name, "not set")
    return str(value) if exact else value


def _certainty(view: View) -> list[str]:
    if not view.elites:
        return []
    parts = [*_validation(view), *_figure(draw_validation, view)]
    try:
        contest = contest_of(view)
    except NothingToShow:
        return parts
    if len(view.signs) == 1:
        survivors, leader = contest.results[0].survivors, contest.trials[0]
        text = (
            f"On the {counted(contest.n_slots, 'slot')} that trial {leader} shares with its "
            f"{counted(len(survivors) - 1, 'closest rival')}, the test at "
            f"{100 * contest.confidence:g}% finds {(~survivors[1:]).sum()} of them worse than the "
            f"best ranked{'' if survivors[0] else f', and trial {leader} as well'}. These runs "
            "also picked the winner, so they flatter it."
        )
        parts.append(_paragraph(text))
    return [*parts, *_figure(draw_ranks, view)]


def _validation(view: View) -> list[str]:
    summary = view.attrs.get(stored.VALIDATION)
    if summary is None:
        return [
            _paragraph(
                "The elites have not been validated, and their values are likely too good. "
                "optuna_race.validate runs them beside a baseline on held-out instances."
            )
        ]
    entries = [_entry(record) for record in summary["entries"]]
    entries = [e._replace(fails_more=e.n_failed > entries[-1].n_failed) for e in entries]
    header = ["", "held-out value", "failed runs"]
    if entries[-1].trial is None:
        header += ["gain", f"{100 * summary['confidence']:g}% interval", ""]
    rows = [
        ["baseline" if e.trial is None else f"trial {e.trial}", e.value, e.n_failed]
        + ([] if e.gain is None else [e.gain, f"{shown(e.low)} to {shown(e.high)}", e.verdict])
        for e in entries
    ]
    text = "The validation used new seeds, and played no part in picking the elites."
    if view.elites[0].number not in [entry.trial for entry in entries]:
        text += f" It does not include trial {view.elites[0].number}; validate again."
    return [_paragraph(text), _table(header, rows)]


def _entry(record: dict[str, Any]) -> Entry:
    found = {k: one_or_all(v) for k, v in record.items() if k in ("value", "gain", "low", "high")}
    return Entry(record["trial"], {}, n_failed=record["n_failed"], runs=[], **found)


def _budget(view: View) -> list[str]:
    rows: list[list[Any]] = [
        ["runs", f"{len(view.runs):,}"],
        ["candidates", f"{len(view.trials_of):,}"],
        ["races", f"{len(view.all_races):,}"],
    ]
    if view.setup:
        met = len({run.instance for run in view.runs})
        total = sum(run.time for run in view.runs)
        rows += [
            ["instances", f"{met:,} of {len(view.instance_names):,}"],
            ["time of all runs", f"{total:,.0f}" if total >= 1000 else total],
            ["loop", view.setup["loop"]],
        ]
        if view.setup["variant"]:
            rows += [["variant", view.setup["variant"]], ["seed", view.setup["seed"]]]
    return [_table([], rows), *_figure(draw_progress, view), *_figure(draw_race, view)]


def _failures(view: View) -> list[str]:
    failed = [run for run in view.runs if run.status != "ok"]
    parts = []
    if n_crashed := sum(trial.state == TrialState.FAIL for trial in view.trials):
        parts.append(_paragraph(f"{counted(n_crashed, 'trial')} ended in the state FAIL."))
    if not failed:
        return [*parts, _paragraph("No run failed.")] if view.runs else parts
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
        [n, *kind, first[kind].trial, view.instance_name(first[kind].instance), first[kind].seed]
        for kind, n in counts.most_common(_MAX_FAILURES)
    ]
    header = ["runs", "status", "error", "first in trial", "on instance", "with seed"]
    return [*parts, _paragraph(text), _table(header, rows)]


def _elite_figures(view: View) -> list[str]:
    views = [("", view)]
    metrics = sorted({name for run in view.runs for name in run.metrics})[:_MAX_METRICS]
    parts = [*_figure(draw_ablation, view), *_figure(draw_density, views)]
    for metric in dict.fromkeys([*view.cost_names, *metrics]):
        parts += _figure(draw_instances, views, metric)
    return parts


def _figure(draw: Callable[..., Sheet], *arguments: Any) -> list[str]:
    from plotly.io import to_html

    try:
        figure = draw(*arguments).json()
    except NothingToShow:
        return []
    height, config = figure["layout"]["height"], {"displaylogo": False}
    options = {"include_plotlyjs": False, "full_html": False, "validate": False}
    return [to_html(figure, config, default_height=f"{height}px", **options)]


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>\n"


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def line(tag: str, cells: Sequence[Any]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(shown(cell))}</{tag}>' for cell in cells)}</tr>\n"

    lines = [line("th", header)] * bool(header) + [line("td", row) for row in rows]
    return f'<div class="table"><table>\n{"".join(lines)}</table></div>\n'
