"""Sampling, merging and storing rados of groups."""

import jax
import numpy as np
import pandas as pd
import pytest

import radojax as rj
from tests.helpers import KEY, ROOT, tolerance


def table(sizes=(700, 0, 90, 20), d=3, dtype=np.float32):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    X = rng.normal(size=(len(labels), d)) + rng.normal(size=(len(labels), 1)) + labels[:, None]
    return X.astype(dtype), labels


def members(X, labels, weights, **options):
    """(G, m): each group's rows, read from the derivative of its weight."""

    def totals(weights):
        return rj.sample_group_rados(KEY, X, labels, 64, sample_weight=weights, **options).weights

    return np.asarray(jax.jacrev(totals)(weights)) != 0


def test_each_group_has_its_rows_moments(dtype):
    X, labels = table((300, 0, 90, 20), dtype=dtype)
    weights, options = (np.arange(len(X)) % 5).astype(dtype), {"num_classes": 4, "groups": 3}
    rados = rj.sample_group_rados(KEY, X + 100, labels, 20_000, sample_weight=weights, **options)
    inside = members(X + 100, labels, weights, **options)
    assert (inside.sum(0) == (weights > 0)).all() and (inside.sum(1) == rados.sizes).all()
    assert np.count_nonzero(rados.sizes) == 6 and rados.offsets.dtype == dtype
    assert np.ptp(np.bincount(rados.owners)[np.flatnonzero(rados.sizes)]) <= 1
    for group in np.flatnonzero(rados.sizes):
        rows, own = X[inside[group]], weights[inside[group]]
        assert set(labels[inside[group]]) == {int(rados.labels[group])}
        covariance = np.cov(rows.T, aweights=own, ddof=0)
        limit = tolerance(dtype, 1e-4, 1e-10)
        np.testing.assert_allclose(rados.means[group] - 100, np.average(rows, 0, own), atol=limit)
        np.testing.assert_allclose(rados.spreads[group], np.diag(covariance) ** 0.5, atol=limit)
        offsets = np.asarray(rados.offsets)[np.asarray(rados.owners) == group]
        np.testing.assert_allclose(offsets.T @ offsets / len(offsets), covariance, atol=0.15)


def test_an_offset_is_a_sum_with_fair_independent_signs():
    rados = rj.sample_group_rados(KEY, np.eye(40), np.zeros(40), 4000)
    centred = np.asarray(rados.offsets) * 40**0.5  # Each sign, less the mean of all 40.
    signs = np.sign(centred)
    np.testing.assert_allclose(centred, signs - signs.mean(1, keepdims=True), atol=1e-5)
    assert np.abs(signs.T @ signs / 4000 - np.eye(40)).max() < 0.07
    assert np.abs(signs.mean(0)).max() < 0.06 and len(np.unique(signs, axis=0)) == 4000


@pytest.mark.optimised
@pytest.mark.parametrize("groups", [1, 5, 16])
def test_no_group_is_small_and_the_widest_direction_is_split(groups):
    X, labels = table((9000, 0, 127, 20))
    rados = rj.sample_group_rados(
        KEY, X * [1e-3, 1, 1e3], labels, 512, num_classes=4, groups=groups
    )
    sizes = [sorted(own[own > 0]) for own in np.asarray(rados.sizes).reshape(4, -1)]
    assert [len(sizes[0]), sum(sizes[0])] == [groups, 9000]
    assert sizes[1:] == [[], [127] if groups == 1 else [32, 32, 63], [20]]
    within = np.asarray(rados.offsets)[np.asarray(rados.owners) < groups] @ [1e3, 1, 1e-3]
    assert groups == 1 or within.var() < 0.4 * X[labels == 0].sum(1).var()


