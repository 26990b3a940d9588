import jax
import numpy as np
import pytest

import radojax as rj
from radojax import datasets, margins
from tests.helpers import KEY


def l1_margins(X, y, w):
    X, y, w = map(np.asarray, (X, y, w))
    assert set(np.unique(X)) == {0, 1} and set(np.unique(y)) == {-1, 1}
    return y * (X @ w) / np.abs(w).max() / X.sum(1)


@pytest.mark.parametrize(("d", "k"), [(2, 0), (7, 2), (30, 11)])
def test_disjunctions_meet_their_margin(d, k):
    X, y, w = datasets.two_sided_disjunction(KEY, 500, d, k, density=0.6)
    assert l1_margins(X, y, w).min() >= 1 / (k + 1) - 1e-6 and (w == 0).sum() == k
    assert (X * y[:, None] * w[None] >= 0).all()


@pytest.mark.parametrize("alpha", [0.51, 0.6, 0.75, 1.0])
def test_majorities_meet_their_margin(alpha):
    least = l1_margins(*datasets.majority(KEY, 500, 41, alpha)).min()
    assert 2 * alpha - 1 - 1e-6 <= least < 2 * alpha - 1 + 0.2


def test_p_one_learns_majorities_from_fewer_examples_than_p_infinity():
    X, y, _ = datasets.majority(KEY, 3000, 60, 0.7, num_active=10)
    errors = [
        np.mean(y[100:] * (X[100:] @ margins.hard_margin(X[:100], y[:100], p).theta) <= 0)
        for p in (1, np.inf)
    ]
    assert errors[0] < errors[1]


def test_correlated_logistic():
    X, y, w = map(np.asarray, datasets.correlated_logistic(KEY, 40_000, 6, num_informative=3))
    lags = np.abs(np.arange(6)[:, None] - np.arange(6))
    np.testing.assert_allclose(np.cov(X.T), 0.9**lags, atol=0.03)
    assert w @ 0.9**lags @ w == pytest.approx(9, 1e-4) and np.count_nonzero(w) == 3
    assert np.abs((y * jax.nn.sigmoid(-y * (X @ w))) @ X / len(X)).max() < 0.01


def test_bad_parameters():
    with pytest.raises(ValueError, match="alpha must be"):
        datasets.majority(KEY, 5, 8, 0.5)
    with pytest.raises(ValueError, match="d must be at least 5"):
        datasets.two_sided_disjunction(KEY, 5, 4, 3)


def test_blocks_and_gaussians_with_a_margin():
    X, y, w = map(np.asarray, rj.datasets.blocks(KEY, 2000))
    assert (y * (X @ w) == X.sum(1)).all() and (np.ptp(w.reshape(9, 10), axis=1) == 0).all()
    assert set(X.sum(1)) == {1, 5} and np.mean(X.sum(1) == 1) == pytest.approx(0.5, abs=0.05)
    assert (X.reshape(-1, 9, 10).any(2).sum(1) == 1).all() and X.any(0).all()
    X, y, w = map(np.asarray, rj.datasets.gaussian_with_margin(KEY, 2000))
    assert 0.075 <= (y * (X @ w) / np.abs(X).sum(1)).min() + 1e-7 < 0.076 and set(w) == {-1, 1}
    assert X.std() == pytest.approx(1, abs=0.02)
    with pytest.raises(ValueError, match="margin must be in"):
        rj.datasets.gaussian_with_margin(KEY, 5, 100, 0.9)
