"""A solver never reports a success that it has not reached."""

import jax
import numpy as np
import optax
import pytest
from sklearn.datasets import load_breast_cancer

import radojax as rj
from tests import oracles
from tests.helpers import KEY, examples, paper_data, tolerance

X, Y = examples(60, 4)
SEPARABLE = examples(60, 4, noise=0)
each_solver = pytest.mark.parametrize("solver", ["newton", "fista"])


@pytest.mark.parametrize("solver", ["newton", "fista", "lbfgs", optax.sgd(1e-3)])
def test_two_steps_are_not_enough(solver):
    fit = rj.fit_examples(X, Y, rj.LOG_EXP, solver=solver, max_steps=2, keep_path=True)
    assert fit.status == rj.Status.MAX_STEPS and fit.status.dtype == np.int32 and not fit.converged
    assert fit.num_steps == 2 and "Raise max_steps" in fit.message and "MAX_STEPS" in repr(fit)
    losses = np.logaddexp(0, -Y * (np.asarray(fit.path()) @ X.T)).sum(1)
    np.testing.assert_allclose(fit.history, losses, rtol=1e-5)
    np.testing.assert_array_equal(fit.path()[-1], fit.theta)


def test_history_init_and_path():
    fit = rj.fit_examples(X, Y, rj.LOG_EXP)
    steps = int(fit.num_steps)
    assert fit.history.shape == (200,) and np.isnan(fit.history[steps:]).all()
    assert fit.history[steps - 1] == fit.objective and fit.residual <= 1e-4
    assert rj.fit_examples(X, Y, rj.LOG_EXP, init=fit.theta).num_steps == 0
    best = oracles.logistic_optimum(X, Y, np.zeros(4))[0]
    for run in (fit, rj.fit_examples(X, Y, rj.LOG_EXP, init=np.full(4, 300.0))):
        assert run.converged and oracles.logistic_loss(X, Y, run.theta) == pytest.approx(best, 1e-7)
    with pytest.raises(ValueError, match="keep_path=True"):
        fit.path()
    unreachable = rj.fit_examples(X, Y, rj.LOG_EXP, tol=0)
    assert unreachable.status == rj.Status.MAX_STEPS and "will not help" in unreachable.message


@each_solver
@pytest.mark.parametrize(
    ("pair", "n"),
    [(rj.LOG_EXP, 50), (rj.LINEAR_MEAN, 50), (rj.SQUARE_MEAN_VARIANCE, 4)],
    ids=["exp", "mean", "mean-variance"],
)
def test_sampled_objectives_are_unbounded_until_the_lasso_is_strong(pair, n, solver):
    rados = rj.sample_rados(KEY, *SEPARABLE, n)
    for omega, status in ((0, "UNBOUNDED"), (1e-3, "UNBOUNDED"), (1e3, "CONVERGED")):
        fit = rj.fit_rados(rados, pair, over="given", regularizer=rj.Lasso(omega), solver=solver)
        assert fit.message.startswith(status) and np.isfinite(fit.theta).all()


def test_the_linear_loss_is_bounded_from_the_dual_norm_on():
    threshold = np.abs(Y @ X).max()
    for factor, status in ((0.99, rj.Status.UNBOUNDED), (1.01, rj.Status.CONVERGED)):
        reg = rj.Lasso(factor * threshold)
        assert rj.fit_examples(X, Y, rj.LINEAR_MEAN, regularizer=reg).status == status


@pytest.mark.parametrize("solver", ["newton", "fista", "lbfgs"])
def test_separable_examples_have_no_minimiser(solver):
    fit = rj.fit_examples(*SEPARABLE, rj.LOG_EXP, solver=solver)
    assert fit.status == rj.Status.UNBOUNDED and "Add Ridge" in fit.message


def test_infima_that_are_not_attained(dtype):
    X, y = (array.astype(dtype) for array in SEPARABLE)
    assert rj.fit_rados(rj.all_rados(X[:8], y[:8]), rj.LOG_EXP).status == rj.Status.UNBOUNDED
    assert rj.fit_rados(rj.all_rados(X[:8, :1], Y[:8]), rj.LOG_EXP).converged
    # One category holds a single class, and the other examples cannot be separated.
    rare = np.column_stack([X[:, :2], (Y > 0) & (np.arange(60) < 10), np.ones(60, dtype)])
    rare[:, 2] = (rare[:, 2] - rare[:, 2].mean()) / rare[:, 2].std()
    assert rj.fit_examples(rare, Y, rj.LOG_EXP).status == rj.Status.UNBOUNDED
    assert rj.fit_tilted(KEY, rare, Y).status == rj.Status.UNBOUNDED
    free = rj.FreeIntercept(rj.Ridge(1.0))
    assert rj.fit_examples(rare, np.ones(60), rj.LOG_EXP, regularizer=free).status == 2
    assert rj.fit_examples(rare, Y, rj.LOG_EXP, regularizer=free).converged


def test_the_hinge_with_no_margin_is_minimised_by_zero():
    fit = rj.fit_examples(
        X, Y, rj.HINGE_MAX, regularizer=rj.Lasso(1.0), init=np.ones(4), margin=0.0
    )
    assert fit.converged and fit.objective == 0 and not fit.theta.any()


@pytest.mark.parametrize("reg", [rj.Ridge(1.0), rj.Slope(1.0)], ids=["ridge", "slope"])
def test_degenerate_features(reg):
    def fit(X):
        solution = rj.fit_examples(X, Y, rj.LOG_EXP, regularizer=reg)
        assert solution.converged
        return solution.theta

    assert not fit(0 * X).any()
    theta = fit(np.column_stack([X[:, 0], X[:, 0], X[:, 1], 0 * X[:, 0]]))
    assert theta[0] == pytest.approx(float(theta[1]), abs=1e-3) and theta[3] == 0


