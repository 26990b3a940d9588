"""Compilations, limits on size, and JAX's debugging modes."""

import collections
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import radojax as rj
from radojax._backend import _compilation
from tests.helpers import KEY, compilations, examples, run_python

X, Y = examples(40, 3)
RIDGE = rj.Ridge(1.0)


def test_row_counts_widths_and_step_limits_share_a_compilation():
    def fit(m, d, max_steps):
        reg = rj.FreeIntercept(rj.Slope(1.0))
        options = {"regularizer": reg, "max_steps": max_steps, "backend": "jax"}
        return rj.fit_examples(*examples(m, d), rj.LOG_EXP, **options)

    first = fit(70, 9, 50)
    with compilations() as seen:
        others = [fit(100, 13, 7), fit(128, 16, 5000), fit(70, 9, 50)]
    assert not seen and [(s.theta.shape, s.history.shape) for s in others[:2]] == [
        ((13,), (7,)),
        ((16,), (5000,)),
    ]
    np.testing.assert_array_equal(others[-1].theta, first.theta)


@pytest.mark.skipif(
    not os.path.exists("/proc/self/maps"), reason="needs Linux's list of memory maps"
)
def test_old_programs_are_freed(monkeypatch):
    def maps_after(lengths):
        for m in lengths:
            rj.edges(np.ones((m, 2)), np.ones(m))
        with open("/proc/self/maps") as file:
            return len(file.readlines())

    monkeypatch.setattr(_compilation, "_programs", collections.OrderedDict())
    monkeypatch.setattr(_compilation, "_PROGRAMS_KEPT", 8)
    # Programs for very few rows have fewer kernels, and so fewer maps.
    full, later = maps_after(range(200, 208)), maps_after(range(208, 232))
    monkeypatch.setattr(_compilation, "_PROGRAMS_KEPT", 1000)
    unfreed = maps_after(range(232, 256)) - later
    assert unfreed >= 24 and later - full < unfreed / 4


