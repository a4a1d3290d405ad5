import json

import pytest


def test_the_path_leads_from_the_baseline_to_the_winner(cli, tune, folder, with_baseline):
    winner = tune()["elites"][0]
    folder.new_calls()
    steps = json.loads(cli("ablation", folder.path, "--json").out)["steps"]
    assert steps[0]["params"] == {"x": 88, "mode": "bad", "y": 0.25}
    assert steps[-1]["params"] == winner["params"]
    assert steps[1]["parameter"] == "x"
    assert steps[1]["gain"] == pytest.approx(58**2 - (winner["params"]["x"] - 30) ** 2)
    calls = folder.new_calls()
    assert {call[3] for call in calls} == set("abcdef")
    assert {call[0] for call in calls if call[4:] == winner["arguments"]} == {str(winner["id"])}
    assert f"x: 88 -> {winner['params']['x']}" in cli("ablation", folder.path).out
    assert folder.calls() == []


def test_any_two_configurations_on_the_test_instances(cli, tune, folder, with_baseline):
    tune()
    other = folder.write("other.txt", "x mode y\n30 good NA\n")
    folder.new_calls()
    words = ["ablation", folder.path, "--from", other, "--to", 0, "--on", "test", "--repeats", 2]
    lines = [" ".join(line.split()) for line in cli(*words).out.splitlines()]
    assert "12 runs a step" in lines[0]
    assert lines[3].startswith("mode: good -> bad") and "-500 to -500" in lines[3]
    assert lines[4] == "with y: NA -> 0.25"
    assert "clearly worse" in lines[-1]
    assert {call[3] for call in folder.calls()} == set("uvwxyz")


def test_without_a_baseline_the_start_must_be_named(cli, tune, folder):
    tune("--max-experiments", 12)
    assert "--from" in cli("ablation", folder.path, status=1).err
