import jax
import jax.numpy as jnp
import numpy as np
import pytest

import radojax as rj
from radojax._data import Dense
from radojax.rados import _bits, _hadamard, _independent
from radojax.rados._bits import RUN
from radojax.rados._independent import Blocking, choose_blocking
from tests.helpers import KEY, each_method, examples, tolerance


def signed_sums(key, edges, n, **options):
    return _independent.signed_sums(key, Dense(edges), jnp.ones_like(edges[:, 0]), n, **options)[
        :, :-2
    ]


def members(m, n, method, **options):
    """(n, m): who is in each rado. The rados of the identity matrix spell that out."""
    return np.asarray(
        rj.sample_rados(KEY, np.eye(m), np.ones(m), n, method=method, **options).values
    )


@pytest.mark.optimised
@each_method
@pytest.mark.parametrize(("m", "n", "d"), [(1, 1, 1), (3, 37, 5), (131, 13, 3), (333, 601, 7)])
def test_rados_are_subset_sums(method, m, n, d, dtype):
    X, y = examples(m, d, dtype)
    chosen = members(m, n, method)
    assert set(np.unique(chosen)) <= {0, 1}
    rados = rj.sample_rados(KEY, X, y, n, method=method)
    assert rados.num_examples == m and rados.offsets.dtype == dtype
    expected = chosen @ (X * y[:, None]).astype(float)
    np.testing.assert_allclose(rados.values, expected, atol=tolerance(dtype, 5e-5, 1e-12))


@each_method
@pytest.mark.parametrize("partitionable", [True, False])
def test_mean_and_covariance(method, partitionable):
    X, y = examples(77, 3)
    with jax.threefry_partitionable(partitionable):
        draw = jax.vmap(lambda key: rj.sample_rados(key, X, y, 9, method=method))
        rados = draw(jax.random.split(KEY, 4000))
    np.testing.assert_allclose(rados.center[0], y @ X / 2, rtol=1e-5)
    white = np.asarray(rados.offsets) @ np.linalg.inv(np.linalg.cholesky(X.T @ X / 4)).T
    assert np.abs(white.mean(0)).max() < 0.07
    second = np.einsum("kja,kjb->ab", white, white) / (4000 * 9)
    np.testing.assert_allclose(second, np.eye(3), atol=0.03)


def test_independent_bits_are_fair_and_uncorrelated():
    signs = 2 * members(333, 601, "iid") - 1
    for matrix in (signs, signs.T):
        length = matrix.shape[1]
        assert np.abs(matrix @ matrix.T / length - np.eye(len(matrix))).max() < 5.5 / length**0.5
    assert abs(signs.mean()) < 0.01


def test_hadamard_rows():
    full = members(5, 64, "hadamard")
    assert (full.mean(0) == 0.5).all() and len(np.unique(full, axis=0)) == 2**5
    # The first 33 of 64 rows would give the sixth example, in bucket 32, one sign in 32 of them.
    assert np.abs(members(6, 33, "hadamard").mean(0) - 0.5).max() < 0.3


@pytest.mark.parametrize("first", [0, 77])
def test_every_kernel_and_block_size_gives_the_same_sums(first):
    edges = examples(1000, 5)[0] * np.float32([1e-30, 1e-6, 0, 1e6, 1e30])
    signs = np.asarray(signed_sums(KEY, jnp.eye(first + 1000), 50))[:, first:]
    expected, spread = signs @ edges.astype(float), np.linalg.norm(edges.astype(float), axis=0)
    for blocking in (
        Blocking("dense", 64),
        Blocking("tables", 200),
        Blocking("limbs", 300),
        Blocking("limbs", 2**16),
    ):
        sums = jax.jit(
            lambda e, f, blocking=blocking: signed_sums(KEY, e, 50, first=f, blocking=blocking)
        )
        assert (np.abs(sums(edges, first) - expected) <= 3e-6 * spread).all(), blocking


