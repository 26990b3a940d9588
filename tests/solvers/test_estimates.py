"""Learning every pair from a sample of rados, or from their moments."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
import scipy.sparse
import scipy.stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import radojax as rj
from tests import tables
from tests.helpers import (
    KEY,
    each_method,
    each_pair,
    each_penalty,
    examples,
    regularizer,
    tolerance,
)

LOSSES = {
    "log/exp": lambda z: np.logaddexp(0, -z),
    "square/mean-variance": lambda z: (1 - z) ** 2,
    "hinge/max": lambda z: np.maximum(0, 1 - z),
    "linear/mean": lambda z: -z,
}
# Each class's margins have Student's law, mixed with the worst law of the same two moments.
NODES = np.sinh(np.linspace(-7, 7, 4001))
WIDTHS = np.gradient(NODES)
STUDENT, WORST = (scipy.stats.t(df, scale=0.5**0.5).pdf(NODES) * WIDTHS for df in (4, 2))


def normal_classes(m, dtype=np.float32, seed=0):
    rng = np.random.default_rng(seed)
    y = np.where(rng.random(m) < 0.3, 1, -1)
    X = rng.normal(size=(m, 3)) @ [[1, 0.5, 0], [0, 1, 0], [0, 0, 2]] + y[:, None] * [0.7, 0, 0.4]
    return np.c_[X + 1, np.ones(m)].astype(dtype), y


def estimate(pair, X, y, theta):
    """The manual's estimate from exact moments, computed from the rows themselves."""
    z, classes = y * (X.astype(float) @ theta), [y < 0, y > 0]
    loss, sizes = LOSSES[pair.name], np.sum(classes, 1)
    if pair in (rj.SQUARE_MEAN_VARIANCE, rj.LINEAR_MEAN):
        return loss(z).sum()
    varies = X.std(0) > 0
    parts = [X[own][:, varies].astype(float) for own in classes]
    correlations = np.corrcoef(np.vstack([part - part.mean(0) for part in parts]).T)
    variances = np.array([part.var(0) for part in parts])
    effects = (parts[1].mean(0) - parts[0].mean(0)) ** 2 / (sizes @ variances / len(z))
    contrast = np.average(np.ptp(variances, axis=0) / variances.sum(0), weights=effects)
    caution = np.ptp(sizes) / len(z) * contrast**2
    caution *= 1 / (1 + (effects.sum() / 8) ** 2) + 5 / sizes.min()
    masses, total = (1 - caution) * STUDENT + caution * WORST, 0
    for own, size, scaled in zip(classes, sizes, variances**0.5 * theta[varies], strict=True):
        spread = np.sqrt(scaled @ correlations @ scaled)
        total += size * np.average(loss(z[own].mean() + spread * NODES), weights=masses)
    return total


@each_pair
@pytest.mark.parametrize("has_intercept", [True, False])
def test_the_estimate_on_moments_is_minimised(pair, has_intercept, dtype):
    X, y = normal_classes(300, dtype)
    X = X * np.array([1, 1, 1, -2], dtype) if has_intercept else X[:, :3]
    fit = rj.fit_rados(rj.rado_moments(X, y), pair, regularizer=rj.Ridge(2.0), backend="numpy")

    def objective(theta):
        return estimate(pair, X, y, theta) + 2 * theta @ theta

    best = scipy.optimize.minimize(objective, np.zeros(X.shape[1]) + 0.1)
    assert fit.converged and fit.theta.dtype == dtype
    assert fit.is_estimate == (pair in (rj.LOG_EXP, rj.HINGE_MAX))
    assert fit.objective == pytest.approx(best.fun, rel=2e-4)
    np.testing.assert_allclose(fit.theta, best.x, rtol=2e-3, atol=3e-3)
    value = rj.rado_objective(best.x / 2, rj.rado_moments(X, y), pair, over="all")
    assert value == pytest.approx(estimate(pair, X, y, best.x / 2), rel=2e-4)


@each_penalty
def test_every_regularizer(name):
    (X, y), (own, oracle) = normal_classes(300), regularizer(name, 8.0, 4)
    fit = rj.fit_rados(rj.rado_moments(X, y), rj.HINGE_MAX, regularizer=own)
    theta = np.asarray(fit.theta, float)
    moved = theta + 0.02 * np.random.default_rng(0).normal(size=(40, 4))
    values = [estimate(rj.HINGE_MAX, X, y, t) + 8 * oracle(t) for t in (theta, *moved)]
    assert fit.converged and np.argmin(values) == 0
    assert fit.objective == pytest.approx(values[0], rel=2e-4)


