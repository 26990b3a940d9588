"""K classes as a function, against scikit-learn and CVXPY."""

import cvxpy as cp
import jax
import numpy as np
import pytest
import scipy.sparse
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

import radojax as rj
from tests import oracles
from tests.helpers import KEY, each_penalty, examples, regularizer, tolerance, uses_cvxpy

RNG = np.random.default_rng(0)
X = np.column_stack([examples(120, 3, float)[0], np.ones(120)])
SOFT = softmax(X @ RNG.normal(size=(4, 3)) + RNG.gumbel(size=(120, 3)), axis=1)
LABELS, WEIGHTS = SOFT.argmax(1), RNG.uniform(0.5, 2, 120)
RIDGE = rj.FreeIntercept(rj.Ridge(0.5))


def reference(X, labels, weights, C=1.0):
    model = LogisticRegression(C=C, solver="newton-cg", tol=1e-12).fit(X[:, :-1], labels, weights)
    return np.column_stack([model.coef_, model.intercept_])


@pytest.mark.parametrize("backend", ["numpy", "jax"])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_weights_masks_and_sparse_rows_match_scikit_learn(form, backend, dtype):
    mask = np.arange(120) % 7 > 0
    options = {"regularizer": RIDGE, "sample_weight": WEIGHTS, "mask": mask, "backend": backend}
    fit = rj.fit_multinomial(form(X.astype(dtype)), LABELS, 3, **options)
    assert fit.converged and fit.theta.dtype == dtype
    expected = reference(X[mask], LABELS[mask], WEIGHTS[mask])
    np.testing.assert_allclose(fit.theta, expected, atol=tolerance(dtype, 2e-3, 1e-5))


def test_a_soft_label_is_a_weighted_copy_for_each_class(x64):
    expected = reference(X.repeat(3, 0), np.tile(range(3), 120), SOFT.ravel(), C=1e14)
    np.testing.assert_allclose(rj.fit_multinomial(X, SOFT, 3).theta, expected, atol=1e-5)


@uses_cvxpy
@each_penalty
def test_each_regularizer_reaches_the_optimum(name, x64):
    (reg, penalty), theta = regularizer(name, 3.0, 4), cp.Variable((3, 4))
    flat = cp.vec(theta, order="F")
    if name in ("ridge-diagonal", "ridge-full"):
        cost = sum(penalty.expression(row) for row in theta)
    elif name.startswith("groups"):
        cost = oracles.group_norm(flat, reg.q, penalty.arguments["groups"].repeat(3))
    elif name == "free-lasso":
        cost = cp.norm1(flat[:-3])
    else:
        cost = oracles.penalties(12)[name].expression(flat)
    scores = X @ theta.T
    loss = cp.sum(cp.log_sum_exp(scores, axis=1)) - cp.sum(cp.multiply(SOFT, scores))
    fit = rj.fit_multinomial(X, SOFT, 3, regularizer=reg)
    assert fit.converged
    assert fit.objective == pytest.approx(oracles.minimise(loss + 3 * cost), rel=1e-7)


def test_vmap_over_omega_and_separable_classes():
    def fit(omega):
        reg = rj.FreeIntercept(rj.Ridge(omega))
        return rj.fit_multinomial(X.astype(np.float32), LABELS, 3, regularizer=reg)

    thetas = jax.jit(jax.vmap(fit))(np.array([0.5, 5.0])).theta
    np.testing.assert_allclose(thetas[1], reference(X, LABELS, None, C=0.1), atol=2e-3)
    assert rj.fit_multinomial(X, X[:, :3].argmax(1), 3).status == rj.Status.UNBOUNDED


@pytest.mark.parametrize("labels", [LABELS + 1, LABELS - 1, LABELS / 2, -SOFT, SOFT[:, :2]])
def test_bad_labels_are_refused(labels):
    with pytest.raises(ValueError, match="labels"):
        rj.fit_multinomial(X, labels, 3)


