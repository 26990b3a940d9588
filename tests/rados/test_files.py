import io
import os
import pickle
import zipfile

import numpy as np
import pytest

import radojax as rj
from tests.helpers import KEY, ROOT, examples, run_python

FIXTURE = ROOT / "tests/fixtures/rados-v1.npz"


def rewritten(path, **changes):
    with np.load(FIXTURE) as archive:
        np.savez(path, **{k: v for k, v in {**archive, **changes}.items() if v is not None})
    return path


def test_round_trip_to_exactly_the_path_given(tmp_path, dtype):
    rados = rj.sample_rados(KEY, *examples(39, 3, dtype), 5)
    rj.save_rados(tmp_path / "shared.rados", rados)
    assert os.listdir(tmp_path) == ["shared.rados"]
    loaded = rj.load_rados(str(tmp_path / "shared.rados"))
    assert loaded.offsets.dtype == dtype and loaded.num_examples == 39
    assert (loaded.offsets == rados.offsets).all() and (loaded.center == rados.center).all()
    with np.load(tmp_path / "shared.rados", allow_pickle=False) as archive:
        assert set(archive) == {
            "format",
            "version",
            "center",
            "offsets",
            "num_examples",
            "constants",
            "least_label",
            *(f"class_{name}" for name in ("sizes", "weights", "means", "spreads", "offsets")),
        }


