import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import radojax as rj
from tests import oracles
from tests.helpers import KEY, PENALTIES, each_pair, examples, regularizer, tolerance, uses_cvxpy


@jax.jit
def three_ways(theta, X, y, reg, mu):
    """For each pair, (value, gradient) on examples, on rados and on moved rados."""
    rados = rj.all_rados(X, y)

    def sides(pair):
        def moved(t):
            return rj.rado_objective(
                t, rj.regularize_rados(t, rados, pair, reg, mu=mu), pair, mu=mu
            )

        return (
            lambda t: rj.example_objective(t, X, y, pair, regularizer=reg, mu=mu),
            lambda t: rj.rado_objective(t, rados, pair, regularizer=reg, mu=mu),
            moved,
        )

    return [[jax.value_and_grad(side)(theta) for side in sides(pair)] for pair in rj.PAIRS]


@uses_cvxpy
@pytest.mark.parametrize(
    ("name", "precision"),
    [(name, np.float64) for name in PENALTIES] + [("ridge", np.float32), ("slope", np.float32)],
)
def test_rado_and_example_objectives_are_equal(name, precision):
    tol = tolerance(precision, 2e-4, 1e-10)
    reg, oracle = regularizer(name, 0.6, 4)
    for seed, mu in enumerate((1.0, 2.5, 0.4)):
        X, y = examples(6, 4, precision, seed)
        theta = np.random.default_rng(seed).normal(size=4).astype(precision)
        with jax.enable_x64(precision is np.float64):
            results = jax.device_get(three_ways(theta, X, y, reg, mu))
        for pair, sides in zip(rj.PAIRS, results, strict=True):
            loss = oracles.EXAMPLE_LOSSES[pair.name](y * (X @ theta.astype(float)) / mu)
            for value, gradient in sides:
                assert value == pytest.approx(loss + 0.6 * oracle(theta), rel=tol, abs=tol)
                np.testing.assert_allclose(gradient, sides[0][1], rtol=tol, atol=tol)


def test_everything_is_finite_and_equal_at_zero():
    (X, y), zero, reg = examples(6, 4), np.zeros(4, np.float32), regularizer("slope", 0.6, 4)[0]
    for sides in three_ways(zero, X, y, reg, 1.0):
        assert all(np.isfinite(value) and np.isfinite(gradient).all() for value, gradient in sides)
        np.testing.assert_allclose(sides[1][1], sides[0][1], atol=1e-5)
    rados = rj.all_rados(X, y)
    assert (rj.regularize_rados(zero, rados, rj.LOG_EXP, reg).values == rados.values).all()


def test_gradients_in_theta_x_mu_and_omega(x64):
    X, y = examples(5, 3, float)

    def total(theta, X, mu, omega):
        options = {"regularizer": rj.Ridge(omega), "mu": mu}
        rados = rj.sample_rados(KEY, X, y, 8)
        on_examples = rj.example_objective(theta, X, y, rj.LOG_EXP, **options)
        return on_examples + rj.rado_objective(theta, rados, rj.SQUARE_MEAN_VARIANCE, **options)

    check_grads(jax.jit(total), (jnp.arange(3.0) / 3, jnp.asarray(X), 1.5, 0.3), order=1)


@each_pair
def test_mask_drops_rows_under_vmap(pair):
    (X, y), theta = examples(9, 3), jnp.array([1.0, -2.0, 0.5])
    X[8], y[8] = np.nan, 7
    masks = np.arange(9)[None] < np.array([[3], [8]])
    values = jax.vmap(lambda mask: rj.example_objective(theta, X, y, pair, mask=mask))(masks)
    expected = [oracles.EXAMPLE_LOSSES[pair.name](y[k] * (X[k] @ theta)) for k in masks]
    np.testing.assert_allclose(values, expected, rtol=1e-5)


def test_a_large_center_does_not_swamp_the_gradient():
    offsets = np.random.default_rng(0).normal(size=(500, 1)).astype(np.float32)
    rados, pair = rj.Rados([1e6], offsets, 10), rj.SQUARE_MEAN_VARIANCE
    curvature = jax.hessian(lambda t: rj.rado_objective(t, rados, pair))(jnp.ones(1))
    assert curvature[0, 0] == pytest.approx(8 * offsets.var(), rel=1e-5)


def test_a_pair_of_ones_own():
    pair = rj.LossPair(
        "scaled", lambda z, mu: -3 * z.sum() / mu, lambda s, mu: -s.mean() / mu, lambda v, m: 6 * v
    )
    (X, y), theta = examples(5, 2), [1.0, 2.0]
    rados, expected = rj.all_rados(X, y), -3 * (y * (X @ theta)).sum()
    assert rj.rado_objective(theta, rados, pair) == pytest.approx(expected, rel=1e-5)
    with pytest.raises(ValueError, match="has no shift"):
        rj.regularize_rados(theta, rados, pair, rj.Lasso(1))


def test_wrong_kinds_of_argument_are_refused():
    X, y = examples(4, 2)
    rados = rj.all_rados(X, y)
    with pytest.raises(ValueError, match=r"theta must be of shape \(2,\)"):
        rj.rado_objective([1.0], rados, rj.LOG_EXP)
    with pytest.raises(TypeError, match="pair must be a LossPair"):
        rj.rado_objective([1.0, 1.0], rados, "log")
    with pytest.raises(TypeError, match="rados must be Rados"):
        rj.rado_objective([1.0, 1.0], rados.values, rj.LOG_EXP)
    with pytest.raises(TypeError, match="regularizer must be"):
        rj.example_objective([1.0, 1.0], X, y, rj.LOG_EXP, regularizer="lasso")
    with pytest.raises(ValueError, match=r"rados\.offsets must be finite.*column 1"):
        rj.rado_objective([1.0, 1.0], rj.Rados([0, 0], [[0, np.inf]], 1), rj.HINGE_MAX)


@pytest.mark.parametrize("source", ["examples", "iid", "hadamard"])
def test_second_derivatives_through_a_scan(source, x64):
    X, y = examples(30, 3)

    def loss(w, step):
        if source == "examples":  # At w = 0 every margin is exactly 0.
            return rj.example_objective(w * step, X.astype(float), y, rj.LOG_EXP)
        rados = rj.sample_rados(
            jax.random.fold_in(KEY, step), X * (1 + w[None]), y, 8, method=source
        )
        return jnp.square(rados.offsets).sum()

    total = jax.jit(lambda w: jax.lax.map(lambda step: loss(w, step) ** 2, np.array([1, 2])).sum())
    h, direction = 1e-3, np.array([1.0, -2.0, 0.5])
    expected = np.array([total(k * h * direction) for k in (-1, 0, 1)]) @ [1, -2, 1] / h**2
    assert direction @ jax.hessian(total)(np.zeros(3)) @ direction == pytest.approx(expected, 1e-4)
