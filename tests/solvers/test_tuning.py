import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import optuna
import psutil
import pytest

import optuna_race
from optuna_race import solvers
from optuna_race._cli import main
from optuna_race.solvers import _run
from optuna_race.solvers._answers import Answer, Answers, Clock
from optuna_race.solvers._process import SolverFailed, call
from optuna_race.solvers._solver import Solver
from optuna_race.solvers._space import SolverSpace
from tests.solvers.conftest import knapsack, market_split

FIXED = {
    "cpsat": ("relative_gap_limit: 0.3\ncut_level: 0\n", "cut_level"),
    "highs": ("mip_rel_gap = 0.3\nmip_allow_restart = false\n", "mip_allow_restart"),
    "scip": ("limits/gap = 0.3\nlp/pricing = d fix\n", "lp/pricing"),
}


def new_study():
    sampler = optuna_race.RaceSampler(seed=0)
    return optuna.create_study(sampler=sampler, pruner=optuna_race.FriedmanPruner())


def loaded(name, line):
    """Carry out the printed line, and give a function from a setting's name to its value."""
    if name == "highs":
        import highspy

        exec(line, {"highs": (highs := highspy.Highs())})
        return lambda key: highs.getOptionValue(key)[1]
    import pyscipopt

    exec(line, {"model": (model := pyscipopt.Model())})
    return model.getParam


@pytest.mark.parametrize("name", FIXED)
def test_the_command_writes_the_users_settings_and_the_changes(name, models, command, log):
    text, own = FIXED[name]
    (models / "mine").write_text(text)
    (models / "README.md").write_text("Knapsacks.")
    words = name, "models", "--fixed", models / "mine", "--max-runs", 40, "--parallel", 2
    result = command(*words)
    assert (result["n_training"], result["n_held_out"], result["cost"]) == (7, 5, "time")
    assert own not in result["params"]
    # To stop at the user's gap is no wrong answer.
    assert result["suspects"] == []
    written = Path(result["settings_file"]).read_text()
    assert written.startswith(text)
    assert len(written.splitlines()) == 2 + len(result["changes"])
    assert command(*words) == result
    assert "Resuming" in log.text


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("highs", {"presolve": "off", "mip_heuristic_effort": 0.25, "mip_allow_restart": False}),
        ("scip", {"lp/pricing": "d", "conflict/enable": False, "separating/maxcuts": 7}),
    ],
)
def test_the_printed_line_loads_the_settings(name, changes, models):
    solver = Solver(name, [models / "k00.lp"], [], None, 1)
    solver.write(solver.space.baseline | changes, "it's mine")
    value_of = loaded(name, solver.loading("it's mine"))
    assert {key: value_of(key) for key in changes} == changes


def test_the_printed_line_loads_cpsats_settings(tmp_path):
    from ortools.sat.python import cp_model

    model = cp_model.CpModel()
    model.maximize(model.new_int_var(0, 9, ""))
    model.export_to_file(str(tmp_path / "m.pb"))
    found = Solver("cpsat", [tmp_path / "m.pb"], [], None, 1)
    found.write({"search_branching": "LP_SEARCH", "cut_level": 1}, tmp_path / "out")
    exec(found.loading(tmp_path / "out"), {"solver": (solver := cp_model.CpSolver())})
    assert str(solver.parameters).split() == ["search_branching:", "LP_SEARCH", "num_workers:", "1"]


def test_one_model_is_enough_from_python(models):
    solver, study = solvers.scip(models / "k01.lp"), new_study()
    optuna_race.optimize(study, solver.objective, baseline=solver.baseline, max_runs=30, n_jobs=2)
    found = [run.metrics["objective"] for run in optuna_race.runs(study) if run.status == "ok"]
    assert len(found) > 20
    assert found == pytest.approx([knapsack(1)[1]] * len(found))
    solver.write(solver.baseline, "tuned.set")
    assert Path("tuned.set").read_text() == ""


def test_the_objective_serves_study_optimize_and_validate(models):
    solver, study = solvers.scip([models / "k01.lp", models / "k02.lp"]), new_study()
    study.optimize(solver.objective, n_trials=2)
    unseen = [str(models / f"k0{k}.lp") for k in (3, 4, 5)]
    found = optuna_race.validate(study, solver.objective, unseen, baseline=solver.baseline)
    assert [run.status for run in found.baseline.runs] == ["ok"] * 3
    objectives = {run.instance: run.metrics["objective"] for run in found.baseline.runs}
    assert objectives == pytest.approx({k: knapsack(3 + k)[1] for k in range(3)})


