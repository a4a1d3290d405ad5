"""No false solution: other basins, refuted replies, ties, the leader's limits and the costs."""

import json
from wsgiref.util import setup_testing_defaults

import numpy as np
import optuna
import pytest
from optuna.distributions import FloatDistribution as Real
from optuna.distributions import IntDistribution as Whole
from optuna.storages.journal import BaseJournalBackend, JournalFileBackend, JournalStorage
from optuna_dashboard import get_note, save_note, wsgi

from hblemo_sampler import BilevelProblem, archive, copy_archive, follower_evaluations, problems
from hblemo_sampler._evaluations import Evaluations
from optuna_race import open_journal
from tests.hblemo import toy
from tests.hblemo.toy import UNIT, minimise


def test_a_reply_in_the_followers_worse_basin_is_no_solution():
    """Mirrlees' problem, whose optimum is 1.0018. The worse basin promises 0.67 and less."""

    def follower(y, x):
        return -y["u"] * np.exp(-((x[:, 0] + 1) ** 2)) - np.exp(-((x[:, 0] - 1) ** 2))

    problem = BilevelProblem({"u": Real(-2, 4)}, {"v": Real(-2, 2)}, follower)
    study = minimise(problem, lambda u, v: (u - 2) ** 2 + (v - 1) ** 2, 250)
    assert 1.0017 < archive(study)[0].value == study.best_value < 1.05


def test_a_rugged_follower_gives_its_deepest_well():
    def rastrigin(y, x):
        d = x - y["u"]
        return (d**2 + 10 * (1 - np.cos(2 * np.pi * d))).sum(axis=1)

    problem = BilevelProblem({"u": Real(-1, 1)}, dict.fromkeys("abc", Real(-4, 4)), rastrigin)
    u, *x = minimise(problem, lambda u, a, b, c: u**2 - a - b - c, 10).best_params.values()
    assert x == pytest.approx([u] * 3, abs=1e-4)


def hidden_well(y, x):
    """The well at 0.85 is always the deeper, but too narrow to find unless u is near 1."""
    width = 1e-7 + 0.1 * max(y["u"] - 0.9, 0) * 10
    return np.minimum((x[:, 0] - 0.2) ** 2, ((x[:, 0] - 0.85) / width) ** 2 - 1)


def best_in_dashboard(storage):
    """The trials on the dashboard's "Best Trials" card, from the request that its page makes."""
    study_id = storage.get_study_id_from_name("s")
    request = {"PATH_INFO": f"/api/studies/{study_id}"}
    setup_testing_defaults(request)
    answer = b"".join(wsgi(storage)(request, lambda *_: None))
    return [trial["number"] for trial in json.loads(answer)["best_trials"]]


def storage_at(kind, folder):
    if kind == "own journal":
        return open_journal(folder / "study.log")
    if kind == "journal":
        return JournalStorage(JournalFileBackend(str(folder / "study.log")))
    return f"sqlite:///{folder}/study.db" if kind == "sqlite" else None


@pytest.mark.parametrize("kind", ["memory", "journal", "own journal", "sqlite"])
def test_finished_trials_that_are_refuted_later_stop_being_solutions(kind, tmp_path):
    problem = BilevelProblem({"u": UNIT}, {"v": UNIT}, hidden_well)
    fooled = [{"u": 0.1}, {"u": 0.3}, {"u": 0.2}]
    study = minimise(
        problem, lambda u, v: u + v, 3, storage=storage_at(kind, tmp_path), enqueued=fooled
    )
    assert study.best_value == pytest.approx(0.3, abs=1e-5)

    study.enqueue_trial({"u": 1.0})
    study.optimize(toy.objective(problem, lambda u, v: u + v), n_trials=1)
    assert [trial.number for trial in archive(study)] == [study.best_trial.number] == [3]
    assert [trial.user_attrs["hblemo_status"] for trial in study.trials[:3]] == ["refuted"] * 3
    assert "trial 0, 1, 2." in get_note(study)
    assert best_in_dashboard(study._storage) == [3]
    assert [trial.number for trial in archive(copy_archive(study))] == [0]

    if kind != "memory":
        loaded = optuna.load_study(study_name="s", storage=storage_at(kind, tmp_path))
        assert [loaded.best_trial.number] == best_in_dashboard(loaded._storage) == [3]
        assert loaded.trials[:3] == study.trials[:3]
        study = toy.new_study(problem, directions=["minimize"], storage=storage_at(kind, tmp_path))
        assert [trial.number for trial in archive(study)] == [3]
    study.optimize(toy.objective(problem, lambda u, v: u + v), n_trials=12)
    assert study.best_params["v"] == archive(study)[0].params["v"] == pytest.approx(0.85, abs=1e-5)
    engine = study.sampler._search.engine
    assert not {0, 1, 2} & {*engine.population.number, *engine.archive.number}


