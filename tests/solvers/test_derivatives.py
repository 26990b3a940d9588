"""Derivatives of fits against float64 finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import radojax as rj
from tests import oracles
from tests.helpers import KEY, each_penalty, examples, regularizer

X, Y = examples(60, 5, float)
# JAX remembers the dtype that it gave an array, so tests without x64 need an array of their own.
X32 = X.astype(np.float32)
WEIGHTS = np.random.default_rng(1).uniform(0.5, 2, 60)
PROBE = np.array([1.0, -2.0, 0.5, 3.0, -1.0])


def assert_matches_differences(f, *arguments, step=1e-5):
    """The gradient of a scalar function, along a random direction in each argument."""
    value_and_grad = jax.jit(jax.value_and_grad(f, range(len(arguments))))
    gradients, rng = value_and_grad(*arguments)[1], np.random.default_rng(0)
    for i, (argument, gradient) in enumerate(zip(arguments, gradients, strict=True)):
        move = rng.normal(size=np.shape(argument))
        move = (move + move.T) / 2 if move.shape == (5, 5) else move
        up, down = (
            value_and_grad(*arguments[:i], argument + sign * step * move, *arguments[i + 1 :])[0]
            for sign in (1, -1)
        )
        expected = float(up - down) / (2 * step)
        assert abs(expected) > 1e-5 and np.sum(gradient * move) == pytest.approx(
            expected, rel=1e-4
        ), i


def readout(fit):
    return fit.theta @ PROBE + fit.objective / 10


@each_penalty
def test_each_regularizer_in_omega_mu_x_and_the_weights(name, x64):
    def f(omega, mu, X, weights):
        options = {"mu": mu, "sample_weight": weights, "tol": 1e-11}
        return readout(
            rj.fit_examples(X, Y, rj.LOG_EXP, regularizer=regularizer(name, omega, 5)[0], **options)
        )

    assert_matches_differences(f, 3.0, 1.3, X, WEIGHTS)


@pytest.mark.parametrize(
    ("build", "leaves"),
    [
        (
            lambda gamma: rj.Ridge(2.0, gamma),
            [oracles.penalties(5)["ridge-full"].arguments["gamma"]],
        ),
        (lambda ratio, weights: rj.ElasticNet(4.0, ratio, weights), [0.6, np.arange(1.0, 6) / 3]),
        (lambda q: rj.Unpenalized(rj.Slope(2.0, q), [1]), [0.3]),
    ],
    ids=["gamma", "elastic net", "slope's q"],
)
def test_the_other_leaves(build, leaves, x64):
    def f(*leaves):
        return readout(rj.fit_examples(X, Y, rj.LOG_EXP, regularizer=build(*leaves), tol=1e-11))

    assert_matches_differences(f, *leaves)


@pytest.mark.parametrize("solver", ["newton", "fista", "lbfgs", optax.lbfgs(), "tilted"])
def test_every_solver_and_start_gives_the_formula(solver, x64):
    def theta(omega, init):
        options = {"regularizer": rj.Ridge(omega), "init": init, "tol": 1e-7}
        if solver == "tilted":
            return rj.fit_tilted(KEY, X, Y, **options).theta
        return rj.fit_examples(X, Y, rj.LOG_EXP, solver=solver, **options).theta

    best = oracles.logistic_optimum(X, Y, np.full(5, 2.0))[1]
    hessian = X.T / (2 + 2 * np.cosh(X @ best)) @ X + 4 * np.eye(5)
    slopes = jax.jit(jax.vmap(jax.jacfwd(theta), (None, 0)))(2.0, np.stack([0 * best, best]))
    np.testing.assert_allclose(slopes, [-2 * np.linalg.solve(hessian, best)] * 2, atol=1e-6)


def test_through_sampled_rados_and_moments_into_x(x64):
    def f(X, mu):
        options = {"regularizer": rj.Lasso(6.0), "mu": mu, "tol": 1e-11}
        sampled = rj.fit_rados(rj.sample_rados(KEY, X, Y, 64), rj.SQUARE_MEAN_VARIANCE, **options)
        exact = rj.fit_rados(rj.rado_moments(X, Y), rj.SQUARE_MEAN_VARIANCE, **options)
        return readout(sampled) + 2 * readout(exact)

    assert_matches_differences(f, X, 1.3)


def test_with_a_centred_column_and_through_tilted_rounds(x64):
    def f(X, omega):
        free = rj.FreeIntercept(rj.Ridge(omega))
        fit = rj.fit_tilted(KEY, X.at[:, -1].set(1), Y, regularizer=free, tol=1e-11)
        return readout(fit)

    assert_matches_differences(f, X + np.array([500.0, 0, 0, 0, 0]), 2.0)


@pytest.mark.parametrize("kind", [rj.Ridge, rj.Lasso])
def test_wide_data_needs_no_square_matrix(kind, x64):
    X, y = examples(30, 300, float)

    def f(omega):
        return rj.fit_examples(X, y, rj.LOG_EXP, regularizer=kind(omega), tol=1e-10).theta @ X[0]

    assert "300x300" not in jax.jit(jax.grad(f)).lower(2.0).as_text()
    assert_matches_differences(f, 2.0, step=1e-4)


@pytest.mark.optimised
def test_a_path_and_second_derivatives_in_float32():
    def least(omega):
        return oracles.logistic_optimum(X, Y, np.full(5, omega))[1] @ PROBE

    def f(omegas):
        return rj.fit_path(X32, Y, rj.LOG_EXP, rj.Ridge(1.0), omegas).theta @ PROBE

    omegas, h = np.array([4.0, 1.0]), 1e-2
    values = np.array([[least(omega + k * h) for k in (-1, 0, 1)] for omega in omegas])
    first = jax.grad(lambda omegas: f(omegas).sum())
    slopes, bends = jax.jit(lambda w: jax.jvp(first, (w,), (jnp.ones(2),)))(omegas)
    np.testing.assert_allclose(slopes, values @ [-1, 0, 1] / (2 * h), rtol=5e-3)
    np.testing.assert_allclose(bends, values @ [1, -2, 1] / h**2, rtol=1e-2)


def test_second_derivatives_inside_a_scan_of_batched_fits(x64):
    def score(omega, probe):
        fit = rj.fit_examples(X, Y, rj.LOG_EXP, regularizer=rj.Ridge(omega), tol=1e-10)
        return fit.theta @ probe

    def total(scale, probe):
        omegas = scale * jnp.array([[4.0, 1.0], [2.0, 3.0]])
        return jax.lax.map(jax.vmap(lambda omega: score(omega, probe)), omegas).sum()

    def least(scale):
        omegas = scale * np.arange(1, 5)
        return sum(oracles.logistic_optimum(X, Y, np.full(5, omega))[1] for omega in omegas)

    h, probe = 1e-2, jnp.asarray(PROBE, float)
    values = np.array([least(1 + k * h) for k in (-1, 0, 1)])
    bend, mixed = jax.jit(jax.jacfwd(jax.grad(total, (0, 1))))(1.0, probe)
    np.testing.assert_allclose(bend, [1, -2, 1] @ values @ PROBE / h**2, rtol=1e-3)
    np.testing.assert_allclose(mixed, [-1, 0, 1] @ values / (2 * h), rtol=1e-3)
    # Here the inner derivative does not pass through the fit, and the outer one does.
    outer = jax.jit(jax.jacfwd(jax.grad(total, 1)))(1.0, probe)
    np.testing.assert_allclose(outer, mixed, rtol=1e-6)


def test_the_lq_prox_has_two_right_derivatives_and_one_at_weight_zero(x64):
    def f(omega):
        return rj.Lq(omega, 1.5).prox(X[0], 1.0) @ PROBE

    assert_matches_differences(jax.grad(f), 0.3)
    assert jax.grad(f)(0.0) == pytest.approx(float(f(1e-7) - f(0.0)) / 1e-7, rel=1e-4)


def test_without_a_minimiser_or_short_of_it_derivatives_are_nan():
    X, y = examples(60, 5, noise=0)

    def f(omega):
        fit = rj.fit_examples(X, y, rj.LOG_EXP, regularizer=rj.Ridge(omega), max_steps=8)
        return fit.theta[0], fit.history[0]

    slopes, of_history = jax.vmap(jax.jacfwd(f))(np.array([10.0, 0.0, 1e-9]))
    assert np.isfinite(slopes).tolist() == [True, False, False] and np.isnan(of_history).all()


def test_fits_that_are_not_smooth_refuse():
    X = X32

    def hinge(omega, margin):
        return rj.fit_examples(X, Y, rj.HINGE_MAX, regularizer=rj.Lasso(omega), margin=margin).theta

    for f in (
        lambda omega: hinge(omega, 1.0),
        lambda C: rj.margins.soft_margin(X, Y, 2, C=C).theta,
        lambda t: rj.margins.hard_margin(t * X, Y, 2).theta,
        lambda t: rj.boost_l1(t * X).theta,
    ):
        with pytest.raises(NotImplementedError, match="no derivative"):
            jax.eval_shape(jax.jacfwd(f), 1.0)
    assert not jax.jacfwd(hinge)(1.0, 0.0).any()


@each_penalty
def test_the_derivative_is_right_at_any_column_scale(name, x64):
    @jax.jit
    def theta_and_slope(X, omega):
        def theta(omega):
            reg = regularizer(name, omega, 5)[0]
            return rj.fit_examples(X, Y, rj.LOG_EXP, regularizer=reg, tol=1e-12).theta

        return jax.jvp(theta, (omega,), (1.0,))

    rng, step = np.random.default_rng(0), 1e-3
    draws = [[10.0**k, 1, 1, 1, 1] for k in (-6, -3, 3, 5, 7)] + [*10 ** rng.uniform(-6, 7, (7, 5))]
    for scales in map(np.array, draws):
        (up, _), (down, _), (_, slope) = (
            theta_and_slope(X * scales, 2 + h) for h in (step, -step, 0.0)
        )
        expected = (up - down) / (2 * step)
        # In units of the scores, where each column's weight matters alike.
        limit = 1e-3 * np.abs(expected * scales).max() + 1e-7
        assert np.abs((slope - expected) * scales).max() < limit, scales


def test_a_solve_that_fails_gives_nan(monkeypatch, x64):
    X, y = examples(31, 301, float)  # No other test has this shape, and so this program.

    def slope():
        def theta(omega):
            return rj.fit_examples(
                X, y, rj.LOG_EXP, regularizer=rj.Ridge(omega), solver="lbfgs"
            ).theta

        return jax.jacfwd(theta)(0.5)

    monkeypatch.setattr("radojax.solvers.core._implicit._MOST_PRODUCTS", 2)
    assert np.isnan(slope()).all()


def logistic_with(steepness):
    """A pair that closes over a parameter. Fits to examples use only its first loss."""
    log = rj.LOG_EXP

    def loss(z, mu):
        return jnp.logaddexp(0, -steepness * z / mu).sum() + (steepness - 1) ** 2 * z @ z / 50

    return rj.LossPair("own", loss, log.rado_loss, log.to_example_scale, smooth=True)


@pytest.mark.parametrize("reg", [rj.Ridge(2.0), rj.Lasso(4.0), rj.Slope(2.0)], ids=type)
def test_a_parameter_that_a_pair_closes_over(reg, x64):
    def f(steepness):
        return readout(rj.fit_examples(X, Y, logistic_with(steepness), regularizer=reg, tol=1e-11))

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(f)))(1.3 + np.array([-1e-4, 0, 1e-4]))
    assert slopes[1] == pytest.approx(float(values[2] - values[0]) / 2e-4, rel=1e-5)
    if isinstance(reg, rj.Ridge):  # Outside `jit`, with NumPy rows, in both modes.
        assert jax.grad(f)(1.3) == pytest.approx(float(slopes[1]))
        assert jax.jacfwd(f)(1.3) == pytest.approx(float(slopes[1]))


def test_an_array_that_a_regularizer_closes_over(x64):
    def f(costs):
        class Priced(rj.Regularizer):
            def penalty(self, theta):
                return costs @ jnp.abs(theta)

            def penalty_prox(self, theta, weight):
                return jnp.sign(theta) * jnp.maximum(jnp.abs(theta) - weight * costs, 0)

        return readout(rj.fit_examples(X, Y, rj.LOG_EXP, regularizer=Priced(2.0), tol=1e-11))

    assert_matches_differences(f, np.linspace(0.5, 3, 5))


def test_a_fit_under_compile_time_evaluation():
    X = X32
    expected = rj.fit_examples(X, Y, rj.LOG_EXP).theta

    @jax.jit
    def scores(rows):
        with jax.ensure_compile_time_eval():
            theta = rj.fit_examples(X, Y, rj.LOG_EXP).theta
        return rows @ theta

    np.testing.assert_allclose(scores(X), X @ expected, atol=1e-3)


@pytest.mark.parametrize("kind", [rj.Ridge, rj.Lasso])
def test_multinomial_fits_in_omega_the_weights_x_and_soft_labels(kind, x64):
    def f(omega, weights, X, logits):
        options = {"regularizer": rj.FreeIntercept(kind(omega)), "sample_weight": weights}
        fit = rj.fit_multinomial(X, jax.nn.softmax(logits), 3, tol=1e-11, **options)
        return fit.theta[0] @ PROBE + fit.objective / 10

    assert_matches_differences(f, 1.5, WEIGHTS, X, X[:, :3] + np.outer(Y, [1, 0, -1]))


@pytest.mark.parametrize("build", [rj.Slope, lambda omega: rj.Lq(omega, 1.5)], ids=["slope", "lq"])
def test_one_wide_column_leaves_the_derivative_of_the_others_alone(build, x64):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 4))
    y = X @ [1, -1, 0.5, 2] + rng.logistic(size=200) > 0

    @jax.jit
    @jax.value_and_grad
    def weight(omega, X):
        return rj.fit_examples(X, y, rj.LOG_EXP, regularizer=build(omega)).theta[1]

    for scale in (1e3, 1e4, 1e5, 1e6, 1e7):
        rows = X * [scale, 1, 1, 1]
        (up, _), (down, _), (_, slope) = (weight(omega, rows) for omega in (2.02, 1.98, 2.0))
        assert slope == pytest.approx(float(up - down) / 0.04, rel=1e-3), scale
        assert build is not rj.Slope or slope == pytest.approx(0.137, abs=1e-3)


@pytest.mark.parametrize("fault", ["separable", "nan", "empty"])
def test_a_failed_fit_that_is_masked_adds_nothing_and_one_that_is_used_gives_nan(fault):
    tasks, labels, masks = (
        np.float32([X, X[::-1], X]),
        np.array([Y, Y[::-1], Y]),
        np.ones((3, len(Y))),
    )
    labels[2] = np.sign(X[:, 0]) if fault == "separable" else Y
    tasks[2, 0, 0] *= np.nan if fault == "nan" else 1
    masks[2] = fault != "empty"
    gradient, others = (
        masked_gradient(tasks, labels, masks, True),
        masked_gradient(tasks[[0, 1, 0]], labels[[0, 1, 0]], masks[[0, 1, 0]], True),
    )
    np.testing.assert_allclose(gradient[0][:2], others[0][:2], atol=1e-6)
    assert not gradient[0][2].any() and gradient[1] == pytest.approx(
        float(others[1]) * 2 / 3, rel=1e-3
    )
    assert np.isnan(masked_gradient(tasks, labels, masks, False)[1])


@jax.jit
def masked_gradient(tasks, labels, masks, leaves_out):
    def loss(tasks, mu):
        fits = jax.vmap(lambda X, y, mask: rj.fit_examples(X, y, rj.LOG_EXP, mu=mu, mask=mask))(
            tasks, labels, masks
        )
        return jnp.where(fits.converged | ~leaves_out, fits.theta.sum(1), 0).sum()

    return jax.grad(loss, (0, 1))(tasks, 1.0)