def test_a_model_that_the_defaults_do_not_solve_is_tuned_for_the_gap(models, command, log):
    Path("hard.lp").write_text(market_split())
    result = command("highs", "hard.lp", "--time-limit", "20ms", "--max-runs", 20)
    assert result["cost"] == "gap"
    assert "Tuning for the gap" in log.text


def test_the_gap_is_a_share_of_the_larger_of_objective_and_bound():
    pairs = [(100, 80), (-80, -100), (5, -50), (None, 3)]
    assert [Answer(Clock(1, 1), False, False, *pair).gap() for pair in pairs] == [20, 20, 100, 100]


def test_a_crash_ends_only_the_solvers_process(models):
    Path("hard.lp").write_text(market_split())
    before = {*psutil.Process().children()}
    # No other test uses three threads, so this solver has a new process.
    solver = Solver("highs", [Path("hard.lp")], [], None, 3)
    (child,) = (p for p in {*psutil.Process().children()} - before if "popen" in str(p.cmdline()))
    threading.Timer(0.2, child.kill).start()
    with pytest.raises(SolverFailed, match="crashed"):
        solver.runner(60)({}, "hard.lp", 1)
    with pytest.raises(TimeoutError):
        call(
            "highs",
            3,
            "solve",
            solver._setup,
            {},
            str(Path("hard.lp").absolute()),
            1,
            60,
            timeout=1,
        )
    assert solver.runner(60)({}, "models/k00.lp", 1).status == "ok"


def answer(objective, bound, solved=True, maximize=False):
    return Answer(Clock(1, 1), solved, maximize, objective, bound).metrics()


@pytest.mark.parametrize(
    ("known", "other", "is_wrong"),
    [
        (answer(100, 100), answer(101, 101), True),
        (answer(100, 100), answer(100.0001, 100.0001), False),
        (answer(100, 100), answer(None, None), True),
        (answer(100, 100), answer(None, None, solved=False), False),
        (answer(100, 100), answer(130, 95), False),
        (answer(100, 50, solved=False), answer(130, 110, solved=False), True),
        (answer(100, 100, maximize=True), answer(99, 99, maximize=True), True),
        (answer(100, 120, False, maximize=True), answer(110, 110, maximize=True), False),
        (answer(None, None), answer(None, None), False),
    ],
)
def test_an_answer_is_wrong_if_a_known_solution_contradicts_it(known, other, is_wrong):
    for order in ((({}, known), ({"x": 1}, other)), (({"x": 1}, other), ({}, known))):
        answers = Answers()
        for changes, metrics in order:
            answers.note(changes, "m", metrics)
        assert answers.wrong_on({"x": 1}) == ("m" if is_wrong else None)
        assert answers.wrong_on({}) is None


class Mock:
    """HiGHS as it might be. The optimum is 10, but without presolve it at once claims 11.

    Until ``reveals``, other runs stop at a gap, with a solution of 12.
    """

    def __init__(self, monkeypatch, reveals=lambda: True):
        self.reveals = reveals
        monkeypatch.setattr(_run, "call", self)
        monkeypatch.setattr("optuna_race.solvers._solver.SolverSpace", self.small_space)

    def small_space(self, knobs, present, fixed):
        few = "presolve", "mip_heuristic_run_zi_round", "mip_heuristic_effort"
        return SolverSpace({name: knobs[name] for name in few}, present, fixed)

    def __call__(self, solver, threads, task, setup, changes, model, seed, limit, timeout):
        seconds = 0.1 + changes.get("mip_heuristic_effort", 0.05) / 10 + seed % 100 / 1e4
        if changes.get("presolve") == "off":
            return Answer(Clock(seconds, seconds / 100), True, False, 11, 11)
        if changes.get("mip_heuristic_run_zi_round"):
            raise SolverFailed("the solver crashed")
        return Answer(
            Clock(seconds, seconds), True, False, *((10, 10) if self.reveals() else (12, 9))
        )


def test_the_summary_names_what_crashes_and_wrong_answers_share(models, command, monkeypatch):
    Mock(monkeypatch)
    result = command("highs", "models", "--max-runs", 150)
    named = {entry["status"]: entry["settings"][0]["setting"] for entry in result["suspects"]}
    assert named == {"failed": "mip_heuristic_run_zi_round = True", "rejected": "presolve = off"}
    assert result["params"]["presolve"] == "choose"


