import functools
import html
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import optuna
import pytest

import optuna_race
from optuna_race._cli.placeholders import Template
from optuna_race.visualization._view import View
from tests.scenario.folders import COMMAND, has_ended, wait_until

SEED = "0"
LEVEL = "{level:1..9=9}"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    for number in range(12):
        Path(f"data/{number}.txt").write_text(f"{number}\n")


def program(body, name="solve"):
    Path(name).write_text(f'#!/bin/sh\nprintf "%s\\n" "$*" >> {name}.calls\n{body}\n')
    Path(name).chmod(0o755)


def calls():
    log = Path("solve.calls")
    lines = log.read_text().splitlines() if log.exists() else []
    log.unlink(missing_ok=True)
    return lines


def words(*flags, line=(LEVEL, "{instance}"), instances=("data",)):
    flags = map(str, flags if "--time" in flags else ("--max-runs", 60, *flags))
    options = ["--seed", SEED, "--cost", "output", *flags, "--instances", *instances]
    return ["tune", *options, "--", "./solve", *line]


@pytest.fixture
def tune(cli):
    return lambda *flags, **more: json.loads(cli(*words("--json", *flags, **more)).out)


def stored_runs(result):
    storage = optuna_race.open_journal(result["journal"])
    return optuna_race.runs(optuna.load_study(study_name=result["study"], storage=storage))


def test_it_ends_with_the_winning_command_line(cli):
    program('echo "read 3 lines; cost $(( ($1 - 3) * ($1 - 3) + $(cat "$2") ))"')
    printed = cli(*words("--out", "best.txt")).out
    line = printed.splitlines()[-1]
    assert shlex.split(line) == ["./solve", "3", "data/0.txt"]
    assert Path("best.txt").read_text() == line + "\n"
    assert "a gain of 36" in printed and "5 held-out" in " ".join(printed.split())
    cli(*shlex.split(printed.splitlines()[0].partition("optuna-race ")[2]))
    assert re.search(r"\n3\d.* level: 9 -> 3\n", printed)
    page = html.unescape(Path("tune.html").read_text(encoding="utf-8").split("<body>")[1])
    opening, verdict = page.partition("<h2>")[0], " ".join(printed.split("\n\n")[1].split())
    assert f"</h1>\n<p>{verdict}</p>" in opening
    assert "level: 9 -> 3" in opening and "<pre>solve 3 ...</pre>" in opening


def test_the_steps_give_the_best_setting_for_each_number_of_changes(tune):
    program("echo $(( 100 + 10 * $1 + $2 ))")
    result = tune(line=("{big:1|5=5}", "{small:1|9=9}", "{instance}"))
    first, second = result["steps"]
    assert (first["params"], second["params"]) == ({"big": "1", "small": "9"}, result["params"])
    assert [first["gain"], second["gain"]] == pytest.approx([40, 8], abs=6)


def test_the_report_gets_the_tuned_options_and_no_other_word():
    line = ["bin/solve", "--key", "k1", "-k2", "{a:1..3}", "--b", "{b:1..3}", "-{c:1..3}"]
    line += ["--d={d:1..3}", "--opts=k3,e={e:1..3}", "{instance}"]
    outline = Template(line, ("instance",)).outline(dict.fromkeys("abcde", 2))
    assert outline == "solve ... 2 --b 2 -2 --d=2 ... 2 ..."


def test_held_out_instances_play_no_part_in_the_search(tune):
    program("echo $1")
    result = tune()
    used = [call.split()[1] for call in calls()]
    n_closing = 2 * result["comparison"]["n_runs"]
    assert len(set(used[-n_closing:])) == result["n_held_out"] == 5
    assert not set(used[-n_closing:]) & set(used[:-n_closing])


def test_the_defaults_stand_if_nothing_is_better(tune):
    program("echo $(( 10 - $1 ))")
    result = tune()
    assert (result["verdict"], result["command"][1]) == ("the defaults stand", "9")


@pytest.mark.parametrize("on_held_out", ["echo $(( 10 - $1 ))", "[ $1 = 9 ] && echo 9"])
def test_the_defaults_stand_if_the_gain_does_not_carry_over(tune, on_held_out):
    program(f"if [ -f closing ]; then {on_held_out}; else echo $1; fi")
    with pytest.MonkeyPatch.context() as patch:

        def validate(*arguments, **options):
            Path("closing").touch()
            return optuna_race.validate(*arguments, **options)

        patch.setattr("optuna_race._cli.tuning.validate", validate)
        result = tune()
    assert (result["verdict"], result["params"]) == ("the defaults stand", {"level": 9})


