import cvxpy as cp
import jax
import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import radojax as rj
from tests import oracles
from tests.helpers import (
    KEY,
    each_data_set,
    examples,
    paper_data,
    regularizer,
    tolerance,
    uses_cvxpy,
)

X, Y = examples(150, 4)
EDGES = (X * Y[:, None]).astype(float)


def test_tilted_rados_are_subsets_drawn_from_the_product_law():
    theta, n = np.linspace(-6, 6, 31), 20_001
    rados = rj.sample_tilted_rados(KEY, theta, np.eye(31), np.ones(31), n=n)
    chosen, p = np.asarray(rados.values), expit(-theta)
    np.testing.assert_allclose(chosen, chosen.round().clip(0, 1), atol=1e-6)
    np.testing.assert_allclose(rados.center, p, rtol=1e-5)
    white = (chosen - p) / np.sqrt(p * (1 - p))
    assert np.abs(white.mean(0)).max() < 4.5 / n**0.5
    assert np.abs(np.corrcoef(white.T) - np.eye(31)).max() < 7 / n**0.5


def test_center_and_covariance_are_the_derivatives():
    theta = np.array([1.0, -0.5, 0.2, 0.0])
    rados, p = rj.sample_tilted_rados(KEY, theta, X, Y, n=20_001), expit(-EDGES @ theta)
    hessian = EDGES.T * (p * (1 - p)) @ EDGES
    np.testing.assert_allclose(rados.center, p @ EDGES, rtol=1e-4)
    np.testing.assert_allclose(np.cov(rados.offsets.T), hessian, atol=0.03 * hessian.max())
    assert rados.loss == pytest.approx(np.logaddexp(0, -EDGES @ theta).sum(), rel=1e-5)


def test_trial_losses_resolve_changes_below_the_rounding_of_the_loss():
    theta = np.float32([1.0, -0.5, 0.2, 0.0])
    points = theta + np.float32([[0, 0, 0, 1e-9], [30, 0, 0, 0], [0, 0, 0, 0]])
    losses = np.logaddexp(0, -points.astype(float) @ EDGES.T).sum(1)
    np.testing.assert_allclose(rj.trial_losses(theta, points, X, Y), losses - losses[2], rtol=1e-4)


def test_rounds_by_hand_over_plain_arrays():
    theta, ridge = np.zeros(4), rj.Ridge(0.5)
    for key in jax.random.split(KEY, 10):
        sent = jax.device_get(vars(rj.sample_tilted_rados(key, theta, X, Y)))
        proposal = rj.tilted_proposal(rj.TiltedRados(**sent), regularizer=ridge)
        losses = rj.trial_losses(theta, np.asarray(proposal.points), X, Y)
        theta = rj.tilted_accept(proposal, np.asarray(losses))
    expected = LogisticRegression(fit_intercept=False, tol=1e-10).fit(X.astype(float), Y).coef_[0]
    np.testing.assert_allclose(theta, expected, atol=1e-3)
    assert proposal.residual < 1e-4
    with pytest.raises(ValueError, match="one per trial point"):
        rj.tilted_accept(proposal, [1.0])


def test_the_two_kinds_of_rado_do_not_mix(tmp_path):
    tilted, theta = rj.sample_tilted_rados(KEY, np.zeros(4), X, Y), np.zeros(4)
    for use in (
        lambda: rj.rado_objective(theta, tilted, rj.LOG_EXP),
        lambda: rj.regularize_rados(theta, tilted, rj.LOG_EXP, rj.Lasso(1)),
        lambda: rj.fit_rados(tilted, rj.SQUARE_MEAN_VARIANCE),
        lambda: rj.boost(tilted),
        lambda: rj.merge_rados(KEY, tilted, tilted),
        lambda: rj.save_rados(tmp_path / "tilted", tilted),
    ):
        with pytest.raises(TypeError, match="got TiltedRados"):
            use()
    with pytest.raises(TypeError, match="must be TiltedRados"):
        rj.tilted_proposal(rj.Rados([1.0], [[1.0]], 1))


@uses_cvxpy
@pytest.mark.parametrize("name", ["lasso", "slope"])
def test_reaches_the_sparse_optimum(name, dtype):
    reg, penalty = regularizer(name, 9.0, 4)
    fit, x = rj.fit_tilted(KEY, X.astype(dtype), Y, regularizer=reg), cp.Variable(4)
    best = oracles.minimise(cp.sum(cp.logistic(-EDGES @ x)) + 9 * penalty.expression(x))
    assert fit.converged and fit.objective == pytest.approx(best, tolerance(dtype, 1e-5, 1e-8))
    assert (fit.theta == 0).tolist() == (np.abs(x.value) < 1e-6).tolist()
    assert (fit.theta == 0).any()


def test_statuses_batch_over_omega():
    X, y = examples(150, 4, noise=0)

    def fit(omega):
        return rj.fit_tilted(KEY, X, y, regularizer=rj.Ridge(omega), max_steps=12, keep_path=True)

    batch = jax.vmap(fit)(np.array([1.0, 1e-30, 0.0, -1.0]))
    names = [rj.Status(code).name for code in batch.status.tolist()]
    assert names == ["CONVERGED", "MAX_STEPS", "UNBOUNDED", "NON_FINITE"]
    assert batch.path().shape == (4, 12, 4)


@each_data_set
def test_twenty_rounds_reach_the_logistic_optimum(name):
    X, y = paper_data(name)
    fit = rj.fit_tilted(KEY, X, y, regularizer=rj.FreeIntercept(rj.Ridge(0.5)), max_steps=20)
    model = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(X[:, :-1], y)
    ours, best = (
        np.logaddexp(0, -y * (X @ t)).sum() + t[:-1] @ t[:-1] / 2
        for t in (np.asarray(fit.theta, float), np.append(model.coef_, model.intercept_))
    )
    assert ours / best - 1 < 1e-4
