import cvxpy as cp
import jax
import numpy as np
import pytest

import radojax as rj
from tests import oracles
from tests.helpers import KEY, examples, tolerance, uses_cvxpy

pytestmark = uses_cvxpy


def by_the_book(rados, rounds, shrinkage):
    """Figure 1 of Xi et al., with CVXPY for each refit. Returns the path."""
    largest = np.abs(rados).max(0)
    signed = np.hstack([rados, -rados]) / np.tile(largest, 2)
    used, budget, alpha, path = np.zeros(signed.shape[1], bool), 0, np.zeros(signed.shape[1]), []
    for _ in range(rounds):
        weights = np.exp(-signed @ alpha)
        edges = weights @ signed / weights.sum()
        # The features in use tie at the largest edge, and any of them will do.
        used[edges.argmax()] = True
        budget += shrinkage * np.arctanh(edges.max())
        x = cp.Variable(len(alpha), nonneg=True)
        oracles.minimise(cp.log_sum_exp(-signed @ x), [cp.sum(x) <= budget, x[~used] == 0])
        alpha = x.value
        path.append(np.subtract(*np.split(alpha, 2)) / largest)
    return np.array(path)


@pytest.mark.parametrize("shrinkage", [1.0, 0.4])
def test_follows_the_papers_algorithm(shrinkage, dtype):
    X, y = examples(50, 5, dtype)
    result, edges = rj.boost_l1(rj.edges(X, y), num_rounds=8, shrinkage=shrinkage), X * y[:, None]
    expected = by_the_book(edges.astype(float), 8, shrinkage)
    np.testing.assert_allclose(result.path(), expected, atol=tolerance(dtype, 2e-3, 1e-4))
    np.testing.assert_allclose(
        result.log_risk, np.log(np.exp(-expected @ edges.T).mean(1)), atol=1e-3
    )
    assert (result.residuals <= 1e-4).all()


def test_the_margin_tends_to_the_largest_l1_margin(x64):
    X, y = examples(50, 5, float, noise=0)
    edges, w = X * y[:, None] / np.abs(X).max(0), cp.Variable(5)
    best = -oracles.minimise(-cp.min(edges @ w), [cp.norm1(w) <= 1])
    theta = np.asarray(rj.boost_l1(edges, num_rounds=3000).theta)
    assert 0.9 * best < (edges @ theta).min() / np.abs(theta).sum() <= best


def test_rados_batches_and_bad_input():
    rados = rj.sample_rados(KEY, *examples(200, 3), 50)
    batch = jax.vmap(lambda nu: rj.boost_l1(rados, num_rounds=50, shrinkage=nu))(
        np.array([1.0, 0.1, 2.0])
    )
    assert batch.path().shape == (3, 50, 3) and batch.log_risk[0, -1] < batch.log_risk[1, -1] < 0
    assert np.isfinite(batch.theta).all(1).tolist() == [True, True, False]
    with pytest.raises(ValueError, match="shrinkage"):
        rj.boost_l1(rados, shrinkage=0)
    with pytest.raises(ValueError, match="column 1"):
        rj.boost_l1([[1.0, np.nan]], num_rounds=2)
