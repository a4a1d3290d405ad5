import copy
import itertools
import os
import random
import sys

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, distribution_to_json
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from optuna_race._study.journal import JournalFile
from optuna_race.mpi._replay import POSTED, QuickReplayStorage
from optuna_race.mpi._storage import RankStorage, _open_connections

DISTRIBUTIONS = {"x": FloatDistribution(0, 2), "c": CategoricalDistribution(["a", None, 3])}


def random_record(rng, n_trials):
    name = rng.choice(list(DISTRIBUTIONS))
    param = {
        "op_code": 5,
        "param_name": name,
        "param_value_internal": rng.randrange(3),
        "distribution": distribution_to_json(DISTRIBUTIONS[name]),
    }
    report = {"op_code": 7, "step": rng.randrange(5), "intermediate_value": rng.random()}
    attr = {"op_code": 8, "user_attr": {name: rng.random()}}
    finish = {"op_code": 6, "state": 1, "values": [1.0], "datetime_complete": "2030-01-01T00:00"}
    [record] = rng.choices([param, report, attr, finish], [8, 8, 2, 1])
    trial_id = rng.randrange(max(0, n_trials - 3), n_trials)
    return {**record, "trial_id": trial_id, "worker_id": "w" + rng.choice([POSTED, POSTED, ""])}


def test_replay_equals_optunas_and_leaves_trials_already_handed_out_unchanged(tmp_path):
    rng, path = random.Random(0), tmp_path / "study.log"
    quick = optuna.create_study(study_name="s", storage=QuickReplayStorage(JournalFile(path)))
    plain = optuna.load_study(study_name="s", storage=JournalStorage(JournalFileBackend(str(path))))
    for n_trials in range(1, 60):
        plain.ask()
        handed_out = quick.get_trials(deepcopy=False)
        as_they_were = copy.deepcopy(handed_out)
        JournalFile(path).append_logs([random_record(rng, n_trials) for _ in range(20)])
        assert quick.get_trials(deepcopy=False) == plain.get_trials(deepcopy=False)
        assert handed_out == as_they_were


class DirectConnection:
    """Does rank 0's part at once."""

    key = "direct"

    def __init__(self, path):
        self.journal = JournalFile(path)

    def post(self, lines):
        self.journal.append_lines(lines)

    def exchange(self, lines, offset):
        self.post(lines)
        return self.journal.read_lines(offset)


def one_trial(study):
    trial = study.ask()
    x = trial.suggest_float("x", 0, 1)
    trial.report(x, 0)
    study.tell(trial, x)


def is_interrupted(study, moment):
    """Makes a trial, with Ctrl-C at one of the moments at which Python runs signal handlers."""
    moments = itertools.count()
    files = ("_replay.py", *(os.path.join(folder, "_storage.py") for folder in ("mpi", "journal")))

    def profile(frame, event, argument):
        in_storage = frame.f_code.co_filename.endswith(files)
        if in_storage and event in ("call", "c_return") and next(moments) == moment:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        one_trial(study)
    except (KeyboardInterrupt, UnboundLocalError):  # The second is Optuna's, from `tell`.
        return True
    finally:
        sys.setprofile(None)
    return False


def test_a_rank_that_goes_on_after_ctrl_c_at_any_moment_agrees_with_the_file(tmp_path, monkeypatch):
    for moment in itertools.count():
        path = tmp_path / f"{moment}.log"
        monkeypatch.setitem(_open_connections, "direct", connection := DirectConnection(path))
        storage, sampler = RankStorage(connection, path), optuna.samplers.RandomSampler()
        study = optuna.create_study(study_name="s", storage=storage, sampler=sampler)
        one_trial(study)
        if not is_interrupted(study, moment):
            break
        one_trial(study)
        plain = JournalStorage(JournalFileBackend(str(path)))
        trials = optuna.load_study(study_name="s", storage=plain, sampler=sampler).trials
        assert study.trials == trials
        assert trials[-1].value == trials[-1].params["x"] == trials[-1].intermediate_values[0]
    assert moment > 100
