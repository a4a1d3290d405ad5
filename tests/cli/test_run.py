import json
import re
from pathlib import Path
from unittest import mock

import pytest

import optuna_race
from optuna_race import _variants
from optuna_race._cli import log
from optuna_race._core.log import logger
from tests.scenario.folders import LOG


@pytest.mark.parametrize("variant", _variants.VARIANTS)
def test_a_scenario_becomes_a_study(tune, folder, variant):
    result = tune("--variant", variant, "--max-experiments", 200)
    calls, study = folder.calls(), folder.study()
    assert 100 < len(calls) == result["n_runs"] == len(optuna_race.runs(study)) <= 200
    assert all(int(call[5]) <= 90 for call in calls)
    best = result["elites"][0]
    assert best["params"] == study.best_params
    assert best["params"]["mode"] == "good"
    assert abs(best["params"]["x"] - 30) < 20
    assert {tuple(call[4:]) for call in calls if call[0] == str(best["id"])} == {
        tuple(best["arguments"])
    }


def test_the_result_is_a_table_and_command_lines_and_progress_is_on_stderr(cli, folder):
    output = cli("run", folder.path)
    best = folder.study().best_trial
    lines = [line.split() for line in output.out.splitlines()]
    assert ["x", str(best.params["x"])] in [line[:2] for line in lines]
    assert [str(best.number), "--x", str(best.params["x"]), "--mode", "good"] in lines
    assert "Race 1" in output.err
    assert cli("run", folder.path, "--quiet", "--study", "other").err == ""


def test_a_deterministic_target_meets_each_instance_once_and_in_order(tune, folder):
    tune("--deterministic", 1, "--sample-instances", 0)
    pairs = [(call[0], call[1]) for call in folder.calls()]
    assert len(pairs) == len(set(pairs))
    assert pairs[0] == ("1", "1")


def test_the_automode_space_tunes(tune, folder, reference_data):
    parameters = reference_data / "irace-scenarios/automode/parameters.txt"
    folder.script("target-runner", LOG + "echo $(( -$# ))")  # The larger the automaton the better.
    result = tune("-p", parameters, "--digits", 2, "--max-experiments", 400)
    first_race = optuna_race.races(folder.study())[0].candidates
    sizes = [len(call) for call in folder.calls() if int(call[0]) - 1 in first_race]
    assert -result["elites"][0]["value"] > max(sizes)


def test_a_thousand_parameters_start(tune, folder):
    lines = [f'p{k} "--p{k} " r (0, 1) | p{k - 1} >= 0' for k in range(999, 0, -1)]
    folder.write("parameters.txt", "\n".join([*lines, 'p0 "--p0 " i (0, 9)']))
    folder.script("target-runner", "echo $6")
    assert len(tune("--max-experiments", 20)["elites"][0]["arguments"]) == 2000


def test_the_example_scenario_runs(cli, tmp_path):
    example = Path(__file__).parents[2] / "examples" / "scenario"
    flags = ["--journal", tmp_path / "tsp.journal", "--max-experiments", 12, "--json"]
    result = json.loads(cli("run", example, *flags).out)
    # Short tours of 60 random cities in this square are about 6,000 long; random ones 31,000.
    assert 5000 < result["test"]["configurations"][0]["value"] < 10_000


@pytest.mark.parametrize("variant", ["guided", "irace"])
@pytest.mark.parametrize(
    "parameters",
    [
        'x "--x " r,log (0.0001, 0.003)',
        'n "" i (1, 3)\nx "--x " r (0, "n / 1000")',
        'x "--x " r (5000, 5000.002)',
        'a "-a " c (p, "p ", "\'p\'", q)\nb "-b " i (1, 4)',
        'a "" c ("", "-v")\nb "" c ("", "-v")\nc "-c " i (1, 4)',
    ],
    ids=["log", "dependent", "large", "same words", "same line"],
)
def test_what_the_runner_cannot_tell_apart_is_one_configuration(tune, folder, parameters, variant):
    folder.write("parameters.txt", parameters)
    folder.script("target-runner", LOG + "echo $(( $3 % 3 + $# ))")
    tune("--variant", variant, "--max-experiments", 70)
    tune("--variant", variant, "--max-experiments", 120)
    named = {(call[0], *call[4:]) for call in folder.calls()}
    assert len(named) == len({line[1:] for line in named}) > 2


@pytest.mark.parametrize(
    ("flags", "winner"),
    [((), "usually"), (("--test-type", "t-test"), "steady"), (("--aggregate", "mean"), "steady")],
)
def test_the_f_test_picks_by_rank_and_values_stay_means(tune, folder, flags, winner):
    folder.write("parameters.txt", 'm "" c (usually, steady)')
    costs = "case $5$4 in usuallya) echo 100;; usually*) echo 1;; *) echo 2;; esac"
    folder.options("deterministic = 1; firstTest = 6").script("target-runner", costs)
    best = tune("--variant", "irace", *flags)["elites"][0]
    assert best["params"] == {"m": winner}
    assert (best["value"], best["n_averaged"]) == ({"usually": 17.5, "steady": 2}[winner], 6)


def test_the_result_and_the_log_call_the_winner_what_optuna_does(cli, folder):
    folder.runner("[ $x -lt 80 ] && echo $cost")
    first = cli("run", folder.path, "--max-experiments", 40)
    output, study = cli("run", folder.path), folder.study()
    assert not re.search(r"(?i)configuration \d", first.out + first.err + output.out + output.err)
    best = study.best_trial
    assert output.out.splitlines()[1].split()[:2] == ["trial", str(best.number)]
    assert f"The best is trial {best.number} (x={best.params['x']}," in output.err
    failed = next(run.trial for run in optuna_race.runs(study) if run.status == "failed")
    assert f"Trial {failed} ranks last" in first.err + output.err


def test_with_a_baseline_the_log_gives_a_leaders_changes(cli, folder, with_baseline):
    folder.script("target-runner", "echo $6")
    output = cli("run", folder.path)
    assert re.search(r"In the lead: trial \d+ \(the baseline with x=\d+", output.err)
    assert "mode=bad" not in output.err and "x: 88 -> " in output.out
    result = json.loads(cli("run", folder.path, "--json").out)
    assert result["steps"][0]["parameter"] == "x"
    assert result["steps"][-1]["arguments"] == result["elites"][0]["arguments"]


def test_progress_lines_thin_out_off_a_terminal(capfd, folder):
    with (
        log.logging_for(folder.load().settings),
        mock.patch.object(logger, "callHandlers") as shown,
    ):
        for number in range(1, 501):
            logger.info(f"Race {number}", extra={"series": "races"})
        logger.info("Finished")
    lines = [call.args[0].getMessage() for call in shown.call_args_list]
    assert len(lines) < 25
    assert (lines[:2], lines[-1]) == (["Race 1", "Race 2"], "Finished")