def test_one_example_one_rado_and_more_features_than_examples(dtype):
    X, y = examples(3, 7, dtype)
    square = rj.SQUARE_MEAN_VARIANCE
    for fit in (rj.fit_examples(X, y, square), rj.fit_rados(rj.all_rados(X, y), square)):
        assert fit.status != rj.Status.UNBOUNDED
        np.testing.assert_allclose(y * (X @ fit.theta), 1, atol=1e-3)
    assert rj.fit_examples(X[:1], y[:1], rj.LOG_EXP).status == rj.Status.UNBOUNDED
    assert rj.fit_rados(rj.sample_rados(KEY, X, y, 1), square, regularizer=rj.Ridge(1)).converged


@each_solver
@pytest.mark.parametrize("source", ["scales", "breast cancer", "eeg"])
def test_bad_scaling_gives_the_optimum_or_says_so(source, solver, dtype):
    X, y = {
        "scales": lambda: (examples(60, 4)[0] * np.logspace(-6, 6, 4), Y),
        "breast cancer": lambda: load_breast_cancer(return_X_y=True),
        "eeg": lambda: paper_data("eeg", standardise=False),
    }[source]()
    X, y = X.astype(dtype), np.where(y > 0, 1, -1)
    fit = rj.fit_examples(X, y, rj.LOG_EXP, regularizer=rj.Ridge(0.5), solver=solver, max_steps=500)
    value = (
        oracles.logistic_loss(X, y, fit.theta) + np.square(np.asarray(fit.theta, float)).sum() / 2
    )
    excess = value / oracles.logistic_optimum(X, y, np.full(X.shape[1], 0.5))[0] - 1
    assert fit.objective == pytest.approx(value, rel=tolerance(dtype, 1e-4, 1e-10))
    if solver == "fista" and source != "scales":
        # Their columns are nearly collinear, which no rescaling mends, so 500 steps fall short.
        assert fit.status == rj.Status.MAX_STEPS and excess > 1e-7
    elif (source, dtype) == ("eeg", np.float32):
        assert excess < 1e-6 if fit.converged else fit.status == rj.Status.MAX_STEPS
    else:
        assert fit.converged and excess < tolerance(dtype, 1e-6, 1e-12)


def test_a_diverging_optimizer_is_reported():
    fit = rj.fit_examples(X, Y, rj.SQUARE_MEAN_VARIANCE, solver=optax.sgd(10.0))
    assert fit.status == rj.Status.NON_FINITE and np.isnan(fit.theta).all()


def test_bad_traced_values_give_non_finite():
    def status(omega, mu):
        return rj.fit_examples(X, Y, rj.LOG_EXP, regularizer=rj.Lasso(omega), mu=mu).status

    statuses = jax.vmap(status)(np.array([1.0, -1.0, 1.0]), np.array([1.0, 1.0, 0.0]))
    assert statuses.tolist() == [rj.Status.CONVERGED] + [rj.Status.NON_FINITE] * 2


@pytest.mark.parametrize(
    ("pair", "options", "error", "message"),
    [
        (rj.HINGE_MAX, {"solver": "newton", "margin": 0.0}, ValueError, "needs a smooth pair"),
        (rj.LOG_EXP, {"solver": "lbfgs", "regularizer": rj.Lasso(1)}, ValueError, "smooth regul"),
        (rj.LOG_EXP, {"solver": "adam"}, ValueError, "solver must be one of"),
        (rj.LOG_EXP, {"solver": optax.adam}, TypeError, r"optax\.adam\(0\.1\)"),
        (rj.LOG_EXP, {"init": [0.0]}, ValueError, "init must be of shape"),
        (rj.LOG_EXP, {"max_steps": 0}, ValueError, "max_steps"),
        (rj.LOG_EXP, {"tol": -1}, ValueError, "tol"),
    ],
)
def test_what_cannot_be_combined_raises(pair, options, error, message):
    with pytest.raises(error, match=message):
        rj.fit_examples(X, Y, pair, **options)


@pytest.mark.parametrize(
    ("pair", "kind"),
    [(rj.LOG_EXP, rj.Ridge), (rj.LOG_EXP, rj.Lasso), (rj.HINGE_MAX, rj.Ridge)],
    ids=["ridge", "lasso", "machine"],
)
def test_a_run_under_vmap_stands_still_while_it_waits_for_the_others(pair, kind, x64):
    rows, omegas = X.astype(float), np.array([1e-3, 1e3, 1.0])

    def fit(omega):
        return rj.fit_examples(rows, Y, pair, regularizer=kind(omega), keep_path=True)

    together, alone = jax.jit(jax.vmap(fit))(omegas), list(map(jax.jit(fit), omegas))
    assert together.converged.all() and len(set(together.num_steps.tolist())) > 1
    for name in ("num_steps", "theta", "history", "iterates"):
        expected = [getattr(run, name) for run in alone]
        np.testing.assert_allclose(getattr(together, name), expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("pair", [rj.LOG_EXP, rj.HINGE_MAX], ids=["ridge", "machine"])
def test_a_method_that_needs_few_steps_still_gives_a_log_of_max_steps(pair):
    ridge = rj.Ridge(1.0)
    fit = rj.fit_examples(X, Y, pair, regularizer=ridge, max_steps=5000, keep_path=True)
    steps = int(fit.num_steps)
    assert fit.converged and fit.history.shape == (5000,) and fit.path().shape == (5000, 4)
    assert np.isfinite(fit.history[:steps]).all() and np.isnan(fit.history[steps:]).all()
    assert np.isfinite(fit.path()[:steps]).all() and np.isnan(fit.path()[steps:]).all()
