import gzip
import importlib.util
import re
from pathlib import Path

import optuna
import pytest

from optuna_race import solvers
from optuna_race.solvers._solver import Solver
from tests.solvers.conftest import knapsack

NAMES = ("cpsat", "highs", "scip")

# Maximise 5 a + 4 b with 2 a + 3 b <= 7, for whole numbers up to 3: the optimum is 15.
MPS = """NAME          small
ROWS
 N  OBJ
 L  C1
COLUMNS
    MARK      'MARKER'                 'INTORG'
    a         C1         2
    a         OBJ        5
    b         C1         3
    b         OBJ        4
    MARK      'MARKER'                 'INTEND'
RHS
    RHS       C1         7
BOUNDS
 UP BND       a          3
 UP BND       b          3
ENDATA
"""
PYOMO_LP = r"""\* Source Pyomo model name=unknown *\

max
o:
+1 ONE_VAR_CONSTANT
+5 x(0)
+4 x(1)

s.t.

c_u_a_:
+2 x(0)
+3 x(1)
<= 6

bounds
   1 <= ONE_VAR_CONSTANT <= 1
   0 <= x(0) <= 2
   0 <= x(1) <= 3
general
  x(0)
  x(1)
end
"""
FORMS = {
    "usual.mps": (MPS.replace("ROWS", "OBJSENSE\n    MAX\nROWS").encode(), 15),
    "pulp.mps": (f"*SENSE:Maximize\n{MPS}".encode(), 15),
    "pulp with sense.MPS": (f"OBJSENSE\n MAX\n{MPS}".encode(), 15),
    "pulp-minimum.mps": (f"*SENSE:Minimize\n{MPS}".encode(), 0),
    "windows.mps": (f"*SENSE:Maximize\n{MPS}".replace("\n", "\r\n").encode("utf-8-sig"), 15),
    "packed.mps.gz": (gzip.compress(f"*SENSE:Maximize\n{MPS}".encode()), 15),
    "pyomo.lp": (PYOMO_LP.encode(), 11),
    "größe.lp.gz": (gzip.compress(knapsack(0)[0].encode()), knapsack(0)[1]),
}


def solver_of(name, *files, fixed=None, threads=1):
    return Solver(name, files, files, fixed, threads)


def optimum(solver, model, seed=1, changes=None):
    result = solver.runner(30)(changes or {}, str(model), seed)
    assert result.status == "ok"
    return result.metrics["objective"]


@pytest.mark.parametrize("name", NAMES)
def test_every_form_of_a_model_has_its_true_optimum(name, tmp_path):
    for file, (data, expected) in FORMS.items():
        (path := tmp_path / file).write_bytes(data)
        assert optimum(solver_of(name, path), path) == pytest.approx(expected), file


def test_cpsat_reads_its_binary_and_text_models_and_tunes_what_they_use(tmp_path):
    from ortools.sat.python import cp_model

    model = cp_model.CpModel()
    starts = [model.new_int_var(0, 9, "") for _ in range(3)]
    model.add_no_overlap(model.new_fixed_size_interval_var(x, 3, "") for x in starts)
    model.maximize(sum(starts))
    for file in ("m.pb", "m.pb.txt", "m"):
        model.export_to_file(str(path := tmp_path / file))
        solver = solver_of("cpsat", path)
        assert optimum(solver, path) == 9 + 6 + 3
    assert "use_strong_propagation_in_disjunctive" in solver.space.baseline
    assert "use_overload_checker_in_cumulative" not in solver.space.baseline


@pytest.mark.parametrize("name", NAMES)
def test_random_settings_on_a_permuted_model_keep_its_optimum(name, models):
    solver = solver_of(name, models / "k03.lp")
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for seed in range(10):
        changes = solver.space.suggest(trial := study.ask())
        assert optimum(solver, models / "k03.lp", seed, changes) == pytest.approx(knapsack(3)[1])
        solver.write(trial.params, "settings")
        assert len(Path("settings").read_text().splitlines()) == len(changes)