def test_the_compilation_cache_serves_a_second_process(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.delenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS")
    code = """
import sys, jax, radojax as rj
rj.enable_compilation_cache(sys.argv[1])
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
rj.rado_moments([[1.0]], [1])
print("cache_hits" in str(events), "cache_misses" in str(events))
"""
    outputs = [run_python("-c", code, tmp_path / "cache").split() for _ in range(2)]
    assert outputs == [["False", "True"], ["True", "False"]]


def test_requests_too_large_to_serve_are_refused_at_once(monkeypatch):
    wide = np.ones((2, 100_000), np.float32)
    for request, message in (
        (lambda: rj.sample_rados(KEY, X, Y, 10**9), "59.6 GiB.*smaller n"),
        (lambda: rj.stream_rados(KEY, [(X, Y)], 10**9, method="hadamard"), "smaller n"),
        (lambda: rj.fit_tilted(KEY, X, Y, n=10**9), "smaller n"),
        (lambda: rj.fit_examples(wide, [0, 1], rj.LOG_EXP, solver="newton"), "solver='auto'"),
        (
            lambda: rj.fit_examples(wide, [0, 1], rj.LOG_EXP, max_steps=10**6, keep_path=True),
            "max_steps",
        ),
        (lambda: rj.boost(X, num_rounds=10**8), "limit of 10,000,000"),
    ):
        with pytest.raises(ValueError, match=message):
            request()
    monkeypatch.setenv("RADOJAX_MAX_GIB", "1e-6")
    with pytest.raises(ValueError, match="RADOJAX_MAX_GIB"):
        rj.sample_rados(KEY, X, Y, 100)


def test_valid_data_passes_debug_nans_and_history_still_reads_as_nan():
    def fit(omega):
        options = {"regularizer": rj.Ridge(omega), "keep_path": True, "backend": "jax"}
        return rj.fit_examples(X, Y, rj.LOG_EXP, **options)

    with jax.debug_nans(True):
        fits = [fit(1.0), jax.jit(fit)(1.0), rj.margins.soft_margin(X, Y, 2, keep_path=True)]
        fits.append(rj.fit_holders([rj.Holder(X, Y)], rj.LOG_EXP, keep_path=True))
        assert jax.grad(lambda omega: fit(omega).objective)(1.0) > 0
        for solution in fits:
            taken = np.arange(len(solution.history)) < int(solution.num_steps)
            assert (np.isfinite(np.asarray(solution.history)) == taken).all()
            assert (np.isfinite(np.asarray(solution.path())[:, 0]) == taken).all()


@pytest.mark.parametrize("d", [3, 300])
def test_strict_dtype_promotion(d, dtype):
    sparse = scipy.sparse.eye_array(40, d, dtype=dtype)

    def everything(X, y, mask):
        rados, results = rj.sample_rados(KEY, X, y, 600, mask=mask), []
        for reg in (rj.Slope(1.0), rj.FreeIntercept(RIDGE), rj.ElasticNet(1.0), rj.Lq(1.0, 1.5)):
            results.append(rj.fit_examples(X, y, rj.LOG_EXP, regularizer=reg, mask=mask))
            results.append(rj.boost(rados, regularizer=reg))
        return [
            *results,
            rj.fit_examples(sparse, y, rj.HINGE_MAX, margin=1.0, regularizer=RIDGE),
            rj.fit_rados(rj.merge_rados(KEY, rados, rados), rj.LOG_EXP, regularizer=rj.LInf(1.0)),
            rj.fit_rados(rj.rado_moments(X, y, sample_weight=mask), rj.SQUARE_MEAN_VARIANCE),
            rj.fit_tilted(KEY, X, y),
            rj.sample_rados(KEY, X, y, 5, method="hadamard", mask=mask),
            jax.grad(
                lambda X: rj.fit_examples(X, y, rj.LOG_EXP, regularizer=rj.Lasso(1.0)).objective
            )(X),
            rj.margins.soft_margin(X, y, 2, free_intercept=True, mask=mask),
            rj.margins.hard_margin(X, y, 1),
            rj.batch_loss(KEY, X, y),
            rj.boost_l1(X),
        ]

    with jax.numpy_dtype_promotion("strict"):
        shapes = jax.eval_shape(everything, np.ones((40, d), dtype), Y.astype(np.int32), Y > 0)
    assert {leaf.dtype for leaf in jax.tree.leaves(shapes)} == {np.dtype(dtype), np.dtype(np.int32)}


def test_strict_dtype_promotion_on_the_host():
    with jax.numpy_dtype_promotion("strict"):
        assert rj.fit_holders(
            [rj.Holder(X, Y)], rj.HINGE_MAX, margin=1.0, regularizer=RIDGE
        ).converged
        assert rj.verify.equivalence(KEY, rj.HINGE_MAX, num_examples=4, regularizer=RIDGE).ok
        assert rj.verify.proportionate(KEY, rj.HINGE_MAX, num_examples=2).ok
        assert rj.datasets.correlated_logistic(KEY, 5, 3)[0].shape == (5, 3)


@pytest.mark.parametrize("method", ["iid", "hadamard"])
def test_no_key_is_reused(method):
    X, y = examples(70_000, 2)
    with jax.debug_key_reuse(True):
        streamed = rj.stream_rados(jax.random.key(0), [(X, y)], 5, method=method)
        assert rj.fit_tilted(jax.random.key(0), X[:50], y[:50]).converged
    np.testing.assert_allclose(
        streamed.offsets, rj.sample_rados(KEY, X, y, 5, method=method).offsets, atol=1e-2
    )


@pytest.mark.parametrize("method", ["iid", "hadamard"])
def test_rbg_keys_under_vmap_give_what_a_loop_gives(method):
    def draw(key):
        return rj.sample_rados(key, X, Y, 5, method=method).offsets

    keys = jax.random.split(jax.random.key(0, impl="rbg"), 3)
    np.testing.assert_allclose(
        jax.vmap(draw)(keys), jnp.stack([draw(key) for key in keys]), atol=1e-5
    )
