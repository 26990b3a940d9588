"""Sample weights, factors on features, unpenalised coordinates and paths."""

import cvxpy as cp
import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import radojax as rj
from tests import oracles
from tests.helpers import KEY, examples, regularizer, tolerance, uses_cvxpy

X, Y = examples(80, 6)
COUNTS, THETA, RIDGE = np.arange(80) * 7 % 4, np.linspace(-1, 1, 6), rj.Ridge(0.5)
WEIGHTED = {
    "objective": lambda X, y, **w: rj.example_objective(THETA, X, y, rj.HINGE_MAX, margin=1, **w),
    "fit": lambda X, y, **w: rj.fit_examples(X, y, rj.LOG_EXP, regularizer=RIDGE, **w).theta,
    "tilted": lambda X, y, **w: rj.fit_tilted(KEY, X, y, regularizer=RIDGE, **w).theta,
    "round": lambda X, y, **w: rj.sample_tilted_rados(KEY, THETA, X, y, **w).center,
    "trials": lambda X, y, **w: rj.trial_losses(THETA, [2 * THETA], X, y, **w),
    "moments": lambda X, y, **w: rj.rado_moments(X, y, theta=THETA, **w).covariance,
    "soft margin": lambda X, y, **w: rj.margins.soft_margin(X, y, 2, **w).objective,
}
each_function = pytest.mark.parametrize("f", WEIGHTED.values(), ids=WEIGHTED)


@each_function
def test_integer_weights_are_repeated_rows_and_join_a_mask(f):
    repeated = f(X.repeat(COUNTS, 0), Y.repeat(COUNTS))
    np.testing.assert_allclose(f(X, Y, sample_weight=COUNTS), repeated, rtol=2e-4, atol=5e-4)
    spoilt = np.where((COUNTS > 0)[:, None], X, np.nan)
    masked = f(spoilt, Y, sample_weight=np.where(COUNTS, COUNTS, -1), mask=COUNTS > 0)
    np.testing.assert_allclose(masked, repeated, rtol=2e-4, atol=5e-4)


@each_function
def test_bad_weights_raise(f):
    cases = {
        "non-negative": COUNTS - 1,
        "finite": np.append(COUNTS[1:], np.inf),
        "all zero": 0 * COUNTS,
    }
    cases |= {"nan": np.append(COUNTS[1:], np.nan), r"shape \(80,\)": COUNTS[:, None]}
    for message, weights in cases.items():
        with pytest.raises(ValueError, match=f"sample_weight.*{message}"):
            f(X, Y, sample_weight=weights)


def test_bad_traced_weights_give_non_finite():
    fit = jax.vmap(lambda w: rj.fit_examples(X, Y, rj.LOG_EXP, sample_weight=w).status)
    assert fit(np.stack([COUNTS, COUNTS - 1, 0 * COUNTS])).tolist() == [0, 4, 4]


def test_real_weights_agree_with_scikit_learn(dtype):
    weights = np.random.default_rng(0).exponential(size=80)
    model = LogisticRegression(fit_intercept=False, tol=1e-12, solver="newton-cholesky")
    expected = model.fit(X.astype(float), Y, sample_weight=weights).coef_[0]
    theta = WEIGHTED["fit"](X.astype(dtype), Y, sample_weight=weights)
    np.testing.assert_allclose(theta, expected, atol=tolerance(dtype, 5e-4, 1e-6))


def test_weighted_tilted_rados_have_the_covariance_of_copies():
    rados = rj.sample_tilted_rados(KEY, THETA, X, Y, n=20_000, sample_weight=COUNTS)
    hessian = X.T * COUNTS / (2 + 2 * np.cosh(X @ THETA)) @ X
    np.testing.assert_allclose(np.cov(rados.offsets.T), hessian, atol=0.03 * hessian.max())


@uses_cvxpy
@pytest.mark.parametrize("shape", [(80, 6), (40, 300)], ids=["tall", "wide"])
@pytest.mark.parametrize("free", [[0, -1], [2, 4]], ids=["ends", "inside"])
def test_factors_on_features_and_unpenalised_coordinates(shape, free):
    (X, y), d = examples(*shape), shape[1]
    kept, factors = np.delete(np.arange(d), free), np.linspace(0.3, 2, d - 2)
    reg, x = rj.Unpenalized(rj.ElasticNet(9.0, 0.8, factors), free), cp.Variable(d)
    fit = rj.fit_examples(X, y, rj.SQUARE_MEAN_VARIANCE, regularizer=reg)
    penalty = factors @ (0.8 * cp.abs(x[kept]) + 0.2 * cp.square(x[kept]))
    best = oracles.minimise(cp.sum_squares(y - X @ x) + 9 * penalty)
    assert fit.converged and fit.objective == pytest.approx(best, rel=1e-5)
    np.testing.assert_allclose(fit.theta, x.value, atol=2e-3)


def test_the_hooks_of_weighted_and_wrapped_regularizers():
    reg = rj.Unpenalized(rj.Lasso(2.0, [1.0, 0.0, 3.0]), [1])
    theta, steps = np.float32([1, -5, 2, -4]), np.float32([-3, 1, 1, 1])
    assert reg(theta) == 26 and reg.prox(theta, 0.25).tolist() == [0.5, -5, 2, -2.5]
    assert reg.bind(4, np.float32).coordinate_costs(theta, steps).tolist() == [1, 0, 0, -3]
    xi = oracles.slope_weights(4, 0.1)
    assert rj.Slope(1.0).penalty(theta) == pytest.approx(xi @ [5, 4, 2, 1], rel=1e-6)
    for build, message in (
        (lambda: rj.Lasso(1, [1, -1]), "non-negative"),
        (lambda: rj.Lasso(1, [1, 1])(theta), r"shape \(4,\)"),
        (lambda: rj.Unpenalized(reg, [4])(theta), "within the 4 features"),
        (lambda: rj.Unpenalized(reg, [True, False]), "flatnonzero"),
        (lambda: rj.Unpenalized(reg, range(4))(theta), "needs a feature"),
    ):
        with pytest.raises(ValueError, match=message):
            build()


@uses_cvxpy
@pytest.mark.parametrize(("name", "solver"), [("free-lasso", "auto"), ("slope", "fista")])
def test_a_path_reaches_each_optimum_from_the_one_before(name, solver):
    (reg, penalty), omegas = regularizer(name, 1.0, 6), np.array([8.0, 3.0, 3.0, 0.5])
    path = rj.fit_path(X, Y, rj.LOG_EXP, reg, omegas, solver=solver, max_steps=300)
    assert path.converged.all() and path.history.shape == (4, 300) and path.num_steps[2] == 0
    for omega, value in zip(omegas, path.objective, strict=True):
        x = cp.Variable(6)
        loss = cp.sum(cp.logistic(-(X * Y[:, None]).astype(float) @ x))
        assert value == pytest.approx(oracles.minimise(loss + omega * penalty.expression(x)), 1e-5)


def test_a_path_recovers_from_an_omega_with_no_minimiser():
    X, y = examples(80, 6, noise=0)
    path = rj.fit_path(X, y, rj.LOG_EXP, RIDGE, [1.0, 0.0, 1.0])
    assert path.status.tolist() == [0, 2, 0] and path.num_steps[2] == 0
    with pytest.raises(ValueError, match="omegas must be non-negative"):
        rj.fit_path(X, y, rj.LOG_EXP, RIDGE, [1.0, -1.0])
