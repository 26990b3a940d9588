"""What users pass, through every function that takes examples."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse

import radojax as rj
from tests.helpers import KEY, compilations, examples

X, Y = examples(8, 3, noise=9.0)
THETA = np.array([1.0, -1.0, 0.5], np.float32)
RIDGE = rj.Ridge(1.0)
FUNCTIONS = {
    "edges": rj.edges,
    "all_rados": lambda X, y: rj.all_rados(X, y).values,
    "iid": lambda X, y: rj.sample_rados(KEY, X, y, 5).values,
    "hadamard": lambda X, y: rj.sample_rados(KEY, X, y, 5, method="hadamard").values,
    "hinge": lambda X, y: rj.example_objective(THETA, X, y, rj.HINGE_MAX),
    "fit": lambda X, y: rj.fit_examples(X, y, rj.LOG_EXP, regularizer=RIDGE).theta,
    "fit_tilted": lambda X, y: rj.fit_tilted(KEY, X, y, regularizer=RIDGE).theta,
    "margin": lambda X, y: rj.margins.margin(THETA, X, y, 2),
    "soft_margin": lambda X, y: rj.margins.soft_margin(X, y, 2).theta,
}
each_function = pytest.mark.parametrize("f", FUNCTIONS.values(), ids=FUNCTIONS)


@each_function
def test_containers_and_label_codings_give_one_result(f):
    expected, frozen = f(X, Y), X.copy()
    frozen.flags.writeable = False
    for features in (X.tolist(), jnp.asarray(X), pd.DataFrame(X), np.asfortranarray(X), frozen):
        np.testing.assert_allclose(f(features, Y), expected, rtol=1e-4)  # Back ends round apart.
    for labels in (Y > 0, (Y > 0) * 1, (Y > 0) * 1.0, Y.tolist(), pd.Series(Y, dtype="Int64")):
        np.testing.assert_array_equal(f(X, labels), expected)


@each_function
def test_under_jit_good_values_agree_and_bad_ones_give_nan(f):
    jitted, labels = jax.jit(f), Y.astype(np.float32)
    np.testing.assert_allclose(jitted(X, (labels + 1) / 2), f(X, Y), atol=1e-3)
    for bad_labels in (labels + 2, np.append(labels[:-1], np.float32(0))):
        assert np.isnan(jitted(X, bad_labels)).all()
    for value in (np.nan, np.inf, -np.inf):
        spoiled = X.copy()
        spoiled[2, 1] = value
        assert not np.isfinite(jitted(spoiled, labels)).all()


@each_function
def test_bad_values_raise_and_name_the_cause(f):
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    cases = [
        (X, (Y + 3) // 2, r"labels.*\[1\.0, 2\.0\]"),
        (X, np.where(Y > 0, "yes", "no"), r"\['no', 'yes'\]"),
        (X, np.append(Y[:-1], 0), r"\[-1\.0, 0\.0, 1\.0\]"),
        (X, Y[:, None], r"y must have shape \(8,\).*ravel"),
        (X, Y[:5], r"y must have shape \(8,\)"),
        (X[:0], Y[:0], "X has no rows"),
        (X[:, 0], Y, r"X must have shape \(rows, features\)"),
        (frame.assign(b=np.nan), Y, r"nan in column 1 \('b'\)"),
        (frame.assign(c=np.inf).to_numpy(), Y, "inf in column 2"),
        (frame.assign(c=-np.inf).astype(np.float32), Y, "finite in float32.*column 2"),
        (frame.assign(b="text"), Y, r"'text' in column 1 \('b'\)"),
        (frame.assign(b=pd.array([None] * 8, "Float64")), Y, r"column 1 \('b'\)"),
        ([[1.0, "x", 2.0]] * 8, Y, "'x' in column 1"),
    ]
    for features, labels, message in cases:
        with pytest.raises(ValueError, match=message):
            f(features, labels)


@pytest.mark.parametrize("name", ["edges", "all_rados", "margin", "soft_margin"])
def test_functions_for_dense_data_refuse_a_sparse_matrix(name):
    with pytest.raises(TypeError, match=r"sparse.*toarray"):
        FUNCTIONS[name](scipy.sparse.csr_array(X), Y)


def test_concrete_data_is_checked_inside_jit():
    with pytest.raises(ValueError, match="labels"):
        jax.jit(lambda theta: rj.example_objective(theta, X, Y + 5, rj.LOG_EXP))(THETA)


@pytest.mark.parametrize("narrow", [np.int64, np.uint8, bool, np.float16, jnp.bfloat16])
def test_narrow_dtypes_are_computed_in_float32(narrow, dtype):
    features = np.abs(3 * X).astype(narrow)
    result = FUNCTIONS["iid"](features, Y)
    assert result.dtype == np.float32
    np.testing.assert_array_equal(result, FUNCTIONS["iid"](features.astype(np.float32), Y))


@each_function
def test_float32_stays_float32_while_x64_is_on(f, x64):
    assert jax.eval_shape(f, X, Y).dtype == np.float32
    assert jax.eval_shape(f, X.astype(float), Y).dtype == np.float64


@pytest.mark.parametrize("solver", ["newton", "fista", "lbfgs", optax.adam(0.1)])
@pytest.mark.parametrize("d", [3, 300])
def test_solvers_stay_in_float32_while_x64_is_on(solver, d, x64):
    reg = rj.FreeIntercept(RIDGE if solver == "lbfgs" else rj.Slope(np.float64(1)))

    def learn(X):
        rados = rj.sample_rados(KEY, X, Y, 4)
        fit = rj.fit_rados(rados, rj.SQUARE_MEAN_VARIANCE, regularizer=reg, solver=solver)
        return fit, rj.boost(rados, regularizer=reg)

    leaves = jax.tree.leaves(jax.eval_shape(learn, np.ones((8, d), np.float32)))
    assert {str(leaf.dtype) for leaf in leaves} == {"float32", "int32"}


def test_keys():
    old = rj.sample_rados(jax.random.PRNGKey(0), X, Y, 5).values
    np.testing.assert_array_equal(old, FUNCTIONS["iid"](X, Y))
    assert rj.sample_rados(jax.random.key(0, impl="rbg"), X, Y, 5).offsets.shape == (5, 3)
    with pytest.raises(TypeError, match=r"jax\.random\.key\(42\)"):
        rj.sample_rados(42, X, Y, 5)
    with pytest.raises(ValueError, match="one key"):
        rj.sample_rados(jax.random.split(KEY), X, Y, 5)


def test_ten_fits_compile_once():
    adam = optax.adam(0.1)

    def fit(seed, omega):
        (X, y), key, reg = examples(21, 2, seed=seed), jax.random.key(seed), rj.Lasso(omega)
        rados = rj.sample_rados(key, X, y, 16)
        rj.boost(rados, regularizer=reg, num_rounds=3)
        rj.fit_rados(rados, rj.SQUARE_MEAN_VARIANCE, regularizer=reg, mu=omega)
        rj.fit_examples(X, y, rj.LOG_EXP, regularizer=rj.Ridge(omega), solver=adam)
        rj.fit_tilted(key, X, y, regularizer=reg)

    jax.clear_caches()
    with compilations() as first:
        fit(0, 1)
    with compilations() as later:
        for seed, omega in enumerate([1.0, np.float64(2), np.float32(3), 4, jnp.array(0.5)] * 2):
            with compilations() as during:
                fit(seed, omega)
            assert not during
    assert len(first) >= 5 > len(later)


def test_a_value_that_overflows_float32_is_named():
    with pytest.raises(ValueError, match=r"finite in float32.*column 2"):
        rj.fit_examples(X * np.array([1, 1, 1e300]), Y, rj.LOG_EXP, backend="jax")
