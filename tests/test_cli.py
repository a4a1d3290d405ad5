import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import optuna
import pytest

import optuna_race
from optuna_race import _cli, _variants
from tests.scenario.folders import LOG, PARAMETERS, Folder, has_ended, wait_until

COMMAND = [sys.executable, "-m", "optuna_race"]


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "my scenario")


@pytest.fixture
def cli(capfd):
    """Runs the command in this process, and gives its stdout and stderr."""

    def reset_log_stream():
        optuna.logging._reset_library_root_logger()
        optuna.logging.set_verbosity(optuna.logging.WARNING)

    def cli(*words, status=0):
        reset_log_stream()
        actual = _cli.main([str(word) for word in words])
        output = capfd.readouterr()
        assert actual == status, output.err
        assert "Traceback" not in output.err
        return output

    yield cli
    with capfd.disabled():
        reset_log_stream()


@pytest.fixture
def tune(cli, folder):
    return lambda *flags: json.loads(cli("run", folder.scenario, "--json", *flags).out)


def study_of(folder):
    storage = optuna_race.open_journal(folder.path / "irace.journal")
    return optuna.load_study(study_name="scenario", storage=storage)


def test_help_and_version_do_not_load_optuna():
    script = (
        "import contextlib, sys; from optuna_race._cli import main\n"
        "for words in (['--version'], ['--help'], ['run', '--help']):\n"
        "    with contextlib.suppress(SystemExit): main(words)\n"
        "assert not {'optuna', 'numpy', 'mpi4py'} & set(sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.startswith("optuna-race 0.")
    assert "--max-experiments" in output


def test_the_command_offers_every_variant():
    assert set(_cli.command._VARIANTS) == set(_variants.VARIANTS)


def test_a_misspelt_flag_gets_a_suggestion(capsys):
    with pytest.raises(SystemExit, match="2"):
        _cli.main(["run", "--max-expriments", "5"])
    assert "Did you mean '--max-experiments'" in capsys.readouterr().err


def test_check_shows_space_and_plan_and_runs_once(cli, folder):
    out = cli("check", folder.scenario, "--num-configurations", 4).out
    for text in ("3 to tune", '| mode == "bad"', "x > 90", "100 runs", "4 candidates", "works"):
        assert text in out
    assert len(folder.calls()) == 1
    assert not list(folder.path.glob("*.journal*"))


def test_a_mistake_is_one_line(cli, folder):
    output = cli("run", folder.options("sede = 1").scenario, status=1)
    assert output.out == ""
    assert output.err == (
        f"optuna-race: error: {folder.scenario}:4: there is no option 'sede'. "
        "Did you mean 'seed'?\n"
    )
    error = cli("run", folder.options("").scenario, "--parallel", "many", status=1).err
    assert "--parallel: parallel must be a whole number" in error


@pytest.mark.parametrize("variant", _variants.VARIANTS)
def test_a_scenario_becomes_a_study(tune, folder, variant):
    result = tune("--variant", variant, "--max-experiments", 200)
    calls, study = folder.calls(), study_of(folder)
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
    best = study_of(folder).best_trial
    lines = [line.split() for line in output.out.splitlines()]
    assert ["x", str(best.params["x"])] in [line[:2] for line in lines]
    assert [str(best.number + 1), "--x", str(best.params["x"]), "--mode", "good"] in lines
    assert "Race 1" in output.err
    assert cli("run", folder.path, "--quiet", "--study", "other").err == ""


def test_flags_alone_make_a_scenario(cli, folder, monkeypatch):
    folder.scenario.unlink()
    monkeypatch.chdir(folder.path)
    cli("check", "--train-instances-file", "instances.txt", "--max-experiments", 50)
    assert "cannot read scenario.txt" in cli("check", status=1).err


def test_a_path_in_a_flag_starts_from_the_current_folder(cli, folder, monkeypatch):
    folder.write("../other.txt", "only-this")
    monkeypatch.chdir(folder.path.parent)
    cli("check", "-s", folder.scenario, "--train-instances-file", "other.txt")
    assert folder.calls()[0][3] == "only-this"


def test_parallel_runs_overlap_and_give_the_same_result(tune, folder):
    alone = tune("--study", "alone")
    # No run ends before a second one has begun.
    (folder.path / "calls.log").unlink()
    folder.runner("until [ $(wc -l < calls.log) -ge 2 ]; do sleep 0.01; done; echo $cost")
    assert tune("--parallel", 3)["elites"] == alone["elites"]


def test_a_finished_scenario_makes_no_run_and_a_larger_budget_extends_it(tune, folder):
    folder.write("start.txt", "x mode y\n88 bad 0.25\n")
    folder.options('configurationsFile = "start.txt"; testInstancesFile = "instances.txt"')
    first, calls = tune(), folder.calls()
    assert calls[0][0] == "1"
    assert calls[0][4:] == ["--x", "88", "--mode", "bad", "--y=0.25"]
    assert tune() == first
    assert folder.calls() == calls
    assert tune("--max-experiments", 200)["n_runs"] > first["n_runs"]
    assert sum(trial.params.get("y") == 0.25 for trial in study_of(folder).trials) == 1


def test_a_moved_folder_resumes(cli, tune, folder):
    folder.write("data/one", "")
    folder.options('trainInstancesFile = ""; trainInstancesDir = "data"')
    first = tune()
    moved = folder.path.rename(folder.path.with_name("moved"))
    assert json.loads(cli("run", moved, "--json").out)["elites"] == first["elites"]


def test_results_for_other_parameters_or_instances_are_not_mixed_in(cli, tune, folder):
    first = tune()
    folder.write("parameters.txt", "# Tidied.\n" + PARAMETERS.replace("x > 90", "x>90"))
    assert tune() == first
    folder.write("parameters.txt", PARAMETERS.replace("100", "200"))
    assert "(0, 200)" in cli("run", folder.scenario, status=1).err
    folder.write("parameters.txt", PARAMETERS)
    folder.write("instances.txt", "z")
    assert "instances" in cli("run", folder.scenario, status=1).err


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
    assert "timeout" in [run.status for run in optuna_race.runs(study_of(folder))]


def test_inf_rejects_a_configuration(tune, folder):
    folder.runner('[ "$mode" = bad ] && echo $cost || echo Inf')
    assert {elite["params"]["mode"] for elite in tune()["elites"]} == {"bad"}


def test_a_space_in_which_all_is_forbidden_is_refused(cli, folder):
    folder.write("parameters.txt", 'x "" i (1, 9)\n[forbidden]\nx > 0')
    assert "x > 0" in cli("check", folder.scenario, status=1).err
    assert folder.calls() == []


def test_a_budget_of_time_with_capping_bounds_the_runs(tune, folder):
    folder.options("maxExperiments = 0; maxTime = 1600; boundMax = 80; boundPar = 10")
    # It takes x + 1 seconds, or gives up at the bound.
    body = 't=$(( $7 + 1 )); [ $t -lt "$5" ] || t=$5; echo $t $t'
    folder.script("target-runner", LOG + body)
    result, runs = tune(), optuna_race.runs(study_of(folder))
    bounds = {int(call[4]) for call in folder.calls()}
    assert max(bounds) == 80 > min(bounds)
    assert 800 < sum(run.time for run in runs) <= 1600
    assert {run.cost for run in runs if run.status != "ok"} == {800}
    assert result["elites"][0]["params"]["x"] < 20


def test_a_bound_without_capping_leaves_the_cost_alone(tune, folder):
    tune("--bound-max", 5)
    assert {call[4] for call in folder.calls()} == {"5"}
    runs = optuna_race.runs(study_of(folder))
    assert {run.status for run in runs} == {"ok"}
    assert max(run.cost for run in runs) > 500


def test_a_deterministic_target_meets_each_instance_once_and_in_order(tune, folder):
    tune("--deterministic", 1, "--sample-instances", 0)
    pairs = [(call[0], call[1]) for call in folder.calls()]
    assert len(pairs) == len(set(pairs))
    assert pairs[0] == ("1", "1")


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
    first_race = optuna_race.races(study_of(folder))[0]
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


@pytest.mark.parametrize(
    ("number", "parallel"), [(signal.SIGINT, 2), (signal.SIGTERM, 1), (signal.SIGKILL, 1)]
)
def test_an_interrupted_run_resumes_to_the_same_result(tune, folder, number, parallel):
    unbroken = tune("--study", "unbroken")
    (folder.path / "calls.log").unlink()
    folder.runner(
        "if [ $(wc -l < calls.log) -gt 30 ] && [ ! -f go ]; then\n"
        "    echo $$ >> pids; until [ -f go ]; do sleep 0.1; done\n"
        "fi; echo $cost"
    )
    pids = folder.path / "pids"
    process = subprocess.Popen(
        [*COMMAND, "run", folder.scenario, "--parallel", str(parallel)],
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        wait_until(lambda: pids.exists() and pids.read_text())
        process.send_signal(number)
        error = process.communicate(timeout=120)[1]
        if number != signal.SIGKILL:
            assert (process.returncode, "Traceback" in error) == (130, False)
            assert all(map(has_ended, pids.read_text().split()))
    finally:
        process.kill()
        folder.write("go", "")
    assert tune()["elites"] == unbroken["elites"]
    assert len(folder.calls()) <= unbroken["n_runs"] + parallel


def test_mpi_ranks_make_the_runs_and_one_of_them_reports(tune, folder):
    launcher = shutil.which("mpirun", path=Path(sys.executable).parent)
    if launcher is None:
        pytest.skip("needs the mpich extra")
    alone = tune("--study", "alone")
    folder.options("mpi = 1").runner("echo $PMI_RANK >> ranks; echo $cost")
    command = [launcher, "-n", "3", *COMMAND, "run", folder.scenario, "--json"]
    result = json.loads(subprocess.check_output(command, timeout=200))
    assert result["elites"] == alone["elites"]
    assert set((folder.path / "ranks").read_text().split()) == {"1", "2"}


def test_mpi_without_a_launcher_is_named(cli, folder):
    assert "mpirun -n" in cli("run", folder.scenario, "--mpi", 1).err


def test_the_automode_space_tunes(tune, folder, reference_data):
    parameters = reference_data / "irace-scenarios/automode/parameters.txt"
    folder.script("target-runner", LOG + "echo $(( -$# ))")  # The larger the automaton the better.
    result = tune("-p", parameters, "--digits", 2, "--max-experiments", 400)
    first_race = optuna_race.races(study_of(folder))[0].candidates
    sizes = [len(call) for call in folder.calls() if int(call[0]) - 1 in first_race]
    assert -result["elites"][0]["value"] > max(sizes)


def test_a_thousand_parameters_start(tune, folder):
    lines = [f'p{k} "--p{k} " r (0, 1) | p{k - 1} >= 0' for k in range(999, 0, -1)]
    folder.write("parameters.txt", "\n".join([*lines, 'p0 "--p0 " i (0, 9)']))
    folder.script("target-runner", "echo $6")
    assert len(tune("--max-experiments", 20)["elites"][0]["arguments"]) == 2000


def test_the_example_scenario_runs(cli, tmp_path):
    example = Path(__file__).parents[1] / "examples" / "scenario"
    flags = ["--journal", tmp_path / "tsp.journal", "--max-experiments", 12, "--json"]
    result = json.loads(cli("run", example, *flags).out)
    # Short tours of 60 random cities in this square are about 6,000 long; random ones 31,000.
    assert 5000 < result["test"]["configurations"][0]["value"] < 10_000


def test_report_writes_a_page_and_a_table(cli, tune, folder):
    n_runs, journal = tune()["n_runs"], folder.path / "irace.journal"
    cli("report", journal, "--csv", folder.path / "runs.csv")
    assert "<html" in (folder.path / "irace.html").read_text()
    assert len((folder.path / "runs.csv").read_text().splitlines()) == n_runs + 1
    assert "journal itself" in cli("report", journal, "-o", journal, status=1).err
    assert "no journal" in cli("report", folder.path / "missing.journal", status=1).err
    assert not (folder.path / "missing.journal").exists()
    tune("--study", "second")
    assert "scenario, second" in cli("report", journal, status=1).err