def test_a_front_that_is_refuted_later_leaves_the_loaded_study(tmp_path):
    problem = BilevelProblem({"u": UNIT}, {"v": UNIT}, hidden_well)
    study = toy.new_study(problem, storage=storage_at("journal", tmp_path))
    watcher = optuna.load_study(study_name="s", storage=storage_at("journal", tmp_path))
    for u in 0.1, 0.3, 0.2, 1.0:
        study.enqueue_trial({"u": u})
        trial = study.ask({"u": UNIT, "v": UNIT})
        assert len(watcher.trials) == trial.number + 1  # Its place in the file stays valid.
        study.tell(trial, [u, trial.params["v"] - u])
    loaded = optuna.load_study(study_name="s", storage=storage_at("journal", tmp_path))
    assert [t.number for t in loaded.best_trials] == best_in_dashboard(loaded._storage) == [3]
    assert watcher.trials[3] == loaded.trials[3]


def test_a_storage_that_cannot_be_corrected_is_named_in_a_warning(monkeypatch):
    class Remote(BaseJournalBackend, list):
        def read_logs(self, start):
            return json.loads(json.dumps(self[start:]))

        def append_logs(self, logs):
            self.extend(logs)

    warnings = []
    monkeypatch.setattr("hblemo_sampler._sampler._logger.warning", warnings.append)
    problem = BilevelProblem({"u": UNIT}, {"v": UNIT}, hidden_well)
    options = {"storage": JournalStorage(Remote()), "enqueued": [{"u": 0.1}, {"u": 1.0}]}
    assert minimise(problem, lambda u, v: u + v, 2, **options).best_trial.number == 1
    assert "cannot be corrected" in warnings[0]


@pytest.mark.parametrize("kind", ["memory", "journal", "sqlite"])
def test_the_dashboard_names_no_trial_that_breaks_a_constraint_of_the_leader(kind, tmp_path):
    problem, fixed = BilevelProblem({"u": UNIT}, {}), [{"u": u} for u in (0.1, 0.6, 0.2)]
    storage = storage_at(kind, tmp_path)
    study = minimise(problem, lambda u: (u, 0.5 - u), 3, storage=storage, enqueued=fixed)
    assert best_in_dashboard(study._storage) == [1]
    assert [trial.value for trial in study.trials] == [0.1, 0.6, 0.2]
    assert "set_trial_state_values" not in vars(study._storage)


def test_a_reply_that_is_refuted_before_its_trial_ends_is_stored_as_infeasible(tmp_path):
    def follower(y, x):  # A second, deeper well opens below u = 0.01.
        well = (x[:, 0] - 0.8) ** 2 - 1 if y["u"] < 0.01 else np.inf
        return np.minimum((x[:, 0] - 0.2) ** 2, well)

    problem = BilevelProblem({"u": UNIT}, {"v": UNIT}, follower)
    storage = storage_at("journal", tmp_path)
    study = minimise(problem, lambda u, v: u + v, 30, storage=storage)
    loaded = optuna.load_study(study_name="s", storage=storage_at("journal", tmp_path))
    assert loaded.best_value == archive(loaded)[0].value > 0.21 - 1e-5
    for trial in loaded.trials:
        if trial.params["u"] < 0.01 and trial.params["v"] < 0.5:
            assert trial.user_attrs["hblemo_status"] == "refuted"
    assert [t.constraints for t in loaded.trials] == [t.constraints for t in study.trials]


def test_each_trial_and_the_note_say_which_trials_are_solutions():
    objective = problems.load("TP1")
    study = toy.solve(objective, 200, objective.problem, variant="published")
    for trial in study.trials:
        status = "infeasible" if trial.constraints["G1"] > 0 else "solution"
        status = "uncertified" if trial.constraints["hblemo:uncertified"] else status
        assert trial.user_attrs["hblemo_status"] == status
        assert trial.state.name == ("COMPLETE" if status == "solution" else "PRUNED")
    assert "`hblemo_status`" in get_note(study)
    assert best_in_dashboard(study._storage) == [trial.number for trial in archive(study)]


def test_a_note_of_the_users_is_kept():
    study = toy.new_study()
    save_note(study, "Mine.")
    study.optimize(toy.leader, n_trials=1)
    assert get_note(study) == "Mine."


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("lower", "follower", "limits"),
    [
        (Real(-1, 1), lambda y, x: -(x[:, 0] ** 2), None),
        (Real(-2, 3), lambda y, x: (x[:, 0] ** 2 - 1) ** 2, None),
        (Real(-2, 3), lambda y, x: np.maximum(np.abs(x[:, 0]) - 1, 0) ** 2, None),
        (Real(-1, 1), lambda y, x: -x.sum(axis=1), lambda y, x: x.sum(axis=1)),
        (Whole(-3, 3), lambda y, x: np.abs(np.abs(x[:, 0]) - 1), None),
    ],
    ids=["ends", "wells", "plateau", "face", "integers"],
)
def test_among_equal_replies_the_leader_gets_its_best(lower, follower, limits, sign):
    names = "vw" if limits else "v"
    problem = BilevelProblem({}, dict.fromkeys(names, lower), follower, limits)
    study = minimise(problem, lambda v, w=0: sign * v, 60 if isinstance(lower, Real) else 4)
    assert study.best_value == pytest.approx(-1, abs=0.03)


