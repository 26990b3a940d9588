"""The losses for each example, against optax and against all the rados."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import logsumexp, softmax
from sklearn.datasets import load_digits

import radojax as rj
from tests.helpers import KEY, each_pair, tolerance

RNG = np.random.default_rng(0)
SCORES, LABELS = 3 * RNG.normal(size=(4, 6, 3)), RNG.integers(3, size=(4, 6))
SHARES, SIGNS = softmax(RNG.normal(size=(4, 6, 3)), -1), RNG.choice([-1, 1], (4, 6, 3))
LIKE_OPTAX = {
    "softmax": (
        rj.multiclass_loss,
        rj.LOG_EXP,
        optax.softmax_cross_entropy_with_integer_labels,
        LABELS,
    ),
    "soft labels": (rj.multiclass_loss, rj.LOG_EXP, optax.softmax_cross_entropy, SHARES),
    "K-class hinge": (rj.multiclass_loss, rj.HINGE_MAX, optax.losses.multiclass_hinge_loss, LABELS),
    "sigmoid": (rj.binary_loss, rj.LOG_EXP, optax.sigmoid_binary_cross_entropy, SHARES),
    "hinge": (rj.binary_loss, rj.HINGE_MAX, optax.hinge_loss, SIGNS),
}


@pytest.mark.parametrize("name", LIKE_OPTAX)
def test_values_and_each_examples_gradient_equal_optax(name, dtype):
    loss, pair, theirs, labels = LIKE_OPTAX[name]
    scores, atol = SCORES.astype(dtype), tolerance(dtype, 2e-6, 1e-13)
    labels = labels.astype(dtype) if labels.dtype.kind == "f" else labels

    def gradients(function):
        one = jax.grad(lambda scores, label: function(scores, label).sum())
        return jax.jit(jax.vmap(jax.vmap(one)))(scores, labels)

    found = loss(scores, labels, pair=pair)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, jax.vmap(theirs)(scores, labels), atol=atol)
    ours = gradients(lambda *example: loss(*example, pair=pair))
    np.testing.assert_allclose(ours, gradients(theirs), atol=atol)


@each_pair
@pytest.mark.parametrize("margin", [0.0, 0.7])
def test_each_pair_equals_its_loss_on_all_the_rados(pair, margin, dtype):
    scores, labels, rows = SCORES[0], LABELS[0], np.arange(6)
    raised = scores + margin * (1 - np.eye(3)[labels])
    classes = np.array(list(itertools.product(range(3), repeat=6)))
    v = (raised[rows, labels] - raised[rows, classes]).sum(1)
    expected = {
        "log/exp": logsumexp(-v),
        "square/mean-variance": 6 + 2 * (np.var(1.5 * v) - np.mean(1.5 * v)),
        "hinge/max": np.max(-v),
        "linear/mean": -1.5 * v.mean(),
    }[pair.name]
    found = rj.multiclass_loss(scores.astype(dtype), labels, pair=pair, margin=margin).sum()
    assert found == pytest.approx(expected, rel=tolerance(dtype, 1e-5, 1e-12))


@each_pair
def test_a_soft_label_is_the_mean_over_its_classes(pair, x64):
    hard = [rj.multiclass_loss(SCORES, 0 * LABELS + k, pair=pair, margin=0.5) for k in range(3)]
    soft = rj.multiclass_loss(SCORES, SHARES, pair=pair, margin=0.5)
    np.testing.assert_allclose(soft, (np.stack(hard, -1) * SHARES).sum(-1), atol=1e-12)


@each_pair
def test_two_classes_agree_with_the_binary_loss(pair, x64):
    scores, labels = SCORES[..., :2], LABELS % 2
    binary = rj.binary_loss(scores[..., 1] - scores[..., 0], labels, pair=pair)
    np.testing.assert_allclose(rj.multiclass_loss(scores, labels, pair=pair), binary, atol=1e-12)


@each_pair
@pytest.mark.parametrize("count", [3, 4])
def test_the_verifier_takes_k_classes(pair, count):
    report = rj.verify.equivalence(KEY, pair, num_classes=count)
    assert report.ok and f"all {count}^" in str(report)


def test_the_verifier_catches_a_wrong_loss(monkeypatch):
    def wrong(*arguments, **options):
        return 1.001 * rj.multiclass_loss(*arguments, **options)

    monkeypatch.setattr("radojax.verify._classes.multiclass_loss", wrong)
    assert not rj.verify.equivalence(KEY, rj.LOG_EXP, num_classes=5, num_examples=2).ok


def test_a_class_that_is_ruled_out_costs_nothing():
    scores = jnp.array([1.0, -jnp.inf, 0.0])
    value, slopes = jax.value_and_grad(rj.multiclass_loss)(scores, 0)
    assert value == pytest.approx(np.log1p(np.exp(-1))) and slopes[1] == 0


@pytest.mark.parametrize("label", [3, -1, 0.5])
def test_a_bad_label_is_an_error_and_under_jit_nan(label):
    with pytest.raises(ValueError, match="integers from 0 to 2"):
        rj.multiclass_loss(SCORES[0, :2], [0, label])
    losses = jax.jit(rj.multiclass_loss)(SCORES[0, :2], np.array([0, label]))
    assert np.isfinite(losses[0]) and np.isnan(losses[1])


def test_a_network_trains_on_digits_as_it_does_with_optax():
    X, y = load_digits(return_X_y=True)
    X, adam = np.float32(X / 16), optax.adam(1e-2)
    start = [np.float32(RNG.normal(size=shape) / 8) for shape in ((64, 32), (32, 10))]

    def scores(layers):
        return jnp.tanh(X @ layers[0]) @ layers[1]

    def trained(loss):
        def step(_, carry):
            slopes = jax.grad(lambda layers: loss(scores(layers), y).mean())(carry[0])
            changes, state = adam.update(slopes, carry[1])
            return optax.apply_updates(carry[0], changes), state

        return scores(jax.lax.fori_loop(0, 60, step, (start, adam.init(start)))[0])

    ours = trained(rj.multiclass_loss)
    assert (ours.argmax(1) == y).mean() > 0.95
    np.testing.assert_allclose(
        ours, trained(optax.softmax_cross_entropy_with_integer_labels), atol=1e-2
    )
