"""All four pairs in K classes, against CVXPY."""

import functools

import cvxpy as cp
import jax
import numpy as np
import pytest
import scipy.sparse

import radojax as rj
from tests import oracles
from tests.helpers import each_pair, tolerance, uses_cvxpy

pytestmark = uses_cvxpy
SHAPES = {"tall": (60, 5), "wide": (12, 30)}
each_shape = pytest.mark.parametrize("shape", SHAPES)
NORMS = {
    rj.Ridge: cp.sum_squares,
    rj.Lasso: lambda theta: cp.sum(cp.abs(theta)),
    rj.LInf: lambda theta: cp.max(cp.abs(theta)),
}


@functools.cache
def table(shape):
    rng, (m, d) = np.random.default_rng(0), SHAPES[shape]
    X = rng.normal(size=(m, d)).astype(np.float32).astype(float)
    return X, (X[:, :3] + rng.gumbel(size=(m, 3))).argmax(1), rng.integers(1, 4, m) / 2


def objective(theta, X, labels, weights, pair, kind, omega=1.5):
    loss = oracles.class_loss(pair.name, X @ theta.T, labels, pair is rj.HINGE_MAX, weights)
    return loss + omega * NORMS[kind](theta)


def best(X, *problem):
    theta = cp.Variable((3, X.shape[1]))
    tight = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-11)
    return cp.Problem(cp.Minimize(objective(theta, X, *problem))).solve(
        "CLARABEL", **tight
    ), theta.value


def assert_optimal(fit, pair, dtype, X, *problem):
    optimum = best(X, *problem)[0]
    if optimum == -np.inf:
        assert fit.status == rj.Status.UNBOUNDED
        return
    reached = objective(cp.Constant(np.asarray(fit.theta, float)), X, *problem).value
    share = 1e-4 if pair is rj.HINGE_MAX else tolerance(dtype, 1e-5, 1e-8)
    assert fit.converged and fit.theta.dtype == dtype
    assert reached == pytest.approx(optimum, rel=share)
    assert fit.objective == pytest.approx(optimum, rel=share)


@each_pair
@each_shape
@pytest.mark.parametrize("kind", NORMS)
def test_the_objective_equals_cvxpy(pair, shape, kind, dtype):
    X, labels, weights = table(shape)
    options = {"pair": pair, "regularizer": kind(1.5), "sample_weight": weights}
    fit = rj.fit_multinomial(X.astype(dtype), labels, 3, **options)
    assert_optimal(fit, pair, dtype, X, labels, weights, pair, kind)


@each_pair
@each_shape
@pytest.mark.parametrize(
    ("form", "backend"), [(scipy.sparse.csr_array, "numpy"), (np.asarray, "jax")]
)
def test_masks_sparse_rows_and_jax(pair, shape, form, backend):
    X, labels, weights = table(shape)
    mask = np.arange(len(X)) % 5 > 0
    options = {"regularizer": rj.Ridge(1.5), "sample_weight": weights, "mask": mask}
    fit = rj.fit_multinomial(form(np.float32(X)), labels, 3, pair=pair, backend=backend, **options)
    assert_optimal(fit, pair, np.float32, X, labels, weights * mask, pair, rj.Ridge)


@each_pair
def test_a_soft_label_is_a_weighted_copy_for_each_class(pair, x64):
    X, _, _ = table("tall")
    shares = np.random.default_rng(1).dirichlet([0.3] * 3, len(X))
    fit = rj.fit_multinomial(X, shares, 3, pair=pair, regularizer=rj.Ridge(1.5))
    copies = X.repeat(3, 0), np.tile(range(3), len(X)), shares.ravel()
    assert_optimal(fit, pair, np.float64, *copies, pair, rj.Ridge)


@each_pair
@each_shape
def test_gradients_under_jit_and_vmap_equal_differences(pair, shape):
    (X, labels, weights), rng, h = table(shape), np.random.default_rng(2), 1e-4
    probe, change = rng.normal(size=(3, X.shape[1])), rng.normal(size=X.shape)

    def probed(omega, X):
        options = {"pair": pair, "regularizer": rj.Ridge(omega), "sample_weight": weights}
        return (rj.fit_multinomial(X, labels, 3, **options).theta * probe).sum()

    omegas = np.array([0.5, 20.0])
    gradients = jax.jit(jax.vmap(jax.grad(probed, (0, 1)), (0, None)))(omegas, np.float32(X))
    for omega, in_omega, in_x in zip(omegas, *gradients, strict=True):
        ends = [
            best(X + s * change, labels, weights, pair, rj.Ridge, omega + s)[1] for s in (h, -h)
        ]
        expected = (np.subtract(*ends) * probe).sum() / (2 * h)
        assert in_omega + (in_x * change).sum() == pytest.approx(expected, rel=0.01, abs=0.01)
