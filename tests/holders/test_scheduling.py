"""Which holders are asked side by side, and what becomes of BLAS's threads meanwhile."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import radojax as rj
from radojax.holders.learner import _scheduling
from tests import oracles
from tests.helpers import examples, holders_of

LARGE = (10**5, 100)


def blas_threads():
    return {blas["num_threads"] for blas in _scheduling.blas().info()}


@pytest.fixture(autouse=True)
def two_blas_threads():
    with threadpoolctl.threadpool_limits(2, "blas"):
        if blas_threads() != {2}:
            pytest.skip("This BLAS's threads cannot be set.")
        yield
        assert blas_threads() == {2}


@pytest.mark.parametrize(
    ("shapes", "side_by_side", "threads"),
    [
        ([LARGE, (10**6, 100)], True, 1),
        ([(10**5, 1000)] * 2, True, 1),
        ([(10**5, 1000), (10**6, 1000)], False, 2),
        ([(1000, 20)] * 2, False, 2),
        ([LARGE], False, 2),
        ([LARGE, None], True, 2),
    ],
)
def test_large_local_holders_get_one_blas_thread_each(shapes, side_by_side, threads):
    barrier, learner = threading.Barrier(len(shapes) if side_by_side else 1), threading.get_ident()

    def ask(number):
        barrier.wait(30)
        return number, threading.get_ident() != learner, blas_threads()

    expected = [(number, side_by_side, {threads}) for number in range(len(shapes))]
    assert _scheduling.replies_of(ask, shapes) == expected


def test_a_users_limit_of_one_thread_is_kept():
    with threadpoolctl.threadpool_limits(1, "blas"):
        threads = _scheduling.replies_of(lambda _: threading.get_ident(), [LARGE] * 2)
    assert threads == [threading.get_ident()] * 2


def test_the_first_holders_error_is_raised_whichever_started_first():
    def ask(number):
        raise rj.HolderError(f"holder {number}")

    with pytest.raises(rj.HolderError, match="holder 0"):
        _scheduling.replies_of(ask, [LARGE, (10**6, 100)])


def test_fits_at_the_same_time_reach_the_optimum_and_restore_the_threads(monkeypatch):
    monkeypatch.setattr(_scheduling, "_LEAST_ENTRIES", 1)
    X, y = examples(300, 5, np.float64)

    def fit(_):
        return rj.fit_holders(holders_of(X, y), rj.LOG_EXP, regularizer=rj.Ridge(0.5)).theta

    with ThreadPoolExecutor(4) as pool:
        thetas = list(pool.map(fit, range(8)))
    optimum = oracles.logistic_optimum(X, y, np.full(5, 0.5))[1]
    np.testing.assert_allclose(thetas, [optimum] * 8, atol=1e-5)
