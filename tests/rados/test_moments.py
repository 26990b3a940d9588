import jax
import numpy as np
import pandas as pd
import pytest
from jax.sharding import AxisType
from scipy.special import softmax

import radojax as rj
from tests import oracles
from tests.helpers import KEY, examples, tolerance

X, Y = examples(9, 3)
THETA = np.array([0.5, -1.0, 0.2])
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


def assert_same(a, b):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol=2e-5, atol=1e-5), a, b)


@pytest.mark.optimised
@pytest.mark.parametrize("theta", [None, THETA], ids=["uniform", "tilted"])
def test_moments_are_those_of_all_the_rados(theta, dtype):
    rados = oracles.subsets(9) @ (X * Y[:, None]).astype(float)
    np.testing.assert_allclose(rj.all_rados(X, Y).values, rados, atol=1e-5)
    law = softmax(-rados @ (np.zeros(3) if theta is None else theta))
    moments, close = rj.rado_moments(X.astype(dtype), Y, theta=theta), tolerance(dtype, 1e-5, 1e-12)
    np.testing.assert_allclose(moments.center, law @ rados, atol=close)
    np.testing.assert_allclose(
        moments.covariance, np.cov(rados.T, aweights=law, bias=True), atol=close
    )
    assert moments.total_weight == 9 and moments.center.dtype == dtype


def test_many_blocks_and_their_gradient():
    X, y = examples(50_001, 7)
    np.testing.assert_allclose(
        rj.rado_moments(X, y).covariance, X.T.astype(float) @ X / 4, rtol=1e-4
    )
    gradient = jax.grad(lambda X: rj.rado_moments(X, y).covariance.sum())(X)
    np.testing.assert_allclose(gradient[:, 0], X.sum(1) / 2, atol=1e-5)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_sharded_rows_stay_where_they_are(kind):
    mesh = jax.make_mesh((4,), ("rows",), (kind,), devices=jax.devices("cpu"))
    rows = rj.shard_examples(X, Y, mesh)
    program = (
        jax.jit(lambda X, y, mask: rj.rado_moments(X, y, theta=THETA, mask=mask))
        .lower(*rows)
        .compile()
    )
    assert_same(program(*rows), rj.rado_moments(X, Y, theta=THETA))
    assert "all-gather" not in program.as_text()


def test_merges_and_streams_give_the_whole_and_align_columns():
    weights = np.arange(9) % 3 / 2
    whole = rj.rado_moments(FRAME, Y, theta=THETA, sample_weight=weights)
    first = rj.rado_moments(FRAME[:4], Y[:4], theta=THETA, sample_weight=weights[:4])
    turned = FRAME[4:][["c", "a", "b"]]
    second = rj.rado_moments(turned, Y[4:], theta=THETA[[2, 0, 1]], sample_weight=weights[4:])
    assert_same(rj.merge_moments(first, second), whole)
    batches = [(FRAME[a:b], Y[a:b], weights[a:b]) for a, b in ((0, 1), (1, 1), (1, 9))]
    assert_same(rj.stream_moments(batches, theta=THETA), whole)
    assert whole.feature_names == ("a", "b", "c")
    for other, message in (
        (rj.rado_moments(FRAME, Y), "same theta"),
        (rj.rado_moments(FRAME, Y, theta=-THETA), "same theta"),
        (rj.rado_moments(X[:, :2], Y), "part 1 has 2 features"),
        (rj.rado_moments(FRAME.rename(columns={"b": "z"}), Y), r"lacks \['b'\] and has \['z'\]"),
    ):
        with pytest.raises(ValueError, match=message):
            rj.merge_moments(whole, other)


def test_two_losses_need_only_the_moments_and_the_others_refuse():
    moments = rj.rado_moments(X, Y)
    for pair in (rj.SQUARE_MEAN_VARIANCE, rj.LINEAR_MEAN):
        expected = oracles.EXAMPLE_LOSSES[pair.name](Y * (X @ THETA) / 2)
        assert rj.rado_objective(THETA, moments, pair, mu=2) == pytest.approx(expected, rel=1e-5)
    fit = rj.fit_rados(moments, rj.SQUARE_MEAN_VARIANCE, regularizer=rj.Ridge(1.0), mu=2)
    np.testing.assert_allclose(
        fit.theta, np.linalg.solve(X.T @ X / 4 + np.eye(3), Y @ X / 2), atol=1e-4
    )
    assert rj.fit_rados(moments, rj.LINEAR_MEAN).status == rj.Status.UNBOUNDED
    for pair in (rj.LOG_EXP, rj.HINGE_MAX):
        with pytest.raises(ValueError, match="more than two moments"):
            rj.fit_rados(moments, pair, over="given")
    with pytest.raises(ValueError, match="got tilted"):
        rj.rado_objective(THETA, rj.rado_moments(X, Y, theta=THETA), rj.LINEAR_MEAN)


def test_standard_errors_and_singular_covariances():
    scaled = X * np.float32([1e-8, 1, 1e8])
    expected = np.sqrt(np.diag(np.linalg.inv(X.T.astype(float) @ X / 4))) * [1e8, 1, 1e-8]
    np.testing.assert_allclose(
        rj.standard_errors(rj.rado_moments(scaled, Y, theta=0 * THETA)), expected, rtol=1e-4
    )
    singular = rj.rado_moments(FRAME.assign(c=FRAME["a"] * 3), Y, theta=0 * THETA)
    with pytest.raises(ValueError, match=r"singular.*\['a', 'c'\]"):
        rj.standard_errors(singular)
    assert np.isnan(jax.jit(rj.standard_errors)(singular)).all()


def test_grouped_tilted_rados_are_exact_draws_with_the_right_covariance():
    # The first four rows spell out whether they are in; the fifth column sums the rest.
    m, rng = 9000, np.random.default_rng(0)
    X = np.column_stack([np.eye(m, 4), rng.normal(size=m) * (np.arange(m) > 3)]).astype(np.float32)
    theta = np.array([-3.0, -0.4, 1.0, 3.0, 0.7])
    rados = jax.vmap(lambda key: rj.sample_tilted_rados(key, theta, X, np.ones(m), n=16))(
        jax.random.split(KEY, 400)
    )
    chosen, p = np.asarray(rados.values)[..., :4], 1 / (1 + np.exp(X @ theta))
    np.testing.assert_allclose(chosen, chosen.round().clip(0, 1), atol=1e-5)
    np.testing.assert_allclose(chosen.mean((0, 1)), p[:4], atol=0.025)
    second = np.einsum("kja,kjb->ab", rados.offsets, rados.offsets) / 6400
    root = np.sqrt((p * (1 - p)) @ X**2)
    np.testing.assert_allclose(second / np.outer(root, root), np.eye(5), atol=0.25)
