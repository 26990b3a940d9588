import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import radojax as rj
from tests import oracles
from tests.helpers import each_penalty, regularizer, tolerance, uses_cvxpy

pytestmark = uses_cvxpy
TIED = np.array([2.0, -2.0, 2.0, 0.0, 1.9, -0.1])


@each_penalty
def test_value_and_prox_match_cvxpy(name, dtype):
    reg, oracle = regularizer(name, 0.7, 6)
    for theta, step in ((np.random.default_rng(0).normal(size=6), 0.4), (TIED, 1.0), (TIED, 30.0)):
        assert reg(theta.astype(dtype)) == pytest.approx(
            0.7 * oracle(theta), rel=tolerance(dtype, 1e-5, 1e-12)
        )
        x = cp.Variable(6)
        oracles.minimise(cp.sum_squares(x - theta) / 2 + step * 0.7 * oracle.expression(x))
        result = reg.prox(theta.astype(dtype), step)
        assert result.dtype == dtype
        np.testing.assert_allclose(result, x.value, atol=1e-4)


@each_penalty
def test_coordinate_costs_match_differences(name, x64):
    reg, oracle = regularizer(name, 1.0, 6)
    costs = jax.jit(lambda reg, theta, steps: reg.coordinate_costs(theta, steps))
    rng = np.random.default_rng(1)
    for theta, steps in ((TIED, -TIED), (TIED, 3 * rng.normal(size=6)), (0 * TIED, TIED)):
        expected = [oracle(theta + move) - oracle(theta) for move in np.diag(steps)]
        np.testing.assert_allclose(costs(reg.bind(6, float), theta, steps), expected, atol=1e-7)


def test_slope_costs_match_the_default_when_wide(x64):
    rng, reg = np.random.default_rng(0), rj.Slope(1.0).bind(200, float)
    theta, steps = jnp.asarray(rng.normal(size=(2, 200)).round(1))
    expected = rj.Regularizer.coordinate_costs(reg, theta, steps)
    np.testing.assert_allclose(jax.jit(reg.coordinate_costs)(theta, steps), expected, atol=1e-10)


@each_penalty
def test_zero_has_value_gradient_and_prox_zero(name):
    reg, _ = regularizer(name, 2.0, 6)
    value, gradient = jax.value_and_grad(reg)(jnp.zeros(6))
    assert value == 0 and not gradient.any() and not reg.prox(jnp.zeros(6), 1.0).any()
    np.testing.assert_allclose(reg.prox(TIED, 0.0), TIED, rtol=1e-6)


@pytest.mark.parametrize("name", ["slope", "groups-3"])
def test_prox_batches_and_differentiates_on_the_device(name, x64):
    def prox(theta, omega):
        return regularizer(name, omega, 6)[0].prox(theta, 0.5)

    thetas, omegas = np.random.default_rng(0).normal(size=(3, 6)), np.array([0.1, 1.0, 9.0])
    batched = jax.jit(jax.vmap(prox))
    expected = [prox(*arguments) for arguments in zip(thetas, omegas, strict=True)]
    np.testing.assert_allclose(batched(thetas, omegas), expected, atol=1e-12)
    assert "callback" not in batched.lower(thetas, omegas).as_text()
    check_grads(jax.jit(prox), (jnp.asarray(thetas[0]), 0.3), order=1, modes=["rev"])


def test_slope_prox_on_known_cases():
    assert rj.Slope(1, weights=[4, 3, 2, 1]).prox([8, 6, 4, 2], 1).tolist() == [4, 3, 2, 1]
    soft = np.sign(TIED) * np.maximum(np.abs(TIED) - 0.5, 0)
    np.testing.assert_allclose(rj.Slope(0.5, weights=np.ones(6)).prox(TIED, 1), soft, atol=1e-6)


@pytest.mark.optimised
def test_slope_prox_matches_scipy_isotonic_regression(dtype):
    rng = np.random.default_rng(0)
    for _ in range(30):
        theta = rng.standard_t(2, 300).round(rng.integers(3)).astype(dtype)
        weights = np.sort(rng.exponential(rng.uniform(0.1, 3), 300))[::-1]
        expected = oracles.slope_prox(theta, weights)
        result = rj.Slope(1.0, weights=weights).prox(theta, 1.0)
        np.testing.assert_allclose(result, expected, atol=tolerance(dtype, 5e-5, 1e-12))


