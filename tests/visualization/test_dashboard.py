import contextlib
import functools
import json
import re
import socketserver
import threading
import types
import urllib.request
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend

import optuna_race
from hblemo_sampler import archive
from hblemo_sampler._dashboard import note_refuted
from optuna_race.visualization import DashboardFeed, _dashboard, plot_progress
from tests.visualization.studies import BASELINE, MARKUP, new_study, objective_of, run, run_two

optuna_dashboard = pytest.importorskip("optuna_dashboard")


class Server(socketserver.ThreadingMixIn, WSGIServer):
    daemon_threads = True


class Quiet(WSGIRequestHandler):
    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def dashboard_of(path):
    """The address of the real dashboard, which reads the journal for itself."""
    storage = optuna.storages.JournalStorage(JournalFileBackend(str(path)))
    with make_server("127.0.0.1", 0, optuna_dashboard.wsgi(storage), Server, Quiet) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/dashboard/studies/0"
        finally:
            server.shutdown()


def figures_in(study):
    """As the dashboard reads them."""
    attrs = study._storage.get_study_system_attrs(study._study_id)
    texts = optuna_dashboard._custom_plot_data.get_plotly_graph_objects(attrs)
    return {name.removeprefix("optuna-race-"): json.loads(text) for name, text in texts.items()}


def updates_in(path):
    return [line for line in path.read_text().splitlines() if "dashboard:plot_data" in line]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "race.log"


@pytest.fixture
def clock(monkeypatch):
    """The feed's clock, which moves only when told to."""
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)

    def passing(seconds):
        return lambda *arguments: setattr(clock, "now", clock.now + seconds)

    clock.passing = passing
    monkeypatch.setattr(_dashboard, "time", clock)
    return clock


def race(path, n_races=3, n_candidates=6, **options):
    storage = optuna_race.open_journal(path)
    study = new_study(
        "gaussian", n_candidates, storage=storage, study_name="s", load_if_exists=True
    )
    optuna_race.optimize(study, objective_of(), n_races=n_races, **options)
    return study


def test_a_running_race_shows_its_figures_and_columns_in_the_dashboard(path, clock, page):
    def stop_after_two(study):
        if len(optuna_race.races(study)) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        race(path, callbacks=[stop_after_two])
    with dashboard_of(path) as address:
        page.goto(address, wait_until="commit")
        for title in "The races", "The leader's progress", "Mean ranks of the leader":
            page.locator(".gtitle", has_text=title).wait_for()
        heatmaps = "n => document.querySelectorAll('.heatmaplayer image').length == n"
        page.wait_for_function(heatmaps, arg=2, polling=500)
        race(path)
        page.wait_for_function(heatmaps, arg=3, polling=500)
        page.locator(".gtitle", has_text="What matters").wait_for()
        for words in "Last updated", "sees only the finalists":
            page.locator(".gtitle-subtitle", has_text=words.split()[0]).first.wait_for()
        page.locator("a[href$='/note']").dispatch_event("click")
        for width in 390, 1280:
            page.set_viewport_size({"width": width, "height": 800})
            page.get_by_text("3 of 3 races").wait_for()
        assert page.locator("main code", has_text="rate = ").count() == 1
        page.locator("a[href$='/smartSelection']").dispatch_event("click")
        page.locator("td", has_text="lost the test in race 1").first.wait_for()
        header = " ".join(page.locator("th").all_text_contents())
    assert all(column in header for column in ("race", "n_runs", "n_failed", "outcome"))
    assert page.errors == []


def test_the_dashboards_front_of_a_bilevel_study_is_its_archive(bilevel, page):
    study, journal = bilevel
    with dashboard_of(journal) as address:
        page.goto(address, wait_until="commit")
        page.locator("#graph-pareto-front .point").first.wait_for()
        drawn = page.evaluate("document.querySelector('#graph-pareto-front').data")
    assert sorted(trial.values[0] for trial in archive(study)) in [sorted(t["x"]) for t in drawn]


