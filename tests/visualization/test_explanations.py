"""Importances, effects, progress and the comparison, against a target whose truth is known."""

import math
import re

import numpy as np
import optuna
import pytest
from scipy import stats

import optuna_race
from optuna_race import visualization as viz
from optuna_race.visualization import _note
from optuna_race.visualization._sheet import BLUE
from optuna_race.visualization._view import View
from tests.visualization.studies import new_study, note_of, traces

SIZES = [1, 3, 10, 30, 100, 300]
BASELINE = {"rate": 1.0, "mode": "plain", "unused": 0.5, "idle": "a", "share": 0.1}


def suggest(trial):
    config = {
        "rate": trial.suggest_float("rate", 1e-4, 10, log=True),
        "share": trial.suggest_float("share", 0, 1),
        "unused": trial.suggest_float("unused", 0, 1),
        "idle": trial.suggest_categorical("idle", ["a", "b", "c"]),
        "mode": trial.suggest_categorical("mode", ["plain", "tabu", "slow"]),
    }
    if config["mode"] == "tabu":
        config["tenure"] = trial.suggest_int("tenure", 1, 100)
    return config


def truth(config):
    """Per unit of size."""
    mode = {"plain": 1.5, "slow": 3}.get(config["mode"]) or 1 + config["tenure"] / 50
    return mode * (1 + (math.log10(config["rate"]) + 2) ** 2 / 2) * (2 - config["share"])


def run(config, size, seed):
    rng = np.random.default_rng([seed, int(1e9 * config["unused"])])
    return size * truth(config) * rng.lognormal(0, 0.1)


OBJECTIVE = optuna_race.RaceObjective(suggest, run, SIZES)


@pytest.fixture(scope="module")
def guided():
    study = new_study("guided")
    optuna_race.optimize(study, OBJECTIVE, max_runs=500, baseline=BASELINE)
    return study


def check_importances(found):
    assert list(found.values()) == sorted(found.values(), reverse=True)
    assert sum(found.values()) == pytest.approx(1)
    assert next(iter(found)) == "rate"
    assert found["mode"] > 0.05
    assert max(found["unused"], found["idle"]) < 0.02


def test_importances_find_what_matters_and_the_figure_shows_them(guided):
    check_importances(found := optuna_race.importances(guided))
    assert found["tenure"] > 5 * found["unused"]
    figure = viz.plot_importances(guided)
    assert figure.layout.yaxis.ticktext == tuple(found)
    assert figure.data[0].x == pytest.approx(list(found.values()), abs=1e-5)
    assert optuna_race.importances(new_study()) == {}
    changed = [guided.best_params[name] != BASELINE.get(name) for name in found]
    assert [colour == BLUE for colour in figure.data[0].marker.color] == changed


