import json
import re
import subprocess
import sys
from collections import Counter

import numpy as np
import optuna
import pytest
from scipy import stats

import optuna_race
from optuna_race import visualization as viz
from tests.visualization.studies import new_study, note_of, objective_of, run, traces

PLOTS = [getattr(viz, name) for name in viz.__all__ if name.startswith("plot_")]
FROM_HELD_OUT_RUNS = {"plot_validation", "plot_ablation", "plot_comparison"}


def cells(figure):
    """(trial, slot, cost) of every drawn run."""
    maps = [trace for trace in figure.data if trace.type == "heatmap"]
    return [tuple(cell) for trace in maps for row in trace.customdata for cell in row if cell]


def blanks(study, tmp_path):
    """Draw everything; returns the names of the figures that had nothing to show."""
    viz.write_report(study, tmp_path / "report.html")
    return {plot.__name__ for plot in PLOTS if not plot(study).data}


def test_importing_the_figures_loads_no_plotly():
    code = (
        "import sys, optuna_race.visualization, hblemo_sampler.visualization; "
        "print([m for m in ('plotly', 'optuna_dashboard', 'sklearn') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_every_figure_draws_from_both_loops_and_for_two_objectives(
    study, streaming, two_objectives, tmp_path
):
    assert blanks(study, tmp_path) == blanks(two_objectives, tmp_path) == set()
    assert blanks(streaming, tmp_path) == FROM_HELD_OUT_RUNS


@pytest.mark.parametrize("plot", PLOTS)
def test_an_empty_study_gives_a_figure_that_says_why_it_is_blank(plot):
    figure = plot(new_study())
    assert not figure.data
    assert re.search("yet|first", note_of(figure))