@pytest.mark.parametrize("pair", [rj.LOG_EXP, rj.HINGE_MAX], ids=lambda pair: pair.name)
def test_on_normal_classes_it_tends_to_the_fit_to_the_moments(pair):
    errors, ridge = [], rj.FreeIntercept(rj.Ridge(0.5))
    X, y = normal_classes(100_000)
    exact = rj.fit_rados(rj.rado_moments(X, y), pair, regularizer=ridge).theta
    for n in (32, 16_384):
        rados = rj.sample_rados(KEY, X, y, n, method="hadamard")
        fit = rj.fit_rados(rados, pair, regularizer=ridge, backend="numpy")
        errors.append(np.abs(fit.theta - exact).max())
    assert errors[1] < min(0.03, errors[0] / 3) and "estimate" in fit.message
    rows = rj.fit_examples(X, y, pair, regularizer=ridge).theta
    assert np.corrcoef(fit.theta, rows)[0, 1] > 0.998


def test_an_own_loss_and_an_intercept_that_is_only_named():
    X, y = normal_classes(2000)
    rados, ridge = rj.sample_rados(KEY, X, y, 1024), rj.FreeIntercept(rj.Ridge(0.5))
    bare = rj.Rados(rados.center, rados.offsets, 2000)
    own = rj.LossPair.from_margins(lambda z: jnp.logaddexp(0, -z))
    noted = rj.fit_rados(rados, rj.LOG_EXP, regularizer=ridge, backend="numpy").theta
    np.testing.assert_allclose(rj.fit_rados(rados, own, regularizer=ridge).theta, noted, atol=1e-3)
    peer = LogisticRegression().fit(X[:, :3], y)
    for theta in (noted, rj.fit_rados(bare, rj.LOG_EXP, regularizer=ridge).theta):
        np.testing.assert_allclose(theta, np.append(peer.coef_, peer.intercept_), atol=0.4)


def test_an_own_loss_that_has_no_mean_under_heavy_tails_gets_the_normal_law():
    X, y = normal_classes(20_000)
    own = rj.LossPair.from_margins(lambda z: jnp.exp(-z))
    fit = rj.fit_rados(rj.rado_moments(X, y), own)
    np.testing.assert_allclose(fit.theta, rj.fit_examples(X, y, own).theta, atol=0.05)


@each_pair
def test_all_the_rados_give_the_exact_fit(pair):
    (X, y), ridge = examples(12, 3), rj.Ridge(0.5)
    signs, options = list(itertools.product([-1, 1], repeat=12)), {"backend": "numpy"}
    exact = rj.fit_examples(X, y, pair, regularizer=ridge)
    for rados in (rj.all_rados(X, y), *[rj.rados_from_signs(signs, X, y)] * pair.smooth):
        fit = rj.fit_rados(rados, pair, regularizer=ridge, **options)
        assert not fit.is_estimate
        np.testing.assert_allclose(fit.theta, exact.theta, atol=2e-3)
    assert rj.fit_rados(
        rj.sample_rados(KEY, X, y, 4096), pair, regularizer=ridge, **options
    ).is_estimate


@pytest.mark.parametrize("pair", [rj.LOG_EXP, rj.HINGE_MAX], ids=lambda pair: pair.name)
def test_derivatives_in_omega_mu_and_the_rows(pair, x64):
    X, y = normal_classes(100, np.float64)
    move = np.random.default_rng(0).normal(size=X.shape) * [1, 1, 1, 0]

    def first_weight(t):
        rows = X + t[2] * move
        rados = rj.rado_moments(rows, y) if pair.smooth else rj.sample_rados(KEY, rows, y, 64)
        return rj.fit_rados(rados, pair, regularizer=rj.Ridge(t[0]), mu=t[1], tol=1e-9).theta[0]

    t, both = np.array([2.0, 1.5, 0.0]), jax.jit(jax.value_and_grad(first_weight))
    slopes = [(both(t + step)[0] - both(t - step)[0]) / 2e-4 for step in 1e-4 * np.eye(3)]
    np.testing.assert_allclose(both(t)[1], slopes, rtol=1e-4)


def test_statuses_and_refusals(dtype):
    X, y = normal_classes(300, dtype)
    few, options = rj.sample_rados(KEY, X, y, 2), {"backend": "numpy"}
    apart = rj.sample_rados(KEY, np.c_[X, y > 0].astype(dtype), y, 64)
    for rados, pair in ((apart, rj.LOG_EXP), (rj.rado_moments(X, y), rj.LINEAR_MEAN)):
        assert rj.fit_rados(rados, pair, **options).status == rj.Status.UNBOUNDED
    with pytest.raises(ValueError, match="takes no margin"):
        rj.fit_rados(few, rj.HINGE_MAX, over="given", margin=1.0)
    shifted = X + np.array([tolerance(dtype, 1e4, 1e9), 0, 0, 0], dtype)
    with pytest.raises(ValueError, match="no digits left"):
        rj.fit_rados(rj.rado_moments(shifted, y), rj.LOG_EXP, **options)


