"""The shortcuts that a ridge allows, under `jit`, where no general method stands behind them."""

import itertools

import jax
import numpy as np
import pytest
from scipy.special import expit

import radojax as rj
from tests.helpers import examples, tolerance

SMOOTH = [rj.LOG_EXP, rj.SQUARE_MEAN_VARIANCE]
each_smooth_pair = pytest.mark.parametrize("pair", SMOOTH, ids=lambda pair: pair.name)


def hostile(shape, kind):
    """Rows that float32 holds exactly, with a last column of ones."""
    X, y = examples(*shape, float)
    if kind == "uneven":
        X *= np.geomspace(1e-3, 1e3, shape[1])
    elif kind == "repeated rows":
        X[-4:] = X[:4]
    elif kind == "repeated columns":
        X[:, 0] = X[:, 1]
    elif kind == "offset":
        X += 300
    X[:, -1] = 1
    return X.astype(np.float32).astype(float), y


def newton(X, y, pair, omega, free):
    """θ, and the objective as a function. Each step is a least-squares problem, for its digits."""
    ridge = omega * (np.arange(X.shape[1]) < X.shape[1] - free)

    def objective(theta):
        u = y * (X @ theta)
        return (
            np.logaddexp(0, -u) if pair is rj.LOG_EXP else (1 - u) ** 2
        ).sum() + ridge @ theta**2

    theta = np.zeros(X.shape[1])
    for _ in range(80):
        u = y * (X @ theta)
        slopes, bends = (
            (-expit(-u), expit(u) * expit(-u)) if pair is rj.LOG_EXP else (2 * u - 2, 0 * u + 2)
        )
        roots, sizes = np.sqrt(bends + 1e-100), np.sqrt((X * X).sum(0) + ridge)
        matrix = np.vstack([X * roots[:, None], np.diag(np.sqrt(2 * ridge))]) / sizes
        step = (
            np.linalg.lstsq(matrix, np.append(y * slopes / roots, np.sqrt(2 * ridge) * theta))[0]
            / sizes
        )
        theta = min(
            (theta - step / 2**k for k in range(8)),
            key=lambda t: objective(t) * (1 - 1e-13 * (t == theta - step).all()),
        )
    return theta, objective


@jax.jit(static_argnums=(0, 1))
def fit_and_slope(pair, free, omega, X, y, change):
    """The fit, and θ's derivatives in log ω and along a change of X."""

    def theta(moves):
        ridge = rj.Ridge(omega * jax.numpy.exp(moves[0]))
        fit = rj.fit_examples(
            X + moves[1] * change, y, pair, regularizer=rj.FreeIntercept(ridge) if free else ridge
        )
        return fit.theta, fit

    return jax.jacfwd(theta, has_aux=True)(np.zeros(2, X.dtype))


@each_smooth_pair
@pytest.mark.parametrize(("shape", "free"), [((80, 6), True), ((16, 40), False), ((16, 40), True)])
def test_hostile_tables_give_no_false_status_or_derivative(pair, shape, free, dtype):
    kinds = ["plain", "uneven", "repeated rows", "repeated columns", "offset"]
    for kind, omega in itertools.product(kinds, [1e-8, 1e-3, 1.0, 1e8]):
        X, y = hostile(shape, kind)
        change = examples(*shape, seed=1)[0] * X.std(0)
        slopes, fit = fit_and_slope(pair, free, dtype(omega), dtype(X), y, dtype(change))
        if not fit.converged:
            is_past_float32 = dtype == np.float32 and (kind == "offset" or omega < 1e-7)
            is_past_float32 |= dtype == np.float32 and kind == "uneven" and fit.residual < 2e-4
            assert fit.status == rj.Status.MAX_STEPS and is_past_float32, (kind, omega)
            continue
        theta, objective = newton(X, y, pair, omega, free)
        floor = 4096 * np.finfo(dtype).eps * len(y) * (pair is rj.SQUARE_MEAN_VARIANCE)
        excess = (objective(np.asarray(fit.theta, float)) - objective(theta)) / (
            objective(theta) + floor
        )
        assert excess < tolerance(dtype, 1e-6, 1e-12), (kind, omega)
        if (dtype, kind, omega, shape) == (np.float32, "repeated columns", 1e-8, (80, 6)):
            assert np.isnan(slopes).all()  # Nothing that float32 holds decides between the copies.
            continue
        # With a ridge below the rounding, only the scores of the rows are determined.
        h, rows = 1e-6, np.vstack([X, change]) if omega >= 1e-3 else X
        in_omega = (newton(X, y, pair, omega * np.exp(s), free)[0] for s in (1e-3, -1e-3))
        in_x = (newton(X + s * change, y, pair, omega, free)[0] for s in (h, -h))
        expected = [np.subtract(*in_omega) / 2e-3, np.subtract(*in_x) / (2 * h)]
        for found, slope in zip(slopes.T, expected[: 1 + (omega >= 1e-3)], strict=False):
            room = 0.02 * (np.abs(rows @ slope).max() + np.abs(rows @ theta).max())
            assert np.abs(rows @ (found - slope)).max() <= room, (kind, omega)


