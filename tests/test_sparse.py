"""Sparse X gives the dense result, in any format, and is never made dense."""

import jax
import numpy as np
import pytest
import scipy.sparse

import radojax as rj
from tests import oracles
from tests.helpers import KEY, examples

DENSE, Y = examples(150, 20)
DENSE *= np.random.default_rng(0).random(DENSE.shape) < 0.3
DENSE[5], DENSE[:, 7] = 0, 0
RIDGE, MASK = rj.Ridge(1.0), np.arange(150) % 5 < 4
FUNCTIONS = {
    "iid": lambda X: rj.sample_rados(KEY, X, Y, 37, mask=MASK).values,
    "hadamard": lambda X: rj.sample_rados(KEY, X, Y, 37, method="hadamard").values,
    "moments": lambda X: rj.rado_moments(X, Y, theta=np.ones(20), mask=MASK).covariance,
    "objective": lambda X: rj.example_objective(np.ones(20), X, Y, rj.LOG_EXP),
    "fit": lambda X: rj.fit_examples(X, Y, rj.LOG_EXP, regularizer=RIDGE, mask=MASK).theta,
    "path": lambda X: rj.fit_path(X, Y, rj.LOG_EXP, rj.Lasso(1), [3.0, 1.0]).theta,
    "rounds": lambda X: rj.fit_holders([rj.Holder(X, Y)], rj.LOG_EXP, regularizer=RIDGE).theta,
    "message": lambda X: rj.Holder(X, Y).release()["scatter"],
}


@pytest.mark.parametrize("f", FUNCTIONS.values(), ids=FUNCTIONS)
def test_every_format_gives_the_dense_result(f):
    expected, entries = f(DENSE), scipy.sparse.coo_array(DENSE)
    # Entries that repeat add up.
    places = np.tile(entries.row, 2), np.tile(entries.col, 2)
    halves = scipy.sparse.coo_matrix((np.tile(entries.data, 2) / 2, places), DENSE.shape)
    for X in (halves, *(entries.asformat(name) for name in ("csr", "csc", "lil", "dok", "bsr"))):
        np.testing.assert_allclose(f(X), expected, rtol=1e-4, atol=5e-4)
    entries.data[10] = np.inf
    with pytest.raises(ValueError, match=f"inf in column {entries.col[10]}, row {entries.row[10]}"):
        f(entries)


@pytest.mark.optimised
def test_a_matrix_far_too_large_to_be_dense():
    m, d = 50_000, 2_000_000
    rng = np.random.default_rng(0)
    columns, y = rng.integers(40, size=m) * (d // 40), rng.choice([-1, 1], m, p=[0.3, 0.7])
    X = scipy.sparse.csr_array((np.ones(m, np.float32), (np.arange(m), columns)), (m, d))
    fit = rj.fit_examples(X, y, rj.LOG_EXP, regularizer=RIDGE)
    expected = oracles.logistic_optimum(X[:, :: d // 40].toarray(), y, np.ones(40))[1]
    assert fit.converged and np.count_nonzero(fit.theta) == 40
    np.testing.assert_allclose(fit.theta[:: d // 40], expected, atol=2e-3)
    for request in (
        lambda: rj.rado_moments(X, y),
        lambda: rj.sample_rados(KEY, X, y, 1024),
        lambda: rj.fit_examples(X, y, rj.LOG_EXP, solver="newton"),
    ):
        with pytest.raises(ValueError, match=r"GiB, past the limit of 4 GiB.*Use"):
            request()
    with pytest.raises(ValueError, match=r"more memory than it allows.*Use"):  # It names no size.
        rj.fit_holders([rj.Holder(X, y)], rj.LOG_EXP)


def test_derivatives_and_grouped_rados_of_a_sparse_matrix():
    def slope(X):
        return jax.grad(
            lambda w: rj.fit_examples(X, Y, rj.LOG_EXP, regularizer=rj.Ridge(w)).theta[0]
        )(1.0)

    assert slope(scipy.sparse.csr_array(DENSE)) == pytest.approx(float(slope(DENSE)), rel=1e-3)
    X, y = np.tile(DENSE, (60, 1)), np.tile(Y, 60)
    fits = [
        rj.fit_tilted(KEY, rows, y, regularizer=RIDGE, max_steps=1)
        for rows in (X, scipy.sparse.csr_array(X))
    ]
    np.testing.assert_allclose(fits[0].history, fits[1].history, rtol=0.02)


def test_an_intercept_beside_uncentred_columns_costs_few_more_steps():
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((3000, 2500), density=0.02, format="csr", rng=rng)
    y = X @ rng.normal(size=2500) > rng.logistic(size=3000)
    X = scipy.sparse.hstack([10 * X, np.ones((3000, 1))], format="csr")
    free, penalised = (
        rj.fit_examples(X, y, rj.LOG_EXP, regularizer=ridge, tol=1e-3)
        for ridge in (rj.FreeIntercept(rj.Ridge(0.5)), rj.Ridge(0.5))
    )
    assert free.converged and free.num_steps <= penalised.num_steps