def test_a_mask_drops_rows_under_jit_and_vmap():
    X, labels = table()
    masks = np.arange(len(X)) < np.array([[500], [810]])
    spoilt = np.where(masks[0][:, None], X, np.nan)

    def draw(X, mask):
        return rj.sample_group_rados(KEY, X, labels[: len(X)], 128, num_classes=4, mask=mask)

    batch = jax.jit(jax.vmap(draw))(np.stack([spoilt, X]), masks)
    for number, alone in enumerate((draw(X[:500], None), draw(X, None))):
        for name in ("sizes", "means", "offsets"):
            np.testing.assert_allclose(
                getattr(batch, name)[number], getattr(alone, name), atol=1e-4
            )


def test_the_derivative_in_x(x64):
    X, labels = table((130, 40), dtype=np.float64)
    move = np.random.default_rng(1).normal(size=X.shape)

    @jax.jit
    @jax.value_and_grad
    def both(t):
        rados = rj.sample_group_rados(KEY, X + t * move, labels, 64)
        return sum((own**3).sum() for own in (rados.offsets, rados.means, rados.spreads))

    np.testing.assert_allclose(both(0.0)[1], (both(1e-7)[0] - both(-1e-7)[0]) / 2e-7, rtol=1e-5)


def test_bad_input():
    X, labels = table()
    for changes, message in (
        ({"labels": labels + 1}, "from 0 to 3"),
        ({"labels": np.eye(4)[labels]}, "within one class"),
        ({"X": np.where(X[7, 1] == X, np.nan, X)}, "column 1, row 7"),
        ({"n": 2}, "at least the 3 classes"),
        ({"groups": 10**9}, "past the limit"),
    ):
        with pytest.raises(ValueError, match=message):
            rj.sample_group_rados(
                KEY, **{"X": X, "labels": labels, "n": 64} | changes, num_classes=4
            )
    traced = jax.jit(lambda y: rj.sample_group_rados(KEY, X, y, 64, num_classes=4))(labels + 1)
    assert np.isnan(traced.offsets).all()


def test_merging_and_files(tmp_path):
    X, labels = table((200, 100, 70))
    frame = pd.DataFrame(X, columns=list("abc"))
    a = rj.sample_group_rados(KEY, frame[labels < 2], labels[labels < 2], 64)
    b = rj.sample_group_rados(KEY, frame[list("cab")], labels, 24, num_classes=3, mask=labels == 2)
    rj.save_rados(tmp_path / "file", merged := rj.merge_rados(KEY, a, b))
    loaded = rj.load_rados(tmp_path / "file")
    jax.tree.map(np.testing.assert_array_equal, loaded, merged)
    assert (loaded.num_classes, loaded.feature_names, len(loaded.offsets)) == (3, tuple("abc"), 88)
    for label in range(3):
        mean = np.average(loaded.means, 0, loaded.weights * (loaded.labels == label))
        np.testing.assert_allclose(mean, X[labels == label].mean(0), atol=1e-5)
    assert (loaded.labels[loaded.owners] == 2).sum() == 24 and len(repr(loaded)) < 80
    with pytest.raises(TypeError, match="must be GroupRados"):
        rj.merge_rados(KEY, a, rj.sample_rados(KEY, X, labels > 0, 64))
    with pytest.raises(ValueError, match="owners must be from 0"):
        rj.GroupRados(**vars(a) | {"owners": a.owners + 99})


@pytest.mark.parametrize(
    ("sizes", "d", "message"), [((200, 20), 3, "class 1 has 20"), ((40, 40), 40, "as many rados")]
)
def test_each_group_must_be_large_enough_to_save(sizes, d, message, tmp_path):
    rados = rj.sample_group_rados(KEY, *table(sizes, d), 128)
    with pytest.raises(ValueError, match=message):
        rj.save_rados(tmp_path / "file", rados)
    rj.save_rados(tmp_path / "file", rados, allow_small=True)
    assert rj.load_rados(tmp_path / "file").sizes.sum() == sum(sizes)


def test_version_1_of_the_file_opens():
    stored = rj.load_rados(ROOT / "tests/fixtures/group-rados-v1.npz")  # Of the rows 3, 5 and 9.
    assert stored.means.tolist() == [[7], [0], [3]] and stored.sizes.tolist() == [2, 0, 1]
    assert stored.num_classes == 3 and stored.owners.tolist() == [0, 0, 2, 2]
