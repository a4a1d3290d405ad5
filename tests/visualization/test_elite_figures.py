import statistics

import numpy as np
import pytest

import optuna_race
from optuna_race import visualization as viz
from tests.visualization.studies import BASELINE, NAMES, new_study, note_of, traces


def all_elites(study):
    numbers = {number for race in optuna_race.races(study) for number in race.elites}
    return [trial for trial in study.trials if trial.number in numbers]


def panel_of(figure, name):
    """The x axis whose title starts with ``name``, and the traces on it."""
    (axis,) = [axis for axis in figure.select_xaxes() if axis.title.text.split()[0] == name]
    key = axis.plotly_name.replace("axis", "")
    return axis, [trace for trace in figure.data if trace.xaxis == key]


def test_a_log_parameter_has_a_log_axis_and_a_density_of_mass_one(study):
    axis, (curve, rug) = panel_of(viz.plot_elite_density(study), "rate")
    rates = [trial.params["rate"] for trial in all_elites(study)]
    assert axis.type == "log"
    assert sorted(rug.x) == pytest.approx(sorted(rates), rel=1e-5)
    decades = np.log10(curve.x)
    assert np.trapezoid(curve.y, decades) / 5 == pytest.approx(1, abs=0.01)
    assert np.average(decades, weights=curve.y) == pytest.approx(np.log10(rates).mean(), abs=0.05)


def test_a_categorical_parameter_has_a_bar_for_each_choice(study):
    _, (bars,) = panel_of(viz.plot_elite_density(study), "mode")
    modes = [trial.params["mode"] for trial in all_elites(study)]
    shares = [modes.count(mode) / len(modes) for mode in ("plain", "<b>tabu</b>", None)]
    assert bars.y == pytest.approx(shares)


def test_a_conditional_parameter_says_how_many_elites_have_it(study):
    elites = all_elites(study)
    axis, _ = panel_of(viz.plot_elite_density(study, params=["tenure"]), "tenure")
    n_active = sum("tenure" in trial.params for trial in elites)
    assert axis.title.text == f"tenure (set in {n_active} of {len(elites)})"


def test_studies_stand_side_by_side_under_their_labels(study, streaming):
    studies = {"lock-step": study, "streaming": streaming}
    density = viz.plot_elite_density(studies, reference=BASELINE)
    legend = [trace.name.split()[0] for trace in density.data if trace.showlegend]
    assert legend == [*studies, "reference"]
    assert [shape.x0 for shape in density.layout.shapes] == [1.0, 0, 3]
    for figure in viz.plot_elite_radar(studies), viz.plot_instances(studies):
        assert [note.text for note in figure.layout.annotations] == [f"<b>{s}</b>" for s in studies]


def test_the_radar_places_a_setting_within_the_ranges_and_leaves_gaps(study):
    figure = viz.plot_elite_radar(study, reference=BASELINE, params=["rate", "k", "tenure"])
    assert traces(figure, "reference")[0].r == (0.8, 0.875, None, 0.8, None)
    rate = np.log10(study.best_params["rate"])
    assert traces(figure, "winner")[0].r[0] == pytest.approx((rate + 4) / 5, rel=1e-5)
    assert len(traces(figure, "elites")[0].r) == 5 * (len(all_elites(study)) - 1)


def test_a_reference_outside_the_range_widens_it(study):
    axis, _ = panel_of(viz.plot_elite_density(study, reference={"rate": 1000}), "rate")
    assert axis.range == (-4, 3)


def test_of_many_parameters_the_first_are_shown_with_a_note():
    objective = optuna_race.RaceObjective(
        lambda trial: [trial.suggest_float(f"x{i}", 0, 1) for i in range(30)],
        lambda config, instance, seed: sum(config),
        [None],
    )
    study = new_study(n_candidates=4)
    optuna_race.optimize(study, objective, n_races=1)
    assert "24 of the 30 parameters" in note_of(viz.plot_elite_density(study))
    assert "12 of the 30 parameters" in note_of(viz.plot_elite_radar(study))


@pytest.mark.parametrize("metric", [None, "size", "time"])
def test_the_winners_line_has_its_median_on_each_instance(study, metric):
    values = {}
    for run in optuna_race.runs(study):
        if run.trial == study.best_trial.number and (run.status == "ok" or metric == "time"):
            value = {None: run.cost, "time": run.time, **run.metrics}[metric]
            values.setdefault(run.instance, []).append(value)
    figure = viz.plot_instances(study, metric, reference={"i3": 7.0})
    medians = [statistics.median(values[i]) if i in values else None for i in range(len(NAMES))]
    assert traces(figure, "winner")[0].y[:-1] == pytest.approx(medians, rel=1e-5)
    assert [i for i, y in enumerate(traces(figure, "reference")[0].y) if y] == [3]


def test_an_exact_fit_and_a_blow_up_do_not_flatten_the_other_instances():
    costs = [0.0, 1e-17, 1e200, *np.linspace(1, 2, 12)]
    objective = optuna_race.RaceObjective(
        lambda trial: trial.suggest_float("x", 1, 2), lambda x, cost, seed: cost, costs
    )
    study = new_study(n_candidates=2)
    optuna_race.optimize(study, objective, n_races=1)
    figure = viz.plot_instances(study)
    line = traces(figure, "winner")[0].y[:-1]
    assert figure.layout.yaxis.type == "log"
    assert line[3:] == pytest.approx(costs[3:], rel=1e-5)
    assert 1e-4 < min(line) < max(line) < 1e4
    assert "drawn at the edge" in note_of(figure)


def test_instances_of_very_different_scale_are_drawn_relative_to_their_medians():
    objective = optuna_race.RaceObjective(
        lambda trial: trial.suggest_float("x", 1, 2), lambda x, scale, seed: scale, [1, 1e6, 1e12]
    )
    study = new_study(n_candidates=3)
    optuna_race.optimize(study, objective, n_races=1)
    figure = viz.plot_instances(study, reference={"1": 2, "1000000.0": 3e6})
    assert traces(figure, "winner")[0].y[:3] == (1, 1, 1)
    assert traces(figure, "reference")[0].y[:3] == (2, 3, None)
    assert "median" in figure.layout.yaxis.title.text


@pytest.mark.parametrize(
    ("plot", "options", "message"),
    [
        (viz.plot_instances, {"metric": "sise"}, "no metric 'sise'.*size"),
        (viz.plot_instances, {"reference": BASELINE}, "instances' names"),
        (viz.plot_elite_density, {"params": ["speed"]}, "parameter 'speed'.*rate"),
        (viz.plot_elite_density, {"params": "rate"}, "a list"),
        (viz.plot_elite_radar, {"reference": {"rate": "fast"}}, "'rate' takes a number"),
    ],
)
def test_a_wrong_name_or_value_is_refused_with_the_choices(study, plot, options, message):
    with pytest.raises(ValueError, match=message):
        plot(study, **options)