def test_a_short_study_is_written_once_in_its_final_state(path, clock):
    study = race(path)
    assert len(updates_in(path)) == len(figures_in(study)) == 5
    assert figures_in(study)["progress"]["data"][-1]["y"] == list(plot_progress(study).data[-1].y)
    race(path)
    assert len(updates_in(path)) == 5


def test_the_first_race_is_shown_while_it_runs_against_the_whole_budget(path, clock):
    study, notes = new_study("irace", storage=optuna_race.open_journal(path)), []

    def slow(*arguments):
        notes.append(optuna_dashboard.get_note(study))
        if len(notes) == 4:
            raise KeyboardInterrupt
        clock.now += 60
        return run(*arguments)

    with pytest.raises(KeyboardInterrupt):
        optuna_race.optimize(study, objective_of(slow), max_runs=500, baseline=BASELINE)
    assert [re.search(r"(\d+) of 500 runs", note)[1] for note in notes] == ["0", "1", "2", "3"]
    assert f"Trial {optuna_race.elites(study)[0].number} leads" in notes[-1]
    assert "Hyperparameter Importance" in notes[0]
    assert figures_in(study)["progress"]["layout"]["xaxis"]["range"][1] >= 500


@pytest.mark.parametrize("storage", ["journal", "sqlite"])
def test_held_out_results_appear_and_go_stale_and_a_users_note_is_kept(storage, path):
    storage = optuna_race.open_journal(path) if storage == "journal" else f"sqlite:///{path}"
    study, objective = new_study(n_candidates=4, storage=storage), objective_of()
    optuna_dashboard.save_note(study, "Mine, " * 1000)
    optuna_race.optimize(study, objective, n_races=1, baseline=BASELINE)
    optuna_race.validate(study, objective, range(10, 15))
    optuna_race.ablation(study, objective, range(10, 12))

    def titles():
        figures = figures_in(study)
        return [figures[name]["layout"]["title"]["text"] for name in ("validation", "ablation")]

    assert titles() == ["Validation", "Ablation"]
    (table,) = figures_in(study)["ablation-table"]["data"]
    assert table["cells"]["values"][0][0] == "baseline"
    assert "In the validation on 5 held-out instances" in optuna_dashboard.get_note(study)
    optuna_dashboard.save_note(study, optuna_dashboard.get_note(study) + "and more.")
    optuna_race.optimize(study, objective, n_races=2)
    assert titles() == ["Validation (stale)", "Ablation (stale)"]
    note = optuna_dashboard.get_note(study)
    assert note.endswith("Mine, " * 1000 + "and more.")
    assert note.count("Budget used") == 1
    assert "2 of 2 races" in note


def test_a_note_that_was_begun_before_an_update_can_be_saved(path):
    race(path, n_races=1)
    with dashboard_of(path) as address:
        api = address.replace("/dashboard/", "/api/")
        with urllib.request.urlopen(api) as reply:
            note = json.load(reply)["note"]
        race(path, n_races=2)
        edit = {"version": note["version"] + 1, "body": note["body"] + "Mine."}
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(
            f"{api}/note", json.dumps(edit).encode(), headers, method="PUT"
        )
        urllib.request.urlopen(request).close()
    text = optuna_dashboard.get_note(race(path))
    assert "3 of 3 races. Last updated" in text and text.endswith("Mine.")


def test_every_attribute_fits_mysql_and_markup_in_the_note_stays_text(path):
    names = [MARKUP + "![](http://example.org/x.png)", *(f"{i}" + '"😀' * 150 for i in range(45))]
    objective = optuna_race.RaceObjective(
        lambda trial: [trial.suggest_float(name, 0, 1) for name in names],
        lambda x, instance, seed: x[0] + instance,
        range(3),
    )
    study = new_study(n_candidates=30, storage=optuna_race.open_journal(path))
    optuna_race.optimize(study, objective, n_races=1)
    attrs = study._storage.get_study_system_attrs(study._study_id)
    assert max(len(json.dumps(value)) for value in attrs.values()) < 65_535
    prose = re.sub(r"(?m)^- `.*", "", optuna_dashboard.get_note(study))
    assert "\\<a href" in prose
    assert not re.search(r"(?<!\\)[<\[]|http://", prose)


