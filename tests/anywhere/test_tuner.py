import json
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import optuna_race
from optuna_race import Result, Retry, Tuner
from tests.racing.targets import bowl, bowl_run, content, every_variant, new_study

REMOTE = bowl(run=None)


def answer(request):
    return bowl_run(request.params, request.instance_index, request.seed)


def finish(tuner, n=4, answer=answer):
    for request in tuner.pending():
        tuner.tell(request.id, answer(request))
    while not tuner.finished:
        for request in tuner.ask(n):
            tuner.tell(request.id, answer(request))


def optimized(variant="irace", max_runs=100, run=bowl_run, **options):
    study = new_study(variant)
    optuna_race.optimize(study, bowl(run=run), max_runs=max_runs, **options)
    return study


def in_any_order(open_tuner, answer=answer):
    rng, out = random.Random(0), []
    while not open_tuner().finished:
        out += open_tuner().ask(rng.randint(1, 12))
        assert sorted(open_tuner().pending()) == sorted(out)
        rng.shuffle(out)
        for _ in range(rng.randint(1, len(out))):
            request = out.pop()
            open_tuner().tell(request.id, answer(request))


@every_variant
def test_results_in_any_order_give_the_study_of_optimize(variant):
    study, options = new_study(variant), {"max_runs": 120, "baseline": {"x0": 0.5, "x1": 0.5}}
    tuner = Tuner(study, REMOTE, **options)
    in_any_order(lambda: tuner)
    assert content(study) == content(optimized(variant, **options))
    assert tuner.ask(5) == tuner.pending() == []


@pytest.mark.parametrize("variant", ["irace", "guided"])
def test_so_does_a_new_tuner_for_every_call_even_with_failures(variant):
    def run(config, instance, seed):
        return float("nan") if config["x0"] > 0.7 else bowl_run(config, instance, seed)

    study = new_study(variant)
    in_any_order(
        lambda: Tuner(study, REMOTE, max_runs=70), lambda r: run(r.params, r.instance_index, r.seed)
    )
    assert content(study) == content(optimized(variant, 70, run))


def on_journal(path, **options):
    study = new_study("irace", storage=optuna_race.open_journal(path))
    return study, Tuner(study, REMOTE, max_runs=100, dashboard=False, **options)


def test_two_tuners_take_turns_on_a_journal_with_plain_json(tmp_path):
    (study, asker), (_, teller) = on_journal(tmp_path / "j"), on_journal(tmp_path / "j")
    while requests := asker.ask(30):
        for line in [json.dumps(request._asdict()) for request in reversed(requests)]:
            request = optuna_race.RunRequest(**json.loads(line))
            teller.tell(request.id, answer(request))
    assert asker.finished
    assert content(study) == content(optimized())


def test_calls_at_the_same_time_wait_for_each_other(tmp_path):
    tuners = [on_journal(tmp_path / "j")[1] for _ in range(3)]
    study, tuner = on_journal(tmp_path / "j")
    requests = tuner.ask(9)
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda t, r: t.tell(r.id, answer(r)), tuners * 3, requests))
    assert len(optuna_race.runs(study)) == 9
    assert tuner.pending() == []


TELLER = """
import sys, optuna, optuna_race as race
study = optuna.load_study(
    study_name="race", storage=sys.argv[1], sampler=race.RaceSampler("irace"),
    pruner=race.FriedmanPruner(),
)
suggest = lambda trial: {name: trial.suggest_float(name, 0, 1) for name in ("x0", "x1")}
objective = race.RaceObjective(suggest, None, range(10))
tuner = race.Tuner(study, objective, max_runs=100, dashboard=False)
print(flush=True)
for id in sys.argv[2:]:
    tuner.tell(id, 1.0)
"""


def test_two_processes_tell_at_once_on_sqlite(tmp_path):
    study = new_study("irace", storage=(url := f"sqlite:///{tmp_path}/db"))
    tuner = Tuner(study, REMOTE, max_runs=100, dashboard=False)
    ids = [request.id for request in tuner.ask(8)]
    command = [sys.executable, "-c", TELLER, url, *ids[:4]]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        for id in ids[3:7]:
            tuner.tell(id, 1.0)
    assert other.returncode == 0
    assert [request.id for request in tuner.pending()] == ids[7:]
    assert len(optuna_race.runs(study)) == 7


def test_a_repeat_changes_nothing_and_a_conflict_is_an_error():
    study = new_study("irace")
    first, _ = (tuner := Tuner(study, REMOTE, max_runs=100)).ask(2)
    tuner.tell(first.id, answer(first))
    for _ in range(2):
        before = content(study)
        tuner.tell(first.id, Result(answer(first)))
        for other in (1.5, ValueError("lost"), Result(answer(first), text="more")):
            with pytest.raises(ValueError, match="already has another result"):
                tuner.tell(first.id, other)
        assert content(study) == before
        finish(tuner := Tuner(study, REMOTE, max_runs=100))
    assert content(study) == content(optimized())


