"""Every CONVERGED and UNBOUNDED is held to a float64 oracle, on tables built to mislead."""

import jax
import numpy as np
import optax
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import radojax as rj
from tests import oracles, tables
from tests.helpers import KEY, holders_of, tolerance

FREE_RIDGE = rj.FreeIntercept(rj.Ridge(0.5))
SOLVERS = ["newton", "fista", "lbfgs", "tilted", "holders"]
each_solver = pytest.mark.parametrize("solver", SOLVERS)


def fit(solver, X, y, regularizer=None, **options):
    if solver == "tilted":
        return rj.fit_tilted(KEY, X, y, regularizer=regularizer, **options)
    if solver == "holders":
        return rj.fit_holders(
            holders_of(X, y, policy=None), rj.LOG_EXP, regularizer=regularizer, **options
        )
    return rj.fit_examples(X, y, rj.LOG_EXP, regularizer=regularizer, solver=solver, **options)


def ridge_but_last(X, omega):
    return np.append(np.full(X.shape[1] - 1, omega), 0)


def excess(solution, X, y, omega):
    """How far the θ that came back is above the optimum, for ridge with a free last column."""
    ridge, theta = ridge_but_last(X, omega), np.asarray(solution.theta, float)
    value = oracles.logistic_loss(X, y, theta) + (ridge * theta) @ theta
    return value / oracles.logistic_optimum(X, y, ridge)[0] - 1


def hidden_by_rounding(X, y, omega):
    """The share of the optimum by which rounding the terms of its scores can move the loss."""
    best, theta = oracles.logistic_optimum(X, y, ridge_but_last(X, omega))
    roundings = np.finfo(X.dtype).eps / 2 * (np.abs(X) @ np.abs(theta))
    return expit(-y * (X @ theta)) @ roundings / best


@pytest.mark.optimised
@pytest.mark.parametrize("backend", ["numpy", "jax"])
@pytest.mark.parametrize("omega", [0.0, 0.5], ids=["plain", "ridge"])
def test_verdicts_of_newton_on_hostile_tables(omega, backend, dtype):
    check_verdicts("newton", omega, dtype, range(40), backend=backend)


@pytest.mark.parametrize("solver", SOLVERS[1:])
def test_verdicts_of_the_other_solvers_on_hostile_tables(solver, dtype):
    check_verdicts(
        solver, 0.0, dtype, range(40, 56), max_steps=1000 if solver in SOLVERS[1:3] else 60
    )


def check_verdicts(solver, omega, dtype, seeds, **options):
    """Every run is judged: one with no verdict is at the optimum up to rounding, or has none."""
    undecided = []
    for seed in seeds:
        X, y = tables.hostile(seed, dtype)
        solution = fit(solver, X, y, FREE_RIDGE if omega else None, **options)
        separable = not omega and oracles.separates_some(X * y[:, None])
        if solution.converged:
            assert not separable, seed
            assert excess(solution, X, y, omega) < tolerance(dtype, 2e-6, 1e-7), seed
        elif solution.status == rj.Status.UNBOUNDED:
            assert separable, seed
        else:
            assert solution.status == rj.Status.MAX_STEPS, seed
            if not separable and not (gap := excess(solution, X, y, omega)) < 1e-5:
                # With no intercept to centre on, large offsets cancel in the scores.
                assert np.ptp(X[:, -1]) > 0 and gap < hidden_by_rounding(X, y, omega), seed
                assert f"more digits than {X.dtype} has" in solution.message, seed
            undecided.append(seed)
    assert len(undecided) <= len(seeds) / 12, undecided


@each_solver
@pytest.mark.parametrize("table", [tables.sentinel, tables.timestamps])
def test_a_sentinel_and_a_timestamp_do_not_stop_the_fit(table, solver):
    X, y = table()
    solution = fit(solver, X, y, FREE_RIDGE)
    assert solution.converged and excess(solution, X, y, 0.5) < 1e-6
    assert table is tables.timestamps or solution.objective == pytest.approx(381.07, abs=0.01)


def test_timestamps_with_the_lasso_and_when_wide():
    X, y = tables.timestamps()
    solution = jax.jit(lambda X: fit("newton", X, y, rj.FreeIntercept(rj.Lasso(1.0))))(X)
    value = oracles.logistic_loss(X, y, solution.theta) + np.abs(solution.theta[:-1]).sum()
    assert solution.converged and value == pytest.approx(426.91, abs=0.01)
    X, y = tables.timestamps(300, 400, 3e3)
    wide = fit("auto", X, y, rj.FreeIntercept(rj.Ridge(50.0)))
    assert wide.converged and excess(wide, X, y, 50.0) < 1e-6


