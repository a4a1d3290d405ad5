"""Ipopt, through CasADi, on convex programs. The cost is iterations plus evaluations."""

from functools import cache
from typing import Any

import casadi
import numpy as np

from benchmarks.tuning.scenarios._solver import scenario
from benchmarks.tuning.space import Config, choice, integer, real

N, M = 6, 2

_NO = "least_square_init_primal least_square_init_duals recalc_y expect_infeasible_problem "
_NO += "start_with_resto accept_every_trial_step perturb_always_cd"
_ORACLES = ("quality-function", "probing", "loqo")
_GLOBAL = ("obj-constr-filter", "kkt-error", "never-monotone-mode")
_STEPS = ("primal", "bound-mult", "min", "max", "full", "min-dual-infeas", "safer-min-dual-infeas")
_MONOTONE, _ADAPTIVE = ("mu_strategy", "monotone"), ("mu_strategy", "adaptive")
_OPTIONS = [
    *((choice(name, "no", "yes"), "no") for name in _NO.split()),
    (choice("mu_strategy", "monotone", "adaptive"), "monotone"),
    (choice("mu_oracle", *_ORACLES).when(*_ADAPTIVE), _ORACLES[0]),
    (choice("adaptive_mu_globalization", *_GLOBAL).when(*_ADAPTIVE), _GLOBAL[0]),
    (real("sigma_max", 1, 1000, log=True).when(*_ADAPTIVE), 100.0),
    (real("mu_max_fact", 1, 1e5, log=True).when(*_ADAPTIVE), 1000.0),
    (real("mu_init", 0.0001, 1000, log=True).when(*_MONOTONE), 0.1),
    (choice("mu_allow_fast_monotone_decrease", "yes", "no"), "yes"),
    (real("mu_linear_decrease_factor", 0.01, 0.9, log=True), 0.2),
    (real("mu_superlinear_decrease_power", 1.05, 1.95), 1.5),
    (real("barrier_tol_factor", 0.1, 1000, log=True), 10.0),
    (real("tau_min", 0.5, 0.9999), 0.99),
    (choice("alpha_for_y", *_STEPS), "primal"),
    (choice("bound_mult_init_method", "constant", "mu-based"), "constant"),
    (real("bound_mult_init_val", 0.001, 1000, log=True), 1.0),
    (real("constr_mult_init_max", 0.1, 1e5, log=True), 1000.0),
    *((real(f"{kind}bound_push", 0.0001, 10, log=True), 0.01) for kind in ("", "slack_")),
    *((real(f"{kind}bound_frac", 0.0001, 0.5, log=True), 0.01) for kind in ("", "slack_")),
    (choice("nlp_scaling_method", "gradient-based", "none"), "gradient-based"),
    (real("nlp_scaling_max_gradient", 1, 1e4, log=True), 100.0),
    (choice("corrector_type", "none", "affine", "primal-dual"), "none"),
    (real("alpha_red_factor", 0.1, 0.9), 0.5),
    (integer("max_soc", 0, 8), 4),
    (integer("watchdog_shortened_iter_trigger", 0, 20), 10),
    (real("kappa_sigma", 10, 1e12, log=True), 1e10),
    (real("theta_max_fact", 1, 1e6, log=True), 1e4),
]


@cache
def _problem() -> Any:
    """A sum of exponentials inside a few balls, with the data as parameters."""
    x, p = casadi.SX.sym("x", N), casadi.SX.sym("p", N, M + 2)
    cost = casadi.sum1(casadi.exp(p[:, 0] * x) - p[:, 1] * x)
    balls = casadi.vertcat(*(casadi.sumsqr(x - p[:, 2 + k]) for k in range(M)))
    return casadi.Function("nlp", [x, casadi.vec(p)], [cost, balls], ["x", "p"], ["f", "g"])


def build(rng: np.random.Generator) -> dict[str, Any]:
    scale = 0.3 * 100 ** (rng.random() ** 2)
    inside, centres = rng.uniform(0, 1, N), rng.normal(0, 2, (M, N))
    data = np.r_[scale * rng.uniform(0.2, 1, N), rng.uniform(0, 30, N), centres.ravel()]
    radii = ((centres - inside) ** 2).sum(axis=1) + rng.uniform(0.1, 2, M)
    return {"x0": rng.uniform(0, 2, N), "p": data, "lbx": 0, "ubx": 5, "ubg": radii}


def solve(options: Config, data: Any, seed: int, limit: float) -> tuple[float, float | None]:
    options = options | {"print_level": 0, "sb": "yes", "max_iter": 1 + int(limit / 2)}
    solver = casadi.nlpsol("solver", "ipopt", _problem(), {"ipopt": options, "print_time": False})
    cost, counts = float(solver(**data)["f"]), solver.stats()
    work = 1 + counts["iter_count"] + counts["n_call_nlp_f"]
    return work, cost if counts["success"] else None


DEFAULTS = {p.name: default for p, default in _OPTIONS}
SCENARIO = scenario("casadi", [p for p, _ in _OPTIONS], DEFAULTS, solve, build, cutoff=130)