@pytest.mark.optimised
def test_a_huge_slope_between_repeated_columns_does_not_hide_wrong_ones():
    X, y = hostile((80, 6), "repeated columns")
    change = np.float32(examples(80, 6, seed=1)[0] * X.std(0))
    slopes, fit = fit_and_slope(rj.LOG_EXP, True, np.float32(1e-8), np.float32(X), y, change)
    assert fit.converged and np.isnan(slopes[:, 1]).all()


@each_smooth_pair
@pytest.mark.parametrize("kind", ["plain", "repeated columns", "offset"])
def test_a_traced_omega_of_zero_converges_where_there_is_a_minimiser(pair, kind, dtype):
    X, y = hostile((80, 6), kind)
    fit = fit_and_slope(pair, True, dtype(0), dtype(X), y, dtype(X))[1]
    theta, objective = newton(X, y, pair, 0.0, True)
    assert fit.converged
    assert objective(np.asarray(fit.theta, float)) == pytest.approx(objective(theta), rel=1e-6)


def test_a_traced_omega_of_zero_claims_no_minimiser_where_there_is_none(dtype):
    X, y = hostile((80, 6), "plain")

    def status(X, y, omega=0):
        return fit_and_slope(rj.LOG_EXP, True, dtype(omega), dtype(X), y, dtype(X))[1].status

    assert status(X, np.where(X[:, 0] > 0, 1, -1)) == rj.Status.UNBOUNDED
    assert status(X, np.ones_like(y), omega=1) == rj.Status.UNBOUNDED
    for other in (0, 1):  # A few rows are separated, along an axis or between two columns.
        X[:, 0] = other * X[:, 1] + y * (np.arange(80) < 3)
        assert status(X, y) != rj.Status.CONVERGED


@pytest.mark.parametrize("pair", [*SMOOTH, rj.HINGE_MAX], ids=lambda pair: pair.name)
def test_second_derivatives_in_the_span_equal_differences_of_the_first(pair, x64):
    (X, y), change = examples(8, 20, float), examples(8, 20, float, seed=1)[0]

    def probed(t, X):
        ridge = rj.FreeIntercept(rj.Ridge(1 + t, np.linspace(1, 2, 19) + t))
        return (
            rj.fit_examples(
                X + t * change, y, pair, regularizer=ridge, tol=1e-10 if pair.smooth else None
            ).theta
            @ change[0]
        )

    both = jax.jit(jax.value_and_grad(jax.grad(probed)))
    expected = (both(1e-4, X)[0] - both(-1e-4, X)[0]) / 2e-4
    assert both(0.0, X)[1] == pytest.approx(float(expected), rel=1e-4)
    X[1] = X[0]
    assert np.isnan(both(0.0, X)[1])


def test_a_machine_has_a_derivative_past_2048_columns():
    X, y = examples(10, 3000)
    edges = (X * y[:, None]).astype(float)

    def theta(omega):
        return rj.fit_examples(X, y, rj.HINGE_MAX, regularizer=rj.Ridge(omega)).theta

    # Under so strong a ridge every row is inside the margin, and θ is their sum over 2ω.
    np.testing.assert_allclose(jax.jacfwd(theta)(1e4), -edges.sum(0) / 2e8, rtol=1e-3, atol=1e-11)


def test_a_path_and_its_iterates_come_back_from_the_span(x64):
    (X, y), omegas = hostile((16, 40), "plain"), [10.0, 0.1]
    path = rj.fit_path(X, y, rj.LOG_EXP, rj.Unpenalized(rj.Ridge(1.0), [0]), omegas, keep_path=True)
    for k, omega in enumerate(omegas):
        expected = np.roll(newton(np.roll(X, -1, 1), y, rj.LOG_EXP, omega, True)[0], 1)
        np.testing.assert_allclose(path.theta[k], expected, atol=1e-6)
        np.testing.assert_allclose(path.path()[k, path.num_steps[k] - 1], expected, atol=1e-6)