@pytest.mark.parametrize("q", [1, 1.01, 1.2, 2, 5, 100, np.inf])
def test_lq_at_extreme_exponents_and_scales(q):
    rng, p = np.random.default_rng(0), np.inf if q == 1 else 1 / (1 - 1 / q)
    for scale in (1e-20, 1.0, 1e20):
        for share in (0.01, 0.5, 0.99):
            v = rng.normal(size=8)
            theta, weight = (scale * v).astype(np.float32), share * np.linalg.norm(v, p)
            assert rj.Lq(1.0, q)(theta) == pytest.approx(scale * np.linalg.norm(v, q), 1e-5, 0)
            # Moreau: what the prox removes has dual norm `weight` and is aligned with what stays.
            x = np.asarray(rj.Lq(scale * weight, q).prox(theta, 1.0), float) / scale
            assert np.linalg.norm(v - x, p) == pytest.approx(weight, rel=2e-4)
            assert (v - x) @ x == pytest.approx(weight * np.linalg.norm(x, q), rel=2e-4)


def test_groups_may_be_lists_of_indices():
    assert rj.Lq(1, 2, [[0, 2], [1]]).groups == rj.Lq(1, 2, [5, 9, 5]).groups == (0, 1, 0)


def test_parameters_are_leaves():
    gradient = jax.grad(lambda reg: reg([3.0, -1.0]))(rj.ElasticNet(2.0, 0.25))
    assert (gradient.omega, gradient.l1_ratio) == (8.5, -12.0)
    assert jax.grad(lambda reg: reg([3.0, -1.0]))(rj.Slope(1.0)).q < 0
    assert jax.eval_shape(lambda reg: reg, rj.Ridge(1.0, np.eye(2))).gamma.shape == (2, 2)
    assert jax.tree.leaves(rj.FreeIntercept(rj.Lq(3.0, 1.5, [0, 1]))) == [3.0]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: rj.Lasso(-1), "omega must be non-negative"),
        (lambda: rj.Lasso(np.nan), "omega must be non-negative"),
        (lambda: rj.Lasso([1.0, 2.0]), "omega must be a scalar.*vmap"),
        (lambda: jax.vmap(rj.Lasso)(jnp.ones(2))([1.0, 2.0]), "omega must be a scalar"),
        (lambda: rj.Slope(1, q=1), "q must be strictly between"),
        (lambda: rj.Slope(1, weights=[1, 2]), "non-increasing"),
        (lambda: rj.Slope(1, weights=[2, 1])([1.0]), r"weights must have shape \(1,\)"),
        (lambda: rj.Lq(1, 0.5), r"q must be in \[1, inf\]"),
        (lambda: rj.Lq(1, 2, [[0, 1], [1]]), "groups must be"),
        (lambda: rj.Lq(1, 2, [0, 1])([1.0]), "groups must cover"),
        (lambda: rj.ElasticNet(1, 1.5), "l1_ratio must be in"),
        (lambda: rj.Ridge(1, [1, 0]), "positive definite"),
        (lambda: rj.Ridge(1, [[1, 2], [2, 1]]), "positive definite"),
        (lambda: rj.Ridge(1, [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: rj.Ridge(1, [1.0])([1.0, 2.0]), "gamma must have shape"),
        (lambda: rj.Lasso(1).prox([1.0], -1), "step must be non-negative"),
    ],
)
def test_bad_parameters_raise(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    ("build", "bad"),
    [
        (rj.Lasso, -1.0),
        (lambda q: rj.Slope(1.0, q), 1.5),
        (lambda weights: rj.Slope(1.0, weights=weights), np.array([1.0, 2.0])),
        (lambda gamma: rj.Ridge(1.0, gamma), np.array([[1.0, 2.0], [2.0, 1.0]])),
        (lambda ratio: rj.ElasticNet(1.0, ratio), 2.0),
    ],
)
def test_bad_traced_parameters_give_nan(build, bad):
    value, prox = jax.jit(lambda x: (build(x)([1.0, 2.0]), build(x).prox([1.0, 2.0], 1.0)))(bad)
    assert np.isnan(value) and np.isnan(prox).all()
