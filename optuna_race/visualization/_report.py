"""One self-contained HTML page about a study."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution, FloatDistribution
from optuna.trial import FrozenTrial, TrialState

from optuna_race._analysis.summary import Summary
from optuna_race._core.text import counted, rounded, shown
from optuna_race._study import stored
from optuna_race.scenario._runner.protocol import configuration_id
from optuna_race.visualization import _facts
from optuna_race.visualization._answers import (
    answers,
    cautions,
    has_leader,
    headline,
    spending,
    updated,
    with_interval,
)
from optuna_race.visualization._comparison import draw_comparison
from optuna_race.visualization._effects import (
    EFFECTS_NOTE,
    draw_effect,
    draw_importances,
    effect_of,
    shared_axis,
    varied,
)
from optuna_race.visualization._front import draw_front, front_of, is_bilevel, solutions, variables
from optuna_race.visualization._held_out import STALE, draw_ablation, draw_validation
from optuna_race.visualization._page import (
    code,
    definitions,
    figure,
    folded,
    page,
    panels,
    paragraph,
    table,
)
from optuna_race.visualization._progress import draw_progress
from optuna_race.visualization._race import draw_telling_races
from optuna_race.visualization._ranks import contest_of, draw_ranks
from optuna_race.visualization._sheet import NothingToShow, Sheet, label, titled
from optuna_race.visualization._view import View

_MAX_ELITES = 10
_MAX_SOLUTIONS = 100
_MAX_EFFECTS = 12
_FEWEST_INSTANCES = 3


def write_report(study: Study, path: str | os.PathLike[str]) -> None:
    """Write an HTML page that says what the study found, and how sure that is.

    It opens with what the winner's changes bring, whether it beats the baseline, whether the search
    was still improving, and which parameters and values matter. A study that is no race, such as a
    bilevel one, gets its front and its solutions. The page needs no network, and is about 5 MB. The
    study may be unfinished. The last :func:`~optuna_race.validate` and
    :func:`~optuna_race.ablation` are included.
    """
    view = View(study)
    sections = _race_sections(view) if view.is_race or not view.trials else _value_sections(view)
    sections |= {
        "Failures": _facts.failures(view),
        "Search space": _facts.space(view),
        "Setup": _facts.setup(view),
    }
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(
        page(study.study_name, sections), encoding="utf-8", errors="backslashreplace"
    )


def _race_sections(view: View) -> dict[str, list[str]]:
    races = {"Why candidates left": [*_facts.departures(view), figure(draw_telling_races, view)]}
    if not has_leader(view):
        return {"": [paragraph("There is no winner yet.")], **races}
    unfinished = (
        "" if view.finished else f" The study is unfinished: {spending(view)}. {updated(view)}"
    )
    return {
        "": [
            paragraph(headline(view) + unfinished),
            *_changes(view),
            definitions(answers(view)),
            *(paragraph(text, "caution") for text in cautions(view)),
        ],
        "The search's winner" if len(view.signs) == 1 else "Best trade-offs": _winner(view),
        "Against the baseline": [
            *_validation(view),
            figure(draw_comparison, view, _FEWEST_INSTANCES),
        ],
        "What each change brings, as measured": [
            *_summary(view, view.ablation),
            figure(draw_ablation, view),
        ],
        "What the runs gave": _facts.texts(view),
        "Progress": [figure(draw_progress, view)],
        "Parameters": [figure(draw_importances, view), *_effects(view)],
        "The closest rivals": _rivals(view),
        **races,
    }


def _changes(view: View) -> list[str]:
    parts = []
    if view.changes:
        heading, (header, *rows), conclusion = view.changes
        parts += [paragraph(heading), table(header, rows), paragraph(conclusion)]
    if view.answer:
        parts += [paragraph(view.answer["caption"]), code(view.answer["text"])]
    return parts


def _value_sections(view: View) -> dict[str, list[str]]:
    front, n_solutions = front_of(view), len(solutions(view))
    n_complete = sum(trial.state == TrialState.COMPLETE for trial in view.trials)
    text = f"{n_solutions:,} of the {counted(n_complete, 'completed trial')} "
    if is_bilevel(view):
        text += "are solutions: the follower's reply is certified, and the constraints hold."
    else:
        text += "are feasible."
    if front and len(view.signs) > 1:
        text += f" The front has {counted(len(front), 'solution')}."
    elif front:
        text += f" The best is {view.name(front[0].number)}, with {shown(front[0].value)}."
    listed = sorted(front[:_MAX_SOLUTIONS], key=lambda trial: trial.values)
    names, cells = _settings(view, listed)
    sizes = [max(map(abs, column)) for column in zip(*(t.values for t in listed), strict=True)]
    rows = [
        [view.name(trial.number), *map(_within, trial.values, sizes), *own]
        for trial, own in zip(listed, cells, strict=True)
    ]
    header = [f"{noun} ({view.better(o)})" for o, noun in enumerate(view.nouns)]
    parts = [table(["", *header, *names], rows), _in_full(view, listed)] if rows else []
    if len(listed) < len(front):
        parts.insert(0, paragraph(f"These {len(listed)} are spread over the whole front."))
    return {"": [paragraph(text), figure(draw_front, view)], "Solutions": parts}


def _settings(view: View, trials: Sequence[FrozenTrial]) -> tuple[list[str], list[list[str]]]:
    """The names of the variables, and each trial's values."""
    found = [variables(view, trial) for trial in trials]
    names = list(dict.fromkeys(name for own in found for name in own))

    def cell(value: Any, known: BaseDistribution | None) -> str:
        if not isinstance(known, FloatDistribution):
            return str(value)
        return _within(value, value if known.log or known.step else known.high - known.low)

    return names, [[cell(*own.get(name, ("not set", None))) for name in names] for own in found]