@pytest.mark.parametrize(("cost", "best"), [("wall", "spin"), ("cpu", "sleep")])
def test_cpu_and_wall_time_are_told_apart(tune, cost, best):
    spin = "i=0; while [ $i -lt 6000 ]; do i=$((i + 1)); done"
    program(f"[ $1 = spin ] || sleep 0.3; [ $1 = sleep ] || ({spin})")
    line = ("{mode:sleep|spin|both=both}", "{instance}")
    flags = ("--cost", cost, "--max-runs", 18, "--parallel", 2)
    result = tune(*flags, line=line, instances=["data/0.txt"])
    assert result["params"] == {"mode": best}
    test = result["comparison"]
    assert 1 < test["low"] < test["speed_up"] < test["high"] and test["on"] == "training"
    storage = optuna_race.open_journal(result["journal"])
    found = View(optuna.load_study(study_name=None, storage=storage)).validation
    assert found.entries[0].low == pytest.approx(found.baseline.value * (1 - 1 / test["low"]))


def test_time_is_that_of_the_whole_command(tune):
    program("sleep 0.02; echo $1")
    start = time.monotonic()
    assert tune("--time", "6s", "--time-limit", 3)["n_runs"] > 0
    assert time.monotonic() - start < 12
    calls()
    assert tune("--time", "6s", "--time-limit", 3)["n_runs"] > 0 and calls() == []


def test_a_run_that_hangs_is_ended(tune):
    program("[ $1 != 1 ] || exec sleep 600; echo $1")
    result = tune("--max-runs", 20, "--time-limit", 1, line=("{level:1..3=3}", "{instance}"))
    assert result["params"] == {"level": 2}


@pytest.mark.parametrize("check", ["grep -q right", "grep -q right {output}"])
def test_a_rejected_answer_cannot_win_and_its_setting_is_named(tune, check):
    program('[ $2 = sloppy ] && echo "wrong 0" || echo "right $1"')
    result = tune("--check", check, line=(LEVEL, "{mode:exact|sloppy=exact}", "{instance}"))
    assert result["params"]["mode"] == "exact"
    (entry,) = result["suspects"]
    assert (entry["status"], entry["settings"][0]["setting"]) == ("rejected", "mode = sloppy")


def test_the_setting_that_crashes_share_is_named(cli):
    program("[ $2 = b ] && kill -SEGV $$; echo $1")
    printed = cli(*words(line=(LEVEL, "{m:a|b=a}", "{instance}"))).out
    assert "had m = b, as did none" in " ".join(printed.split())


@pytest.mark.parametrize(("usual", "quick"), [(10, 0), (20, 1), (0, 10)])
def test_the_baseline_shows_which_exit_statuses_mean_success(tune, usual, quick):
    program(f"echo $1; [ $1 = 1 ] && exit {quick}; exit {usual}")
    result = tune("--max-runs", 30, line=("{level:1..3=3}", "{instance}"))
    assert result["params"] == {"level": 2}


def test_a_file_name_stays_a_file_name(tune):
    names = ["-rf", "a b;$(touch hacked) *", "{level}", "caf\udce9 'x\".txt"]
    for name in names:
        Path(name).write_text("5")
    program('[ $# = 2 ] && cat "$2"')
    result = tune("--max-runs", 20, instances=[f"./{name}" for name in names])
    assert {run.status for run in stored_runs(result)} == {"ok"}
    assert not Path("hacked").exists()


def test_the_same_command_repeats_its_result_and_another_starts_anew(tune):
    program("echo $1")
    # A larger budget is spent only while something is left to try.
    tune = functools.partial(tune, line=("{level:1..999=999}", "{instance}"))
    flags = ("--journal", "data/tune.journal", "--max-runs", 30)
    first = tune(*flags)
    calls()
    assert tune(*flags) == first and calls() == []
    assert tune(*flags, "--max-runs", 70)["study"] == first["study"] and calls()
    Path("data/3.txt").write_text("other")
    second = tune(*flags)
    program("echo $(( 10 - $1 ))")
    assert len({first["study"], second["study"], tune(*flags)["study"]}) == 3


def test_a_kill_leaves_no_program_and_the_same_command_resumes(tune):
    hang = "setsid sleep 600 & echo $! $$ > new; mv new pids; exec env -i sleep 600"
    program(f"if [ ! -f pids ] && [ $(wc -l < solve.calls) = 40 ]; then {hang}; fi; echo $1")
    flags = ("--time-limit", 100)
    job = subprocess.Popen([*COMMAND, *words(*flags)], start_new_session=True)
    wait_until(Path("pids").exists)
    os.killpg(job.pid, signal.SIGKILL)
    job.wait()
    wait_until(lambda: all(map(has_ended, Path("pids").read_text().split())))
    calls()
    result = tune(*flags)
    assert result["verdict"] == "better"
    assert len(calls()) < result["n_runs"] + 2 * result["comparison"]["n_runs"] - 25


