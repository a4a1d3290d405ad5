import contextlib
import math
import os
import signal

import pytest
from optuna.trial import FixedTrial

from optuna_race import RunContext
from optuna_race._workers import streams
from optuna_race._workers.command import CommandFailed, CommandTimeout
from optuna_race.scenario import ScenarioError
from optuna_race.scenario._text import ScenarioWarning
from tests.scenario.folders import LOG, has_ended, wait_until

CONFIG = {"x": 31, "mode": "bad", "y": 0.5}
SWITCHES = ["--x", "31", "--mode", "bad", "--y=0.5"]


def call(folder, config=CONFIG, bound=None):
    scenario = folder.load()
    return scenario.runner.run(config, scenario.train[1], 77, context=RunContext(4, 1, bound))


@pytest.mark.parametrize(
    ("options", "bound", "words"),
    [
        ("", None, ["5", "2", "77", "b", *SWITCHES]),
        ("boundMax = 60", None, ["5", "2", "77", "b", "60", *SWITCHES]),
        ("boundMax = 60", 2.5, ["5", "2", "77", "b", "2.5", *SWITCHES]),
        (
            """targetCmdline = "-i={instance} {bound} 'a b' '' {targetRunnerArgs} -s {seed}" """,
            None,
            ["-i=b", "a b", "", *SWITCHES, "-s", "77"],
        ),
    ],
)
def test_the_runner_gets_the_arguments_of_irace(folder, options, bound, words):
    folder.options(options).script("target-runner", LOG + "echo 1")
    call(folder, bound=bound)
    assert folder.calls() == [words]


@pytest.mark.parametrize(
    "options",
    [
        'targetRunnerLauncher = "sh"',
        'targetRunnerLauncher = "/bin/sh -e"',
        'targetRunnerLauncher = "sh"; targetRunnerLauncherArgs = "-e {targetRunner} '
        '{targetRunnerArgs}"',
        'targetRunnerLauncher = "sh"; targetCmdline = "-e {targetRunner} {configurationID} '
        '{instanceID} {seed} {instance} {targetRunnerArgs}"',
    ],
)
def test_a_launcher_starts_a_runner_that_is_not_executable(folder, options):
    (folder.path / "target-runner").chmod(0o644)
    assert call(folder.options(options)).cost == 501
    assert folder.calls() == [["5", "2", "77", "b", *SWITCHES]]


def test_a_script_without_a_first_line_is_a_shell_script(folder):
    folder.write("target-runner", "echo $3")
    assert call(folder).cost == 77


def test_the_runner_starts_in_the_execution_folder(folder):
    folder.write("work/answer", "12")
    folder.options('execDir = "work"').runner("cat answer")
    assert call(folder).cost == 12


def test_shell_syntax_stays_text(folder):
    folder.write("instances.txt", "a\nb; touch one $(touch two) `touch three` > four * {seed}\n")
    folder.write("parameters.txt", 'v "--v=" c ("$(touch five);x", "$HOME")')
    folder.script("target-runner", LOG + "echo 1")
    before = set(folder.path.iterdir())
    with pytest.warns(ScenarioWarning, match="no shell"):
        call(folder, {"v": "$(touch five);x"})
    assert folder.calls()[0][3:] == [
        *("b;", "touch", "one", "$(touch", "two)", "`touch", "three`", ">", "four", "*", "{seed}"),
        *("--v=$(touch", "five);x"),
    ]
    assert set(folder.path.iterdir()) - before == {folder.path / "calls.log"}


