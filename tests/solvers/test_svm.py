import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse

import radojax as rj
from tests import oracles, tables
from tests.helpers import (
    KEY,
    each_penalty,
    examples,
    holders_of,
    regularizer,
    uses_cvxpy,
)

pytestmark = uses_cvxpy
X, Y = examples(120, 6, float)


def assert_certified(fit, best, value):
    """The residual is a true bound on how far the θ that came back is above the optimum."""
    assert fit.converged and fit.objective == pytest.approx(value, rel=1e-5)
    assert -1e-7 < 1 - best / value <= fit.residual + 2e-6 <= 1e-4 + 2e-6


def hinge(X, y, theta):
    return np.maximum(0, 1 - y * (X @ np.asarray(theta, float))).sum()


@each_penalty
def test_every_regularizer(name, x64):
    reg, penalty = regularizer(name, 2.0, 6)
    best = oracles.svm(X, Y, lambda x: 2 * penalty.expression(x))
    fit = rj.fit_examples(X, Y, rj.HINGE_MAX, margin=1.0, regularizer=reg)
    assert_certified(fit, best, hinge(X, Y, fit.theta) + 2 * penalty(fit.theta))


@pytest.mark.parametrize(("name", "n"), [("slope", None), ("ridge", 512)])
def test_across_holders(name, n):
    reg, penalty = regularizer(name, 2.0, 6)
    best = oracles.svm(X, Y, lambda x: 2 * penalty.expression(x))
    fit = rj.fit_holders(
        holders_of(X, Y, policy=None), rj.HINGE_MAX, margin=1.0, regularizer=reg, n=n, key=KEY
    )
    assert_certified(fit, best, hinge(X, Y, fit.theta) + 2 * penalty(fit.theta))


@pytest.mark.optimised
@pytest.mark.parametrize("table", [tables.logistic, tables.sentinel])
def test_float32(table):
    X, y = table()
    fit = rj.fit_examples(
        X.astype(np.float32), y, rj.HINGE_MAX, margin=1.0, regularizer=rj.Ridge(0.5)
    )
    # At the optimum the sentinel's row is far on the right side, so the oracle can do without it.
    usual = X[:, 0] < 1e6
    best = oracles.svm(X[usual], y[usual], lambda x: cp.sum_squares(x) / 2)
    assert_certified(fit, best, hinge(X, y, fit.theta) + np.square(fit.theta).sum() / 2)


def test_wide_and_sparse_with_ridge(x64):
    X = scipy.sparse.random_array((150, 3000), density=0.01, rng=np.random.default_rng(0)).tocsr()
    y = np.where(np.arange(150) % 3, 1, -1)
    fit = rj.fit_examples(X, y, rj.HINGE_MAX, margin=1.0, regularizer=rj.Ridge(5.0))
    best = oracles.svm(X.toarray(), y, lambda x: 5 * cp.sum_squares(x))
    assert_certified(fit, best, hinge(X, y, fit.theta) + 5 * np.square(fit.theta).sum())


def test_with_no_margin_the_message_says_what_to_pass():
    for fit in (
        rj.fit_examples(X, Y, rj.HINGE_MAX, margin=0.0),
        rj.fit_holders(holders_of(X, Y, policy=None), rj.HINGE_MAX, margin=0.0),
    ):
        assert fit.converged and not fit.theta.any() and "defaults" in fit.message
    with pytest.raises(ValueError, match="Newton rounds"):
        rj.fit_examples(X, Y, rj.HINGE_MAX, margin=1.0, solver="fista")


def wide_task(uneven):
    rng = np.random.default_rng(3 if uneven else 0)
    X = rng.normal(size=(60, 300)) * (np.exp(2 * rng.normal(size=300)) if uneven else 1)
    return X, np.sign(X[:, 0] / X[:, 0].std() + rng.normal(size=60))


@uses_cvxpy
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("uneven", [False, True])
@pytest.mark.parametrize(("loss", "norm"), [("hinge", 1), ("hinge", "inf"), ("square", "inf")])
def test_a_wide_table_converges_with_the_lasso_or_linf(loss, norm, uneven, intercept, dtype):
    X, y = wide_task(uneven)
    X[:, -1] = 1 if intercept else X[:, -1]
    regularizer, omega = (rj.Lasso(0.5), 0.5) if norm == 1 else (rj.LInf(2.0), 2.0)
    regularizer = rj.FreeIntercept(regularizer) if intercept else regularizer
    pair, margin = (rj.HINGE_MAX, 1.0) if loss == "hinge" else (rj.SQUARE_MEAN_VARIANCE, 0.0)
    backend = "jax" if intercept and not uneven and dtype == np.float32 else "numpy"
    options = {"regularizer": regularizer, "margin": margin, "backend": backend}
    fit = rj.fit_examples(X.astype(dtype), y, pair, **options)
    theta = cp.Variable(300)
    shortfall = 1 - cp.multiply(y, X @ theta)
    losses = cp.pos(shortfall) if loss == "hinge" else cp.square(shortfall)
    objective = cp.sum(losses) + omega * cp.norm(theta[: 300 - intercept], norm)
    best = cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")
    theta.value = np.asarray(fit.theta, float)
    assert fit.converged and objective.value == pytest.approx(best, rel=3e-4)
    assert norm != 1 or np.count_nonzero(fit.theta) <= 70


def test_a_fallback_takes_no_steps_from_a_method_that_needs_them():
    free = rj.fit_examples(X, Y, rj.HINGE_MAX, regularizer=rj.Ridge(1.0))
    tight = rj.fit_examples(
        X, Y, rj.HINGE_MAX, regularizer=rj.Ridge(1.0), max_steps=int(free.num_steps)
    )
    assert tight.converged and tight.method == "interior point"
    np.testing.assert_array_equal(tight.theta, free.theta)
