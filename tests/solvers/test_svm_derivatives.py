"""The ridge support vector machine's derivatives, against differences of CVXPY's solutions."""

import cvxpy as cp
import jax
import numpy as np
import pytest

import radojax as rj
from tests.helpers import tolerance, uses_cvxpy

pytestmark = uses_cvxpy


def task(seed, m, d, scale=1.0):
    """The labels, and X, ω, Γ, the margin and the weights."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(m, d))
    y = np.sign(X[:, 0] + rng.normal(size=m))
    return y, [
        scale * X,
        np.array(0.5),
        rng.uniform(0.5, 2, d),
        np.array(1.0),
        rng.uniform(0.5, 2, m),
    ]


def theirs(y, X, omega, gamma, margin, weights, free=0):
    size = np.abs(X[:, 0]).max()  # Clarabel needs a problem of size 1.
    theta = cp.Variable(X.shape[1])
    loss = weights @ cp.pos(margin - cp.multiply(y, X / size @ theta))
    ridge = omega * gamma[: len(gamma) - free] @ cp.square(theta[: len(gamma) - free]) / size**2
    tight = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-13)
    factor = max(size, 1) ** 2 if X.shape[1] > len(y) else 1
    value = cp.Problem(cp.Minimize(factor * (loss + ridge))).solve(solver="CLARABEL", **tight)
    return np.append(theta.value / size, value / factor)


def ours(y, X, omega, gamma, margin, weights, free=0):
    ridge = rj.FreeIntercept(rj.Ridge(omega, gamma[:-1])) if free else rj.Ridge(omega, gamma)
    fit = rj.fit_examples(
        X, y, rj.HINGE_MAX, regularizer=ridge, margin=margin, sample_weight=weights
    )
    return jax.numpy.append(fit.theta, fit.objective), fit.converged


def difference(y, inputs, changes, free=0, h=1e-5):
    ends = ([v + side * h * dv for v, dv in zip(inputs, changes, strict=True)] for side in (1, -1))
    return np.subtract(*(theirs(y, *end, free) for end in ends)) / (2 * h)


@jax.jit(static_argnums=3)
def forward(y, inputs, changes, free):
    return jax.jvp(lambda *inputs: ours(y, *inputs, free), inputs, changes, has_aux=True)[1:]


def is_near(found, expected, share):
    return np.abs(found - expected).max() <= share * np.abs(expected).max()


@pytest.mark.parametrize(("m", "d", "free"), [(25, 64, 0), (40, 6, 1)], ids=["wide", "tall"])
def test_each_input_on_every_scale_is_right_or_nan(m, d, free, dtype):
    finite, rng = [], np.random.default_rng(0)
    for seed, scale in enumerate([1, 1, 1, 1, 1, 1e-3, 0.1, 30, 1e3]):
        y, inputs = task(seed, m, d, scale)
        inputs[0][:, -1] = 1 if free else inputs[0][:, -1]
        moves = [seed in (k, *range(5, 9)) for k in range(5)]  # Each alone, and then all at once.
        changes = [v * rng.normal(size=v.shape) * on for v, on in zip(inputs, moves, strict=True)]
        changes[0][:, -1] *= not free  # Beside tiny columns, that would cross kinks within a step.
        found, _ = forward(y, *jax.tree.map(lambda v: v.astype(dtype), (inputs, changes)), free)
        finite.append(np.isfinite(found).all())
        expected, size = difference(y, inputs, changes, free), np.abs(theirs(y, *inputs, free))
        for part in (np.s_[:-1], np.s_[-1:]) if finite[-1] else ():
            room = tolerance(dtype, 5e-3, 1e-3) * (np.abs(expected[part]) + size[part]).max()
            np.testing.assert_allclose(found[part], expected[part], atol=room)
    assert all(finite[:5]) and sum(finite) >= 7


@pytest.mark.optimised
def test_two_hundred_float32_tasks_converge_with_a_right_gradient():
    labels, inputs = zip(*(task(seed, 25, 64) for seed in range(200)), strict=True)
    rng = np.random.default_rng(0)
    probe, change = rng.normal(size=65), rng.normal(size=(25, 64))

    def probed(X, y, *others):
        result, converged = ours(y, X, *others)
        return result @ probe.astype(np.float32), converged

    X, *others = (np.float32(parts) for parts in zip(*inputs, strict=True))
    gradients, converged = jax.jit(jax.vmap(jax.grad(probed, has_aux=True)))(
        X, np.array(labels), *others
    )
    is_good = np.asarray(converged) & np.isfinite(gradients).all((1, 2))
    assert is_good.mean() >= 0.99
    for k in np.flatnonzero(is_good):
        expected = difference(labels[k], inputs[k], [change, 0, 0, 0, 0]) @ probe
        assert (gradients[k] * change).sum() == pytest.approx(expected, rel=0.01, abs=0.01)


def test_copies_on_the_margin_share_their_derivative_evenly(x64):
    y, (X, omega, gamma, margin, weights) = task(0, 8, 12)
    y, X, weights = np.tile(y, 2), np.tile(X, (2, 1)), np.tile(weights, 2)
    inputs, change = [X, omega, gamma, margin, weights], np.tile(task(1, 8, 12)[1][0], (2, 1))
    in_omega, in_x = jax.jit(
        jax.jacrev(lambda omega, X: ours(y, X, omega, *inputs[2:])[0], (0, 1))
    )(omega, X)
    assert is_near(in_omega, difference(y, inputs, [0, 1, 0, 0, 0]), 1e-3)
    assert is_near(
        (np.asarray(in_x) * change).sum((1, 2)), difference(y, inputs, [change, 0, 0, 0, 0]), 1e-3
    )
    np.testing.assert_allclose(in_x[:, :8], in_x[:, 8:], atol=1e-6)


@jax.jit(static_argnums=4)
def slopes(omega, X, y, probe, free=False):
    """Those of probe·θ in log ω and in X."""

    def probed(log_omega, X):
        ridge = rj.Ridge(omega * jax.numpy.exp(log_omega))
        fit = rj.fit_examples(
            X, y, rj.HINGE_MAX, regularizer=rj.FreeIntercept(ridge) if free else ridge
        )
        return fit.theta @ probe

    return jax.grad(probed)(0.0, X), jax.grad(probed, 1)(0.0, X)


def slope_by_cvxpy(omega, X, y, probe, free=0):
    inputs = [X.astype(float), omega, np.ones(X.shape[1]), 1.0, np.ones(len(y))]
    return difference(y, inputs, [0, omega, 0, 0, 0], free)[:-1] @ probe


@pytest.mark.parametrize("kind", ["plain", "binary", "uneven"])
def test_tall_tables_have_a_derivative_in_omega(kind, dtype):
    for seed in range(12):
        rng, (y, (X, *_)) = np.random.default_rng(seed), task(seed, 100, 6)
        X = {"plain": X, "binary": X > 0, "uneven": X * 10 ** rng.uniform(-2, 2, 6)}[kind].astype(
            dtype
        )
        omega, probe = 10 ** rng.uniform(-2, 1.5), rng.normal(size=6).astype(dtype)
        expected = slope_by_cvxpy(omega, X, y, probe)
        assert slopes(omega, X, y, probe)[0] == pytest.approx(expected, rel=0.01, abs=2e-3)


def test_rows_that_only_depend_on_each_other_have_no_derivative_in_x():
    X, y = np.float32([[1, 0], [0, 1], [0.5, 0.5], [3, 3]]), np.ones(4)
    in_omega, in_x = slopes(0.01, X, y, np.float32([1, 0]))
    assert abs(in_omega) < 1e-4 and np.isnan(in_x).all()


def test_with_d_rows_on_the_margin_theta_stands_still():
    X, y, _ = rj.datasets.correlated_logistic(jax.random.key(0), 3000, 10)
    X, y, probe = np.asarray(X[:2000]), np.asarray(y[:2000]), np.ones(10, np.float32)
    for omega in (0.1, 1.0, 10.0, 100.0):
        expected = slope_by_cvxpy(omega, X, y, probe)
        assert slopes(omega, X, y, probe)[0] == pytest.approx(expected, rel=0.01, abs=1e-3)


def test_large_offsets_give_no_false_derivative():
    rng = np.random.default_rng(130)
    X, omega = rng.normal(size=(100, 6)), 10 ** rng.uniform(-2, 1.5)
    y = (X - X.mean(0)) @ rng.normal(size=6) + rng.logistic(size=100) > 0
    y[:2] = [False, True]
    X, probe = np.float32(np.c_[X[:, :5] + 100, np.ones(100)]), np.append(rng.normal(size=6)[:5], 0)
    for free in (False, True):
        expected = slope_by_cvxpy(omega, X, 2.0 * y - 1, probe, free)
        assert not abs(slopes(omega, X, y, probe, free)[0] - expected) > 0.01 * (1 + abs(expected))


def test_an_intercept_that_is_not_unique_leaves_the_weights_their_derivative():
    X, y = np.float32(np.c_[task(0, 10, 3)[1][0], np.ones(10)]), np.tile([1.0, -1.0], 5)
    weights, intercept = np.float32([1, 2, 3, 0]), np.float32([0, 0, 0, 1])
    in_omega, in_x = slopes(5.0, X, y, weights, True)
    assert in_omega == pytest.approx(slope_by_cvxpy(5.0, X, y, weights, 1), rel=1e-3)
    assert np.isfinite(in_x).all() and np.isnan(slopes(5.0, X, y, intercept, True)[0])
