import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import radojax as rj
from tests import oracles
from tests.helpers import KEY, each_pair, examples, tolerance


@each_pair
def test_both_losses_match_brute_force(pair, dtype):
    rng = np.random.default_rng(0)
    for mu in (1, 0.3, 2.5):
        z = rng.normal(size=7).astype(dtype)
        s = (oracles.subsets(7) @ z).astype(dtype)
        expected = oracles.EXAMPLE_LOSSES[pair.name](z.astype(float) / mu)
        for value in (pair.example_loss(z, mu), pair.to_example_scale(pair.rado_loss(s, mu), 7)):
            assert value.dtype == dtype
            assert value == pytest.approx(expected, rel=tolerance(dtype, 2e-5, 1e-13))


def test_logistic_derivatives_at_zero(dtype):
    slope = jax.grad(lambda z: rj.LOG_EXP.example_loss(z[None]))
    assert slope(jnp.zeros((), dtype)) == -0.5
    assert jax.grad(slope)(jnp.zeros((), dtype)) == 0.25


def test_logistic_loss_over_the_whole_range(dtype):
    top = np.finfo(dtype).max
    z = np.array([-top, -30, -1, -0.0, 1e-20, 1, 30, top], dtype)
    losses = jax.vmap(rj.LOG_EXP.example_loss)(z[:, None])
    expected = np.logaddexp(0, -z.astype(float))
    np.testing.assert_allclose(losses, expected, tolerance(dtype, 1e-6, 1e-14))
    assert rj.LOG_EXP.example_loss(z[-1:], 0.5) == 0  # z / mu overflows.


@each_pair
def test_huge_margins_are_finite_in_float32(pair):
    for loss in (pair.example_loss, pair.rado_loss):
        value, gradient = jax.value_and_grad(loss)(jnp.array([1e4, -1e4]))
        assert np.isfinite(value) and np.isfinite(gradient).all()


@each_pair
def test_pairs_are_static_and_pickle(pair):
    assert jax.tree.leaves(pair) == []
    assert pickle.loads(pickle.dumps(pair)) == pair


@pytest.mark.parametrize("mu", [0, -1.0, np.nan, np.inf])
def test_bad_mu_raises_or_gives_nan(mu):
    with pytest.raises(ValueError, match="mu must be positive"):
        rj.HINGE_MAX.example_loss([1.0], mu)
    for pair in rj.PAIRS:
        assert np.isnan(jax.jit(pair.example_loss)(jnp.ones(2), mu))
        assert np.isnan(jax.jit(pair.rado_loss)(jnp.ones(2), mu))


def test_malformed_pairs_and_margins_are_refused():
    with pytest.raises(TypeError, match="rado_loss must be a function"):
        rj.LossPair("bad", lambda z, mu: z, None, lambda v, m: v)
    unsummed = rj.LossPair("bad", lambda z, mu: z, lambda s, mu: s, lambda v, m: v)
    with pytest.raises(ValueError, match="must return a scalar"):
        unsummed.example_loss([1.0, 2.0])
    with pytest.raises(ValueError, match="z must be a non-empty vector"):
        rj.LOG_EXP.example_loss([[1.0]])


def test_a_pair_from_margins_fits_examples_and_refuses_rados():
    X, y = examples(60, 3)
    own = rj.LossPair.from_margins(lambda z: jax.nn.softplus(-z), name="mine")
    fit = jax.jit(lambda X: rj.fit_examples(X, y, own, regularizer=rj.Ridge(0.5)))(X)
    np.testing.assert_allclose(
        fit.theta, oracles.logistic_optimum(X, y, np.full(3, 0.5))[1], atol=1e-3
    )
    rados = rj.all_rados(X[:4], y[:4])
    for use in (
        lambda: rj.fit_rados(rados, own, over="given"),
        lambda: rj.rado_objective(np.ones(3), rados, own),
        lambda: rj.verify.equivalence(KEY, own),
        lambda: rj.regularize_rados(np.ones(3), rados, own, rj.Ridge(1.0)),
        lambda: rj.fit_holders([rj.Holder(X, y)], own),
    ):
        with pytest.raises(ValueError, match="'mine'"):
            use()


def test_a_loss_that_averages_is_refused():
    X, y = examples(60, 3)
    for pair in (
        rj.LossPair.from_margins(lambda z: jax.nn.softplus(-z).mean()),
        rj.LossPair.from_margins(lambda z: jax.nn.softplus(-z) / len(z)),
        rj.LossPair("mean", lambda z, mu: jax.nn.softplus(-z).mean(), max, max, smooth=True),
    ):
        for transform in (lambda f: f, jax.jit):
            with pytest.raises(ValueError, match="average"):
                transform(lambda X, pair=pair: rj.fit_examples(X, y, pair))(X)
