import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.datasets import load_digits

import radojax as rj
from tests.helpers import KEY, each_method, each_pair, tolerance

RNG = np.random.default_rng(0)
SCORES, LABELS = RNG.normal(size=(40, 3)), RNG.integers(3, size=40)
TARGETS = 2 * np.eye(3)[LABELS] - 1


def test_enough_hadamard_rados_give_the_square_loss_and_its_gradient(dtype):
    value, gradient = jax.value_and_grad(rj.batch_loss, 1)(KEY, SCORES.astype(dtype), LABELS, n=64)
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
            rj.batch_loss(KEY, SCORES, LABELS, pair=pair, n=8)
    for scores, labels, message in (
        (SCORES, LABELS + 1, "from 0 to 2"),
        (SCORES[:, 0], LABELS, "labels"),
        (SCORES, LABELS[:, None], "labels must have shape"),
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


OPTAX = {
    "log/exp": optax.sigmoid_binary_cross_entropy,
    "square/mean-variance": lambda s, q: optax.squared_error(s, 2 * q - 1) + 4 * q * (1 - q),
    "hinge/max": lambda s, q: (
        q * optax.hinge_loss(s, s**0) + (1 - q) * optax.hinge_loss(s, -(s**0))
    ),
    "linear/mean": lambda s, q: (1 - 2 * q) * s,
}


@each_pair
@pytest.mark.parametrize("labels", ["integers", "soft", "one output"])
def test_the_default_is_optaxs_loss_by_weight_over_leading_axes(pair, labels, dtype):
    rng, count = np.random.default_rng(0), 1 if labels == "one output" else 3
    scores, weights = rng.normal(size=(30, 40, count)).astype(dtype), rng.random((30, 40))
    shares = rng.dirichlet(np.ones(3), (30, 40))[..., :count]
    given = shares.argmax(2) if labels == "integers" else shares
    shares = np.eye(3)[given] if labels == "integers" else shares

    def theirs(scores):
        return jnp.average(OPTAX[pair.name](scores, shares).sum(2), weights=weights)

    def ours(scores):
        return rj.batch_loss(None, scores, given, pair=pair, sample_weight=weights)

    found, expected = (jax.jit(jax.value_and_grad(f))(scores) for f in (ours, theirs))
    close = tolerance(dtype, 2e-5, 1e-11)
    assert found[0].dtype == dtype and found[0] == pytest.approx(float(expected[0]), abs=close)
    np.testing.assert_allclose(found[1], expected[1], atol=close / 1200)


@each_pair
def test_the_default_is_the_loss_on_all_the_rados_written_out(pair):
    s = np.array(list(itertools.product((0, 1), repeat=12))) @ (TARGETS * SCORES)[:12, 0]
    total = {
        "log/exp": 12 * np.log(2) + np.log(np.exp(-s).mean()),
        "square/mean-variance": 12 + 4 * (s.var() - s.mean()),
        "hinge/max": (-s).max(),
        "linear/mean": -2 * s.mean(),
    }[pair.name]
    found = rj.batch_loss(KEY, SCORES[:12, 0], TARGETS[:12, 0], pair=pair, margin=0.0)
    assert found == pytest.approx(total / 12, rel=1e-5)


@pytest.mark.parametrize("n", [None, 64])
def test_weights_are_copies_and_an_empty_batch_gives_zeros(n):
    copies = np.arange(40) % 3
    weighted = rj.batch_loss(KEY, SCORES, LABELS, n=n, sample_weight=copies)
    assert weighted == pytest.approx(np.average(np.square(SCORES - TARGETS).sum(1), weights=copies))
    for scores, labels, options in (
        (SCORES * np.nan, LABELS - 9, {"mask": np.zeros(40, bool)}),
        (SCORES, LABELS, {"sample_weight": np.zeros(40)}),
        (SCORES[:0], LABELS[:0], {}),
    ):
        value, gradient = jax.value_and_grad(rj.batch_loss, 1)(KEY, scores, labels, n=n, **options)
        assert value == 0 and not gradient.any()
    with pytest.raises(ValueError, match="sample_weight must be non-negative"):
        rj.batch_loss(KEY, SCORES, LABELS, n=n, sample_weight=copies - 1)
