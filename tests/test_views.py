"""A large X is masked, centred and scaled a block at a time, and never copied."""

import functools
import tracemalloc

import jax
import numpy as np
import pytest

import radojax as rj
from tests.helpers import KEY, examples

RIDGE = rj.FreeIntercept(rj.Ridge(1.0))


def logistic(X, y, mask, regularizer=RIDGE, **options):
    return rj.fit_examples(X, y, rj.LOG_EXP, regularizer=regularizer, mask=mask, **options).theta


CALLS = {
    "iid rados": lambda X, y, mask: rj.sample_rados(KEY, X, y, 64, mask=mask).values,
    "moments": lambda X, y, mask: rj.rado_moments(X, y, mask=mask).covariance,
    "fit with an intercept": logistic,
    "fit with no regularizer": functools.partial(logistic, regularizer=None),
    "soft margin": lambda X, y, mask: (
        rj.margins.soft_margin(jax.numpy.nan_to_num(X), y, 2, free_intercept=True).objective
    ),
}
MORE_CALLS = {
    "hadamard rados": lambda X, y, mask: (
        rj.sample_rados(KEY, X, y, 64, mask=mask, method="hadamard").values
    ),
    "tilted rados": lambda X, y, mask: (
        rj.sample_tilted_rados(KEY, np.zeros(50), X, y, n=8, mask=mask).offsets
    ),
    "gradient of a fit": jax.grad(lambda X, y, mask: logistic(X, y, mask)[:-1].sum()),
    "three classes": lambda X, y, mask: (
        rj.fit_multinomial(X, y + 1, 3, regularizer=rj.Ridge(1e3), mask=mask).objective
    ),
}


@pytest.mark.parametrize("name", [*CALLS, *MORE_CALLS])
def test_a_view_gives_what_a_copy_does(name, monkeypatch, x64):
    (X, y), mask = examples(3001, 50, float), np.arange(3001) % 7 > 0
    X[:, 0], X[:, -1] = X[:, 0] + 300, 1
    X[~mask] = np.nan
    results = []
    for largest in (2**30, 0):
        monkeypatch.setattr("radojax._data._dense._LARGEST_COPY", largest)
        jax.clear_caches()
        results.append(jax.jit((CALLS | MORE_CALLS)[name])(X, y, mask))
    jax.clear_caches()
    assert np.isfinite(results[0]).all()
    np.testing.assert_allclose(*results, rtol=1e-6, atol=1e-7)


@pytest.mark.optimised
@pytest.mark.parametrize("name", CALLS)
def test_scratch_is_a_small_share_of_x(name):
    m, d, call = 2_000_000, 100, CALLS[name]
    if name == "soft margin":
        call = lambda X, y, mask: rj.margins.soft_margin(X, y, 2).theta  # noqa: E731
    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in ((m, d), (m,), (m,))]
    scratch = jax.jit(call).lower(*shapes).compile().memory_analysis().temp_size_in_bytes
    assert scratch <= 4 * m * d * (1 if name == "soft margin" else 0.25)


@pytest.mark.parametrize("regularizer", [None, rj.FreeIntercept(rj.Lasso(1.0))], ids=str)
def test_a_memory_mapped_table_is_never_copied(regularizer, tmp_path):
    X, y = examples(60_000, 120)
    X[:, -1], X[:, 3] = 1, X[:, 3] + 1e4
    mask = np.arange(len(y)) % 3 > 0
    np.save(tmp_path / "X.npy", np.where(mask[:, None], X, np.nan))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    expected = rj.fit_examples(X[mask], y[mask], rj.LOG_EXP, regularizer=regularizer)
    tracemalloc.start()
    fit = rj.fit_examples(mapped, y, rj.LOG_EXP, regularizer=regularizer, mask=mask)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.converged and peak < X.nbytes / 3
    np.testing.assert_allclose(fit.theta[:-1], expected.theta[:-1], atol=2e-3)