@pytest.mark.parametrize("optimizer", [optax.adam(0.01), optax.lbfgs()], ids=["adam", "lbfgs"])
def test_an_optimizer_takes_its_steps_on_an_unbounded_objective(optimizer):
    rados = rj.sample_rados(KEY, *examples(500, 4), 64)
    options = {"regularizer": rj.Lasso(0.1), "solver": optimizer, "max_steps": 50}
    fit = rj.fit_rados(rados, rj.LOG_EXP, over="given", **options)
    assert fit.status == rj.Status.UNBOUNDED and fit.num_steps == 50
    assert np.isfinite(fit.history).all() and fit.history[-1] < fit.history[0]
    assert (rados.values @ fit.ray).min() > 0.1 * np.abs(fit.ray).sum()


@each_method
def test_constant_columns_are_noted_merged_and_stored(method, tmp_path):
    X, y = normal_classes(200)
    X = np.c_[X, np.full(200, -2), np.arange(200) != 77, np.arange(200) < 100].astype(np.float32)
    first, both, mask = [0, 0, 0, 1, -2, 0, 1], [0, 0, 0, 1, -2, 0, 0], np.arange(200) < 100
    parts = [(X[mask], y[mask]), (X[~mask], y[~mask])]
    halves = [rj.sample_rados(KEY, *part, 8, method=method) for part in parts]
    for expected, made in (
        (first, halves[0]),
        (first, rj.sample_rados(KEY, X[::-1], y, 8, method=method, mask=mask[::-1])),
        (first, rj.rado_moments(scipy.sparse.csr_array(X), y, sample_weight=mask)),
        (both, jax.jit(rj.rado_moments)(X, y)),
        (both, rj.merge_rados(KEY, *halves)),
        (both, rj.merge_moments(*(rj.rado_moments(*part) for part in parts))),
        (both, rj.stream_moments(parts, theta=np.ones(7) / 9)),
        (both, rj.stream_rados(KEY, [(X, y, 1 + mask)], 8, method=method)),
    ):
        rj.save_rados(tmp_path / "file", made)
        loaded = rj.load_rados(tmp_path / "file")
        assert loaded.constants.tolist() == expected
        jax.tree.map(np.testing.assert_array_equal, loaded, made)


@each_method
def test_a_weighted_stream_has_the_moments_of_copies(method):
    (X, y), weights = normal_classes(60), np.arange(60) % 4
    batches = [(X[:9], y[:9], weights[:9]), (X[9:], y[9:], weights[9:])]
    rados = rj.stream_rados(KEY, batches, 8192, method=method)
    np.testing.assert_allclose(rados.center, weights * y @ X / 2, rtol=1e-5, atol=1e-4)
    np.testing.assert_allclose(
        rados.offsets.T @ rados.offsets / 8192, X.T * weights @ X / 4, atol=4
    )
    assert (rados.num_examples, rados.total_weight) == (45, 90)


@pytest.mark.parametrize("m", [4000, 40_000])
def test_boosting_takes_a_constant_column_for_the_intercept(m):
    X, y = tables.rare_class_with_ones(m)
    rados, peer = rj.sample_rados(KEY, X, y, 1024), LogisticRegression().fit(X, y)
    bare, named = rj.Rados(rados.center, rados.offsets, m), rj.FreeIntercept(rj.Ridge(0.01))
    run = rj.boost(rados)
    others = jax.jit(rj.boost)(rados), rj.boost(bare, regularizer=named), rj.boost_l1(rados)
    for own in (run, *others):
        scores = X @ own.theta
        assert 5 not in own.features
        assert roc_auc_score(y, scores) > roc_auc_score(y, peer.decision_function(X)) - 0.02
        assert np.mean((scores > 0) == y) > peer.score(X, y) - 0.01
        np.testing.assert_allclose(own.path()[-1], own.theta, rtol=1e-5)
    assert rj.verify.boosting_bound(run, rados).ok and len(repr(run).splitlines()) == 3


def test_every_level_of_some_categories_may_have_a_column():
    """Their columns sum to the intercept's, so the covariance is singular."""
    rng, ridge = np.random.default_rng(0), rj.FreeIntercept(rj.Ridge(0.5))
    levels = np.hstack([np.eye(6)[rng.integers(6, size=3000)] for _ in range(8)])
    X = np.float32(np.c_[(levels - levels.mean(0)) / levels.std(0), np.ones(3000)])
    y = X[:, 0] + rng.logistic(size=3000) > 0
    many = rj.sample_rados(jax.random.key(0), X, y, 2048)
    for count in range(500, 2048, 25):
        rados = rj.Rados(many.center, np.asarray(many.offsets)[:count], 3000)
        fit = rj.fit_rados(rados, rj.LOG_EXP, regularizer=ridge, backend="numpy")
        assert fit.converged and fit.theta.argmax() == 0