def test_a_block_of_limbs_sums_exactly_in_float32():
    blocking = choose_blocking(2, 1, np.float32, on_cpu=False)
    assert blocking.kernel == "limbs"
    ones = jnp.ones((blocking.block, 1))
    signs = signed_sums(KEY, ones, 2, blocking=blocking)  # These hold only the count of each sign.
    words = _bits.words(KEY, 0, blocking.block // RUN, 2)
    drawn = np.asarray(_bits.unpack(words, jnp.dtype(jnp.int8)), float)
    np.testing.assert_array_equal(signs[:, 0], drawn.sum(0))
    # The worst block: in the first rado, every row adds the largest limb, and none cancels.
    edges = drawn[:, :1] * (127 * 2**16 + 127 * 2**8 + 127) / 2**23
    sums = signed_sums(KEY, jnp.asarray(edges, np.float32), 2, blocking=blocking)
    np.testing.assert_allclose(sums, drawn.T @ edges, rtol=2**-23)


def test_limbs_are_differentiable_and_keep_non_finite_values():
    def sums(edges):
        return signed_sums(KEY, edges, 8, blocking=Blocking("limbs", 64))

    edges = jnp.asarray(examples(70, 2)[0])
    signs = signed_sums(KEY, jnp.eye(70), 8)
    gradient = jax.jit(jax.grad(lambda e: sums(e)[:, 0].sum()))(edges)
    np.testing.assert_allclose(gradient[:, 0], signs.sum(0), atol=1e-5)
    for bad in (np.nan, np.inf):
        result = jax.jit(sums)(edges.at[3, 1].set(bad))
        assert np.isfinite(result[:, 0]).all() and np.isnan(result[:, 1]).all()


@each_method
def test_gradient_in_x_counts_memberships(method):
    X, y = examples(333, 7)
    gradient = jax.grad(lambda X: rj.sample_rados(KEY, X, y, 601, method=method).values.sum())(X)
    np.testing.assert_allclose(gradient[:, 0], y * members(333, 601, method).sum(0), atol=1e-3)


@each_method
def test_mask_under_vmap(method):
    masks = np.random.default_rng(0).random((2, 40)) < np.array([[0.3], [0.8]])
    X = np.where(masks.any(0)[:, None], np.eye(40), np.nan)
    draw = jax.vmap(lambda mask: rj.sample_rados(KEY, X, np.ones(40), 16, method=method, mask=mask))
    rados = draw(masks)
    assert rados.num_examples.tolist() == masks.sum(1).tolist()
    for values, mask in zip(np.asarray(rados.values), masks, strict=True):
        assert not values[:, ~mask].any()
        if method == "iid":
            np.testing.assert_array_equal(values[:, mask], members(40, 16, method)[:, mask])
        else:
            np.testing.assert_array_equal(values[:, mask], members(mask.sum(), 16, method))


@pytest.mark.optimised
@each_method
@pytest.mark.parametrize(("n", "d"), [(2, 2), (512, 5)])
def test_float32_keeps_the_offsets_of_a_million_examples(method, n, d):
    X = np.random.default_rng(0).normal(100, 1, (10**6, d)).astype(np.float32)
    y = np.ones(10**6)
    single = rj.sample_rados(KEY, X, y, n, method=method)
    # The signs of the first rado, read off the derivative, give a sum that NumPy does itself.
    first = jax.grad(lambda X: rj.sample_rados(KEY, X, y, n, method=method).offsets[0, 0])(X)
    assert (np.abs(first[:, 0]) == 0.5).all()
    expected, spread = np.asarray(first[:, 0], float) @ X, 100 * 1000 / 2
    assert np.abs(single.offsets[0] - expected).max() < 1e-4 * spread
    np.testing.assert_allclose(single.center, X.sum(0, float) / 2, rtol=1e-6)


@each_method
def test_memory_is_of_the_order_of_x_and_the_rados(method):
    def total(X, y):
        return jnp.square(rj.sample_rados(KEY, X, y, 10_000, method=method).values).sum()

    X, y = jax.ShapeDtypeStruct((10**6, 64), np.float32), jax.ShapeDtypeStruct((10**6,), bool)
    for f in (total, jax.grad(total)):
        scratch = jax.jit(f).lower(X, y).compile().memory_analysis().temp_size_in_bytes
        assert scratch < 4 * (4 * X.size)


def test_slots_are_one_less_than_a_power_of_two():
    assert [_hadamard.num_slots(n) for n in (1, 2, 3, 4, 5, 1024)] == [1, 1, 3, 3, 7, 1023]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"n": 0}, ValueError, "n must be at least 1"),
        ({"n": 2.5}, TypeError, "n must be an integer"),
        ({"n": 2, "method": "sobol"}, ValueError, "'iid', 'hadamard'; got 'sobol'"),
        ({"n": 2, "mask": [True]}, ValueError, r"mask must have shape \(2,\)"),
        ({"n": 2, "mask": [0.5, 1]}, ValueError, "mask must be boolean"),
        ({"n": 2, "mask": [False, False]}, ValueError, "mask leaves no rows"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        rj.sample_rados(KEY, [[1.0], [2.0]], [1, -1], **options)