def test_batch_loss_takes_one_hot_and_soft_labels(x64):
    scores = X[:, :3]

    def loss(labels):
        return rj.batch_loss(KEY, scores, labels)

    assert loss(np.eye(3)[LABELS]) == pytest.approx(float(loss(LABELS)))
    expected = (SOFT * (1 - scores) ** 2 + (1 - SOFT) * (1 + scores) ** 2).sum(1).mean()
    assert loss(SOFT) == pytest.approx(expected)
    np.testing.assert_allclose(jax.grad(loss)(SOFT), -4 * scores / 120, atol=1e-12)
    with pytest.raises(ValueError, match="soft labels"), pytest.warns(UserWarning):
        rj.batch_loss(KEY, scores, SOFT, pair=rj.LOG_EXP, n=8)


def test_verify_enumerates_the_identity_for_soft_labels():
    report = rj.verify.multinomial(KEY)
    assert report.ok and "soft labels" in str(report)


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_correlated_columns_take_few_steps_and_have_a_right_derivative(backend, dtype):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 40)) @ (rng.normal(size=(40, 40)) / np.arange(1, 41)[:, None] ** 1.5)
    labels = (X @ rng.normal(size=(40, 10)) + rng.gumbel(size=(1500, 10))).argmax(1)

    def theirs(omega):
        options = {"solver": "newton-cholesky", "tol": 1e-10, "fit_intercept": False}
        return LogisticRegression(C=0.5 / omega, **options).fit(X, labels).coef_

    def ours(omega):
        return rj.fit_multinomial(
            X.astype(dtype), labels, 10, regularizer=rj.Ridge(omega), backend=backend
        )

    fit = ours(0.5)
    assert fit.converged and fit.num_steps < 50  # With a diagonal preconditioner it takes hundreds.
    np.testing.assert_allclose(fit.theta, theirs(0.5), atol=3e-3)
    if backend == "jax":
        slope = jax.jvp(lambda omega: ours(omega).theta, (0.5,), (1.0,))[1]
        np.testing.assert_allclose(slope, (theirs(0.5001) - theirs(0.4999)) / 2e-4, atol=3e-3)


def clusters(m, d, count):
    """Classes that lie apart, one of them rare, with a column of ones."""
    rng = np.random.default_rng(0)
    labels = np.append(rng.integers(1, count, m - 2), [0, 0])
    X = rng.normal(size=(m, d)) + (4 / np.sqrt(d) * rng.normal(size=(count, d)))[labels]
    return np.column_stack([X, np.ones(m)]), labels


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_an_intercept_costs_few_more_steps(form, dtype):
    X, labels = clusters(1000, 60, 12)
    free, penalised = (
        rj.fit_multinomial(form(X.astype(dtype)), labels, 12, regularizer=ridge, tol=1e-4)
        for ridge in (RIDGE, rj.Ridge(0.5))
    )
    assert free.converged and free.num_steps <= 1.25 * penalised.num_steps
    np.testing.assert_allclose(free.theta, reference(X, labels, None), atol=1e-2)


@pytest.mark.parametrize("omega", [1e-2, 1, 100])
@pytest.mark.parametrize("intercept", [False, True])
def test_a_loose_tolerance_still_bounds_the_true_gap(omega, intercept, dtype):
    X, labels = clusters(1000, 60, 12)
    ridge = rj.FreeIntercept(rj.Ridge(omega)) if intercept else rj.Ridge(omega)

    def objective(theta):
        penalty = omega * np.square(theta[:, : 61 - intercept]).sum()
        return penalty - np.log(softmax(X @ theta.T, 1)[np.arange(len(X)), labels]).sum()

    if intercept:
        best = reference(X, labels, None, 0.5 / omega)
    else:
        options = {"solver": "newton-cg", "tol": 1e-10, "fit_intercept": False}
        best = LogisticRegression(C=0.5 / omega, **options).fit(X, labels).coef_
    for tol in (0.3, 0.1, 0.03, 0.01):
        fit = rj.fit_multinomial(X.astype(dtype), labels, 12, regularizer=ridge, tol=tol)
        reached = objective(np.asarray(fit.theta, float))
        assert fit.converged and 0 <= 1 - objective(best) / reached <= tol**2
