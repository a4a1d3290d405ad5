import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from sklearn.svm import SVC

from hblemo_sampler.svm._kernels import gaussian_product, new_cache
from hblemo_sampler.svm._smo import solve

KERNELS = pytest.mark.parametrize("gamma", [None, 0.4])


def overlapping(n, seed=0):
    """A third of the rows are positive, and some rows repeat."""
    rng = np.random.default_rng(seed)
    t = np.where(np.arange(n) % 3 == 0, 1.0, -1.0)
    X = rng.normal(size=(n, 3)) + 0.6 * t[:, None]
    X[-4:] = X[:4]
    return X, t


def gram(X, gamma):
    return linear_kernel(X) if gamma is None else rbf_kernel(X, gamma=gamma)


def decisions(solution, X, gamma):
    return gram(X, gamma) @ solution.dual.coef + solution.intercept


def primal_by_slsqp(features, t, C1, C2):
    """Equation 2 of the thesis as it stands: w, b, slack and surplus are all variables."""
    n, d = features.shape
    linear = np.concatenate([np.zeros(d + 1), np.broadcast_to(C1, n), -np.broadcast_to(C2, n)])
    quadratic = np.arange(len(linear)) < d
    margins = np.hstack([t[:, None] * features, t[:, None], np.eye(n), -np.eye(n)])
    result = minimize(
        lambda v: (v[:d] @ v[:d] / 2 + linear @ v, quadratic * v + linear),
        np.zeros(len(linear)),
        jac=True,
        method="SLSQP",
        bounds=[(None, None)] * (d + 1) + [(0, None)] * (2 * n),
        constraints=LinearConstraint(margins, lb=1),
        options={"ftol": 1e-11, "maxiter": 1000},
    )
    return features @ result.x[:d] + result.x[d], result.fun


@KERNELS
@pytest.mark.parametrize("C", [0.001, 1.0, 30.0])
def test_without_a_surplus_cost_it_equals_svc(gamma, C):
    X, t = overlapping(300)
    svc = SVC(C=C, kernel="precomputed", tol=1e-8).fit(gram(X, gamma), t)
    solution = solve(X, t, C, gamma=gamma, tol=1e-8)
    assert solution.converged
    # libsvm holds its kernel in single precision.
    expected = svc.decision_function(gram(X, gamma))
    np.testing.assert_allclose(decisions(solution, X, gamma), expected, atol=2e-3)


@KERNELS
@pytest.mark.parametrize(("C1", "C2", "weight"), [(1, 0.01, 1), (2, 0.8, 1), (0.5, 0.1, 3)])
def test_with_a_surplus_cost_it_equals_a_primal_qp_solver(gamma, C1, C2, weight):
    X, t = overlapping(30)
    weights = np.where(t > 0, weight, 1.0)
    K = gram(X, gamma)
    values, vectors = np.linalg.eigh(K)
    features = vectors[:, values > 1e-10] * np.sqrt(values[values > 1e-10])
    expected, optimum = primal_by_slsqp(features, t, C1 * weights, C2 * weights)

    solution = solve(X, t, C1 * weights, C2 * weights, gamma=gamma, tol=1e-9)
    coef = solution.dual.coef
    assert t @ coef - coef @ K @ coef / 2 == pytest.approx(optimum, abs=1e-6)
    np.testing.assert_allclose(decisions(solution, X, gamma), expected, atol=1e-4)


@KERNELS
@pytest.mark.parametrize("seed", range(5))
def test_a_start_from_any_other_costs_ends_at_the_same_classifier(gamma, seed):
    X, t = overlapping(120, seed)
    rng = np.random.default_rng(seed)
    start = None
    for _ in range(6):
        C1 = 10 ** rng.uniform(-2, 1) * np.where(t > 0, rng.uniform(1, 3), 1)
        C2 = C1 * rng.choice([0, 0.001, 0.45])
        cold = solve(X, t, C1, C2, gamma=gamma, tol=1e-8)
        warm = solve(X, t, C1, C2, gamma=gamma, tol=1e-8, start=start)
        np.testing.assert_allclose(decisions(warm, X, gamma), decisions(cold, X, gamma), atol=1e-5)
        alpha = warm.dual.coef * t
        assert abs(warm.dual.coef.sum()) < 1e-9
        assert np.all((alpha >= C2) & (alpha <= C1))
        start = warm.dual


def test_a_nearby_start_saves_steps():
    X, t = overlapping(400)
    start = solve(X, t, 1.0, gamma=0.1).dual
    assert solve(X, t, 1.1, gamma=0.1, start=start).n_iter < solve(X, t, 1.1, gamma=0.1).n_iter


@KERNELS
def test_a_cache_of_two_rows_gives_the_same_answer(gamma):
    X, t = overlapping(150)
    small = solve(X, t, 1.0, 0.01, gamma=gamma, cache_bytes=0)
    np.testing.assert_array_equal(small.dual.coef, solve(X, t, 1.0, 0.01, gamma=gamma).dual.coef)


@pytest.mark.parametrize(("C", "ratio", "shift"), [(100, 0, 0), (100, 0.2, 0), (10, 0.001, -0.6)])
def test_a_linear_kernel_needs_few_steps_at_any_cost(C, ratio, shift):
    """With the shift the classes coincide, and the best hyperplane is no hyperplane at all."""
    X, t = overlapping(1500)
    X += shift * t[:, None]
    solution = solve(X, t, C, ratio * C)
    assert solution.converged and solution.n_iter < 2000
    coef = solution.dual.coef
    w = coef @ X
    excess = t * (X @ w + solution.intercept) - 1
    primal = w @ w / 2 - C * (excess.clip(max=0).sum() + ratio * excess.clip(min=0).sum())
    assert abs(coef.sum()) < 1e-8
    assert primal == pytest.approx(t @ coef - w @ w / 2, rel=1e-4)


def test_the_cache_keeps_to_its_bound():
    assert 0.9e6 < new_cache(np.zeros((5000, 2)), 1.0, 10**6).rows.nbytes <= 1e6


def test_gaussian_rows_equal_scikit_learns_at_every_distance():
    X = np.linspace(0, 30, 2000)[:, None]
    row = gaussian_product(X.T.copy(), 0.7, X[:1], np.ones((1, 1)))
    np.testing.assert_allclose(row, np.exp(-0.7 * X.T**2), rtol=0, atol=2e-14)


def test_a_solve_that_runs_out_of_steps_says_so():
    solution = solve(*overlapping(100), 10.0, max_iter=7)
    assert (solution.converged, solution.n_iter) == (False, 7)


def test_costs_beyond_the_ratio_of_the_class_sizes_are_refused_as_unbounded():
    X, t = overlapping(90)
    assert solve(X, t, 2.0, 0.999).converged
    with pytest.raises(ValueError, match="unbounded"):
        solve(X, t, 2.0, 1.001)