@pytest.mark.parametrize(
    ("body", "cost", "time", "status"),
    [
        ("echo ' -1.5e3 '", -1500, None, "ok"),
        (r"printf '3\r\n0.25\r\n'", 3, 0.25, "ok"),
        ("echo 3 0", 3, 0.01, "ok"),
        ("echo 0x1A", 26, None, "ok"),
        (r"printf 'Warning 5 \377\n' >&2; echo 3", 3, None, "ok"),
        ("head -c 3000000 /dev/zero >&2; echo 3", 3, None, "ok"),
        ("echo 3 >&2", 3, None, "ok"),
        ("cat; echo 3", 3, None, "ok"),
        ("echo Inf", math.inf, None, "rejected"),
        ("echo -inf 2", math.inf, 2, "rejected"),
    ],
)
def test_the_answer_is_cost_and_time(folder, body, cost, time, status):
    folder.runner(body)
    result = call(folder)
    assert (result.cost, result.time, result.status) == (cost, time, status)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("true", "must print 'cost' or"),
        ("echo Best 3", "must print 'cost' or"),
        ("echo 1 2 3", "must print 'cost' or"),
        ("echo NaN", "must print 'cost' or"),
        ("echo 1,5", "must print 'cost' or"),
        ("echo 3 -1", "time -1"),
        ("echo 3; kill -9 $$", "status:  signal 9"),
        ("yes", "more than 1 MiB"),
    ],
)
def test_any_other_answer_is_a_failure(folder, body, message):
    folder.runner(body)
    with pytest.raises(CommandFailed, match=message):
        call(folder)


def test_a_budget_of_time_needs_the_time(folder):
    with pytest.raises(CommandFailed, match="'cost time', since maxTime"):
        call(folder.options("maxExperiments = 0; maxTime = 50"))


def test_a_failure_shows_command_folder_status_and_output(folder):
    folder.runner("echo half done; echo no licence >&2; exit 3")
    with pytest.raises(CommandFailed) as error:
        call(folder)
    assert str(error.value).splitlines()[1:] == [
        f"  command: '{folder.path}/target-runner' 5 2 77 b --x 31 --mode bad --y=0.5",
        f"  folder:  {folder.path}",
        "  status:  3",
        "  stdout:  half done",
        "  stderr:  no licence",
    ]


@pytest.mark.parametrize(
    ("first_line", "hint"), [("#!/bin/sh\r\n", "Windows line endings"), ("#!/no/sh\n", "/no/sh")]
)
def test_a_runner_that_cannot_start_gets_a_hint(folder, first_line, hint):
    folder.write("target-runner", first_line + "echo 1")
    with pytest.raises(CommandFailed, match=f"could not be started.*{hint}"):
        call(folder)


@pytest.mark.parametrize("retries", [1, 2])
def test_a_failed_call_is_retried_as_often_as_asked(folder, retries):
    folder.options(f"targetRunnerRetries = {retries}")
    folder.runner("[ $(wc -l < calls.log) -ge 3 ] && echo 9")
    if retries == 2:
        assert call(folder).cost == 9
    else:
        with pytest.raises(CommandFailed):
            call(folder)
    assert len(folder.calls()) == retries + 1


def test_a_timeout_ends_the_runner_and_all_its_children(folder):
    folder.options("targetRunnerTimeout = 2").runner(
        "trap '' TERM\n"
        "sleep 500 & echo $! >> pids\n"
        "(sleep 500 & echo $! >> pids)\n"  # Its parent is gone at once.
        "echo $$ >> pids; wait"
    )
    with pytest.raises(CommandTimeout, match="targetRunnerTimeout = 2 s"):
        call(folder)
    pids = (folder.path / "pids").read_text().split()
    assert len(pids) == 3
    wait_until(lambda: all(map(has_ended, pids)))


@pytest.mark.parametrize(("end", "status"), [("kill -9 $$", "signal 9"), ("exit 3", "3")])
def test_a_dead_runner_is_noticed_although_its_child_lives(folder, end, status):
    folder.runner(f"sleep 500 & echo $! > pid; {end}")
    with pytest.raises(CommandFailed, match=f"status: +{status}"):
        call(folder)
    wait_until(lambda: has_ended((folder.path / "pid").read_text()))


def test_aclib_has_its_own_arguments_and_answer(folder):
    folder.write("parameters.txt", 'x "x " i (0, 100)')
    answer = """echo noise; echo 'Result: {"status": "%s", "cost": 3, "runtime": 0.5}'"""
    folder.options("aclib = 1; boundMax = 9").script("target-runner", LOG + answer % "SUCCESS")
    result = call(folder, {"x": 4})
    assert (result.cost, result.time) == (3, 0.5)
    assert " ".join(*folder.calls()) == "--cutoff 9 --instance b --seed 77 --config -x 4"
    folder.script("target-runner", answer % "CRASHED")
    with pytest.raises(CommandFailed, match="status CRASHED"):
        call(folder, {"x": 4})