def _within(value: float, size: float) -> str:
    """To five digits of ``size``, below which no search tells values apart."""
    if not 0 < abs(size) < math.inf:
        return rounded(value)
    return f"{round(value, 4 - math.floor(math.log10(abs(size)))) + 0:.12g}"


def _in_full(view: View, trials: Sequence[FrozenTrial]) -> str:
    lines = (f"{view.name(trial.number)}: {trial.params}" for trial in trials)
    return folded("The parameters in full, to copy", code("\n".join(lines)))


def _winner(view: View) -> list[str]:
    columns = dict(zip(view.elite_candidates, view.elites[:_MAX_ELITES], strict=False))
    baseline = view.estimator.baseline
    if baseline is not None:
        # Beside the winner, where a narrow screen still shows it.
        columns = (
            dict([*list(columns.items())[:1], (baseline, view.trials_of[baseline][-1])]) | columns
        )
    header = [view.tag(trial.number) for trial in columns.values()]
    names, settings = _settings(view, list(columns.values()))
    labels = [*(f"estimated {view.measure(o)}" for o in view.objectives), "value of the trial"]
    limits = view.record.evidence.constraints
    labels += [f"{name} (at most 0)" for name in limits]
    cells: list[list[Any]] = []
    for (candidate, trial), own in zip(columns.items(), settings, strict=True):
        runs = view.runs_of.get(candidate, {}).values()
        means = view.constraints_of(candidate)
        cells.append(
            [
                *_facts.estimate_cells(view, candidate),
                ", ".join(map(shown, trial.values or ())),
                *(with_interval(*means[name], None) if means else "" for name in limits),
                len(runs),
                sum(map(_facts.is_failure, runs)),
                *own,
            ]
        )
    text = (
        "An estimate is over all training instances, with its 95% interval. "
        "A trial's own value covers only its runs, and flatters those that were "
        "picked for it."
    )
    if len(view.elites) > _MAX_ELITES:
        text += f" The table has the first {_MAX_ELITES} of {len(view.elites):,} elites."
    rows = [*zip([*labels, "runs", "failed runs", *names], *cells, strict=True)]
    if len(names) > _MAX_EFFECTS and len(columns) > 1:
        first = len(rows) - len(names)
        rows[first:] = [row for row in rows[first:] if len(set(row[1:])) > 1]
        text += " Parameters on which all agree are left out."
    parts = [figure(draw_front, view), paragraph(text), table(["", *header], rows)]
    return [*_command_line(view), *parts, _in_full(view, list(columns.values()))]


def _command_line(view: View) -> list[str]:
    winner = view.elites[0].number
    line = view.attrs.get(stored.COMMAND_LINES, {}).get(
        str(configuration_id(view.elite_candidates[0]))
    )
    if line is None:
        return []
    return [paragraph(f"The runner gets these arguments for {view.name(winner)}:"), code(line)]


def _validation(view: View) -> list[str]:
    if (found := view.validation) is None:
        tool = "optuna-race test" if stored.SCENARIO in view.attrs else "optuna_race.validate"
        text = f"{tool} runs them beside a baseline on held-out instances."
        return [paragraph(f"The elites have not been validated. {text}")]
    parts, winner = _summary(view, found), view.elites[0].number
    if not view.is_stale(found) and all(entry.trial != winner for entry in found.entries):
        parts.insert(0, paragraph(f"It does not include {view.name(winner)}.", "caution"))
    return [*parts, figure(draw_validation, view) * (len(found.entries) > 1)]


def _summary(view: View, found: Summary | None) -> list[str]:
    if found is None:
        return []
    header, *rows = found.table()
    again = "Validate again." if found is view.validation else "Make the ablation again."
    if view.is_stale(found):
        return [paragraph(f"{STALE} {again}", "caution"), table(header, rows)]
    return [paragraph(found.heading), table(header, rows), paragraph(found.conclusion)]


def _effects(view: View) -> list[str]:
    parts = []
    for objective in view.objectives if view.record.table.axes else ():
        effects = [effect_of(view, objective, n) for n in varied(view, objective)[:_MAX_EFFECTS]]
        sheets = [Sheet("", panel_height=160) for _ in effects]
        for sheet, effect in zip(sheets, effects, strict=True):
            y_axis = shared_axis(effects) | titled(label(view.measure(objective), 24))
            draw_effect(view, sheet, 0, objective, effect, y_axis)
        title = "Which values are good" + f" for {view.heading(objective)}" * (len(view.signs) > 1)
        parts.append(panels(title, EFFECTS_NOTE, sheets))
    return parts


def _rivals(view: View) -> list[str]:
    try:
        contest = contest_of(view)
    except NothingToShow:
        return []
    if len(view.signs) > 1:
        return []
    (result,), leader = contest.results, view.name(contest.trials[0])
    text = (
        f"On the {counted(contest.n_slots, 'slot')} that {leader} shares with its "
        f"{counted(len(result.survivors) - 1, 'closest rival')}, the test at "
        f"{100 * contest.confidence:g}% finds {(~result.survivors[1:]).sum()} of them worse than "
        f"the best ranked{'' if result.survivors[0] else f', and {leader} as well'}. These runs "
        "also picked the winner, so they flatter it."
    )
    if result.mean_ranks.min() < result.mean_ranks[0]:
        first = view.name(contest.trials[int(result.mean_ranks.argmin())])
        text += (
            f" {first.capitalize()} ranks first here, but does not win. Ranks count how often a "
            "candidate is ahead on these slots, and not by how much. The winner was chosen by its "
            f"{view.measure(0)}, and may have runs that these rivals lack."
        )
    return [paragraph(text), figure(draw_ranks, view)]
