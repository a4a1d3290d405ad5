import copy
import random

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, distribution_to_json
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from optuna_race._study.journal import JournalFile
from optuna_race.mpi._replay import POSTED, QuickReplayStorage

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
