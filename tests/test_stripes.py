"""Striped sums in the blocks that a GPU takes."""

import jax
import numpy as np
import pytest

from radojax._data import _stripes
from radojax._data._dense import Dense


@pytest.mark.parametrize("m", [10, 24, 101])
def test_blocks_of_stripes_add_up_to_the_plain_sums(m, monkeypatch):
    monkeypatch.setattr(_stripes, "_GPU_BLOCK", 36)
    X, weights = np.arange(3.0 * m, dtype=np.float32).reshape(m, 3), np.float32(np.arange(m) % 5)

    def term(read, width, factor):
        rows, own = read(0, width)
        return factor * rows * own[:, None]

    found = jax.jit(lambda X: _stripes._in_blocks(term, 4, Dense(X), weights, 2.0))(X)
    expected = [2 * weights[k::4] @ X[k::4] for k in range(4)]
    np.testing.assert_allclose(found, expected, rtol=1e-6)
