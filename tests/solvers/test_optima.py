"""The solvers' optima against scikit-learn and CVXPY."""

import functools

import cvxpy as cp
import jax
import numpy as np
import optax
import pytest
from sklearn.linear_model import Lasso, LogisticRegression

import radojax as rj
from tests import oracles
from tests.helpers import (
    KEY,
    PENALTIES,
    each_penalty,
    examples,
    regularizer,
    tolerance,
    uses_cvxpy,
)

pytestmark = uses_cvxpy
X, Y = examples(80, 6, np.float32)
EDGES = (X * Y[:, None]).astype(float)
OMEGA = 3.0


def objective(theta, penalty, edges=EDGES):
    theta = np.asarray(theta, float)
    return np.logaddexp(0, -edges @ theta).sum() + OMEGA * penalty(theta)


@functools.cache
def optimum(name):
    penalty = oracles.penalties(6)[name]
    rho = {"ridge": 0, "lasso": 1, "elastic-net": 0.7}.get(name)
    if rho is None:
        x = cp.Variable(6)
        oracles.minimise(cp.sum(cp.logistic(-EDGES @ x)) + OMEGA * penalty.expression(x))
        return objective(x.value, penalty)
    options = {"solver": "saga", "tol": 1e-12, "max_iter": 10**5, "fit_intercept": False}
    model = LogisticRegression(C=1 / (OMEGA * (2 - rho)), l1_ratio=rho / (2 - rho), **options)
    return objective(model.fit(X.astype(float), Y).coef_[0], penalty)


def check(name, solver, precision):
    reg, penalty = regularizer(name, OMEGA, 6)
    with jax.enable_x64(precision is np.float64):
        fit = rj.fit_examples(X.astype(precision), Y, rj.LOG_EXP, regularizer=reg, solver=solver)
    assert fit.converged, fit.message
    for value in (objective(fit.theta, penalty), float(fit.objective)):
        assert value == pytest.approx(optimum(name), rel=tolerance(precision, 1e-5, 1e-8))


@each_penalty
def test_newton(name, dtype):
    check(name, "newton", dtype)


@each_penalty
def test_fista(name):
    check(name, "fista", np.float32 if PENALTIES.index(name) % 2 else np.float64)


@pytest.mark.parametrize(
    "solver",
    ["lbfgs", optax.lbfgs(), optax.adam(0.02), optax.sgd(0.01)],
    ids=["lbfgs", "optax.lbfgs", "adam", "sgd"],
)
def test_gradient_methods(solver, dtype):
    check("ridge", solver, dtype)


def test_all_rados_lead_to_the_examples_optimum(dtype):
    reg, penalty = regularizer("lasso", OMEGA / 10, 6)
    fit = rj.fit_rados(
        rj.all_rados(X[:9].astype(dtype), Y[:9]), rj.LOG_EXP, regularizer=reg, mu=2.0
    )
    x = cp.Variable(6)
    best = oracles.minimise(cp.sum(cp.logistic(-EDGES[:9] @ x / 2)) + 0.3 * penalty.expression(x))
    assert fit.converged and fit.objective == pytest.approx(best, tolerance(dtype, 1e-5, 1e-8))


def test_mean_variance_solves_the_sketched_normal_equations(dtype):
    rados = rj.sample_rados(KEY, X.astype(dtype), Y, 200)
    values = np.asarray(rados.values, float)
    expected = np.linalg.solve(4 * np.cov(values.T, bias=True) + np.eye(6), 2 * values.mean(0))
    fit = rj.fit_rados(rados, rj.SQUARE_MEAN_VARIANCE, over="given", regularizer=rj.Ridge(1.0))
    np.testing.assert_allclose(fit.theta, expected, atol=tolerance(dtype, 1e-4, 1e-9))


def test_wide_data_needs_no_square_matrix(dtype):
    X, y = examples(40, 700, dtype)

    def fit(X):
        return rj.fit_examples(X, y, rj.SQUARE_MEAN_VARIANCE, regularizer=rj.Lasso(4.0))

    lowered = jax.jit(fit).lower(X)
    assert "700x700" not in lowered.as_text()
    model = Lasso(4 / 80, fit_intercept=False, tol=1e-12, max_iter=10**6).fit(X.astype(float), y)
    best = np.square(y - X @ model.coef_).sum() + 4 * np.abs(model.coef_).sum()
    solution = lowered.compile()(X)
    assert solution.converged
    assert solution.objective == pytest.approx(best, tolerance(dtype, 1e-5, 1e-8))
    assert np.count_nonzero(solution.theta) <= 40