def test_no_word_and_no_output_of_the_program_is_stored(cli):
    program('[ $2 = b ] && { echo "bad $3"; echo "bad $3" >&2; exit 1; }; echo $1')
    line = (LEVEL, "{m:a|b=a}", "--key=hunter2", "{instance}")
    assert "bad --key=hunter2" in cli(*words("--check", "test hunter2", line=line)).err
    cli("report", "tune.journal", "--csv", "runs.csv")
    for name in ("tune.journal", "tune.html", "runs.csv"):
        assert b"hunter2" not in Path(name).read_bytes()


def test_mpi_ranks_make_the_runs(tune):
    launcher = shutil.which("mpirun", path=Path(sys.executable).parent)
    if launcher is None:
        pytest.skip("needs the mpich extra")
    program("echo $PMI_RANK >> ranks; echo $1")
    command = [launcher, "-n", "3", *COMMAND, *words("--json", "--max-runs", 30)]
    assert json.loads(subprocess.check_output(command, timeout=200))["verdict"] == "better"
    assert set(Path("ranks").read_text().split()) == {"1", "2"}


def test_without_present_values_there_is_no_comparison(tune):
    program("echo $1")
    result = tune("--max-runs", 30, line=("{level:1..3}", "{instance}"))
    assert (result["verdict"], result["params"]) == ("no baseline", {"level": 1})


@pytest.mark.parametrize(
    ("printed", "cost"),
    [("best: -1.5e3 ms", -1500), ("1,234,567 bytes", 1234567), ("7,2,35", 35), ("x2=4. v1", 4)],
)
def test_the_cost_is_the_last_number(tune, printed, cost):
    program(rf"printf '\033[1m{printed}\033[0m'; echo 9 >&2")
    assert {run.cost for run in stored_runs(tune("--max-runs", 2))} == {cost}


@pytest.mark.parametrize(
    ("body", "flags", "message"),
    [
        ("echo no licence >&2; exit 3", (), "no licence"),
        ('rm "$2"; echo 1', (), "changed or removed data/"),
        ("echo step 5: nan", (), "finite number"),
        ("echo 1", ("--check", "false"), "rejected"),
        ("echo 1", ("--check", "no-such-check"), "no program 'no-such-check'"),
        ("echo 1", ("--out", "data/1.txt"), "among the command's inputs"),
        ("exec sleep 600", ("--time-limit", "50ms"), "never ended within 0.05 s"),
    ],
)
def test_what_cannot_work_is_said_before_the_search(cli, body, flags, message):
    program(body)
    assert message in cli(*words(*flags), status=1).err
    assert len(calls()) <= 7


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("{level:9..1}", "lower to a higher"),
        ("{level:1..9=10}", "not in the range"),
        ("{level:1..9=2.5}", "no whole number"),
        ("{level:1-9}", "neither a range"),
        ("{level=1..9}", "needs a name"),
        ("{1..9}", "needs a name"),
        ("{rate:0..1:log}", "above 0"),
        ("{mode:a|b=c}", "none of the choices"),
        ("{mode:a|a}", "twice"),
        ("{mode:fast", "in quotes"),
        ("{seed:1..9}", "another name"),
        ("{instanse}", "Did you mean 'instance'"),
        ("{n:0..9223372036854775807}", "too wide"),
    ],
)
def test_a_bad_placeholder_is_pointed_at(bad, message):
    with pytest.raises(ValueError, match=message) as error:
        Template(["solve", f"--x={bad}"], ("instance", "seed"))
    assert str(error.value).splitlines()[1:] == [f"  --x={bad}", "      " + "^" * len(bad)]


def test_other_braces_are_text():
    text = ["{print $1}", "${HOME}", "{}", ""]
    line = Template(
        [*text, "{{n}}", '{"a":{"b":{n:1..3=2}}}', "{n}", "{f:--x=1|=}", "{r:0.0..1}"], ()
    )
    assert [knob.present for knob in line.knobs.values()] == [2, "", None]
    filled = line.filled(line.rounded({"n": 3, "f": "", "r": 0.123456}))
    assert filled == [*text, "{n}", '{"a":{"b":3}}', "3", "0.123"]