@pytest.mark.parametrize(
    "body",
    [
        "echo 3; echo 2 >&2",
        "echo 3 >&2; echo 2",
        "echo 3 2 >&2",
        "echo warning 7 >&2; echo 3 2",
        "echo 7 >&2; echo 3 2",
        "echo 3; echo warning 7 >&2; echo 2 >&2",
        "echo warning 7 >&2; echo 3 >&2; echo 2 >&2",
    ],
)
def test_the_two_streams_are_one_answer_in_their_order(folder, body):
    folder.options("maxExperiments = 0; maxTime = 50").runner(body)
    assert {(result.cost, result.time) for result in map(call, [folder] * 3)} == {(3, 2)}


@pytest.mark.parametrize("body", ["echo 139 >&2; echo crashed >&2", "echo oops; echo 3 >&2"])
def test_a_number_in_an_error_message_is_no_answer(folder, body):
    folder.runner(body)
    with pytest.raises(CommandFailed, match="must print"):
        call(folder)


@pytest.mark.parametrize("selecting", [True, False])
@pytest.mark.parametrize("child", ["sleep 100", "yes noise >&2"])
def test_the_run_is_over_when_the_runner_ends(folder, monkeypatch, child, selecting):
    monkeypatch.setattr(streams, "_CAN_SELECT_PIPES", selecting)
    folder.options("targetRunnerTimeout = 50").runner(f"{child} & echo $! > pid; echo 4.5")
    try:
        assert call(folder).cost == 4.5
    finally:
        pid = int((folder.path / "pid").read_text())
        assert child != "sleep 100" or not has_ended(pid)
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def test_an_answer_that_passes_through_a_child_is_awaited(folder):
    folder.runner("(sleep 0.1; echo 4.5) &")
    assert call(folder).cost == 4.5


def test_stderr_goes_to_no_file(folder):
    folder.runner("ulimit -f 100; head -c 5000000 /dev/zero >&2 && echo 3")
    assert call(folder).cost == 3


@pytest.mark.parametrize("option", ["targetRunner", "targetEvaluator"])
def test_a_bare_name_is_found_on_the_path(folder, monkeypatch, option):
    folder.script("bin/my-solver", "echo 1")
    monkeypatch.setenv("PATH", str(folder.path / "bin"), prepend=os.pathsep)
    runner = folder.options(f'{option} = "my-solver"').load().runner
    assert folder.path / "bin/my-solver" in (runner.path, runner.evaluator)
    with pytest.raises(ScenarioError, match="no file"):
        folder.options(f'{option} = "./my-solver"').load()


def test_single_quotes_around_a_value_keep_it_whole_as_in_irace(folder):
    folder.write(
        "parameters.txt",
        """f "-f " c ('{"a": 1}', 'b')\nx "x=" i (1, 9) | f == "'{\\"a\\": 1}'" """,
    )
    space = folder.load().parameters
    config = space.suggest(FixedTrial({"f": '{"a": 1}', "x": 2}))
    assert space.arguments(config) == ["-f", '{"a": 1}', "x=2"]


def test_a_placeholder_in_quotes_stays_one_word(folder):
    folder.options("""targetCmdline = '{seed} "{instance} {targetRunnerArgs}"' """)
    folder.script("target-runner", LOG + "echo 1")
    call(folder)
    assert folder.calls() == [["77", " ".join(["b", *SWITCHES])]]


@pytest.mark.parametrize("switch", ["x", "x ", "-x"])
def test_aclib_parts_switch_and_value_and_has_15_digits(folder, switch):
    folder.write("parameters.txt", f'x "{switch}" r (0.000001, 0.001)')
    answer = """echo noise; echo 'Result: {"status": "SAT", "runtime": 2}' >&2"""
    folder.options("aclib = 1").script("target-runner", LOG + answer)
    assert call(folder, {"x": 0.000123456789}).cost == 2
    assert folder.calls()[0][-2:] == ["-x", "0.000123456789"]
