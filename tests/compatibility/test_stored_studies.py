"""A study stored by a release opens whole and goes on. `store.py` made the files."""

import gzip
import json
from pathlib import Path

import optuna
import pytest

import hblemo_sampler
import optuna_race
from optuna_race import visualization
from tests.compatibility import studies
from tests.compatibility.studies import BILEVEL, SCENARIOS, read_bilevel, read_racing

STORED = Path(__file__).parent / "stored"
RACING = studies.RACING | studies.SINCE_FORMAT_2
FORMATS = ["format-1", "format-2"]
either_end = pytest.mark.parametrize("end", ["finished", "killed"])
every_format = pytest.mark.parametrize("stored_in", FORMATS)


def each_stored(programs):
    pairs = [(stored_in, name) for stored_in in FORMATS for name in programs]
    pairs = [
        (f, name) for f, name in pairs if f != "format-1" or name not in studies.SINCE_FORMAT_2
    ]
    return pytest.mark.parametrize(("stored_in", "name"), pairs)


def unpack(stored_in, name, end, folder):
    """Puts the journal in `folder`, and returns what the release read from it."""
    journal = gzip.decompress((STORED / stored_in / f"{name}-{end}.jsonl.gz").read_bytes())
    studies.journal_in(folder).write_bytes(journal)
    return json.loads(gzip.decompress((STORED / stored_in / f"{name}-{end}.json.gz").read_bytes()))


def assert_nothing_was_lost(before, after):
    by_slot = {(run["candidate"], run["slot"]): run for run in after["runs"]}
    assert len(by_slot) == len(after["runs"])
    for old in before["runs"]:
        new = by_slot[old["candidate"], old["slot"]]
        assert (new["instance"], new["seed"]) == (old["instance"], old["seed"])
        # An evaluator scores a run anew, and it is then listed under the candidate's latest trial.
        assert new | {"trial": old["trial"]} == old or old["status"] == "unscored"
    for old, new in zip(before["trials"], after["trials"], strict=False):
        assert new[3] == old[3]
        assert new == old or old[1] == "RUNNING"
    assert len(after["trials"]) >= len(before["trials"])
    ended = [race for race in before["races"] if race["elites"]]
    assert after["races"][: len(ended)] == ended


@either_end
@each_stored(RACING | SCENARIOS)
def test_a_racing_study_opens_whole(stored_in, name, end, tmp_path):
    recorded = unpack(stored_in, name, end, tmp_path)
    journal = studies.journal_in(tmp_path).read_bytes()
    storage = optuna_race.open_journal(studies.journal_in(tmp_path))
    pruner = RACING[name].pruner() if name in RACING else None
    found = read_racing(optuna.load_study(study_name="s", storage=storage, pruner=pruner))
    for part in ("trials", "runs", "races", "elites"):
        assert found[part] == recorded[part], part
    assert studies.journal_in(tmp_path).read_bytes() == journal


@either_end
@each_stored(RACING)
def test_a_racing_study_goes_on_and_repeats_no_run(stored_in, name, end, tmp_path):
    program, before, calls = RACING[name], unpack(stored_in, name, end, tmp_path), []
    budget = program.budget * 3 // 2
    program.go(tmp_path, budget, calls.append)

    study = program.open(tmp_path)
    after, trials = read_racing(study), study.trials
    assert_nothing_was_lost(before, after)
    recorded = [
        (trials[run["trial"]].params, run["instance"], run["seed"]) for run in before["runs"]
    ]
    assert [call for call in calls if call in recorded] == []
    assert len(after["runs"]) == len(before["runs"]) + len(calls) > len(before["runs"])
    if isinstance(program, studies.Streaming):
        assert len(trials) == budget
    else:
        assert program.budget < len(after["runs"]) <= budget
        assert not any(trial.state == optuna.trial.TrialState.RUNNING for trial in trials)
    assert {trials[number].state.name for number in after["elites"]} == {"COMPLETE"}

    # A slot is the same instance and seed before and after, or old and new runs do not compare.
    slots = {(run["slot"], run["instance"], run["seed"]) for run in after["runs"]}
    assert len(slots) == len({slot for slot, _, _ in slots})


