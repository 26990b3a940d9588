"""Tasks as users batch them, whose status, θ or derivative is easy to get wrong in float32."""

import functools
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import radojax as rj
from tests.helpers import examples, run_python, tolerance

FREE = rj.FreeIntercept(rj.Ridge(0.5))


def with_ones(X):
    return np.concatenate([X, np.ones_like(X[..., :1])], -1)


def few_shot_tasks(count):
    """Pairs of a support set and a query set, 25 × 49, and their labels."""
    rng = np.random.default_rng(0)
    means = 0.5 * rng.normal(size=(count, 1, 5, 48)).repeat(5, 2)
    X = np.maximum(rng.normal(size=(count, 2, 25, 48)) + means, 0)
    return with_ones(X).astype(np.float32), np.arange(5).repeat(5)


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.optimised
def test_a_repeated_row_spoils_no_task_of_a_large_batch():
    X = np.random.default_rng(0).normal(size=(256, 25, 64)).astype(np.float32)
    X[:32, 5], labels = X[:32, 0], np.arange(25) % 5

    def fit(X):
        return rj.fit_multinomial(X, labels, 5, regularizer=rj.Ridge(1.0))

    fits = jax.jit(jax.vmap(fit))(X)
    assert fits.converged.all()
    np.testing.assert_allclose(fits.theta[3], fit(X[3].astype(float)).theta, atol=1e-4)


@pytest.mark.optimised
def test_every_support_vector_head_of_a_large_batch_has_a_gradient():
    X, labels = few_shot_tasks(256)

    def loss(X, omega):
        ridge = rj.FreeIntercept(rj.Ridge(omega))
        fit = rj.fit_multinomial(X[0], labels, 5, pair=rj.HINGE_MAX, regularizer=ridge)
        return rj.multiclass_loss(X[1] @ fit.theta.T, labels).mean()

    gradients = jax.jit(jax.vmap(jax.grad(loss), (0, None)))
    for omega in (1e-3, 10.0, 100.0):
        assert np.isfinite(gradients(X, omega)).all()


def test_raw_pixels_with_a_repeated_row_have_the_right_fit_and_slopes():
    rng = np.random.default_rng(0)
    pixels, y = np.round(rng.random((25, 199)) * 255), np.sign(rng.normal(size=25))
    pixels[1], y[1], change = pixels[0], y[0], rng.normal(size=pixels.shape)

    def exact(X, omega):
        centred = X - X.mean(0)
        weights = centred.T @ np.linalg.solve(
            centred @ centred.T + omega * np.eye(25), y - y.mean()
        )
        return np.append(weights, y.mean() - X.mean(0) @ weights)

    @jax.jit
    @functools.partial(jax.jacfwd, has_aux=True)
    def slopes(moves, X, omega):
        table = jnp.c_[X + moves[0] * change, np.ones(25)]
        ridge = rj.FreeIntercept(rj.Ridge(omega * jnp.exp(moves[1])))
        fit = rj.fit_examples(table, y, rj.SQUARE_MEAN_VARIANCE, regularizer=ridge)
        return fit.theta, fit

    for X, omega in ((pixels, 0.1), (pixels / 255, 0.01)):
        found, fit = slopes(np.zeros(2), X, omega)
        assert fit.converged and distance(fit.theta, exact(X, omega)) < 1e-3
        in_x = (exact(X + 1e-4 * change, omega) - exact(X - 1e-4 * change, omega)) / 2e-4
        in_omega = (exact(X, 1.01 * omega) - exact(X, 0.99 * omega)) / 0.02
        assert distance(found[:, 0], in_x) < 0.01 and distance(found[:, 1], in_omega) < 0.01


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_a_tiny_objective_is_still_minimised(backend):
    X = np.random.default_rng(1).normal(size=(25, 200))
    y = np.sign(X[:, 0] + 0.5 * X[:, 1])
    # Rows that are separated with no loss, and 1,000 times as long, need 1/1,000 of the weights.
    near = rj.fit_examples(with_ones(X[:, :-1]), y, rj.HINGE_MAX, regularizer=FREE, tol=1e-9)
    far = np.float32(with_ones(1000 * X[:, :-1]))
    fit = rj.fit_examples(far, y, rj.HINGE_MAX, regularizer=FREE, backend=backend)
    assert fit.converged and fit.objective == pytest.approx(float(near.objective) / 1e6, rel=2e-4)
    assert distance(1000 * fit.theta[:-1], near.theta[:-1]) < 0.02


