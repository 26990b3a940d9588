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
    assert is_good.mean() >= 0.95
    for k in np.flatnonzero(is_good):
        expected = difference(labels[k], inputs[k], [change, 0, 0, 0, 0]) @ probe
        assert (gradients[k] * change).sum() == pytest.approx(expected, rel=0.01, abs=0.01)


def test_repeated_rows_have_a_derivative_in_omega_but_none_in_x(x64):
    y, (X, omega, gamma, margin, weights) = task(0, 8, 12)
    y, X, weights = np.tile(y, 2), np.tile(X, (2, 1)), np.append(weights, 2 * weights) / 50
    inputs = [X, omega, gamma, margin, weights]
    in_omega = jax.jacrev(lambda omega: ours(y, X, omega, *inputs[2:])[0])(omega)
    assert is_near(in_omega, difference(y, inputs, [0, 1, 0, 0, 0]), 1e-3)
    assert np.isnan(jax.grad(lambda X: ours(y, X, *inputs[1:])[0][0])(X)).all()