def runner_calls(folder):
    """The candidate, the instance's name and the seed of each call."""
    log = folder / "calls.log"
    lines = [line.split() for line in log.read_text().splitlines()] if log.exists() else []
    return [(int(words[0]) - 1, words[3], int(words[2])) for words in lines]


def leave_the_runners_output(folder, recorded):
    """An evaluator reads what the runner wrote in earlier calls."""
    for run in recorded["runs"]:
        params = recorded["trials"][run["trial"]][3]
        cost = (params["x"] - 30) ** 2 + run["seed"] % 7 + 500 * (params["mode"] == "bad")
        name = f"cost-{run['candidate'] + 1}-{run['instance'] + 1}-{run['seed']}"
        (folder / name).write_text(f"{cost}\n")


@either_end
@each_stored(SCENARIOS)
def test_a_scenario_goes_on_and_repeats_no_run(stored_in, name, end, tmp_path):
    program, before = SCENARIOS[name], unpack(stored_in, name, end, tmp_path)
    leave_the_runners_output(tmp_path, before)
    printed = program.go(tmp_path, 160)

    after = read_racing(program.open(tmp_path))
    assert_nothing_was_lost(before, after)
    calls = [call for call in runner_calls(tmp_path) if call[1] in "abcdef"]
    recorded = {
        (run["candidate"], "abcdef"[run["instance"]], run["seed"]) for run in before["runs"]
    }
    assert recorded.isdisjoint(calls)
    assert program.budget < printed["n_runs"] == len(before["runs"]) + len(calls) <= 160
    assert {run["status"] for run in after["runs"]} == {"ok"}
    assert printed["test"]["configurations"][0]["id"] == printed["elites"][0]["id"]


@every_format
def test_a_finished_scenario_prints_its_stored_result_and_test_phase_without_a_run(
    stored_in, tmp_path
):
    recorded = unpack(stored_in, "scenario", "finished", tmp_path)["printed"]
    printed = SCENARIOS["scenario"].go(tmp_path, SCENARIOS["scenario"].budget)
    assert runner_calls(tmp_path) == []
    assert holds(printed, recorded)


def holds(new, old):
    """Whether `new` is `old`, apart from further keys."""
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@every_format
def test_a_stored_validation_and_ablation_can_be_plotted(stored_in, tmp_path):
    unpack(stored_in, "guided", "finished", tmp_path)
    attrs = {}
    for line in studies.journal_in(tmp_path).read_text().splitlines():
        attrs |= json.loads(line).get("system_attr", {})
    gains = [entry["gain"][0] for entry in attrs["optuna_race:validation"]["entries"][:-1]]
    values = [step["value"][0] for step in attrs["optuna_race:ablation"]["steps"]]

    study = RACING["guided"].open(tmp_path)
    for plot, numbers in (
        (visualization.plot_validation, gains),
        (visualization.plot_ablation, values),
    ):
        drawn = [x for trace in plot(study).data for x in trace.x]
        assert all(pytest.approx(number, rel=1e-3) in drawn for number in numbers)


@either_end
@each_stored(BILEVEL)
def test_a_bilevel_study_opens_whole_and_goes_on(stored_in, name, end, tmp_path):
    program, before, calls = BILEVEL[name], unpack(stored_in, name, end, tmp_path), []
    assert read_bilevel(program.open(tmp_path)) == before

    program.go(tmp_path, 40, calls.append)
    study = program.open(tmp_path)
    after = read_bilevel(study)
    finished = [trial for trial in before["trials"] if trial[1] == "COMPLETE"]
    assert after["trials"][: len(finished)] == finished
    assert len(calls) == 40 - len(before["trials"])
    assert [call for call in calls if call in [trial[3] for trial in finished]] == []
    assert after["follower_evaluations"] >= before["follower_evaluations"]
    front = [trial.values for trial in hblemo_sampler.archive(study)]
    for number in before["archive"]:
        first, second = before["trials"][number][2]
        assert any(a <= first and b <= second for a, b in front)
