import math

import jax
import numpy as np
import pytest
import scipy.stats

import radojax as rj
from radojax import margins
from tests import oracles
from tests.helpers import KEY, examples, tolerance

X, Y = examples(11, 4, float)
W = np.array([1.0, -2.0, 0.5, 0.0])
each_p = pytest.mark.parametrize("p", [1, 1.5, 2, 100, np.inf])


def unit_margins(p):
    q = np.inf if p == 1 else 1 / (1 - 1 / p)
    return Y * (X @ W) / np.linalg.norm(W, q) / np.linalg.norm(X, p, axis=1)


@each_p
def test_margin_and_norm_at_any_scale(p, dtype):
    close = tolerance(dtype, 1e-5, 1e-12)
    for scale in (1e-30, 1, 1e30):
        rows, w = (scale * X).astype(dtype), (scale * W).astype(dtype)
        assert margins.margin(w, rows, Y, p) == pytest.approx(unit_margins(p).min(), close)
        expected = scale * np.linalg.norm(np.linalg.norm(X, axis=0), p)
        assert margins.l2p_norm(rows, p) == pytest.approx(expected, close, 0)
    assert margins.margin(0 * w, rows, Y, p) == 0 == margins.margin(w, 0 * rows, Y, p)


def test_khintchine_constant():
    moment = scipy.stats.norm.expect(lambda x: abs(x) ** 3)
    assert margins.khintchine_constant(3) == pytest.approx(moment ** (1 / 3))
    assert margins.khintchine_constant(1.5) == 1 and margins.khintchine_constant(np.inf) == np.inf
    for p in (1e6, 1e307):
        assert margins.khintchine_constant(p) == pytest.approx(math.sqrt(p / math.e), rel=1e-5)


@each_p
def test_complexity_matches_enumeration_and_lies_under_each_bound(p):
    draws = np.linalg.norm((2 * oracles.subsets(11) - 1) @ X, p, axis=1) / 11
    estimate, error = margins.rademacher_complexity(KEY, X, p, n=4096)
    assert error == pytest.approx(draws.std() / 64, rel=0.1)
    assert abs(estimate - draws.mean()) < 4 * error
    exact = margins.complexity_from_rados(rj.all_rados(X, Y), p)[0]
    assert exact == pytest.approx(draws.mean(), rel=1e-5)
    bounds = [margins.khintchine_bound(X, p), margins.kernel_learning_bound(X, p)]
    assert exact <= margins.rademacher_bound(X, p) <= bounds[0] <= bounds[1]
    assert np.isfinite(margins.rademacher_bound(X, p))


def test_bounds_follow_their_formulas():
    columns = np.linalg.norm(X, axis=0)
    assert margins.massart_bound(X) == pytest.approx(
        np.sqrt(2 * np.log(8)) * columns.max() / 11, 1e-5
    )
    traces = np.sqrt(3 * np.linalg.norm(columns**2, 1.5)) / 11
    assert margins.kernel_learning_bound(X, 3) == pytest.approx(traces, 1e-5)
    fat = margins.fat_shattering_bound
    assert fat(0.5, 1, 9, radius=2) == pytest.approx(144)
    assert fat(0.5, 1.5, 9) == pytest.approx(8, 1e-5)
    assert fat(0.5, np.inf, 9) == pytest.approx(8 * np.log(18), 1e-5)
    assert fat(0.5, 2, 9, growth=(2, 0.75)) == pytest.approx(256)
    with pytest.raises(ValueError, match="alpha must be"):
        fat(0.5, 2, 9, growth=(1, 1))
    slack = np.maximum(0, 0.3 - unit_margins(2)).sum() / 0.3
    rate = ((16 / 0.3) ** 2 + slack) / 11
    assert margins.non_realizable_rate(W, X, Y, 2, 0.3) == pytest.approx(rate, 1e-5)
    ramp = np.clip(1 - unit_margins(2) / 0.3, 0, 1).mean()
    bound = ramp + 2 / 11**0.5 / 0.3 + 3 * np.sqrt(np.log(20) / 22)
    assert margins.error_bound(W, X, Y, 2, 0.3, delta=0.1) == pytest.approx(bound, 1e-5)


def test_the_error_bound_covers_the_test_error():
    X, y = examples(40_000, 4, noise=0.3)
    w = np.linalg.lstsq(X[:20_000], y[:20_000])[0]
    error = np.mean(y[20_000:] * (X[20_000:] @ w) <= 0)
    assert error < margins.error_bound(w, X[:20_000], y[:20_000], 2, 0.15) < 0.5


@pytest.mark.parametrize(
    ("rows", "p", "expected"), [(np.eye(64), 1.5, 2 / 3), (np.ones((64, 64)), 1.5, 0.5)]
)
def test_growth_fit_recovers_known_laws(rows, p, expected):
    c, alpha = margins.growth_fit(KEY, 7 * rows, p)
    assert (float(c), float(alpha)) == pytest.approx((1, expected), abs=1e-4)


@pytest.mark.parametrize("r", [1, 2.5, np.inf])
@pytest.mark.parametrize("groups", [None, [0, 1, 0, 2]])
def test_kernel_weights_attain_the_lq_norm(r, groups):
    q, w = margins.q_from_r(r), W + 0.25
    assert 1 <= q <= 2 and margins.r_from_q(q) == pytest.approx(r)
    squares = w**2 if groups is None else np.bincount(groups, w**2)
    beta = np.asarray(margins.kernel_weights(w, r, groups=groups))
    assert np.linalg.norm(beta, r) == pytest.approx(1, 1e-5)
    assert (squares / beta).sum() == pytest.approx(np.linalg.norm(squares**0.5, q) ** 2, 1e-5)
    assert np.linalg.norm(margins.kernel_weights(0 * w, r), r) == pytest.approx(1, 1e-5)


def test_bad_input():
    with pytest.raises(ValueError, match=r"q must be in \[1, 2\]"):
        margins.r_from_q(3)
    with pytest.raises(ValueError, match="column 1"):
        margins.rademacher_bound([[1.0, np.nan]], 2)
    with pytest.raises(TypeError, match="static"):
        jax.jit(margins.l2p_norm)(X, 2.0)


def test_the_bound_and_the_rate_for_separable_data():
    k, m = (16 / 0.2) ** 2 * 9, 10**9  # At p = 1 with d = 9, the fat-shattering bound is d/γ².
    expected = 2 / m * (k * np.log2(8 * np.e * m / k) * np.log2(32 * m) + np.log2(8 * m / 0.01))
    assert rj.margins.separable_bound(0.2, 1, 9, m, delta=0.01) == pytest.approx(expected, rel=1e-5)
    assert min(rj.margins.separable_bound(0.01, 2, 9, m) for m in (1, 10, 10**4)) > 1
    rate = rj.margins.separable_rate(0.2, 2, 9, 1000, growth=(2.0, 0.75))
    assert rate == pytest.approx((10**4 * np.log(1000) ** 2 + np.log(2e4)) / 1000, rel=1e-5)


@pytest.mark.parametrize("p", [1, 3, np.inf])
def test_alpha_min_is_the_largest_exponent_over_all_subsets(p):
    X = np.random.default_rng(0).normal(size=(4, 3))
    radius, subsets = (
        np.linalg.norm(X, p, axis=1).max(),
        [s for s in oracles.subsets(4) if s.sum() > 1],
    )
    expected = max(
        np.log(np.linalg.norm(np.sqrt(s @ X**2), p) / radius) / np.log(s.sum()) for s in subsets
    )
    assert rj.margins.alpha_min(KEY, X, p, num_orders=200) == pytest.approx(expected, abs=1e-5)
