import dataclasses
import json

import pytest
from scipy import stats

import optuna_race
from optuna_race._analysis.validate import Validation
from optuna_race._study.optuna_internals import Store
from optuna_race._study.stored import read_attrs
from tests.scenario.folders import LOG


def test_elites_are_tested_on_held_out_instances_outside_the_budget(tune, folder):
    folder.write("held-out.txt", "t1\nt2\n")
    folder.options('testInstancesFile = "held-out.txt"; testNbElites = 2')
    result = tune("--variant", "irace")
    test, calls = result["test"], folder.calls()[result["n_runs"] :]
    ids = [elite["id"] for elite in result["elites"][:2]]
    assert sorted(call[:4] for call in calls) == sorted(
        [str(id_), f"{k}t", str(seed), f"t{k}"]
        for id_ in ids
        for k, seed in enumerate(test["seeds"], start=1)
    )
    best = test["configurations"][0]
    assert best["costs"] == [(best["params"]["x"] - 30) ** 2 + seed % 7 for seed in test["seeds"]]

    tested = tune("--variant", "irace", "--test-iteration-elites", 1)["test"]["configurations"]
    first_race = optuna_race.races(folder.study())[0]
    assert {entry["id"] for entry in tested} >= {*ids, *(c + 1 for c in first_race.elites[:2])}


def test_a_test_phase_that_breaks_still_shows_the_elites(cli, folder):
    folder.write("held-out.txt", "missing")
    folder.options('testInstancesFile = "held-out.txt"')
    folder.script("target-runner", '[ "$4" != missing ] && echo $6')
    output = cli("run", folder.scenario, status=1)
    assert "Best configurations" in output.out
    assert "1t" in output.err


def test_only_test_runs_given_configurations_and_no_race(tune, folder):
    table = folder.write("table.txt", "x mode y\n30 good NA\n40 good NA\n")
    folder.options('testInstancesFile = "instances.txt"; maxExperiments = 0')
    first, second = tune("--only-test", table)["test"]["configurations"]
    assert second["value"] - first["value"] == pytest.approx(100)
    assert len(folder.calls()) == 12


def test_the_test_phase_includes_the_baseline_and_ends_in_a_verdict(
    cli, tune, folder, with_baseline
):
    folder.script("target-runner", LOG + "echo $(( $6 * ($3 % 5 + 10) ))")
    test = tune("--aggregate", "mean")["test"]
    (winner,), baseline = test["configurations"], test["baseline"]
    assert {call[0] for call in folder.calls() if call[5] == "88" and call[8:] == ["--y=0.25"]} == {
        "1"
    }
    assert baseline["costs"] == [88 * (seed % 5 + 10) for seed in test["seeds"]]
    paired = stats.ttest_rel(baseline["costs"], winner["costs"]).confidence_interval()
    assert winner["gain"] == pytest.approx(baseline["value"] - winner["value"])
    assert winner["high"] - winner["low"] == pytest.approx(paired.high - paired.low, rel=0.15)
    last = " ".join(cli("run", folder.path).out.split("\n\n")[-1].split())
    assert last.startswith(f"Verdict: trial {winner['trial']} is better than the baseline.")
    assert "95% interval from" in last and "6 of 6 instances" in last


@pytest.mark.parametrize("aggregate", ["rank", "median"])
def test_the_command_and_python_judge_by_the_same_aggregate(tune, folder, with_baseline, aggregate):
    folder.script("target-runner", LOG + "echo $(( $6 * ($3 % 50 + 10) ))")
    (tested,) = tune("--aggregate", aggregate)["test"]["configurations"]
    scenario = dataclasses.replace(folder.load(), chosen_aggregate=aggregate)
    options = {"n_elites": 1, "seed": scenario.settings.seed}
    found = optuna_race.validate(
        folder.study(), scenario.objective, scenario.test_instances, **options
    )
    (entry,) = found.entries
    assert [tested[key] for key in ("score", "gain", "low")] == [entry.value, entry.gain, entry.low]
    assert (found.n_trained, found.measure.split()[0]) == (0, aggregate.replace("rank", "mean"))


def test_a_baseline_that_wins_is_tested_once(cli, folder, with_baseline):
    folder.script("target-runner", LOG + "echo $(( $1 != 1 ))")
    printed = cli("run", folder.path).out
    assert f"trial {folder.study().best_trial.number} is the baseline itself" in printed
    assert [call[0] for call in folder.calls() if call[1].endswith("t")] == ["1"] * 6


def test_a_forbidden_first_row_does_not_make_the_second_the_baseline(cli, folder, with_baseline):
    folder.write("start.txt", "x mode y\n99 good NA\n88 good NA\n")
    output = cli("run", folder.path, "--json")
    assert "no baseline" in output.err
    assert json.loads(output.out)["test"]["baseline"] is None


def test_only_failed_and_changed_test_runs_are_made_again(tune, folder, with_baseline):
    folder.write("u", "1")
    folder.script("target-runner", LOG + '[ "$4" != v -o -f mended ] && echo $6')
    assert tune()["test"]["baseline"]["costs"].count(None) == 1
    for file, instances in (("mended", "vv"), ("u", "uu"), ("unrelated", "")):
        folder.new_calls()
        folder.write(file, "2")
        assert tune()["test"]["baseline"]["costs"] == [88] * 6
        assert "".join(call[3] for call in folder.calls()) == instances


def test_the_test_command_takes_other_instances_repeats_and_baselines(
    cli, tune, folder, with_baseline
):
    assert "Tune first" in cli("test", folder.path, status=1).err
    tuned = tune()
    for name in "pq":
        folder.write(f"more/{name}", "")
    words = ["test", folder.path, "--test-instances-dir", folder.path / "more", "--repeats", 3]
    folder.new_calls()
    test = json.loads(cli(*words, "--json").out)["test"]
    assert test["instances"] == list("pppqqq")
    assert len({tuple(call) for call in folder.new_calls()}) == 12
    assert test["configurations"][0]["id"] == tuned["elites"][0]["id"]
    assert "Verdict" in cli(*words).out
    assert folder.calls() == []
    cli(*words, "--fresh")
    assert len(folder.new_calls()) == 12

    assert tune() == tuned
    assert Validation.stored_in(read_attrs(Store(folder.study()))).n_instances == 2
    baseline = json.loads(cli(*words, "--json", "--baseline", 2).out)["test"]["baseline"]
    assert baseline["params"] == folder.study().trials[2].params
    assert "no trial 999" in cli(*words, "--baseline", 999, status=1).err