@pytest.mark.parametrize("n_runs", [0, 1, 30, 140])
@pytest.mark.parametrize("variant", ["guided", "original"])
def test_an_interrupted_study_shows_all_the_runs_made(variant, n_runs, tmp_path):
    calls = iter(range(n_runs))

    def interrupted(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return run(*arguments)

    study = new_study(variant)
    with pytest.raises(KeyboardInterrupt):
        optuna_race.optimize(study, objective_of(interrupted), max_runs=300)
    assert ("plot_race" in blanks(study, tmp_path)) == (n_runs == 0)
    drawn = {cell[:2] for cell in cells(viz.plot_race(study))}
    assert drawn >= {(each.trial, each.slot) for each in optuna_race.runs(study)}


def test_a_study_without_a_race_objective_is_drawn_from_its_reports(tmp_path):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        for step in range(6):
            trial.report(x + step, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return x

    sampler = optuna.samplers.RandomSampler(0)
    study = optuna.create_study(sampler=sampler, pruner=optuna_race.FriedmanPruner())
    study.optimize(objective, n_trials=12)
    assert blanks(study, tmp_path) == {*FROM_HELD_OUT_RUNS, "plot_instances"}
    reported = {(t.number, step) for t in study.trials for step in t.intermediate_values}
    assert {cell[:2] for cell in cells(viz.plot_race(study))} == reported


def test_an_ordinary_objective_under_the_sampler_has_progress_and_elites(tmp_path):
    study = new_study(n_candidates=4)
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=14)
    assert blanks(study, tmp_path) == {
        *FROM_HELD_OUT_RUNS,
        "plot_instances",
        "plot_race",
        "plot_ranks",
    }
    assert viz.plot_progress(study).data[-1].y[-1] == pytest.approx(study.best_value, rel=1e-5)


def test_a_capped_study_shows_its_pilot_and_its_capped_runs(tmp_path):
    objective = optuna_race.RaceObjective(
        lambda trial: trial.suggest_float("x", 0.1, 3),
        lambda x, instance, seed: x * instance,
        range(1, 9),
        cutoff=6,
        penalty=10,
    )
    study = new_study("irace")
    optuna_race.optimize(study, objective, max_runs=200, capping=True)
    assert blanks(study, tmp_path) == FROM_HELD_OUT_RUNS
    figure = viz.plot_race(study)
    assert figure.layout.xaxis.ticktext[0] == "pilot"
    assert set(traces(figure, "capped")[0].text) == {"capped"}
    assert not any("capped" in trace.text for trace in traces(figure, "run did not succeed"))
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    statuses = Counter(each.status for each in optuna_race.runs(study))
    assert f"Capping stopped {statuses['capped']} runs" in text
    assert f"did not succeed: {statuses['timeout']} timeout." in text
    assert "6 seconds; a timeout counts as 60" in text


def test_a_race_shows_each_run_where_it_was_made_and_darker_if_better(study):
    figure, first = viz.plot_race(study, 1), optuna_race.races(study)[0]
    made = {(r.trial, r.slot): r for r in optuna_race.runs(study) if r.race == 1}
    assert {cell[:2] for cell in cells(figure)} == made.keys()
    trials = list(map(int, figure.layout.yaxis.ticktext))
    assert trials[: len(first.elites)] == first.elites
    assert traces(figure, "elite")[0].y == tuple(range(len(first.elites)))
    opening = [made[trial, first.slots[0]] for trial in trials]
    costs = [each.cost if each.status == "ok" else np.inf for each in opening]
    assert stats.spearmanr([row[0] for row in figure.data[0].z], costs).statistic == pytest.approx(
        -1
    )
    (crosses,) = traces(figure, "run did not succeed")
    marked = {(trials[y], first.slots[x]) for x, y in zip(crosses.x, crosses.y, strict=True)}
    assert marked == {key for key, each in made.items() if each.status != "ok"}


def test_an_earlier_elite_is_drawn_only_up_to_where_it_left():
    objective = optuna_race.RaceObjective(
        lambda trial: trial.suggest_float("x", 0, 1), lambda x, instance, seed: x, range(12)
    )
    study = new_study("elitism", 6)
    optuna_race.optimize(study, objective, n_races=4)
    runs = Counter(each.trial for each in optuna_race.runs(study))
    checked = 0
    for trial in study.trials:
        left = re.search(r"lost the test in race (\d+) after (\d+)", trial.user_attrs["outcome"])
        if left and int(left[1]) > trial.user_attrs["race"]:
            figure = viz.plot_race(study, int(left[1]))
            assert sum(cell[0] == trial.number for cell in cells(figure)) == int(left[2])
            assert "lost the test" in figure.data[-1].text[0]
            checked += runs[trial.number] > int(left[2])
    assert checked


def test_a_long_study_shows_a_selection_of_its_races_and_says_so():
    objective = optuna_race.RaceObjective(
        lambda trial: trial.suggest_float("x", 0, 1), lambda x, instance, seed: x, range(3)
    )
    study = new_study("gaussian", 3)
    optuna_race.optimize(study, objective, n_races=40)
    figure = viz.plot_race(study)
    assert f"of the {len(optuna_race.races(study))} races are shown" in note_of(figure)
    assert sum(trace.type == "heatmap" for trace in figure.data) <= 30
    assert optuna_race.elites(study)[0].number in {cell[0] for cell in cells(figure)}


@pytest.mark.parametrize("race", [0, 99, "1"])
def test_a_race_that_does_not_exist_is_refused(study, race):
    with pytest.raises((ValueError, TypeError), match=r"[Rr]ace"):
        viz.plot_race(study, race)


def test_mean_ranks_and_the_p_value_agree_with_scipy(study):
    figure, first = viz.plot_ranks(study, 1), optuna_race.races(study)[0]
    trials = [int(name.split()[1]) for name in figure.layout.yaxis.ticktext]
    costs = {
        (r.trial, r.slot): r.cost if r.status == "ok" else 1e99 for r in optuna_race.runs(study)
    }
    slots = [slot for slot in first.slots if all((trial, slot) in costs for trial in trials)]
    table = np.array([[costs[trial, slot] for trial in trials] for slot in slots])
    drawn = [x for trace in figure.data for x in trace.x]
    assert drawn == pytest.approx(stats.rankdata(table, axis=1).mean(axis=0), rel=1e-5)
    assert f"p = {stats.friedmanchisquare(*table.T).pvalue:.2g}" in note_of(figure)
    (band,) = figure.layout.shapes
    assert max(traces(figure, "cannot be told from the best")[0].x) <= band.x1
    assert min(traces(figure, "worse than the best")[0].x) > band.x1


def test_validation_shows_the_gains_and_intervals_that_validate_found(judged):
    study, validation, *_ = judged
    figure = viz.plot_validation(study)
    drawn = {
        y: (trace.name, x - margin, x + margin)
        for trace in figure.data
        for x, y, margin in zip(trace.x, trace.y, trace.error_x.array, strict=True)
    }
    assert len(drawn) == len(validation.entries)
    for row, entry in enumerate(validation.entries):
        assert figure.layout.yaxis.ticktext[row] == f"trial {entry.trial}"
        assert drawn[row][0] == ("better" if entry.low > 0 else "no clear gain")
        assert drawn[row][1:] == pytest.approx((entry.low, entry.high), rel=1e-4)


@pytest.mark.parametrize("baseline", [None, {"rate": 1.0, "mode": None, "k": 1}])
def test_validation_on_one_run_draws_with_or_without_a_baseline(baseline, tmp_path):
    study, objective = new_study(), objective_of()
    optuna_race.optimize(study, objective, max_runs=60)
    result = optuna_race.validate(study, objective, [3], baseline=baseline, n_elites=1)
    (entry,), (trace,) = result.entries, viz.plot_validation(study).data
    assert trace.x[0] == pytest.approx(entry.gain if baseline else entry.value, rel=1e-5)
    assert blanks(study, tmp_path) == {"plot_ablation", *["plot_comparison"] * (not baseline)}


def test_ablation_shows_the_path_that_ablation_found(judged):
    study, _, ablation, _ = judged
    figure = viz.plot_ablation(study)
    assert figure.data[0].x == pytest.approx([step.value for step in ablation.steps], rel=1e-5)
    marks = (trace for trace in figure.data if trace.mode == "markers")
    whiskers = {row: w for t in marks for row, w in zip(t.y, t.error_x.array, strict=True)}
    margins = {row: s.own_high - s.own_gain for row, s in enumerate(ablation.steps) if row}
    assert whiskers.pop(0) is None
    assert whiskers == pytest.approx(margins, rel=1e-5)
    rows = [row.split(":")[0] for row in figure.layout.yaxis.ticktext]
    assert rows == ["baseline", *ablation.parameters]


def test_users_text_reaches_no_figure_as_markup(study):
    for figure in [*(plot(study) for plot in PLOTS), viz.plot_race(study, 1)]:
        text = json.dumps(figure.to_plotly_json())
        assert not re.search(r"<a |<b>tabu|<img|<i>|\$", text)
    assert "&lt;b&gt;tabu&lt;/b&gt;" in viz.plot_elite_density(study).layout.xaxis2.ticktext
