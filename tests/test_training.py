import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.datasets import load_digits

import radojax as rj
from tests.helpers import KEY, each_method, tolerance

RNG = np.random.default_rng(0)
SCORES, LABELS = RNG.normal(size=(40, 3)), RNG.integers(3, size=40)
TARGETS = 2 * np.eye(3)[LABELS] - 1


def test_enough_hadamard_rados_give_the_square_loss_and_its_gradient(dtype):
    value, gradient = jax.value_and_grad(rj.batch_loss, 1)(KEY, SCORES.astype(dtype), LABELS)
    close = tolerance(dtype, 1e-5, 1e-12)
    assert value.dtype == dtype and value == pytest.approx(
        np.square(SCORES - TARGETS).sum() / 40, rel=close
    )
    np.testing.assert_allclose(gradient, (SCORES - TARGETS) / 20, atol=close)
    binary = rj.batch_loss(KEY, SCORES[:, 0].astype(dtype), LABELS == 0)
    assert binary == pytest.approx(np.square(SCORES - TARGETS)[:, 0].mean(), rel=close)


@each_method
def test_a_few_rados_are_unbiased_and_a_mask_drops_rows(method):
    kept = np.arange(40) < 25
    scores, labels = np.where(kept[:, None], SCORES, np.nan), np.where(kept, LABELS, -100)
    loss = jax.vmap(lambda key: rj.batch_loss(key, scores, labels, n=4, method=method, mask=kept))
    draws = loss(jax.random.split(KEY, 4000))
    expected = np.square(SCORES - TARGETS)[kept].sum() / 25
    assert abs(draws.mean() - expected) < 4 * draws.std() / 4000**0.5 < 0.1


def test_pairs_that_mislead_warn_and_bad_input_raises():
    for pair in (rj.LOG_EXP, rj.HINGE_MAX):
        with pytest.warns(UserWarning, match="misleads.*SQUARE_MEAN_VARIANCE"):
            rj.batch_loss(KEY, SCORES, LABELS, pair=pair)
    for scores, labels, message in (
        (SCORES, LABELS + 1, "from 0 to 2"),
        (SCORES[:, 0], LABELS, "labels"),
        (SCORES[:, :1], LABELS, r"scores\[:, 0\]"),
        (SCORES * np.inf, LABELS, "scores must be finite"),
    ):
        with pytest.raises(ValueError, match=message):
            rj.batch_loss(KEY, scores, labels)
    assert np.isnan(jax.jit(rj.batch_loss)(KEY, SCORES, LABELS + 1))


@pytest.mark.optimised
def test_it_trains_a_network_on_digits_with_one_trace():
    X, y = load_digits(return_X_y=True)
    X, adam = jnp.asarray(X / 16), optax.adam(0.01)
    layers = (jax.random.normal(KEY, (64, 128)) / 8, jnp.zeros((128, 10)))

    def scores(layers, X):
        return jax.nn.relu(X @ layers[0]) @ layers[1]

    @jax.jit
    @chex.assert_max_traces(n=1)
    def step(layers, state, key, X, y):
        gradient = jax.grad(lambda layers: rj.batch_loss(key, scores(layers, X), y))(layers)
        changes, state = adam.update(gradient, state)
        return optax.apply_updates(layers, changes), state

    state = adam.init(layers)
    for key in jax.random.split(KEY, 400):
        rows = 2 * RNG.integers(899, size=128)
        layers, state = step(layers, state, key, X[rows], y[rows])
    chex.assert_shape(layers, [(64, 128), (128, 10)])
    assert np.mean(scores(layers, X[1::2]).argmax(1) == y[1::2]) > 0.95