def test_the_version_1_file_opens():
    X, y = np.array([[1, 2], [3, -4], [0.5, 8]]), np.array([1, -1, 1])
    signs = np.array([[1, 1, 1], [1, -1, -1], [-1, -1, 1], [-1, 1, -1]])
    rados = rj.load_rados(FIXTURE)
    np.testing.assert_array_equal(rados.values, (signs == y) @ (X * y[:, None]))
    assert rados.num_examples == 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 4}, "version 4, a later version"),
        ({"format": None}, "not a rado file"),
        ({"format": "other"}, "not a rado file"),
        ({"offsets": None}, "no 'offsets' array"),
        ({"center": np.ones(3)}, "must have shapes"),
        ({"center": np.ones(2, int)}, "center has the wrong dtype"),
        ({"center": np.array([1, np.nan])}, "must be finite"),
        ({"num_examples": -1}, "num_examples must be from 1"),
    ],
)
def test_invalid_contents(tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        rj.load_rados(rewritten(tmp_path / "bad.npz", **changes))


def test_pickles_are_never_loaded(tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    with pytest.raises(ValueError, match="pickled objects"):
        rj.load_rados(rewritten(tmp_path / "a.npz", center=np.array([Marker()])))
    (tmp_path / "b").write_bytes(pickle.dumps(Marker()))
    with pytest.raises(ValueError, match="not a rado file"):
        rj.load_rados(tmp_path / "b")
    assert not (tmp_path / "unpickled").exists()


def test_truncated_or_damaged_files_never_load_wrong(tmp_path):
    whole, path, expected = FIXTURE.read_bytes(), tmp_path / "cut", rj.load_rados(FIXTURE).values
    for size in range(0, len(whole), 41):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="truncated"):
            rj.load_rados(path)
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            np.testing.assert_array_equal(rj.load_rados(path).values, expected)
        except ValueError as error:
            assert str(error).startswith("Cannot load")


def test_a_huge_declared_size_is_refused_before_allocation(tmp_path):
    path, header = rewritten(tmp_path / "huge.npz", offsets=None), io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": False, "shape": (10**12, 2)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("offsets.npy", header.getvalue())
    with pytest.raises(ValueError, match="past the size limit"):
        rj.load_rados(path)
    with pytest.raises(ValueError, match="raise max_bytes"):
        rj.load_rados(FIXTURE, max_bytes=10)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(file, **arrays):
        file.write(b"half")
        raise OSError("disk full")

    path = tmp_path / "rados.npz"
    path.write_bytes(b"old")
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(OSError, match="disk full"):
        rj.save_rados(path, rj.load_rados(FIXTURE), allow_small=True)
    with pytest.raises(ValueError, match="finite"):
        rj.save_rados(path, rj.Rados([np.nan], [[0.0]], 1))
    assert path.read_bytes() == b"old" and os.listdir(tmp_path) == ["rados.npz"]


HOLDER = """
import sys, jax, numpy as np, radojax as rj
from sklearn.datasets import load_breast_cancer
X, y = load_breast_cancer(return_X_y=True)
X = np.column_stack([X, np.ones(len(X))])
rj.save_rados(sys.argv[1], rj.sample_rados(jax.random.key(5), X[::2], y[::2], 1024))
"""
LEARNER = """
import sys, numpy as np, radojax as rj
rados = rj.load_rados(sys.argv[1])
offsets = np.asarray(rados.offsets, float)
moments = offsets.T @ offsets / (offsets[:, -1] @ offsets[:, -1])
mean = moments[-1, :-1]
scale = np.sqrt(np.diag(moments)[:-1] - mean**2)
A = np.diag(np.append(1 / scale, 1))
A[-1, :-1] = -mean / scale
scaled = rj.Rados(rados.center @ A, offsets @ A, rados.num_examples)
fit = rj.fit_rados(scaled, rj.SQUARE_MEAN_VARIANCE, regularizer=rj.FreeIntercept(rj.Ridge(5.0)))
assert fit.converged
print(*(A @ fit.theta))
"""


def test_a_holder_and_a_learner_share_only_a_file(tmp_path):
    from sklearn.datasets import load_breast_cancer

    run_python("-c", HOLDER, tmp_path / "rados")
    weights = np.array(run_python("-c", LEARNER, tmp_path / "rados").split(), float)
    X, y = load_breast_cancer(return_X_y=True)
    assert np.mean((X[1::2] @ weights[:-1] + weights[-1] > 0) == y[1::2]) > 0.92


@pytest.mark.parametrize(
    "header", [b"{'descr': '<f4', (", b"{[]: 1}", b"1 if", b"{'shape': 0x}\x00"]
)
def test_a_malformed_array_header_is_a_value_error(tmp_path, header):
    path = rewritten(tmp_path / "bad.npz", center=None)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("center.npy", b"\x93NUMPY\x01\x00" + bytes([len(header), 0]) + header)
    with pytest.raises(ValueError, match="damaged"):
        rj.load_rados(path)


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_later_npy_formats_load(tmp_path, version):
    with np.load(FIXTURE) as arrays, zipfile.ZipFile(tmp_path / "new.npz", "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, array, version)
    assert (rj.load_rados(tmp_path / "new.npz").values == rj.load_rados(FIXTURE).values).all()


@pytest.mark.parametrize(
    ("m", "d", "positives", "n", "message"),
    [
        (10, 3, 5, 1024, "has 10 examples"),
        (31, 3, 15, 4, "has 31 examples"),
        (200, 3, 2, 16, "under 3 examples"),
        (40, 39, 20, 40, "as many rados and as many columns"),
        (32, 3, 3, 1024, None),
        (40, 39, 0, 39, None),
    ],
)
def test_a_set_that_would_disclose_its_rows_is_not_saved(m, d, positives, n, message, tmp_path):
    X, y = np.c_[examples(m, d)[0], np.ones(m)], np.arange(m) < positives
    noted, path = rj.sample_rados(KEY, X, y, n), tmp_path / "file"
    bare = rj.Rados(noted.center, noted.offsets, m, constants=noted.constants)
    for rados in (noted, bare, *[rj.rado_moments(X, y)] * bool(message)):
        if message:
            with pytest.raises(ValueError, match=f"{message}.*allow_small=True"):
                rj.save_rados(path, rados)
            assert not path.exists()
        rj.save_rados(tmp_path / "kept", rados, allow_small=bool(message))
        np.testing.assert_array_equal(rj.load_rados(tmp_path / "kept").center, rados.center)