@pytest.mark.parametrize("name", NAMES)
def test_a_run_that_is_cut_short_at_any_point_claims_nothing_false(name, models):
    solver = solver_of(name, model := models / "k05.lp")
    solver.answers.note({}, "m", solver.runner(30)({}, str(model), 1).metrics)
    for step in range(5, 25):
        result = solver.runner(0.7**step)({}, str(model), step)
        assert not solver.answers.refutes("m", result.metrics)
        assert result.metrics.get("objective", 0) <= knapsack(5)[1] + 1e-6


def test_highs_gets_its_rows_and_columns_in_a_new_order(models):
    from optuna_race.solvers import _highs

    solver = _highs.read(str(models / "k03.lp"))
    before = list(solver.getLp().col_cost_)
    _highs._permute(solver, 1)
    assert before != list(solver.getLp().col_cost_)
    assert sorted(before) == sorted(solver.getLp().col_cost_)


@pytest.mark.parametrize("name", NAMES)
def test_the_space_steers_the_search_and_holds_no_gap_tolerance_or_limit(name, models):
    names = solver_of(name, models / "k00.lp").space.baseline
    assert (20 if name == "highs" else 40) <= len(names) <= 80
    barred = "gap|tol|limits/|numerics/|time_limit|_seconds|mip_max|stop_after|seed|threads|workers"
    assert not [name for name in names if re.search(barred, name)]


def test_highs_tunes_the_simplex_for_a_linear_program(tmp_path):
    (path := tmp_path / "m.lp").write_text("Maximize\n x + y\nSubject To\n x + 2 y <= 4\nEnd\n")
    solver = solver_of("highs", path)
    assert "solver" in solver.space.baseline
    assert not [name for name in solver.space.baseline if name.startswith("mip")]
    assert optimum(solver, path, changes={"solver": "ipm"}) == pytest.approx(4)


@pytest.mark.parametrize("name", NAMES)
def test_miplib_models_have_their_published_optima(name, reference_data):
    for file, expected in {"p0033.mps": 3089, "flugpl.mps": 1201500}.items():
        path = reference_data / "miplib3" / file
        assert optimum(solver_of(name, path), path) == pytest.approx(expected)


@pytest.mark.parametrize("name", NAMES)
def test_every_model_that_cannot_be_read_is_named_before_any_tuning(name, models, command):
    bad = {"empty.mps": "", "cut.mps": MPS[:200], "prose.lp": "Dear all,\nEnd", "no.mps.gz": MPS}
    for file, text in bad.items():
        (models / file).write_text(text)
    error = command(name, "models")
    assert sorted(re.findall(r"cannot read the model models.(\S+):", error)) == sorted(bad)
    assert not list(Path().glob("*.journal"))


def test_a_missing_solver_gets_its_install_line(models, command, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert 'pip install "optuna-race[scip]"' in command("scip", "models")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("cpsat", "cut_level: 1\nnonsense: 3", "line 2.*nonsense"),
        ("cpsat", "cut_level: 2.7", r"2\.7"),
        ("highs", "# mine\nnonsense = 3", "line 2.*nonsense"),
        ("highs", "mip_pscost_minreliable = 2.7", r"line 1.*2\.7"),
        ("highs", "presolve off", "line 1"),
        ("scip", "nonsense = 3", "line 1.*nonsense"),
        ("scip", "separating/maxcuts = 2.7", "line 1.*separating/maxcuts"),
        ("scip", "separating/maxcuts = -5", "separating/maxcuts"),
    ],
)
def test_a_setting_that_the_solver_would_pass_over_is_refused(name, text, cause, models):
    Path("mine").write_text(text)
    with pytest.raises(ValueError, match=f"settings in mine.*{cause}"):
        getattr(solvers, name)(models, fixed="mine")


def test_fixed_settings_decide_conditions_and_threads(models):
    Path("mine").write_text("linearization_level: 0\r\nnum_workers: 2", encoding="utf-8-sig")
    solver = solver_of("cpsat", models / "k00.lp", fixed="mine")
    assert not {"linearization_level", "cut_level"} & solver.space.baseline.keys()
    assert "use_lns" in solver.space.baseline
    with pytest.raises(ValueError, match="sets 2 thread"):
        solver_of("cpsat", models / "k00.lp", fixed="mine", threads=4)