@pytest.mark.parametrize("pair", [rj.LOG_EXP, rj.HINGE_MAX], ids=lambda pair: pair.name)
@pytest.mark.parametrize("width", [4, 49], ids=["tall", "wide"])
def test_a_class_with_no_rows_leaves_the_others_their_fit(pair, width, dtype):
    X, labels = few_shot_tasks(1)
    support, query = dtype(X[0, :, :, -width:])
    fit, alone = (
        rj.fit_multinomial(support, labels, count, pair=pair, regularizer=FREE, tol=1e-5)
        for count in (6, 5)
    )
    assert fit.converged and fit.objective == pytest.approx(float(alone.objective), rel=2e-5)
    others = fit.theta[:5] - fit.theta[:5].mean(0, keepdims=True)
    np.testing.assert_allclose(others, alone.theta, atol=5e-3)
    assert np.isfinite(fit.theta).all() and (np.argmax(query @ fit.theta.T, 1) < 5).all()


def test_a_class_with_no_rows_leaves_the_others_their_derivative():
    X, labels = few_shot_tasks(1)

    def loss(log_omega, count, real=np.float32):
        ridge = rj.FreeIntercept(rj.Ridge(np.e**log_omega))
        theta = rj.fit_multinomial(real(X[0, 0]), labels, count, regularizer=ridge).theta
        return ((theta[:5] - theta[:5].mean(0, keepdims=True)) ** 2).sum()

    expected = (loss(1e-3, 5, np.float64) - loss(-1e-3, 5, np.float64)) / 2e-3
    assert jax.grad(loss)(0.0, 6) == pytest.approx(expected, rel=2e-3)


def test_a_batch_of_lasso_gradients_on_each_shard():
    X, y = few_shot_tasks(4)[0][:, 0, :, :6], np.arange(25) % 2

    def size(X):
        return (rj.fit_examples(X, y, rj.LOG_EXP, regularizer=rj.Lasso(0.3)).theta ** 2).sum()

    tasks = jax.P("tasks")
    with jax.set_mesh(jax.make_mesh((2,), ("tasks",), devices=jax.devices("cpu")[:2])):
        gradients = jax.shard_map(jax.vmap(jax.grad(size)), in_specs=tasks, out_specs=tasks)
        found = np.asarray(jax.jit(gradients)(jax.device_put(X, tasks)))
    change = examples(25, 6, float)[0]
    for own, gradient in zip(X, found, strict=True):
        expected = (size(own + 1e-3 * change) - size(own - 1e-3 * change)) / 2e-3
        assert (gradient * change).sum() == pytest.approx(expected, rel=0.01, abs=1e-3)


@pytest.mark.parametrize(
    ("shape", "regularizer", "most_bytes"),
    [
        ((50, 40_000), rj.Lasso(0.1), 3 * 10**7),
        ((1000, 140_000), rj.Lasso(0.1), 10**8),  # A dense copy would take 1.1 GB.
        ((300, 100_000), rj.Ridge(0.5), 4 * 10**7),
    ],
)
def test_a_wide_sparse_hinge_needs_little_memory(shape, regularizer, most_bytes):
    X = scipy.sparse.random_array(shape, density=30 / shape[1], rng=0).tocsr()
    tracemalloc.start()
    fit = rj.fit_examples(X, np.arange(shape[0]) % 2, rj.HINGE_MAX, regularizer=regularizer)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.converged and peak < most_bytes


def test_the_hinge_takes_newton_steps_when_asked_to(dtype):
    X, y = examples(60, 4, dtype)
    auto, newton = (
        rj.fit_examples(X, y, rj.HINGE_MAX, regularizer=rj.Ridge(0.5), solver=solver)
        for solver in ("auto", "newton")
    )
    assert (auto.method, newton.method) == ("interior point", "multipliers")
    assert newton.objective == pytest.approx(
        float(auto.objective), rel=tolerance(dtype, 2e-4, 1e-4)
    )


def test_a_batch_of_heads_with_repeated_rows_does_not_hang_on_two_cores():
    script = """
import faulthandler, os, jax, numpy as np, radojax as rj
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
X, y = np.float32(np.random.default_rng(0).normal(size=(256, 20, 48))), np.arange(20) % 2
X[:, 2] = X[:, 0]
fit = lambda X: rj.fit_examples(X, y, rj.SQUARE_MEAN_VARIANCE, regularizer=rj.Ridge(1.0)).converged
heads = jax.jit(jax.vmap(fit)).lower(X).compile()
faulthandler.dump_traceback_later(60, exit=True)
print(all(heads(X).all() for _ in range(100)))
"""
    assert run_python("-c", script).split() == ["True"]