def test_the_report_and_the_note_open_with_what_each_change_brings(guided, tmp_path):
    found, view = optuna_race.changes(guided), View(guided)
    viz.write_report(guided, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8").split("<body>")[1]
    in_page = re.findall(r">(\w+): [^<]*</td><td>([^<]*)<", page.partition("<h2>")[0])
    in_note = re.findall(r"(?m)^\| (\w+): .*? \|\s+(\S+) \|", _note.note_of(view))
    assert in_page == in_note
    assert [name for name, _ in in_page] == [change.parameter for change in found]
    for (_, gain), change in zip(in_page, found, strict=True):
        assert float(gain) == pytest.approx(change.gain, abs=(change.high - change.low) / 10)


def test_a_survey_is_drawn_as_no_contest():
    objective = optuna_race.RaceObjective(suggest, run, np.geomspace(1, 1e4, 40))
    optuna_race.optimize(study := new_study("guided"), objective, max_runs=250, baseline=BASELINE)
    survey = next(race for race in optuna_race.races(study) if race.kind == "survey")
    figure = viz.plot_race(study, survey.number)
    assert "Nobody is compared" in note_of(figure)
    assert figure.data[0].z == ([50] * len(survey.slots),)


@pytest.mark.parametrize("variant", ["irace", "streaming"])
def test_importances_serve_other_variants_and_the_other_loop(variant):
    if variant == "streaming":
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
        study.optimize(OBJECTIVE, n_trials=70)
    else:
        optuna_race.optimize(study := new_study(variant), OBJECTIVE, max_runs=800)
    check_importances(optuna_race.importances(study))


def test_the_copy_has_every_candidate_for_optunas_own_tools(guided):
    copy, found = optuna_race.copy_estimates(guided), optuna_race.estimates(guided)
    values = {trial.user_attrs["source_trial"]: trial.value for trial in copy.trials}
    assert values == {estimate.trial: estimate.value for estimate in found}
    assert copy.best_params == guided.trials[found[0].trial].params
    errors = [math.log(t.value / np.mean(SIZES) / truth(t.params)) for t in copy.trials]
    assert np.quantile(np.abs(errors), 0.9) < 0.2
    # The default evaluator goes by where the search went, which says nothing about an effect.
    evaluator = optuna.importance.MeanDecreaseImpurityImportanceEvaluator(seed=0)
    optunas = optuna.importance.get_param_importances(copy, evaluator=evaluator)
    assert optunas["rate"] > optunas["unused"]


def test_an_effect_follows_the_true_curve_and_counts_the_candidates(guided):
    tried, low, high, line, star = viz.plot_effects(guided, params=["rate"]).data
    true = [np.mean(SIZES) * truth(guided.best_params | {"rate": rate}) for rate in line.x]
    assert np.median(np.abs(np.log(np.divide(line.y, true)))) < 0.2
    assert 0.002 < line.x[np.argmin(line.y)] < 0.05
    assert low.y[0] < line.y[0] < high.y[0]
    assert star.x[0] == guided.best_params["rate"]
    assert sum(tried.y) == len(optuna_race.estimates(guided))


def test_a_conditional_effect_is_drawn_where_it_is_active(guided):
    *_, line, _ = viz.plot_effects(guided, params=["tenure"]).data
    assert line.y[-1] > 1.3 * line.y[0]
    with pytest.raises(ValueError, match="has not varied 'nope'"):
        viz.plot_effects(guided, params=["nope"])


def test_progress_follows_the_leaders_true_costs():
    def cost(config, size, seed):
        rng = np.random.default_rng([seed, int(1e9 * config[0])])
        return -size * math.exp(sum((x - 0.3) ** 2 for x in config) + rng.normal(0, 0.05))

    objective = optuna_race.RaceObjective(
        lambda trial: [trial.suggest_float(name, 0, 1) for name in "abcdefghij"], cost, SIZES
    )
    study = new_study("guided", 8, direction="maximize")
    optuna_race.optimize(study, objective, max_runs=400, baseline=dict.fromkeys("abcdefghij", 0.7))
    low, high, baseline, line = viz.plot_progress(study).data
    losses = [sum((x - 0.3) ** 2 for x in study.trials[n].params.values()) for n in line.customdata]
    assert stats.pearsonr(np.log(-np.array(line.y)), losses).statistic > 0.9
    assert line.y[-1] == pytest.approx(optuna_race.estimates(study)[0].value, rel=0.05)
    assert low.y[-1] < line.y[-1] < high.y[-1]
    assert baseline.y[0] == pytest.approx(-np.mean(SIZES) * math.exp(1.6), rel=0.3)


def test_the_comparison_uses_the_race_until_there_is_a_validation(guided):
    assert "both ran while tuning" in note_of(viz.plot_comparison(guided))
    validation = optuna_race.validate(guided, OBJECTIVE, [2, 2000, 20])
    own, usual = ([r.cost for r in e.runs] for e in (validation.entries[0], validation.baseline))
    figure = viz.plot_comparison(guided)
    (bars,) = traces(figure, "better or equal")
    assert bars.y == pytest.approx(sorted(1 - np.divide(own, usual), reverse=True), rel=1e-5)
    assert "better on 3 and worse on 0" in note_of(figure)
    assert "sendChartToCloud" in figure.layout.modebar.remove


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("high", "cost", "aggregate", "words"),
    [
        (9, lambda k, i: 1.0, "mean", "no clear effect of any parameter"),
        (0, lambda k, i: i, "mean", "Nothing has beaten the baseline"),
        (9, lambda k, i: k * i, "geometric", "geometric mean cost"),
        (9, lambda k, i: (9 - k) * (1 + i), "rank", "mean rank by cost"),
        (9, lambda k, i: k + i, max, "of the mean, and not of that function"),
        (9, lambda k, i: 1e300 if k > 5 else -k, "median", "median cost"),
    ],
)
def test_odd_studies_are_reported(high, cost, aggregate, words, tmp_path):
    objective = optuna_race.RaceObjective(
        lambda trial: trial.suggest_int("k", 0, high),
        lambda k, instance, seed: cost(k, instance),
        range(4),
        aggregate=aggregate,
    )
    optuna_race.optimize(study := new_study("guided"), objective, max_runs=60, baseline={"k": 0})
    viz.write_report(study, tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text(encoding="utf-8").split("<body>")[1]
    assert words in text
    assert not re.search(r"\b(nan|NaN|inf)\b", text)
