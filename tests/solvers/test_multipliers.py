"""The support vector machine on tall and sparse tables, against CVXPY."""

import dataclasses
import functools

import cvxpy as cp
import jax
import numpy as np
import pytest
import scipy.sparse

import radojax as rj
from tests.helpers import uses_cvxpy
from tests.sweep import draws, oracle

pytestmark = uses_cvxpy

# Rows, columns, classes and the share of entries that are not 0. The last two have no factor.
TABLES = {
    "tall": (1200, 4, 2, 1.0),
    "tall, in classes": (1100, 3, 3, 1.0),
    "sparse": (1100, 1200, 2, 0.003),
    "sparse, in classes": (1050, 120, 3, 0.02),
}


@functools.cache
def problem(name, has_intercept):
    """The oracle's form and task, and its minimiser."""
    (m, d, count, density), rng = TABLES[name], np.random.default_rng(0)
    X = rng.normal(size=(m, d)) * (rng.random((m, d)) < density)
    labels = (X @ rng.normal(size=(d, count)) + rng.gumbel(size=(m, count))).argmax(1)
    X[:, -1] = 1
    X, weights = np.float32(X).astype(float), rng.integers(0, 3, m).astype(float)
    form = draws.Form("hinge", "ridge", name, count, has_intercept, density < 1, "", False, 1, 0)
    task = draws.Task(X, labels, weights, 0.5, 0 * X, True)
    return form, task, oracle.minimiser(form, task, None)


def fitted(form, task, dtype, omega=0.5, **options):
    X = scipy.sparse.csr_array(dtype(task.X)) if form.is_sparse else dtype(task.X)
    ridge = rj.FreeIntercept(rj.Ridge(omega)) if form.has_intercept else rj.Ridge(omega)
    options |= {"pair": rj.HINGE_MAX, "regularizer": ridge, "sample_weight": dtype(task.weights)}
    if form.num_classes == 2:
        fit = rj.fit_examples(X, task.labels, **options)
        return fit.theta[:, None], fit
    fit = rj.fit_multinomial(X, task.labels, form.num_classes, **options)
    return fit.theta.T, fit


@pytest.mark.parametrize("has_intercept", [False, True])
@pytest.mark.parametrize("name", TABLES)
def test_the_gap_bounds_the_distance_from_the_optimum(name, has_intercept, dtype):
    form, task, best = problem(name, has_intercept)
    least = oracle.objective(form, task, best)
    for options in ({}, {"tol": 1e-2}, {"max_steps": 4}):
        theta, fit = fitted(form, task, dtype, **options)
        value = oracle.objective(form, task, np.asarray(theta, float))
        assert fit.method == "multipliers" and fit.converged == ("max_steps" not in options)
        assert fit.objective == pytest.approx(value, rel=1e-5)
        assert 1 - least / value <= fit.residual + 1e-6


@pytest.mark.parametrize("name", ["tall, in classes", "sparse"])
def test_the_compiled_fit_has_the_derivative_of_the_optimum(name):
    form, task, best = problem(name, True)

    def theta(omega):
        return fitted(form, task, np.float32, omega)

    found, fit = jax.jit(jax.jacfwd(theta, has_aux=True))(0.5)
    up = oracle.minimiser(form, dataclasses.replace(task, omega=0.5001), None)
    expected = (up - best)[:-1] / 1e-4
    assert fit.converged
    assert np.linalg.norm(found[:-1] - expected) < 0.02 * np.linalg.norm(expected) + 1e-3


def test_a_path_and_soft_labels_take_the_same_method():
    form, task, best = problem("tall", False)
    path = rj.fit_path(
        task.X, task.labels, rj.HINGE_MAX, rj.Ridge(1.0), [50.0, 0.5], sample_weight=task.weights
    )
    assert path.converged.all() and path.method == "multipliers"
    assert path.objective[1] == pytest.approx(oracle.objective(form, task, best), rel=1e-4)
    form, task, best = problem("tall, in classes", False)
    soft = fitted(form, dataclasses.replace(task, labels=np.eye(3)[task.labels]), np.float64)[1]
    assert soft.converged and soft.method == "multipliers"
    assert soft.objective == pytest.approx(oracle.objective(form, task, best), rel=1e-4)


GAMMA = np.eye(4) + 0.5
PENALTIES = {
    "none": (None, lambda x: 0),
    "lasso": (rj.FreeIntercept(rj.Lasso(30.0)), lambda x: 30 * cp.norm1(x[:-1])),
    "max norm": (rj.LInf(30.0), lambda x: 30 * cp.norm_inf(x)),
    "full ridge": (rj.Ridge(2.0, GAMMA), lambda x: 2 * cp.quad_form(x, GAMMA)),
    "two free columns": (
        rj.Unpenalized(rj.Ridge(2.0), [0, 3]),
        lambda x: 2 * cp.sum_squares(x[1:3]),
    ),
}


@pytest.mark.parametrize("name", PENALTIES)
def test_a_tall_table_takes_any_regularizer(name, dtype):
    (regularizer, penalty), task = PENALTIES[name], problem("tall", True)[1]
    theta = cp.Variable(4)
    losses = cp.pos(1 - cp.multiply(2 * task.labels - 1, task.X @ theta))
    objective = task.weights @ losses + penalty(theta)
    least = cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")
    options = {"regularizer": regularizer, "sample_weight": dtype(task.weights)}
    for steps in (4, None):
        fit = rj.fit_examples(dtype(task.X), task.labels, rj.HINGE_MAX, max_steps=steps, **options)
        theta.value = np.asarray(fit.theta, float)
        assert fit.method == "multipliers" and 1 - least / objective.value <= fit.residual + 1e-6
    assert fit.converged
