import jax
import numpy as np
import pytest

import radojax as rj
from tests import oracles
from tests.helpers import examples, tolerance


def test_all_rados_are_the_subset_sums_in_order(dtype):
    X, y = examples(6, 3, dtype)
    rados = rj.all_rados(X, y)
    expected = oracles.subsets(6) @ (X * y[:, None])
    np.testing.assert_allclose(rados.values, expected, atol=tolerance(dtype, 1e-5, 1e-14))
    assert not rados.values[0].any() and rados.num_examples == 6


def test_signs_include_an_example_when_they_equal_its_label():
    X, y = examples(7, 2)
    signs = np.random.default_rng(0).choice([-1, 1], (5, 7))
    expected = (signs == y) @ (X * y[:, None])
    np.testing.assert_allclose(rj.rados_from_signs(signs, X, y > 0).values, expected, atol=1e-5)


@pytest.mark.parametrize("signs", [[[0, 1]], [[True, True]], [[2, -1]]])
def test_membership_is_not_taken_for_signs(signs):
    with pytest.raises(ValueError, match="does not mean 'included'"):
        rj.rados_from_signs(signs, [[1.0], [2.0]], [1, -1])


def test_bad_traced_signs_give_nan():
    make = jax.jit(lambda signs: rj.rados_from_signs(signs, [[1.0], [2.0]], [1, -1]).values)
    assert np.isnan(make(np.array([[0, 1]]))).all()


@pytest.mark.parametrize(("m", "size"), [(40, "12,288 GiB"), (5000, r"more than 2\^4970 GiB")])
def test_too_many_rados_are_refused(m, size):
    with pytest.raises(ValueError, match=f"{size}.*sample_rados"):
        rj.all_rados(*examples(m, 3))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (([1.0], [[1.0, 2.0]], 1), "shapes"),
        (([1.0], np.ones((0, 1)), 1), "at least 1"),
        (([1.0], [[1.0]], 1.5), "integer"),
        (([1.0], [[1.0]], 0), "from 1 to"),
        (([1.0], [[1.0]], 2**31), "from 1 to"),
    ],
)
def test_malformed_rados_are_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        rj.Rados(*fields)