def test_a_follower_that_is_indifferent_at_one_round_number_is_found_out():
    problem = BilevelProblem({"u": Real(-0.7, 2)}, {"v": Real(-1, 1)}, lambda y, x: y["u"] * x**2)
    study = minimise(problem, lambda u, v: (v - 0.5) ** 2 + u**2, 400)
    assert study.best_params == {"u": 0, "v": pytest.approx(0.5, abs=0.05)}


def test_an_optimum_on_two_of_the_leaders_constraints_is_reached():
    """Shimizu and Aiyoshi's problem."""

    def leader(a, b, c, d):
        return (a - 30) ** 2 + (b - 20) ** 2 - 20 * c + 20 * d, 30 - a - 2 * b, a + b - 25

    problem = BilevelProblem(
        {"a": Real(0, 25), "b": Real(0, 15)},
        dict.fromkeys("cd", Real(0, 10)),
        lambda y, x: ((x - [y["a"], y["b"]]) ** 2).sum(axis=1),
    )
    assert minimise(problem, leader, 300).best_value == pytest.approx(225, abs=0.25)


def test_restarts_leave_a_wide_local_optimum_before_the_search_converges():
    def leader(u, v):
        return min(1 + (u - 0.2) ** 2 + (v - 0.2) ** 2, 20 * ((u - 0.85) ** 2 + (v - 0.85) ** 2))

    study = minimise(BilevelProblem({"u": UNIT, "v": UNIT}, {}), leader, 5000, population_size=10)
    assert study.best_value < 1e-3
    assert len(study.trials) < 5000
    assert "restarts in a row have found nothing better" in study.user_attrs["hblemo_stop"]


def recorded(function, calls):
    def wrapped(y, x):
        calls.extend((*y.values(), *row) for row in x.tolist())
        return function(y, x)

    return wrapped


@pytest.mark.parametrize("options", [{}, {"variant": "published"}, {"local_search": False}])
def test_no_point_is_evaluated_twice(options):
    calls = []
    problem = toy.problem(
        upper={"y": Real(0, 1, step=0.25)}, follower=recorded(toy.follower, calls)
    )
    study = minimise(problem, lambda y, a, b: b - a, 30, **options)
    assert len(set(calls)) == len(calls) == follower_evaluations(study)


def test_the_values_of_the_longest_unused_y_make_room_for_new_ones(monkeypatch):
    monkeypatch.setattr("hblemo_sampler._evaluations.MAX_BYTES", 40)
    known, calls = Evaluations(), []
    for y in b"a", b"b", b"c", b"a", b"d", b"a", b"b":
        values = known.get(y, np.ones((1, 1)), lambda x, y=y: calls.append(y) or x * y[0])
        assert values.tolist() == [[y[0]]]
    assert calls == [b"a", b"b", b"c", b"d", b"b"]


def test_a_smooth_follower_costs_little():
    def follower(y, x):
        return (x[:, 0] - y["y"]) ** 2 + (x[:, 1] - x[:, 0] ** 2) ** 2

    def leader(y, a, b):
        return (a - 0.3) ** 2 + b

    assert follower_evaluations(minimise(toy.problem(follower=follower), leader, 1)) < 200
    assert follower_evaluations(minimise(toy.problem(follower=follower), leader, 100)) < 5000


@pytest.mark.parametrize("budget", [10, 700, 1500])
@pytest.mark.parametrize("options", [{}, {"variant": "published"}, {"local_search": False}])
def test_the_followers_budget_is_never_exceeded_and_holds_for_the_whole_study(budget, options):
    calls = []
    problem = toy.problem(follower=recorded(toy.follower, calls))
    options = options | {"max_follower_evaluations": budget}
    study = toy.solve(toy.leader, 1000, problem, **options)
    # It stops short by less than one call's rows.
    assert budget - 130 < follower_evaluations(study) == len(calls) <= budget
    assert all(trial.values for trial in study.trials[:-1])

    study.sampler = toy.new_study(problem, **options).sampler
    n_trials = len(study.trials)
    study.optimize(toy.leader, n_trials=1000)
    assert len(calls) <= budget
    assert len(study.trials) < n_trials + 10


def test_an_error_while_a_reply_is_challenged_leaves_it_uncertified_and_can_be_caught():
    state = {"is_after_leader": False, "has_raised": False}

    def follower(y, x):
        if state == {"is_after_leader": True, "has_raised": False}:
            state["has_raised"] = True
            raise OSError
        return toy.follower(y, x)

    study = toy.new_study(toy.problem(follower=follower))
    while not state["has_raised"]:
        trial = study.ask()
        values = toy.leader(trial)
        state["is_after_leader"] = True
        study.tell(trial, values)
        state["is_after_leader"] = False
    study.optimize(toy.leader, n_trials=2, catch=OSError)
    statuses = [(trial.state.name, trial.user_attrs.get("hblemo_status")) for trial in study.trials]
    assert statuses[-3:] == [
        ("PRUNED", "uncertified"),
        ("FAIL", None),
        ("COMPLETE", "solution"),
    ]
