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


def padded_sequences():
    rng = np.random.default_rng(1)
    X = np.float32(rng.normal(size=(16, 12, 8)))
    is_real = np.arange(12)[None] < rng.integers(3, 13, size=(16, 1))
    return X, np.where(is_real, X[..., :5].argmax(-1), -100), is_real


MASKINGS = {
    "where": lambda loss, s, y, real: jnp.where(real, loss(s, y), 0).sum() / real.sum(),
    "mean": lambda loss, s, y, real: loss(s, y).mean(where=real),
    "zeros": lambda loss, s, y, real: (
        loss(s, jax.nn.one_hot(y, 5, dtype=s.dtype)).sum() / real.sum()
    ),
    "ignore": lambda loss, s, y, real: loss(s, y, ignore_label=-100).sum() / real.sum(),
}


@pytest.mark.optimised
@pytest.mark.parametrize("masking", MASKINGS)
@pytest.mark.parametrize("precision", [jnp.float32, jnp.bfloat16], ids=["float32", "bfloat16"])
def test_a_network_on_padded_sequences_trains_as_it_does_with_optax(masking, precision):
    (X, y, is_real), rng = padded_sequences(), np.random.default_rng(0)
    start = [np.float32(rng.normal(size=shape) / 4) for shape in ((8, 16), (16, 5))]

    def scores(layers):
        first, second = (layer.astype(precision) for layer in layers)
        return jnp.tanh(X.astype(precision) @ first) @ second

    def trained(masked, loss):
        def step(layers, _):
            value, slopes = jax.value_and_grad(lambda own: masked(loss, scores(own), y, is_real))(
                layers
            )
            return jax.tree.map(lambda layer, slope: layer - slope, layers, slopes), value

        return np.float32(jax.jit(lambda: jax.lax.scan(step, start, length=40)[1])())

    ours = trained(MASKINGS[masking], rj.multiclass_loss)
    theirs = trained(MASKINGS["where"], optax.softmax_cross_entropy_with_integer_labels)
    np.testing.assert_allclose(ours, theirs, atol=1e-4 if precision is jnp.float32 else 0.03)
    assert ours[-1] < ours[0] / 3


OWN = rj.LossPair.from_margins(lambda z: jnp.exp(-z))


@pytest.mark.parametrize("pair", [*rj.PAIRS, OWN], ids=lambda pair: pair.name)
@pytest.mark.parametrize("kind", ["classes", "binary", "soft binary"])
@pytest.mark.parametrize("fault", ["label", "score"])
def test_a_bad_row_spoils_only_itself_and_masked_out_nothing(pair, kind, fault):
    if kind == "classes" and pair is OWN:
        pair = rj.LOG_EXP
    loss = rj.multiclass_loss if kind == "classes" else rj.binary_loss
    scores = np.float32(SCORES[0] if kind == "classes" else SCORES[0, :, 0]) / 3
    labels = {"classes": LABELS[0], "binary": LABELS[0] % 2, "soft binary": SHARES[0, :, 0]}[kind]
    kept, bad = np.arange(6) != 2, {"score": scores.copy(), "label": labels.copy()}
    bad[fault][2] = np.nan if fault == "score" else -100

    @jax.jit
    def results(scores, labels, kept):
        losses, slopes_of = jax.vjp(lambda scores: loss(scores, labels, pair=pair), scores)
        return losses, *slopes_of(kept * jnp.float32(1))

    losses, slopes = results(bad["score"], bad["label"], kept)
    expected = results(scores, labels, kept)
    np.testing.assert_array_equal(losses, np.where(kept, expected[0], np.nan))
    np.testing.assert_array_equal(slopes, expected[1])
    unmasked = results(bad["score"], bad["label"], kept | True)[1]
    assert (np.isnan(unmasked).reshape(6, -1).any(1) == ~kept).all()
    ignored = loss(bad["score"], np.where(kept, labels, -100), pair=pair, ignore_label=-100)
    np.testing.assert_allclose(ignored, np.where(kept, expected[0], 0), rtol=1e-5)


def test_minus_one_is_padding_beside_zeros_and_a_class_without_them():
    losses = jax.jit(rj.binary_loss)(jnp.ones(3), jnp.array([1, 0, -1]))
    assert np.isnan(losses).tolist() == [False, False, True]
    with pytest.raises(ValueError, match="ignore_label"):
        rj.binary_loss(np.ones(3), [1, 0, -1])
    signed = rj.binary_loss(np.ones(3), [1, 0, -1], ignore_label=0)
    np.testing.assert_allclose(signed, [np.logaddexp(0, -1), 0, np.logaddexp(0, 1)], rtol=1e-6)


@each_pair
def test_labels_may_be_any_weights(pair, x64):
    weights = SHARES * [1, 5, 0] * (np.arange(6) > 0)[:, None]
    hard = np.stack([rj.multiclass_loss(SCORES, 0 * LABELS + k, pair=pair) for k in range(3)], -1)
    value, slopes = jax.value_and_grad(lambda q: rj.multiclass_loss(SCORES, q, pair=pair).sum())(
        weights
    )
    np.testing.assert_allclose(value, (hard * weights).sum())
    np.testing.assert_allclose(slopes, hard, atol=1e-10)
    with pytest.raises(ValueError, match="at least 0"):
        rj.multiclass_loss(SCORES, -weights, pair=pair)


@pytest.mark.parametrize("axis", [0, 1, (0, 2)], ids=str)
def test_axis_and_where_are_optaxs(axis):
    scores, allowed = np.float32(SCORES), np.random.default_rng(0).random(SCORES.shape) < 0.7
    labels, soft = np.zeros(scores.sum(axis).shape, int), np.float32(SHARES)
    np.moveaxis(allowed, axis, np.arange(np.size(axis)))[(0,) * np.size(axis)] = True
    by_row = np.arange(labels.size).reshape(labels.shape) > 0
    for where in (None, allowed, by_row):
        for given, theirs in (
            (labels, optax.softmax_cross_entropy_with_integer_labels),
            (soft, optax.softmax_cross_entropy),
        ):
            if where is by_row and isinstance(axis, tuple) and given is labels:
                where = np.broadcast_to(np.expand_dims(by_row, axis), scores.shape)
            found = rj.multiclass_loss(scores, given, axis=axis, where=where)
            np.testing.assert_allclose(found, theirs(scores, given, axis, where), atol=1e-5)


@each_pair
def test_where_leaves_classes_out_of_every_pair(pair, x64):
    wider = np.concatenate([SCORES, np.full((4, 6, 1), np.nan)], -1)
    where = (np.arange(4) < 3)[None, None]

    def both(scores, **options):
        total = jax.value_and_grad(
            lambda s: rj.multiclass_loss(s, LABELS, pair=pair, **options).sum()
        )
        return total(scores)

    (value, slopes), expected = both(wider, where=where), both(SCORES)
    np.testing.assert_allclose(value, expected[0])
    np.testing.assert_allclose(slopes, np.pad(expected[1], [(0, 0), (0, 0), (0, 1)]), atol=1e-12)
    with pytest.raises(ValueError, match="`where` leaves out"):
        rj.multiclass_loss(wider, LABELS + 1, pair=pair, where=where)


@pytest.mark.parametrize("loss", ["multiclass_loss", "binary_loss", "batch_loss"])
def test_a_huge_label_does_not_wrap_around(loss, dtype):
    scores = np.zeros((2, 3) if loss == "multiclass_loss" else 2, dtype)
    with pytest.raises(ValueError, match="must"):
        getattr(rj, loss)(*[None] * (loss == "batch_loss"), scores, np.array([0, 2**32 + 1]))
