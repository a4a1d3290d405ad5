"""An interrupt at any moment leaves a journal true, also when the same process goes on."""

import contextlib
import itertools
import os
import random
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import optuna
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from optuna_race import FriedmanPruner, RaceObjective, RaceSampler, open_journal, optimize, runs
from optuna_race._study.interrupts import deferred_interrupts

STORAGE_FILES = ("journal.py", os.path.join("journal", "_storage.py"))


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


def ring_alarm():
    raise TimeoutError("from a signal handler")


@contextlib.contextmanager
def interrupted(moment, interrupt):
    """Interrupt the storage's code at one of the moments at which Python runs signal handlers.

    Yields a list that gets the exception. That keeps its frames alive, as a notebook does.
    """
    moments, caught = itertools.count(), []

    def profile(frame, event, argument):
        in_storage = frame.f_code.co_filename.endswith(STORAGE_FILES)
        if in_storage and event in ("call", "c_return") and next(moments) == moment:
            interrupt()

    sys.setprofile(profile)
    try:
        yield caught
    except BaseException as error:
        # Optuna's own loop raises UnboundLocalError over an interrupt that hits its `tell`.
        if not any(isinstance(e, KeyboardInterrupt | TimeoutError) for e in chain(error)):
            raise
        caught.append(error)
    finally:
        sys.setprofile(None)


def chain(error):
    return [error, *chain(error.__context__)] if error else []


def reopened(path):
    return optuna.load_study(study_name="s", storage=JournalStorage(JournalFileBackend(str(path))))


def add_trial(study, x):
    distributions = {"x": optuna.distributions.FloatDistribution(0, 9)}
    study.add_trial(optuna.create_trial(params={"x": x}, distributions=distributions, value=x))


@pytest.mark.parametrize("interrupt", [press_ctrl_c, ring_alarm])
@pytest.mark.parametrize("torn", [b"", b'{"op_code":4,"work'], ids=["whole", "torn"])
def test_every_moment_of_a_write_and_a_replay(interrupt, torn, tmp_path):
    for moment in itertools.count():
        path = tmp_path / f"{moment}.log"
        study = optuna.create_study(study_name="s", storage=open_journal(path))
        other = optuna.load_study(study_name="s", storage=open_journal(path))
        add_trial(other, 1)
        with path.open("ab") as file:
            file.write(torn)
        with interrupted(moment, interrupt) as caught:
            study.set_user_attr("key", "value")
            add_trial(study, 2)
        assert not os.path.lexists(f"{path}.lock"), moment

        study.tell(study.ask(), 3)
        again = reopened(path)
        assert study.trials == other.trials == again.trials, moment
        assert study.user_attrs == again.user_attrs, moment
        assert [trial.value for trial in again.trials] in ([1, 3], [1, 2, 3]), moment
        if not caught:
            break
    assert moment > 100


def cost(x, instance, seed):
    return (x - 0.3) ** 2 + random.Random(f"{x} {instance} {seed}").random() / 50


@pytest.mark.parametrize("interrupt", [press_ctrl_c, ring_alarm])
@pytest.mark.parametrize("loop", ["lock-step", "streaming"])
def test_a_race_goes_on_in_the_same_process_after_many_interrupts(loop, interrupt, tmp_path):
    path, rng, recorded, calls = tmp_path / "s.log", random.Random(0), set(), []
    study = optuna.create_study(
        study_name="s",
        storage=open_journal(path),
        sampler=RaceSampler("gaussian", seed=0),
        pruner=FriedmanPruner(),
    )

    def run(x, instance, seed):
        calls.append((x, instance, seed))
        return cost(x, instance, seed)

    objective = RaceObjective(lambda trial: trial.suggest_float("x", 0, 1), run, range(6))

    def race():
        if loop == "lock-step":
            optimize(study, objective, max_runs=300, dashboard=False)
        else:
            study.optimize(objective, n_trials=8)

    n_interrupts = 0
    for attempt in range(30):
        # Reading the study takes more moments as it grows.
        with interrupted(rng.randrange(1000 + 150 * attempt), interrupt) as caught:
            race()
        n_interrupts += len(caught)
        assert recorded.isdisjoint(calls)
        calls.clear()
        trials = study.get_trials(deepcopy=False)
        recorded = {(trials[r.trial].params["x"], r.instance, r.seed) for r in runs(study)}
    race()

    again = reopened(path)
    trials, stored = again.trials, runs(again)
    assert n_interrupts >= 15
    assert study.trials == trials
    assert len(recorded) > 30
    assert all(r.cost == cost(trials[r.trial].params["x"], r.instance, r.seed) for r in stored)
    assert abs(again.best_params["x"] - 0.3) < 0.25


def test_a_deferred_interrupt_comes_once_when_the_outermost_block_ends():
    steps = []
    with pytest.raises(KeyboardInterrupt), deferred_interrupts():
        with deferred_interrupts():
            press_ctrl_c()
            press_ctrl_c()
            steps.append("inner")
        steps.append("outer")
    assert steps == ["inner", "outer"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    with deferred_interrupts():
        pass


def test_a_deferred_interrupt_outlives_an_error_in_the_block():
    with pytest.raises(KeyboardInterrupt) as caught, deferred_interrupts():
        press_ctrl_c()
        raise OSError("no space")
    assert isinstance(caught.value.__context__, OSError)


def test_a_deferred_interrupt_goes_to_the_users_handler():
    steps = []
    signal.signal(signal.SIGINT, lambda number, frame: steps.append(number))
    with deferred_interrupts():
        press_ctrl_c()
        steps.append("block")
    assert steps == ["block", signal.SIGINT]


def test_an_ignored_interrupt_stays_ignored():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with deferred_interrupts():
        press_ctrl_c()
        assert signal.getsignal(signal.SIGINT) == signal.SIG_IGN


def test_another_thread_defers_nothing():
    def handler_in_block():
        with deferred_interrupts():
            return signal.getsignal(signal.SIGINT)

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(handler_in_block).result() is signal.default_int_handler