def test_updates_pause_for_fifty_times_as_long_as_they_took(path, clock, monkeypatch):
    starts, view = [], _dashboard.View

    def slow_view(study):
        starts.append(clock.now)
        clock.now += 1
        return view(study)

    monkeypatch.setattr(_dashboard, "View", slow_view)
    race(path, 12, 3, callbacks=[clock.passing(10)])
    assert starts == [0, 11, 62, 113, 124]


def test_the_journal_grows_by_the_allowance_and_no_more(path, clock, monkeypatch):
    monkeypatch.setattr(_dashboard, "_BYTES_AT_FIRST", 0)
    study = race(path, 30, 4, callbacks=[clock.passing(6)])
    lines = [
        line for line in path.read_text().splitlines() if re.search("plot_data|note_str", line)
    ]
    written = sum(len(*json.loads(line)["system_attr"].values()) for line in lines)
    one_update = len(json.dumps(figures_in(study), separators=(",", ":")))
    earned = 40 * len(optuna_race.runs(study)) + 20 * clock.now
    assert earned / 2 < written < earned + 2.5 * one_update
    assert figures_in(study)["progress"]["data"][-1]["x"][-1] == len(optuna_race.runs(study))


def test_a_broken_feed_warns_once_and_changes_no_result(tmp_path, clock, monkeypatch):
    def results(name, **options):
        study = race(tmp_path / name, callbacks=[clock.passing(60)], **options)
        return [(t.params, t.state, t.values, t.user_attrs) for t in study.trials]

    plain = results("plain", dashboard=False)
    assert results("fed") == plain
    warnings = []
    monkeypatch.setattr(_dashboard, "logger", types.SimpleNamespace(warning=warnings.append))
    monkeypatch.setitem(_dashboard._FIGURES, "races", lambda view: 1 / 0)
    assert results("broken") == plain
    assert len(warnings) == 1
    assert "ZeroDivisionError" in warnings[0]


def test_nothing_is_kept_when_switched_off_in_memory_or_without_the_package(tmp_path, monkeypatch):
    in_memory = new_study()
    optuna_race.optimize(in_memory, objective_of(), max_runs=60)
    switched_off = race(tmp_path / "off", 1, dashboard=False)
    monkeypatch.setattr("optuna_race._frontends.dashboard.find_spec", lambda name: None)
    for study in in_memory, switched_off, race(tmp_path / "absent", 1):
        assert figures_in(study) == {}


def test_each_objective_gets_figures_of_its_own(path):
    study = new_study(storage=optuna_race.open_journal(path), directions=["minimize"] * 2)
    optuna_race.optimize(study, objective_of(run_two), max_runs=80)
    figures = figures_in(study)
    names = "progress", "importances", "effects", "races", "ranks"
    assert figures.keys() == {n + end for n in names for end in ("", "-1")} | {"front"}
    assert figures["progress-1"]["layout"]["yaxis"]["title"]["text"].endswith("cost_1")


def test_the_feed_is_a_callback_for_study_optimize(tmp_path, clock):
    study = new_study(storage=f"sqlite:///{tmp_path}/race.db")
    with DashboardFeed(study) as feed:
        study.optimize(objective_of(), n_trials=3, callbacks=[clock.passing(3), feed])
        midway = figures_in(study)["progress"]["data"][0]["x"][-1]
    runs = optuna_race.runs(study)
    assert midway == sum(run.trial < 2 for run in runs)
    assert figures_in(study)["progress"]["data"][0]["x"][-1] == len(runs)


def test_the_sampler_leaves_the_version_of_a_bilevel_note_alone():
    study = optuna.create_study()
    optuna_dashboard.save_note(study, "Mine.")
    attrs = functools.partial(study._storage.get_study_system_attrs, study._study_id)
    version = attrs()["dashboard:note_ver"]
    note_refuted(study, [3])
    assert "trial 3" in optuna_dashboard.get_note(study)
    assert attrs()["dashboard:note_ver"] == version
