import cvxpy as cp
import jax
import numpy as np
import pytest

import radojax as rj
from radojax import margins
from tests import oracles
from tests.helpers import examples, paper_data, tolerance, uses_cvxpy

pytestmark = uses_cvxpy
EXPONENTS = [1, 1.2, 1.5, 2, 3, np.inf]


def check(fit, X, y, p, C, free=0):
    """Compares with CVXPY, and checks the certificate in float64."""
    q = np.inf if p == 1 else 1 / (1 - 1 / p)
    a = X.astype(float) * y[:, None] / np.linalg.norm(X.astype(float), p, axis=1)[:, None]
    w, d = cp.Variable(X.shape[1]), X.shape[1] - free
    size = oracles.p_norm(w[:d], q)
    cost = size + C * cp.sum(cp.pos(1 - a @ w)) if C else size
    best = oracles.minimise(cost, [] if C else [a @ w >= 1], 1e-9)
    w.value, alpha = np.asarray(fit.theta, float), np.asarray(fit.dual, float)
    close, rounding = tolerance(X.dtype, 1e-4, 1e-6), tolerance(X.dtype, 1e-4, 1e-10)
    assert fit.converged and fit.residual < tolerance(X.dtype, 1e-3, 1e-7)
    assert cost.value == pytest.approx(best, rel=close)
    assert fit.objective == pytest.approx(cost.value, rel=rounding)
    assert C or (a @ w.value).min() >= 1 - rounding
    assert alpha.min() >= 0 and alpha.max() <= (C or np.inf) * (1 + rounding)
    assert np.linalg.norm(alpha @ a[:, :d], p) <= 1 + rounding
    assert not free or abs(alpha @ a[:, -1]) < rounding
    assert 1 - alpha.sum() / cost.value == pytest.approx(float(fit.residual), abs=rounding)


@pytest.mark.parametrize("p", EXPONENTS)
@pytest.mark.parametrize("shape", [(120, 8), (20, 50)], ids=["tall", "wide"])
def test_soft_margin_matches_cvxpy(p, shape):
    X, y = examples(*shape)
    costs = np.array([0.05, 1.0, 20.0])
    batch = jax.vmap(lambda C: margins.soft_margin(X, y, p, C=C))(costs)
    for i, C in enumerate(costs):
        check(jax.tree.map(lambda leaf, i=i: leaf[i], batch), X, y, p, C)


@pytest.mark.parametrize("p", EXPONENTS)
@pytest.mark.parametrize("shape", [(120, 8), (20, 50)], ids=["tall", "wide"])
def test_hard_margin_matches_cvxpy_or_is_infeasible(p, shape):
    X, y = examples(*shape, noise=0)
    fit = margins.hard_margin(X, y, p)
    check(fit, X, y, p, None)
    assert margins.margin(fit.theta, X, y, p) == pytest.approx(1 / float(fit.objective), rel=1e-4)
    X[1], y[1] = X[0], -y[0]
    for rows in (X, X * (np.arange(len(X)) > 0)[:, None] * (np.arange(len(X)) != 1)[:, None]):
        failed = margins.hard_margin(rows, y, p)
        assert failed.status == rj.Status.INFEASIBLE and "soft_margin" in failed.message
        assert np.isfinite(failed.theta).all()


@pytest.mark.parametrize(("p", "shape"), [(1, (120, 8)), (1.01, (20, 50)), (40, (120, 8))])
def test_float64_with_a_free_intercept(p, shape, x64):
    X, y = examples(*shape, float, noise=0)
    X = np.column_stack([X + 1, np.ones(len(X))])
    check(margins.soft_margin(X, y, p, C=0.7, free_intercept=True), X, y, p, 0.7, free=1)
    check(margins.hard_margin(X, y, p, free_intercept=True), X, y, p, None, free=1)


def test_zero_rows_masks_and_zero_solutions():
    X, y = examples(120, 8)
    kept = np.arange(120) >= 7
    dropped = margins.soft_margin(X[kept], y[kept], 2, C=2.0)
    zeroed = margins.soft_margin(X * kept[:, None], y, 2, C=2.0)
    masked = margins.soft_margin(X, y, 2, C=2.0, mask=kept)
    assert zeroed.converged and masked.converged
    assert zeroed.objective == pytest.approx(float(dropped.objective) + 14, rel=2e-4)
    assert masked.objective == pytest.approx(float(dropped.objective), rel=2e-4)
    for trivial in (margins.soft_margin(X, y, 2, C=1e-3), margins.soft_margin(0 * X, y, 2)):
        assert trivial.converged and not trivial.theta.any()


def test_step_limit_and_bad_options():
    X, y = examples(120, 8)
    fit = margins.soft_margin(X, y, 2, max_steps=2, keep_path=True)
    assert fit.status == rj.Status.MAX_STEPS and fit.path().shape == (2, 8)
    for options, message in (({"p": 0.5}, "p must be"), ({"p": 2, "C": 0}, "C must be positive")):
        with pytest.raises(ValueError, match=message):
            margins.soft_margin(X, y, **options)
    status = jax.jit(lambda C: margins.soft_margin(X, y, 2, C=C).status)(-1.0)
    assert status == rj.Status.NON_FINITE


def test_real_data(dtype):
    sonar, qsar = ((X.astype(dtype), y) for X, y in map(paper_data, ("sonar", "qsar")))
    assert margins.hard_margin(*sonar, 1).converged
    assert margins.hard_margin(*qsar, np.inf).status == rj.Status.INFEASIBLE


@pytest.mark.optimised
@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_float32_dual_for_a_large_cost_is_feasible_in_float64(is_sorted):
    X, y = examples(2000, 8)
    order = np.argsort(y * is_sorted, kind="stable")
    X, y = np.column_stack([X, np.ones(2000, np.float32)])[order], y[order]
    fit = margins.soft_margin(X, y, np.inf, C=1e4, free_intercept=True)
    a, alpha = (
        X * y[:, None] / np.abs(X.astype(float)).max(1, keepdims=True),
        np.asarray(fit.dual, float),
    )
    assert (
        fit.converged
        and np.abs(alpha @ a[:, :-1]).max() <= 1
        and 0 <= alpha.min() <= alpha.max() <= 1e4
    )


@pytest.mark.parametrize("p", [1, 2, np.inf])
def test_rows_that_are_masked_out_cost_no_accuracy_at_a_large_c(p):
    X, y, _ = rj.datasets.majority(jax.random.key(0), 250, 100, 0.7, num_active=10)
    masked = margins.soft_margin(X, y, p, C=100.0, mask=np.arange(250) < 20)
    alone = margins.soft_margin(X[:20], y[:20], p, C=100.0)
    assert masked.converged
    assert float(masked.objective) == pytest.approx(float(alone.objective), rel=1e-3)