def test_a_wrong_answer_that_shows_only_in_the_closing_runs_does_not_win(
    models, command, monkeypatch
):
    closing = []
    Mock(monkeypatch, reveals=lambda: bool(closing))
    validate = optuna_race.validate
    monkeypatch.setattr(
        "optuna_race._cli.tuning.validate", lambda *a, **k: closing.append(1) or validate(*a, **k)
    )
    for _ in ("first", "resumed"):
        result = command("highs", "models", "--max-runs", 150)
        assert result["comparison"]["verdict"] == "gave a wrong answer"
        assert Path(result["settings_file"]).read_text() == ""


def test_a_wrong_answer_that_shows_only_after_a_resume_does_not_win(models, command, monkeypatch):
    mock = Mock(monkeypatch, reveals=lambda: False)
    assert command("highs", "models", "--max-runs", 150)["params"]["presolve"] == "off"
    mock.reveals = lambda: True
    assert command("highs", "models", "--max-runs", 250)["params"]["presolve"] == "choose"


def test_python_knows_of_a_resumed_studys_answers(models, monkeypatch):
    mock, study = Mock(monkeypatch, reveals=lambda: False), new_study()
    solver = solvers.highs(models / "k00.lp")
    optuna_race.optimize(study, solver.objective, baseline=solver.baseline, max_runs=100)
    fooled = study.best_params
    assert fooled["presolve"] == "off"

    mock.reveals = lambda: True
    solver = solvers.highs(models / "k00.lp")
    optuna_race.optimize(study, solver.objective, max_runs=200)
    assert study.best_params["presolve"] == "choose"
    assert optuna_race.elites(study)[0].params["presolve"] == "choose"
    with pytest.raises(ValueError, match=r"wrong answer on .*k00"):
        solver.write(fooled, "tuned.opt")


def test_an_answer_that_is_refuted_after_the_last_run_is_not_best_params(models, monkeypatch):
    Mock(monkeypatch, reveals=lambda: False)
    solver, study = solvers.highs(models / "k00.lp"), new_study()

    def refute_at_the_end(study):
        if sum(bool(race.elites) for race in optuna_race.races(study)) == n_races:
            solver._solver.answers.note(None, str(models / "k00.lp"), answer(10, 10))

    options = {"baseline": solver.baseline, "max_runs": 60}
    optuna_race.optimize(fooled := new_study(), solver.objective, **options)
    assert fooled.best_params["presolve"] == "off"
    n_races = len(optuna_race.races(fooled))
    optuna_race.optimize(study, solver.objective, **options, callbacks=[refute_at_the_end])
    assert study.best_params["presolve"] != "off"
    assert optuna_race.elites(study)[0].params == study.best_params
    solver.write(study.best_params, "tuned.opt")


def test_a_study_does_not_go_on_under_other_fixed_settings(models, monkeypatch):
    Mock(monkeypatch)
    solver, study = solvers.highs(models), new_study()
    optuna_race.optimize(study, solver.objective, baseline=solver.baseline, max_runs=30)
    Path("mine").write_text("presolve = off")
    with pytest.raises(ValueError, match="cannot go on: it has fixed="):
        optuna_race.optimize(study, solvers.highs(models, fixed="mine").objective, max_runs=60)


def test_the_users_settings_file_is_not_overwritten(models, command):
    Path("highs-tuned.opt").write_text("presolve = off")
    assert "inputs" in command("highs", "models", "--fixed", "highs-tuned.opt")
    assert Path("highs-tuned.opt").read_text() == "presolve = off"


@pytest.mark.skipif(not shutil.which("mpirun"), reason="There is no mpirun.")
def test_ranks_make_the_runs_and_the_report_reads_them(models):
    code = "import sys; from optuna_race._cli import main; sys.exit(main())"
    words = ["solver", "scip", "models", "--max-runs", "30", "--json", "--quiet"]
    out = subprocess.check_output(["mpirun", "-n", "2", sys.executable, "-c", code, *words])
    result = json.loads(out)
    assert result["n_runs"] > 20
    assert result["suspects"] == []
    assert main(["report", result["journal"], "--study", result["study"]]) == 0
    assert "The settings file scip-tuned.set" in Path("scip.html").read_text(encoding="utf-8")
