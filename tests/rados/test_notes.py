"""What the samplers, streams and moments note of each class."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import radojax as rj
from tests.helpers import KEY, each_method, examples, tolerance


def table(dtype, m=5001):
    X, y = examples(m, 4, np.float64)
    X = X * [1, 1, 1e20, 1e-25] + [1000, 0, 0, 0]
    X[::3, 1] = 0
    return X.astype(dtype), y, (np.arange(m) % 4).astype(dtype)


def assert_notes(rados, X, y, weights):
    for k, own in enumerate((y < 0, y > 0)):
        rows, w = X[own].astype(float), weights[own].astype(float)
        mean = np.average(rows, 0, w)
        spread = np.sqrt(np.average((rows - mean) ** 2, 0, w))
        assert (rados.class_sizes[k], rados.class_weights[k]) == (np.count_nonzero(w), w.sum())
        limit = tolerance(X.dtype, 2e-4, 1e-10)
        np.testing.assert_allclose((rados.class_means[k] - mean) / spread, 0, atol=limit)
        np.testing.assert_allclose(rados.class_spreads[k], spread, rtol=limit)


@each_method
def test_every_source_notes_the_classes(method, dtype):
    X, y, weights = table(dtype)
    frame, first = pd.DataFrame(X, columns=list("abcd")), np.arange(len(y)) < 700
    options = {"method": method}
    halves = [
        rj.sample_rados(KEY, part[own], y[own], 16, sample_weight=weights[own], **options)
        for part, own in ((frame, first), (frame[list("dbca")], ~first))
    ]
    assert_notes(rj.sample_rados(KEY, X, y, 300, **options), X, y, np.ones(len(y)))
    for rados in (
        rj.sample_rados(KEY, scipy.sparse.csr_array(X), y, 16, sample_weight=weights, **options),
        rj.stream_rados(
            KEY, [(X[own], y[own], weights[own]) for own in (first, ~first)], 16, **options
        ),
        rj.merge_rados(KEY, *halves),
    ):
        assert_notes(rados, X, y, weights)
        assert rados.least_label == -1 and len(repr(rados)) < 80


def test_moments_note_the_classes(dtype):
    X, y, weights = table(dtype)
    parts = [(X[own, :2], y[own], weights[own]) for own in (y > 0, y < 0)]
    merged = rj.merge_moments(*(rj.rado_moments(a, b, sample_weight=w) for a, b, w in parts))
    for moments in (merged, rj.stream_moments(parts)):
        assert_notes(moments, X[:, :2], y, weights)
        assert len(repr(moments)) < 80


@each_method
@pytest.mark.parametrize("kind", ["plain", "weighted", "sparse"])
def test_class_offsets_are_those_of_indicator_columns(method, kind):
    X, y = examples(300, 2)
    X = np.c_[X, y < 0, y > 0].astype(np.float32)
    weights = np.arange(300) % 3 if kind == "weighted" else None
    X = scipy.sparse.csr_array(X) if kind == "sparse" else X
    rados = rj.sample_rados(KEY, X, y, 40, method=method, sample_weight=weights)
    merged = rj.merge_rados(KEY, rados, rados)
    for own in (rados, merged):
        np.testing.assert_allclose(own.class_offsets, own.offsets[:, 2:], atol=1e-4)


@each_method
def test_weights_give_the_moments_of_copies_and_a_derivative(method):
    (X, y), weights = examples(60, 3), np.arange(60.0, dtype=np.float32) % 4
    rados = rj.sample_rados(KEY, X, y, 8192, method=method, sample_weight=weights)
    np.testing.assert_allclose(rados.center, weights * y @ X / 2, atol=1e-4)
    np.testing.assert_allclose(
        rados.offsets.T @ rados.offsets / 8192, X.T * weights @ X / 4, atol=2
    )
    assert (rados.num_examples, rados.total_weight) == (45, 90)

    def first(w):
        return rj.sample_rados(KEY, X, y, 4, method=method, sample_weight=w).center[0]

    np.testing.assert_allclose(jax.grad(first)(weights), y * X[:, 0] / 2, atol=1e-5)


def test_notes_must_be_whole_and_valid():
    fields = vars(rj.sample_rados(KEY, *examples(40, 2), 4))
    for change, message in (
        ({"class_means": None}, "class_means is None"),
        ({"class_offsets": None}, "class_offsets and the other"),
        ({"class_spreads": -np.ones((2, 2))}, "non-negative"),
        ({"class_means": np.ones((2, 3))}, "must have shape"),
    ):
        with pytest.raises(ValueError, match=message):
            rj.Rados(**fields | change)
