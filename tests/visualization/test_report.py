import csv
import functools
import html
import http.server
import json
import os
import queue
import re
import shutil
import subprocess
import sys
import threading

import numpy as np
import optuna
import pandas as pd
import pytest
from optuna.distributions import FloatDistribution, IntDistribution

import optuna_race
from hblemo_sampler import BilevelProblem, HBLEMOSampler, archive
from optuna_race._cli import main
from optuna_race.visualization import write_report
from optuna_race.visualization._sheet import log_axis
from tests.visualization.studies import ERROR, NAMES, new_study

FIREFOX = shutil.which("firefox") or shutil.which("firefox-esr")


def rows_of(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


# Whatever sticks out of its figure, or of the page.
OVERFLOW = """() => [...document.querySelectorAll('figcaption, figure svg text')].filter(e => {
    const own = e.getBoundingClientRect();
    const room = (e.closest('.js-plotly-plot') ?? document.body).getBoundingClientRect();
    return own.width && (own.left < room.left - 1 || own.right > room.right + 1);
}).map(e => e.textContent)"""


def test_the_commands_report_answers_at_both_widths_and_keeps_text_as_text(judged, page, tmp_path):
    study, validation, _, journal = judged
    report, table = tmp_path / "out" / "report.html", tmp_path / "runs.csv"
    before = journal.read_bytes()
    main(["report", str(journal), "-o", str(report), "--csv", str(table)])
    runs = optuna_race.runs(study)
    assert journal.read_bytes() == before
    assert len(rows_of(table)) == len(runs)

    for width in 390, 1280:
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(report.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.evaluate(OVERFLOW) == []
        areas = page.evaluate(
            "[...document.querySelectorAll('.nsewdrag')].map(e => e.getBBox().width)"
        )
        assert len(areas) >= 11
        assert min(areas) > 140
    better, improving, matters, good = page.locator("dd").all_inner_texts()
    assert better.startswith("Yes. In the validation on 10 held-out instances")
    assert "last third of the runs" in improving
    assert matters.startswith("Most of the variation comes from rate (")
    low, high = map(float, re.search(r"rate from ([\d.e-]+) to ([\d.e-]*\d)", good).groups())
    assert 1e-4 < low < 0.01 < high < 1
    text = page.locator("body").text_content()
    assert page.title() == page.locator("h1").inner_text() == "<i>tuning</i>"
    assert f"Trial {study.best_trial.number} wins" in text
    assert all(str(trial.params["rate"]) in text for trial in optuna_race.elites(study))
    assert "".join(validation.table()[2]) in text
    assert f"{sum(run.status != 'ok' for run in runs)} of the {len(runs)} runs did not" in text
    for fact in (
        "lost the test in race 1",
        "0.0001 to 10, log scale",
        f"optuna {optuna.__version__}",
    ):
        assert fact in text.replace("10.0,", "10,")
    assert any(ERROR in cell for cell in page.locator("td").all_inner_texts())
    assert "<b>tabu</b>" in page.locator("svg text").all_text_contents()
    assert page.locator("img, i, a, td b, dd b, .modebar-btn").count() == 0
    assert page.errors == page.refused == []


def text_of(study, folder):
    write_report(study, folder / "report.html")
    return html.unescape((folder / "report.html").read_text(encoding="utf-8").split("<body>")[1])


def test_an_extension_marks_the_validation_stale(tmp_path):
    def run(x, instance, seed):
        return x + instance / 100 + 10 * extended

    objective = optuna_race.RaceObjective(lambda t: t.suggest_float("x", 0, 1), run, range(5))
    study, extended = new_study(n_candidates=6), False
    optuna_race.optimize(study, objective, n_races=1, baseline={"x": 0.9})
    optuna_race.validate(study, objective, range(5, 11))
    assert "Out of date" not in text_of(study, tmp_path)
    extended = True
    optuna_race.optimize(study, objective, n_races=4)
    text = text_of(study, tmp_path)
    assert "Out of date: the study has gone on since. Validate again." in text
    assert "In the validation" not in text
    assert f"Trial {study.best_trial.number} wins" in text
    assert "Optuna shows" not in text


@pytest.mark.parametrize(("limit", "verdict"), [(0.5, "Yes."), (-1, "No.")])
def test_the_report_gives_constraints_with_intervals_and_texts_as_text(limit, verdict, tmp_path):
    def run(x, instance, seed):
        excess = x - limit + np.random.default_rng(seed).normal(0, 0.02)
        return optuna_race.Result(1 - x, constraints={"<i>": excess}, text=f"{ERROR} {instance}")

    objective = optuna_race.RaceObjective(lambda t: t.suggest_float("x", 0, 1), run, range(8))
    optuna_race.optimize(study := new_study("guided"), objective, max_runs=120, baseline={"x": 0.1})
    text = text_of(study, tmp_path)
    found = re.search(r"<dd>(\S+) Each mean must be at most 0: <i> (\S+) \(95% interval", text)
    true = optuna_race.elites(study)[0].params["x"] - limit
    assert (found[1], float(found[2])) == (verdict, pytest.approx(true, abs=0.05))
    assert (" wins." in text) == (verdict == "Yes.")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert re.search(rf"{re.escape(html.escape(ERROR))} \d</td>", page) and ERROR not in page


def test_the_report_warns_of_an_unvalidated_or_missing_winner(streaming, tmp_path):
    for study, words in (streaming, "have not been validated"), (new_study(), "no winner yet"):
        write_report(study, tmp_path / "report.html")
        assert words in (tmp_path / "report.html").read_text(encoding="utf-8")


FRAME = """<iframe src="report.html" style="width: 390px; height: 800px; border: 0" onload="
    setTimeout(() => fetch('/', {method: 'POST', body: JSON.stringify(this.contentWindow.eval(`[
        document.documentElement.scrollWidth <= innerWidth,
        document.querySelectorAll('.plotly-graph-div:not(:has(.nsewdrag))').length,
        document.querySelectorAll('.nsewdrag').length > 10,
        (%s)()]`))}), 1000)"></iframe>"""


@pytest.mark.skipif(FIREFOX is None, reason="Firefox is not on the PATH")
def test_firefox_draws_every_figure_within_a_phones_width(study, tmp_path):
    write_report(study, tmp_path / "report.html")
    (tmp_path / "index.html").write_text(FRAME % OVERFLOW)
    (profile := tmp_path / "profile").mkdir()
    answers = queue.SimpleQueue()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_POST(self):
            if self.path == "/":
                answers.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        # What Firefox asks of other hosts by itself ends at this server.
        prefs = {"type": 1, "failover_direct": False, "allow_bypass": False}
        for scheme in "http", "ssl":
            prefs |= {scheme: "127.0.0.1", f"{scheme}_port": server.server_port}
        lines = (f'user_pref("network.proxy.{k}", {json.dumps(v)});\n' for k, v in prefs.items())
        (profile / "user.js").write_text("".join(lines))
        words = [FIREFOX, "--headless", "--profile", profile, f"127.0.0.1:{server.server_port}"]
        with subprocess.Popen(words, env=os.environ | {"HOME": str(profile)}) as firefox:
            try:
                assert answers.get(timeout=200) == [True, 0, True, []]
            finally:
                firefox.terminate()
                server.shutdown()


@pytest.mark.parametrize(("low", "high"), [(0.012, 0.3), (0.02, 0.06), (1e-7, 1e4), (101, 109)])
def test_a_log_axis_is_labelled_with_whole_values(low, high):
    axis = log_axis(low, high)
    assert list(map(float, axis["ticktext"])) == axis["tickvals"]
    assert 2 <= sum(low <= tick <= high for tick in axis["tickvals"]) <= 7


def test_a_bilevel_report_has_the_followers_variables_and_calls_no_gain_a_cost(tmp_path):
    lower = {"rate": FloatDistribution(0.01, 10, log=True), "n": IntDistribution(1, 40, log=True)}
    problem = BilevelProblem(
        upper={"tax": FloatDistribution(0, 1)},
        lower=lower,
        follower=lambda y, x: np.log(x[:, :1] / 0.3) ** 2 + (x[:, 1:] - 7) ** 2,
    )
    study = optuna.create_study(direction="maximize", sampler=HBLEMOSampler(problem, seed=0))
    study.optimize(lambda trial: trial.suggest_float("tax", 0, 1), n_trials=3)
    text = text_of(study, tmp_path)
    assert "objective (higher is better)" in text and "cost" not in text
    assert re.search(r"rate \(follower\).*n \(follower\).*>0\.3</td><td>7</td>", text, re.S)


def test_a_bilevel_study_is_reported_by_its_solutions(bilevel, tmp_path):
    text, front = text_of(bilevel[0], tmp_path), archive(bilevel[0])
    assert f"The front has {len(front)} solutions" in text
    assert sorted(map(int, re.findall(r"<td>trial (\d+)", text))) == [t.number for t in front]
    assert "The best trade-offs" in text
    assert not re.search(r"\b(races?|elites?|slots?)\b", text)


def test_a_race_of_two_objectives_is_reported_with_its_front(two_objectives, tmp_path):
    text = text_of(two_objectives, tmp_path)
    assert "with the elites' 95% intervals" in text
    assert "For score_1: Most of the variation comes from k (" in text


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