def test_unknown_ids_and_bad_results_are_errors_and_lose_nothing():
    study, other = new_study("irace"), Tuner(new_study("irace"), REMOTE, max_runs=100)
    (request,) = (tuner := Tuner(study, REMOTE, max_runs=100)).ask()
    for id in (other.ask()[0].id, "", 7, None, request, request.id + "1", request.id[:-1] + "0"):
        with pytest.raises(ValueError, match="no request with the id"):
            tuner.tell(id, 1.0)
    for result in (None, "1.0", {"cost": 1}, (1.0, 2.0), Result(1.0, text=3)):
        with pytest.raises((TypeError, ValueError), match="`run` returned"):
            tuner.tell(request.id, result)
    assert tuner.pending() == [request]
    finish(tuner)
    assert content(study) == content(optimized())


@pytest.mark.parametrize("reopening", [False, True])
@pytest.mark.parametrize("up_for", [0, 35, 92])
def test_an_outage_raises_and_costs_nothing(up_for, reopening):
    study = new_study("irace")
    tuner, n_told = Tuner(study, REMOTE, max_runs=100), 0

    def opened():
        return Tuner(study, REMOTE, max_runs=100) if reopening else tuner

    with pytest.raises(ConnectionError, match="down"):
        while n_told < 300:
            for request in opened().ask(5):
                n_told += 1
                result = ConnectionError("down") if n_told > up_for else answer(request)
                opened().tell(request.id, result)
    # The failures that were on their way come in afterwards, and so does a repeat of the last.
    for late in [request, *opened().pending()]:
        opened().tell(late.id, ConnectionError("down"))
    assert len(optuna_race.runs(study)) == up_for
    finish(opened())
    assert content(study)[1] == content(optimized())[1]


def test_a_success_that_comes_after_an_outage_is_kept():
    study = new_study("irace")
    slow, *requests = (tuner := Tuner(study, REMOTE, max_runs=100)).ask(13)
    with pytest.raises(ConnectionError):
        for request in requests:
            tuner.tell(request.id, ConnectionError())
    for request in (slow, requests[0]):
        tuner.tell(request.id, answer(request))
    assert [run.time < 60 for run in optuna_race.runs(study)] == [True, True]


def test_a_refused_request_comes_again_when_it_is_due_under_a_new_id(monkeypatch):
    study, now = new_study("irace"), [1e9]
    monkeypatch.setattr("time.time", lambda: now[0])
    (first,) = Tuner(study, REMOTE, max_runs=100).ask()
    Tuner(study, REMOTE, max_runs=100).tell(first.id, Retry(after=3600))
    tuner = Tuner(study, REMOTE, max_runs=100)
    others = tuner.ask(1000)
    assert others
    assert first[1:] not in [request[1:] for request in others]
    now[0] += 3600
    (again,) = tuner.ask()
    assert (again[1:], again.id == first.id) == (first[1:], False)
    tuner.tell(first.id, Retry(after=3600))
    assert again in tuner.pending()
    finish(tuner)
    assert content(study) == content(optimized())


def test_a_failure_told_twice_uses_up_one_retry():
    study = new_study("irace")
    tuner = Tuner(study, REMOTE, max_runs=100, n_retries=1)
    (first,) = tuner.ask()
    tuner.tell(first.id, OSError())
    (second,) = tuner.ask()
    tuner.tell(first.id, OSError())
    assert not optuna_race.runs(study)
    Tuner(study, REMOTE, max_runs=100, n_retries=1).tell(second.id, OSError())
    assert [run.status for run in optuna_race.runs(study)] == ["failed"]


def test_optimize_takes_over_the_requests_that_are_out():
    study = new_study("irace")
    requests = (tuner := Tuner(study, REMOTE, max_runs=100)).ask(7)
    optuna_race.optimize(study, bowl(), max_runs=100)
    tuner.tell(requests[0].id, answer(requests[0]))
    assert tuner.finished
    assert content(study) == content(optimized())


def test_a_tuner_does_not_wait_for_a_whole_optimize(monkeypatch):
    monkeypatch.setattr("optuna_race._study.lock._OPENING_SECONDS", 0.05)
    study, errors = new_study("irace"), []
    tuner = Tuner(study, REMOTE, max_runs=100)

    def ask():
        with pytest.raises(RuntimeError) as error:
            tuner.ask()
        errors.append(error.value)

    def from_a_thread(study):
        (thread := threading.Thread(target=ask)).start()
        thread.join()

    optuna_race.optimize(study, bowl(), n_races=1, callbacks=[from_a_thread])
    assert "is driving" in str(errors[0])


def test_a_callback_stops_it_and_a_larger_budget_extends_it():
    study = new_study("irace")
    finish(Tuner(study, REMOTE, max_runs=300, callbacks=[lambda study: study.stop()]))
    assert len(optuna_race.races(study)) == 1
    tuner = Tuner(study, REMOTE, max_runs=300)
    assert not tuner.finished
    finish(tuner)
    assert study.best_trial.number == optuna_race.elites(study)[0].number
    assert len(optuna_race.runs(study)) > 200


def test_an_objective_without_a_run_is_only_for_a_tuner():
    study = new_study()
    with pytest.raises(TypeError, match="only a `Tuner`"):
        optuna_race.optimize(study, REMOTE, max_runs=100)
    assert not study.trials
    with pytest.raises(TypeError, match="only a `Tuner`"):
        study.optimize(REMOTE, n_trials=1)
