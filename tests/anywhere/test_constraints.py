import csv
import json
import random
from wsgiref.util import setup_testing_defaults

import pytest
from scipy import stats

import optuna_race
from optuna_race import RaceObjective, Result, Validation
from tests.racing.targets import box, every_variant, new_study


def priced(least, objectives=1):
    """The cost is x0, which must be at least ``least``."""

    def run(config, instance, seed):
        x, noise = config["x0"], random.Random(f"{config} {seed}")
        costs = [x + noise.gauss(0, 0.02), (x - 0.7) ** 2][:objectives]
        return Result(costs, constraints={"lack": least - x + noise.gauss(0, 0.03)})

    return RaceObjective(box(1), run, range(10))


def on_the_dashboard(study):
    """Its best trials, each with whether it is shown as feasible."""
    app = pytest.importorskip("optuna_dashboard").wsgi(study._storage)
    setup_testing_defaults(request := {"PATH_INFO": f"/api/studies/{study._study_id}"})
    page = json.loads(b"".join(app(request, lambda *_: None)))
    return {t["number"]: all(x <= 0 for x in t["constraints"]) for t in page["best_trials"]}


def check_the_winner(study):
    best = study.best_trial
    assert 0.48 < best.params["x0"] < 0.8
    assert best.constraints["lack"] <= 0
    assert optuna_race.elites(study)[0].number == best.number
    assert on_the_dashboard(study) == {best.number: True}


@every_variant
def test_everyone_names_the_same_feasible_winner_also_after_an_extension(variant):
    study = new_study(variant)
    for max_runs in (200, 350):
        optuna_race.optimize(study, priced(0.5), max_runs=max_runs)
        check_the_winner(study)
    n_trials = len(study.trials)
    optuna_race.optimize(study, priced(0.5), max_runs=350)
    assert len(study.trials) == n_trials


@pytest.mark.parametrize("variant", ["guided", "irace"])
def test_so_they_do_under_study_optimize(variant):
    (study := new_study(variant)).optimize(priced(0.5), n_trials=30)
    check_the_winner(study)


@pytest.mark.parametrize("variant", ["guided", "irace", "streaming"])
def test_if_none_is_feasible_the_log_names_the_nearest(variant, log):
    study = new_study("guided" if variant == "streaming" else variant)
    if variant == "streaming":
        study.optimize(priced(1.3), n_trials=20)
    else:
        optuna_race.optimize(study, priced(1.3), max_runs=150)
    (nearest,) = optuna_race.elites(study)
    assert nearest.params["x0"] > 0.7
    assert nearest.value == pytest.approx(nearest.params["x0"], abs=0.1)
    assert log.text.rpartition("The nearest is ")[2].startswith(f"trial {nearest.number} ")
    assert "'0'" not in log.text
    with pytest.raises(ValueError, match="No feasible"):
        _ = study.best_trial
    assert not any(on_the_dashboard(study).values())


@pytest.mark.parametrize(("variant", "n_met"), [("guided", 16), ("irace", 6)])
def test_a_winner_that_an_extension_finds_infeasible_is_no_longer_the_best_trial(variant, n_met):
    def run(x, excess, seed):
        return Result(x, constraints={"excess": excess})

    limits = [-1] * n_met + [20] * 30
    objective = RaceObjective(lambda t: t.suggest_float("x", 0, 1), run, limits, shuffle=False)
    optuna_race.optimize(study := new_study(variant), objective, max_runs=30)
    assert study.best_trial.constraints["excess"] <= 0
    optuna_race.optimize(study, objective, max_runs=300)
    with pytest.raises(ValueError, match="No feasible"):
        _ = study.best_trial


@pytest.mark.parametrize("streaming", [False, True])
def test_a_front_holds_only_feasible_trials(streaming):
    study = new_study(directions=["minimize"] * 2)
    if streaming:
        study.optimize(priced(0.5, 2), n_trials=25)
    else:
        optuna_race.optimize(study, priced(0.5, 2), max_runs=200)
    assert min(trial.params["x0"] for trial in study.best_trials) > 0.48
    assert on_the_dashboard(study) == {trial.number: True for trial in study.best_trials}


@every_variant
def test_a_cheap_candidate_that_breaks_a_constraint_takes_no_other_out_of_the_race(variant):
    def run(level, instance, seed):
        noise = random.Random(f"{level} {seed}").gauss(0, 0.1)
        return Result(level + noise, constraints={"lack": 1.5 - level + noise})

    study = new_study(variant)
    objective = RaceObjective(lambda t: t.suggest_categorical("level", range(5)), run, range(30))
    optuna_race.optimize(study, objective, max_runs=200)
    assert study.best_params == {"level": 2}
    lost = [t.params["level"] for t in study.trials if "lost" in t.user_attrs["outcome"]]
    assert 2 not in lost


def test_validate_gives_each_constraint_its_interval_and_a_breach_outweighs_a_gain():
    study = new_study("irace")
    optuna_race.optimize(study, priced(0.5), max_runs=150)
    found = optuna_race.validate(study, priced(0.9), range(20), baseline={"x0": 1.0}, n_elites=1)
    for entry in found.rows:
        values = [run.constraints["lack"] for run in entry.runs]
        expected = stats.ttest_1samp(values, 0).confidence_interval()
        assert entry.constraints["lack"][1:] == pytest.approx(expected, abs=0.003)
    assert found.entries[0].low > 0
    assert not found.entries[0].better
    assert "breaks the constraint 'lack'" in found.conclusion
    assert "mean lack" in found.table()[0]
    stored = Validation.stored_in(study._storage.get_study_system_attrs(study._study_id))
    assert [row.constraints for row in stored.rows] == [row.constraints for row in found.rows]
    assert "keeps the constraint" in str(optuna_race.validate(study, priced(0.3), range(20)))


def test_texts_and_constraints_reach_the_table_and_stay_text_in_the_csv(tmp_path):
    texts = ['=HYPERLINK("x")', "<b>two\nlines</b> \N{SNOWMAN}", "long " * 1000, "half \ud83d"]

    def run(config, instance, seed):
        return Result(config["x0"], constraints={"lack": -instance}, text=texts[instance])

    study = new_study("irace", storage=optuna_race.open_journal(tmp_path / "j"))
    optuna_race.optimize(study, RaceObjective(box(1), run, range(4)), max_runs=60, dashboard=False)
    optuna_race.export_csv(study, tmp_path / "runs.csv")
    with open(tmp_path / "runs.csv", newline="", encoding="utf-8-sig") as file:
        rows = {-float(row["constraints_lack"]): row["text"] for row in csv.DictReader(file)}
    assert rows == {0: "'" + texts[0], 1: texts[1], 2: texts[2][:1997] + "...", 3: "half ?"}
    assert texts[0] in set(optuna_race.runs_dataframe(study)["text"])
