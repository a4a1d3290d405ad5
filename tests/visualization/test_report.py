import csv
import re
import sys

import pandas as pd
import pytest

import optuna_race
from optuna_race._cli import main
from optuna_race.visualization import write_report
from tests.visualization.studies import ERROR, MARKUP, NAMES, new_study


def rows_of(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_the_commands_report_shows_the_facts_and_keeps_text_as_text(judged, page, tmp_path):
    study, validation, _, journal = judged
    report, table = tmp_path / "out" / "report.html", tmp_path / "runs.csv"
    before = journal.read_bytes()
    main(["report", str(journal), "-o", str(report), "--csv", str(table)])
    runs = optuna_race.runs(study)
    assert journal.read_bytes() == before
    assert len(rows_of(table)) == len(runs)

    page.goto(report.as_uri())
    page.wait_for_function("document.querySelectorAll('.gtitle').length == 8")
    text = page.locator("body").text_content()
    assert page.title() == page.locator("h1").inner_text() == "<i>tuning</i>"
    assert f"Trial {study.best_trial.number} wins with the value {study.best_value:.4g}" in text
    assert str(study.best_params["rate"]) in text
    assert f"{validation.entries[0].low:.4g} to {validation.entries[0].high:.4g}" in text
    assert f"{sum(run.status != 'ok' for run in runs)} of the {len(runs)} runs did not" in text
    assert any(ERROR in cell for cell in page.locator("td").all_inner_texts())
    assert {MARKUP, "größe", "<b>tabu</b>"} <= set(page.locator("svg text").all_text_contents())
    assert page.locator("img, i, svg a").count() == 0
    assert page.errors == page.refused == []


def test_the_report_warns_of_an_unvalidated_or_missing_winner(streaming, tmp_path):
    for study, words in (streaming, "have not been validated"), (new_study(), "no winner yet"):
        write_report(study, tmp_path / "report.html")
        assert words in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_study_of_another_sampler_is_reported_by_its_front(bilevel, tmp_path):
    write_report(bilevel[0], tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"The study has {len(bilevel[0].best_trials)} elites" in text


def test_the_dataframe_has_each_run_with_its_parameters_and_metrics(study):
    frame, runs, trials = optuna_race.runs_dataframe(study), optuna_race.runs(study), study.trials
    assert list(frame.seed) == [run.seed for run in runs]
    assert list(frame.instance_name) == [NAMES[run.instance] for run in runs]
    assert list(frame.params_rate) == [trials[run.trial].params["rate"] for run in runs]
    assert list(frame.params_tenure.notna()) == list(frame.params_mode == "<b>tabu</b>")
    good = frame[frame.status == "ok"]
    assert list(good.metrics_size) == list(good.params_k + good.instance)
    assert frame.error.dropna().str.contains(ERROR, regex=False).all()


def test_several_objectives_get_a_column_each(two_objectives):
    frame = optuna_race.runs_dataframe(two_objectives).query("status == 'ok'")
    assert "cost" not in frame
    assert list(frame.cost_1) == list(frame.params_k)


def test_an_empty_study_exports_its_header(tmp_path):
    optuna_race.export_csv(new_study(), tmp_path / "runs.csv")
    frame = optuna_race.runs_dataframe(new_study())
    assert list(pd.read_csv(tmp_path / "runs.csv")) == list(frame)
    assert frame.empty


def test_without_pandas_the_error_names_the_way_out(study, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="export_csv"):
        optuna_race.runs_dataframe(study)


def test_no_cell_of_the_csv_is_a_formula_and_numbers_stay_exact(tmp_path):
    harmless = ["plain", 'a,"b"\nc', "größe", "a-b"]
    names = [*harmless, "=1+1", "+1", "-x", "@SUM(A1)", "\t=1", " =1", "a;=1", "a\n=1", "caf\udce9"]

    def run(config, instance, seed):
        return optuna_race.Result(-1 / 3 - instance, metrics={"m;=1": -2.5})

    objective = optuna_race.RaceObjective(
        lambda trial: trial.suggest_categorical("=flag", ["--fast", "=2"]),
        run,
        range(len(names)),
        names=names,
    )
    study, path = new_study(), tmp_path / "runs.csv"
    optuna_race.optimize(study, objective, n_races=1)
    optuna_race.export_csv(study, path)
    write_report(study, tmp_path / "report.html")
    rows = rows_of(path)
    assert [float(row["cost"]) for row in rows] == [run.cost for run in optuna_race.runs(study)]
    assert {row["instance_name"] for row in rows} >= {*harmless, "'=1+1", "'@SUM(A1)"}
    for delimiter in ",;\t":
        with open(path, newline="", encoding="utf-8-sig") as file:
            cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
        assert [c for c in cells if re.match(r"\s*([=+@]|-\D)", c)] == []
