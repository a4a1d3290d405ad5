import json

import pytest

import optuna_race
from tests.scenario.folders import LOG, PARAMETERS


def test_a_broken_runner_stops_the_run_and_leaves_nothing_in_the_way(cli, tune, folder):
    folder.runner("echo no licence >&2; exit 3")
    for command in ("check", "run"):
        error = cli(command, folder.scenario, status=1).err
        assert all(text in error for text in ("target-runner", "status:  3", "no licence"))
    assert len(folder.calls()) < 20
    folder.runner("echo $cost")
    folder.write("parameters.txt", PARAMETERS.replace("100", "60"))
    assert tune()["elites"][0]["n_failed"] == 0


def test_a_run_that_fails_is_shown_and_ranks_last(cli, folder):
    folder.runner("[ $x -lt 50 ] || { echo too large >&2; exit 1; }; echo $(( -x ))")
    output = cli("run", folder.scenario, "--json")
    assert "stderr:  too large" in output.err
    assert json.loads(output.out)["elites"][0]["params"]["x"] < 50


def test_a_run_that_times_out_is_recorded_as_such(tune, folder):
    folder.runner('[ "$(wc -l < calls.log)" -ne 3 ] || sleep 500; echo $cost')
    tune("--target-runner-timeout", 2, "--max-experiments", 40)
    assert "timeout" in [run.status for run in optuna_race.runs(folder.study())]


def test_inf_rejects_a_configuration(tune, folder):
    folder.runner('[ "$mode" = bad ] && echo $cost || echo Inf')
    assert {elite["params"]["mode"] for elite in tune()["elites"]} == {"bad"}


def test_a_budget_of_time_with_capping_bounds_the_runs(tune, folder):
    folder.options("maxExperiments = 0; maxTime = 1600; boundMax = 80; boundPar = 10")
    # It takes x + 1 seconds, or gives up at the bound.
    body = 't=$(( $7 + 1 )); [ $t -lt "$5" ] || t=$5; echo $t $t'
    folder.script("target-runner", LOG + body)
    result, runs = tune(), optuna_race.runs(folder.study())
    bounds = {int(call[4]) for call in folder.calls()}
    assert max(bounds) == 80 > min(bounds)
    assert 800 < sum(run.time for run in runs) <= 1600
    assert {run.cost for run in runs if run.status != "ok"} == {800}
    assert result["elites"][0]["params"]["x"] < 20


def test_a_bound_without_capping_leaves_the_cost_alone(tune, folder):
    tune("--bound-max", 5)
    assert {call[4] for call in folder.calls()} == {"5"}
    runs = optuna_race.runs(folder.study())
    assert {run.status for run in runs} == {"ok"}
    assert max(run.cost for run in runs) > 500


def test_an_evaluator_gives_the_costs_after_the_slot_has_run(tune, folder):
    folder.options('targetEvaluator = "evaluate"; testInstancesFile = "instances.txt"')
    folder.script(
        "target-runner",
        'echo $(( 100 - $6 )) > "cost-$1-$2-$3"; echo what the runner prints does not count',
    )
    folder.script(
        "evaluate",
        'own="cost-$1-$2-$3"; slot="$2-$3"; shift 4; [ $1 -eq $(( $# - 1 )) ] || exit 1; shift\n'
        'for id in "$@"; do [ -f "cost-$id-$slot" ] || exit 2; done\n'
        'read cost < "$own"; echo $cost',
    )
    result = tune()
    best = result["elites"][0]
    assert best["value"] == 100 - best["params"]["x"] < 40
    assert result["test"]["configurations"][0]["costs"] == [best["value"]] * 6


CAPPING = "maxExperiments = 0; maxTime = 500; boundMax = 10"


# As R irace 4.4.1 records them.
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("options", "costs"),
    [
        (CAPPING, {6, 1000}),
        (f"{CAPPING}; boundPar = 10", {6, 100}),
        (f"{CAPPING}; boundPar = 10; capping = 0", {6, 1000}),
        ("boundMax = 10; boundPar = 10", {6, 1000}),
    ],
)
def test_a_runners_penalty_stays_unless_par_is_asked_for_under_capping(
    tune, folder, options, costs
):
    folder.options(f'{options}; testInstances = c("good", "bad")')
    answer = 'if [ "$4" = bad ] || [ $7 -gt 50 ]; then echo 1000 $5; else echo 6 6; fi'
    folder.script("target-runner", answer)
    test = tune()["test"]
    assert {run.cost for run in optuna_race.runs(folder.study())} - {10} == costs
    assert set(test["configurations"][0]["costs"]) == costs


@pytest.mark.parametrize(
    ("options", "body", "cause"),
    [
        ("", "echo Inf", "no winner: every run was rejected"),
        (CAPPING, "echo $5 $5", "no winner: every run reached its bound"),
        ("", "[ $(wc -l < calls.log) -le 30 ] && echo 1", "cannot go on"),
    ],
)
def test_without_a_winner_the_status_is_1_and_no_table_is_shown(cli, folder, options, body, cause):
    folder.options(options).script("target-runner", LOG + body)
    for flags in ([], ["--json"]):
        output = cli("run", folder.scenario, *flags, status=1)
        assert output.out == ""
        assert cause in output.err


@pytest.mark.parametrize(
    ("options", "timeout"),
    [
        ("", '"runtime": 5'),
        ("boundMax = 10", '"cost": 100, "runtime": 10'),
        ("boundMax = 1000; capping = 1", '"cost": 0.2, "runtime": 0.2'),
        ("boundMax = 1000; capping = 1; boundPar = 10", '"misc": ""'),
    ],
)
def test_an_aclib_timeout_never_beats_a_solved_run(tune, folder, options, timeout):
    folder.write("parameters.txt", "mode {lean, greedy} [greedy]")
    folder.options(f"aclib = 1; maxExperiments = 12; {options}").script(
        "target-runner",
        f"""case "$*" in *greedy*) echo '{{"status": "TIMEOUT", {timeout}}}'; exit;; esac\n"""
        """echo '{"status": "UNSAT", "cost": 900, "runtime": 900}'; exit 20""",
    )
    assert tune()["elites"][0]["params"] == {"mode": "lean"}


@pytest.mark.parametrize("default", [2**63 - 1, 10**17 + 1])
def test_64_bit_integers_reach_the_runner_exactly(tune, folder, default):
    top = 2**63 - 1
    folder.write("parameters.txt", f"n [{-top - 1}, {top}] [{default}]i\nm [1, {top}] [{top}]il")
    folder.script("target-runner", LOG + "echo ${#6}${#8}")
    result = tune("--max-experiments", 60)
    assert ["-n", str(default), "-m", str(top)] in [call[4:] for call in folder.calls()]
    assert result["elites"][0]["arguments"] in [call[4:] for call in folder.calls()]
    assert all(
        abs(int(call[5]) + 0.5) <= top + 1 and int(call[7]) <= top for call in folder.calls()
    )