@pytest.mark.parametrize("name", ["lasso", "elastic-net", "slope"])
def test_working_sets_reach_the_optimum_even_when_they_overflow(name):
    X = np.random.default_rng(0).standard_normal((120, 300), np.float32)
    X[:, -1], y = 1, np.sign(X[:, :3].sum(1) + 0.5)

    def fit(omega, **options):
        reg = rj.FreeIntercept(regularizer(name, omega, 299)[0])
        return rj.fit_examples(X, y, rj.SQUARE_MEAN_VARIANCE, regularizer=reg, **options)

    omegas = np.array([0.3, 20.0, 1e4])
    fits, batch = [fit(omega, keep_path=True) for omega in omegas], jax.vmap(fit)(omegas)
    supports = [np.count_nonzero(solution.theta) for solution in fits]
    assert supports[0] > 300 / 5 > supports[1] > supports[2] == 1
    assert np.count_nonzero(fits[0].path()[0]) <= 300 / 5
    assert fits[2].theta[-1] == pytest.approx(y.mean(), abs=1e-3)
    for i in range(2):
        if name == "slope":
            weights = omegas[i] * oracles.slope_weights(299, 0.3)
            best = oracles.slope_least_squares(X[:, :-1], y, weights)
        else:
            x = cp.Variable(300)
            penalty = omegas[i] * oracles.penalties(299)[name].expression(x[:-1])
            best = oracles.minimise(cp.sum_squares(y - X @ x) + penalty, tol=1e-8)
        assert fits[i].converged and batch.converged[i]
        np.testing.assert_allclose([fits[i].objective, batch.objective[i]], best, rtol=1e-5)


def test_wide_statuses_are_honest():
    X, y = examples(40, 700)
    for kind in (rj.Lasso, rj.Ridge):
        fit = functools.partial(rj.fit_examples, X, y, rj.LOG_EXP)
        assert fit(regularizer=kind(0.0)).status == rj.Status.UNBOUNDED
        assert fit(regularizer=kind(0.1), max_steps=2).status == rj.Status.MAX_STEPS


@pytest.mark.parametrize(
    ("shape", "kind", "solve"),
    [
        ((100_000, 200), rj.Lasso, functools.partial(rj.fit_examples, pair=rj.LOG_EXP)),
        ((2000, 10_000), rj.Lasso, functools.partial(rj.fit_examples, pair=rj.LOG_EXP)),
        ((2000, 10_000), rj.Ridge, functools.partial(rj.fit_examples, pair=rj.LOG_EXP)),
        ((100_000, 200), rj.Ridge, functools.partial(rj.fit_tilted, KEY)),
    ],
    ids=["tall", "wide lasso", "wide ridge", "tilted"],
)
def test_a_sweep_over_omega_shares_the_examples(shape, kind, solve):
    X, y = (jax.ShapeDtypeStruct(s, np.float32) for s in (shape, shape[:1]))
    sweep = jax.vmap(lambda omega, X, y: solve(X, y, regularizer=kind(omega)), (0, None, None))
    memory = jax.jit(sweep).lower(np.ones(32), X, y).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 8 * 4 * np.prod(shape)


def test_wide_ridge_matches_the_kernel_form(dtype):
    X, y = examples(40, 700, dtype)
    fit = rj.fit_examples(X, y, rj.SQUARE_MEAN_VARIANCE, regularizer=rj.Ridge(50.0))
    best = 50 * y @ np.linalg.solve(X.astype(float) @ X.T + 50 * np.eye(40), y)
    assert fit.converged and fit.objective == pytest.approx(best, tolerance(dtype, 1e-5, 1e-8))


def test_a_sampled_hessian_copes_with_sorted_rows_and_a_rare_feature():
    X, y = examples(60_001, 4)
    X[:, 3] = 0
    X[1030:1040, 3] = 50
    y[:30_000], y[1030:1040] = 1, [1, -1] * 4 + [1, 1]
    fit = rj.fit_examples(X, y, rj.LOG_EXP)
    model = LogisticRegression(C=1e12, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    assert fit.converged
    np.testing.assert_allclose(fit.theta, model.fit(X.astype(float), y).coef_[0], atol=2e-3)


@pytest.mark.parametrize("solver", ["newton", "fista"])
def test_batches_over_omega_and_unequal_folds(solver):
    def fit(omega, mask):
        reg = rj.Lasso(omega)
        return rj.fit_examples(X, Y, rj.LOG_EXP, regularizer=reg, mask=mask, solver=solver)

    omegas, masks = np.array([0.5, 3.0, 1e3]), np.arange(80)[None] < np.array([[50], [80]])
    batch = jax.vmap(jax.vmap(fit, (None, 0)), (0, None))(omegas, masks)
    assert batch.converged.shape == (3, 2) and batch.converged.all()
    assert len(batch.message.splitlines()) == 6 and not batch.theta[2].any()
    for i, j in np.ndindex(2, 2):
        x = cp.Variable(6)
        best = oracles.minimise(cp.sum(cp.logistic(-EDGES[masks[j]] @ x)) + omegas[i] * cp.norm1(x))
        assert batch.objective[i, j] == pytest.approx(best, rel=1e-5)


def test_a_pair_and_a_regularizer_of_ones_own():
    class Squared(rj.Regularizer):
        factor: float = 1.0

        def penalty(self, theta):
            return self.factor * theta @ theta

        def penalty_prox(self, theta, weight):
            return theta / (1 + 2 * self.factor * weight)

    pair = rj.LossPair("own", lambda z, mu: jax.nn.softplus(-z / mu).sum(), max, max)
    fit = rj.fit_examples(X, Y, pair, regularizer=Squared(OMEGA / 2, 2.0))
    assert fit.converged and fit.objective == pytest.approx(optimum("ridge"), rel=1e-5)
    own, ridge = (rj.boost(EDGES, regularizer=r, num_rounds=9) for r in (Squared(3), rj.Ridge(3)))
    assert own.features.tolist() == ridge.features.tolist()