@pytest.mark.parametrize("shape", [(1000, 8), (100, 300)], ids=["tall", "wide"])
def test_two_timestamps_with_no_intercept_are_beyond_float32_and_it_says_so(shape):
    X, y = tables.logistic(*shape)
    X[:, -1], X[:, :2] = X[:, -2], 1.7e9 + 1e3 * X[:, :2]
    solution = fit("auto", X.astype(np.float32), y, rj.Ridge(50.0), max_steps=300)
    ridge, theta = np.full(shape[1], 50.0), np.asarray(solution.theta, float)
    value = oracles.logistic_loss(X.astype(np.float32), y, theta) + ridge @ theta**2
    assert solution.status == rj.Status.MAX_STEPS
    assert value > oracles.logistic_optimum(X.astype(np.float32), y, ridge)[0] * (1 + 1e-6)


@pytest.mark.parametrize("solver", SOLVERS[:3])
def test_extreme_scales_of_a_column_and_of_mu(solver):
    X, y = tables.logistic()
    best = oracles.logistic_optimum(X, y, np.zeros(8))[0]
    for scale, mu in ((1e-20, 1), (1e18, 1), (1, 1e-20), (1, 1e19)):
        scaled = (X * np.append(scale, np.ones(7))).astype(np.float32)
        solution = fit(solver, scaled, y, mu=mu)
        value = oracles.logistic_loss(scaled, y, np.asarray(solution.theta, float) / mu)
        assert solution.converged and value == pytest.approx(best, rel=1e-6)


@each_solver
def test_a_flag_in_one_class_has_no_minimiser_and_its_ray_is_returned(solver, dtype):
    X, y = tables.flag()
    X = np.column_stack([(X - X.mean(0)) / X.std(0), np.ones(400)]).astype(dtype)
    solution = fit(solver, X, y)
    assert solution.status == rj.Status.UNBOUNDED
    assert np.abs(solution.ray).argmax() == 3 and not solution.ray[:3].any()


def test_a_start_far_along_the_ray_is_no_minimum():
    X, y = tables.flag()
    solution = fit("newton", X.astype(np.float32), y, init=[1, 0, 0, 1e4])
    assert solution.status == rj.Status.UNBOUNDED


@pytest.mark.parametrize("solver", [solver for solver in SOLVERS if solver != "tilted"])
def test_one_row_against_a_ray_is_enough_for_a_minimiser(solver):
    X, y = tables.all_but_separated()
    solution = fit(solver, X, y, max_steps=200)
    assert solution.status == (rj.Status.MAX_STEPS if solver == "fista" else rj.Status.CONVERGED)
    assert solver == "fista" or excess(solution, X, y, 0.0) < 1e-6


def test_tilted_rounds_reach_that_minimiser_whatever_the_sample_misses(dtype):
    X, y = tables.all_but_separated()
    for seed in range(12):
        run = rj.fit_tilted(jax.random.key(seed), X.astype(dtype), y)
        assert run.converged and excess(run, X, y, 0.0) < 1e-6


def test_that_minimiser_in_float64(x64):
    X, y = tables.all_but_separated()
    assert fit("newton", X.astype(float), y).theta[5] == pytest.approx(12.98, abs=0.01)


@pytest.mark.parametrize("solver", SOLVERS[:3])
def test_a_pair_of_ones_own_does_not_converge_on_separable_data(solver):
    log = rj.LOG_EXP
    own = rj.LossPair("own", log.example_loss, log.rado_loss, log.to_example_scale, smooth=True)
    X = tables.logistic(100)[0].astype(np.float32)
    assert rj.fit_examples(X, X[:, 0] > 0, own, solver=solver).status == rj.Status.MAX_STEPS


def test_an_optimizer_is_judged_by_the_same_rule():
    X, y = tables.sentinel()
    solution = fit(optax.adam(1e-9), X, y, FREE_RIDGE, max_steps=300)
    assert solution.status == rj.Status.MAX_STEPS and solution.objective > 400


def test_exactly_collinear_columns_converge(dtype):
    X, y = tables.logistic()
    X[:, 4:7] = np.eye(3)[np.arange(1000) % 3]
    solution = fit("newton", X.astype(dtype), y)
    model = LogisticRegression(C=1e12, tol=1e-12, solver="newton-cg").fit(X[:, :6], y)
    best = np.logaddexp(0, -y * model.decision_function(X[:, :6])).sum()
    assert solution.converged and oracles.logistic_loss(X, y, solution.theta) == pytest.approx(best)


@pytest.mark.parametrize("seed", range(3))
def test_moments_that_rounding_left_indefinite_give_a_sane_fit_and_name_the_precision(seed):
    rng = np.random.default_rng(seed)
    year = rng.integers(1995, 2025, 2000).astype(float)
    y = np.where(year - 2010 > 10 * rng.logistic(size=2000), 1, -1)
    X = np.column_stack([year, year**2, np.ones(2000)])
    solution = rj.fit_rados(rj.rado_moments(X.astype(np.float32), y), rj.SQUARE_MEAN_VARIANCE)
    loss = np.square(X @ np.asarray(solution.theta, float) - y).sum()
    assert loss < 1.03 * np.linalg.lstsq(X, y)[1][0]
    assert solution.status == rj.Status.MAX_STEPS and "float32" in solution.message
