import itertools
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest

import radojax as rj
from tests.helpers import KEY, compilations, each_method, examples, tolerance


def batches(X, y, sizes):
    cuts = np.cumsum(sizes)
    return zip(np.split(X, cuts), np.split(y, cuts), strict=True)


@each_method
def test_a_stream_gives_the_rados_of_the_whole(method, dtype):
    X, y = examples(140_001, 3, dtype)
    whole = rj.sample_rados(KEY, X, y, 19, method=method)
    streamed = rj.stream_rados(KEY, batches(X, y > 0, [1, 0, 70_000, 33]), 19, method=method)
    assert streamed.num_examples == 140_001 and streamed.offsets.dtype == dtype
    np.testing.assert_allclose(streamed.offsets, whole.offsets, atol=tolerance(dtype, 1e-2, 1e-9))
    np.testing.assert_allclose(streamed.center, y @ X.astype(float) / 2, rtol=1e-5)
    with compilations() as seen:
        rj.stream_rados(KEY, batches(X, y, range(40)), 19, method=method)
    assert not seen


def test_a_long_stream_neither_drifts_nor_grows():
    batch = (np.full((100_000, 2), 0.1, np.float32), np.ones(100_000))
    rj.stream_rados(KEY, [batch], 64, method="hadamard")
    tracemalloc.start()
    rados = rj.stream_rados(KEY, itertools.repeat(batch, 300), 64, method="hadamard")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(rados.center, 1.5e6, rtol=1e-6)
    assert peak < 20e6


def test_progress_bar(capsys):
    rj.stream_rados(KEY, [examples(500, 3)], 19, progress=True)
    assert "500 examples" in capsys.readouterr().err


FRAME = pd.DataFrame({"a": [1.0], "b": [2.0]})


@pytest.mark.parametrize(
    ("stream", "message"),
    [
        ([], "no rows"),
        ([np.ones((3, 2))], r"pairs \(X, y\)"),
        ([([[1.0]], [1]), ([[1.0, 2.0]], [1])], "batch 1.*columns"),
        ([(FRAME, [1]), (FRAME[["b", "a"]], [1])], "batch 1.*columns"),
        ([(FRAME, [1]), (FRAME.rename(columns={"a": "c"}), [1])], "batch 1.*columns"),
        ([([[1.0]], [-1]), ([[1.0]], [0])], "batch 1.*labels"),
        ([(FRAME, [1]), (FRAME.assign(b=np.nan), [1])], r"batch 1.*column 1 \('b'\)"),
    ],
)
def test_bad_streams(stream, message):
    with pytest.raises(ValueError, match=message):
        rj.stream_rados(KEY, stream, 4)


@each_method
def test_holders_who_shared_a_key_merge_to_the_right_covariance(method):
    X, y = examples(50, 2)
    a = rj.sample_rados(KEY, X, y, 4096, method=method)
    merged = rj.merge_rados(KEY, a, a)
    assert merged.num_examples == 100
    np.testing.assert_allclose(merged.center, y @ X, rtol=1e-5)
    expected = X.T @ X / 2
    np.testing.assert_allclose(np.cov(merged.offsets.T), expected, atol=0.08 * expected.max())


def test_merge_refuses_what_it_cannot_add():
    big = rj.Rados([1.0], [[0.0]], 2**30)
    with pytest.raises(ValueError, match="same n"):
        rj.merge_rados(KEY, big, rj.Rados([1.0], [[0.0], [1.0]], 1))
    with pytest.raises(ValueError, match="at most 2,147,483,647"):
        rj.merge_rados(KEY, big, big)
    assert np.isnan(jax.jit(rj.merge_rados)(KEY, big, big).center).all()


@each_method
def test_three_holders_on_one_key_merged_twice_with_one_key(method):
    X, y = examples(50, 2)
    a = rj.sample_rados(KEY, X, y, 4096, method=method)
    merged, expected = rj.merge_rados(KEY, rj.merge_rados(KEY, a, a), a), 3 * X.T @ X / 4
    np.testing.assert_allclose(np.cov(merged.offsets.T), expected, atol=0.08 * expected.max())


def test_column_names_survive_streams_merges_and_files(tmp_path):
    a = rj.stream_rados(KEY, [(FRAME, [1])], 4)
    rj.save_rados(
        tmp_path / "b", rj.sample_rados(KEY, 10 * FRAME[["b", "a"]], [1], 4), allow_small=True
    )
    merged = rj.merge_rados(KEY, a, rj.load_rados(tmp_path / "b"))
    assert merged.feature_names == ("a", "b") and merged.center.tolist() == [5.5, 11]
    assert (merged.values[:, 1] == 2 * merged.values[:, 0]).all()
    with pytest.raises(ValueError, match=r"lacks \['b'\] and has \['c'\]"):
        rj.merge_rados(KEY, a, rj.sample_rados(KEY, FRAME.rename(columns={"b": "c"}), [1], 4))
