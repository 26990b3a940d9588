"""The host compiles nothing, and agrees with JAX."""

import dataclasses
import types

import jax
import numpy as np
import optax
import pytest
import scipy.sparse

import radojax as rj
from radojax._backend import NUMPY, remembered, replace
from radojax._utils import choose_backend
from radojax.estimators import LqMarginClassifier, RadoClassifier
from tests import oracles, tables
from tests.helpers import (
    PENALTIES,
    compilations,
    each_pair,
    examples,
    holders_of,
    regularizer,
    tolerance,
)

X, Y = examples(203, 7)
LABELS = np.digitize(X[:, 0] + Y, [-1, 1])
RIDGE, LASSO = rj.FreeIntercept(rj.Ridge(1.0)), rj.FreeIntercept(rj.Lasso(1.0))
HOST_PENALTIES = [name for name in PENALTIES if oracles.penalties(3)[name].kind != "Lq"]
RADOS = rj.Rados(X[0] / 10, X, 1)
SVM = {"pair": rj.HINGE_MAX, "margin": 1.0, "regularizer": RIDGE}

FITS = {
    "logistic": lambda X, **b: rj.fit_examples(X, Y, rj.LOG_EXP, **b),
    "square": lambda X, **b: rj.fit_examples(X, Y, rj.SQUARE_MEAN_VARIANCE, regularizer=LASSO, **b),
    "linear": lambda X, **b: rj.fit_examples(X, Y, rj.LINEAR_MEAN, regularizer=rj.Ridge(9), **b),
    "svm": lambda X, **b: rj.fit_examples(X, Y, **SVM, **b),
    "fista": lambda X, **b: rj.fit_examples(X, Y, rj.LOG_EXP, solver="fista", **b),
    "lbfgs": lambda X, **b: rj.fit_examples(X, Y, rj.LOG_EXP, solver="lbfgs", **b),
    "path": lambda X, **b: rj.fit_path(X, Y, rj.LOG_EXP, LASSO, [4.0, 1.0], **b),
    "multinomial": lambda X, **b: rj.fit_multinomial(X, LABELS, 3, regularizer=LASSO, **b),
    "holders": lambda X, **b: rj.fit_holders(holders_of(X, Y, **b), rj.LOG_EXP, **b),
    "holders' svm": lambda X, **b: rj.fit_holders(holders_of(X, Y, **b), **SVM, **b),
    "one message": lambda X, **b: rj.fit_holders(holders_of(X, Y), rj.SQUARE_MEAN_VARIANCE, **b),
}
DENSE_FITS = {
    "rados": lambda _, backend="numpy": rj.fit_rados(
        RADOS, rj.LOG_EXP, over="given", backend=backend
    ),
    "soft margin": lambda X, **b: rj.margins.soft_margin(X, Y, 1, **b),
    "hard margin": lambda X, **b: rj.margins.hard_margin(X, X[:, 0] > 0, 2, **b),
}
ESTIMATORS = {
    "default": RadoClassifier(),
    "unpenalised": RadoClassifier(regularizer=None, cov_type="HC0"),
    "auto": RadoClassifier(regularizer="lasso", omega="auto"),
    "svm": RadoClassifier(loss="hinge", omega="auto"),
    "multinomial": RadoClassifier(multi_class="multinomial", regularizer="slope"),
}
each_form = pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])


@pytest.fixture
def no_compilation():
    jax.clear_caches()
    with compilations() as seen:
        yield
    assert not seen


@each_form
@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_host_fits_compile_nothing(fit, form, no_compilation):
    assert not np.asarray(fit(form(X)).status).any()


@pytest.mark.parametrize("fit", DENSE_FITS.values(), ids=DENSE_FITS)
def test_host_rados_and_margins_compile_nothing(fit, no_compilation):
    solution = fit(X)
    assert solution.converged and "CONVERGED" in solution.message


@each_form
@pytest.mark.parametrize("shape", [(203, 7), (40, 600)], ids=["tall", "wide"])
@pytest.mark.parametrize("name", HOST_PENALTIES)
def test_host_regularizers_compile_nothing(name, shape, form, no_compilation):
    (X, y), reg = examples(*shape), regularizer(name, 2.0, shape[1])[0]
    assert rj.fit_examples(form(X), y, rj.LOG_EXP, regularizer=reg).converged


@each_form
@pytest.mark.parametrize("model", ESTIMATORS.values(), ids=ESTIMATORS)
def test_estimators_compile_nothing(model, form, no_compilation):
    assert model.fit(form(X), LABELS).score(form(X), LABELS) > np.mean(LABELS == 1)
    holders = holders_of(form(X), Y, (0.5,), policy=None)
    assert model.fit_holders(holders).score_holders(holders).auc > 0.7


@pytest.mark.parametrize("count", [2, 3])
def test_choosing_omega_from_rados_of_groups_compiles_nothing(count):
    labels, key = LABELS % count, jax.random.key(0)
    sets = [
        rj.sample_group_rados(key, X[k:202:2], labels[k:202:2], 96, num_classes=count)
        for k in range(2)
    ]
    with compilations() as seen:
        tuned = RadoClassifier(omega="auto").fit_rados(sets)
    assert not seen
    given = RadoClassifier(omega=tuned.omega_).fit_rados(sets)
    np.testing.assert_allclose(tuned.coef_, given.coef_, atol=2e-3)


def test_the_margin_classifier_compiles_nothing(no_compilation):
    assert LqMarginClassifier().fit(X, Y).score(X, Y) > 0.6


@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_a_second_fit_across_holders_compiles_nothing(backend):
    def fit(seed):
        holders = holders_of(*examples(203, 7, seed=seed), backend=backend)
        assert rj.fit_holders(holders, rj.LOG_EXP, regularizer=RIDGE, backend=backend).converged

    fit(0)
    with compilations() as seen:
        fit(1)
    assert not seen


@pytest.mark.parametrize("name", [*FITS, *DENSE_FITS])
def test_results_have_one_class_dtype_and_value_on_both(name):
    host, compiled = ((FITS | DENSE_FITS)[name](X, backend=b) for b in ("numpy", "jax"))
    kind = np.ndarray if isinstance(host, rj.HolderSolution) else jax.Array
    assert type(host) is type(compiled)
    for a, b in zip(jax.tree.leaves(host), jax.tree.leaves(compiled), strict=True):
        assert not isinstance(a, jax.Array) and isinstance(b, kind | int)
        assert (np.shape(a), np.asarray(a).dtype) == (np.shape(b), np.asarray(b).dtype)
    np.testing.assert_array_equal(host.status, compiled.status)
    np.testing.assert_allclose(host.objective, compiled.objective, rtol=2e-4)


@pytest.mark.parametrize("reg", [None, RIDGE, LASSO], ids=["none", "ridge", "lasso"])
def test_the_back_ends_agree_on_hostile_tables(reg, dtype):
    statuses = []
    for seed in range(100, 130):
        X, y = tables.hostile(seed, dtype)
        if seed % 5 == 0:
            X[:, 1] = X[:, 0]
        if seed % 10 == 1:
            y = np.sign(X[:, 2] - np.median(X[:, 2]) + 1e-30)
        host, compiled = (
            rj.fit_examples(X, y, rj.LOG_EXP, regularizer=reg, backend=b) for b in ("numpy", "jax")
        )
        statuses.append((int(host.status), int(compiled.status)))
        if rj.Status.UNBOUNDED not in statuses[-1]:
            close = pytest.approx(float(compiled.objective), tolerance(dtype, 1e-4, 1e-7), 1e-4)
            assert host.objective == close, seed
    # At the limit of the precision, one may reach a verdict that the other just misses.
    differing = [pair for pair in statuses if pair[0] != pair[1]]
    assert len(differing) <= 1 and all(rj.Status.MAX_STEPS in pair for pair in differing)
    assert reg is not None or (rj.Status.UNBOUNDED,) * 2 in statuses


@each_pair
def test_closed_form_slopes_and_curvatures_are_those_of_autodiff(pair, dtype):
    u, one = np.array([-1e4, -30, -2, -0.3, 0.4, 1, 7, 30, 1e4], dtype), np.ones((), dtype)
    slopes = jax.grad(lambda u: pair.example_loss(u))
    np.testing.assert_allclose(pair.terms_at(u, one), pair.example_terms(u, one), 1e-6, 1e-12)
    np.testing.assert_allclose(pair.slopes_at(u, one), slopes(u), 1e-5, 1e-12)
    curvatures = jax.grad(lambda u: slopes(u).sum())(u)
    np.testing.assert_allclose(pair.curvatures_at(u, one), curvatures, 1e-5, 1e-7)


def test_what_the_host_cannot_run_is_named():
    log = rj.LOG_EXP
    own = rj.LossPair("own", log.example_loss, log.rado_loss, log.to_example_scale, smooth=True)

    def fit(pair=log, backend="numpy", X=X, **options):
        return rj.fit_examples(X, Y, pair, backend=backend, **options)

    for use, message in (
        (lambda: fit(own), "pair 'own'"),
        (lambda: fit(regularizer=rj.Lq(1.0, 1.5)), "Lq"),
        (lambda: fit(solver=optax.sgd(0.1)), "optax"),
        (lambda: jax.jit(lambda X: fit(X=X))(X), "tracing"),
        (lambda: fit(backend="torch"), "backend must be"),
    ):
        with pytest.raises(ValueError, match=message):
            use()


@pytest.mark.parametrize("name", ["logistic", "svm", "path", "multinomial", "rados", "soft margin"])
def test_arrays_on_one_cpu_are_fitted_on_the_host_and_come_back_as_jax_arrays(name):
    rows = jax.device_put(X, jax.devices("cpu")[0])
    fit, expected = (FITS | DENSE_FITS)[name], (FITS | DENSE_FITS)[name](X, backend="numpy")
    with compilations() as seen:
        jax.clear_caches()
        found = fit(rows, backend="auto")
    assert isinstance(found.theta, jax.Array) and (not seen or jax.default_backend() != "cpu")
    np.testing.assert_allclose(found.theta, expected.theta, atol=1e-3)


def test_arrays_on_a_mesh_stay_there():
    mesh = jax.make_mesh((2,), ("rows",), devices=jax.devices("cpu")[:2])
    rows = jax.device_put(X[:64], jax.NamedSharding(mesh, jax.P("rows")))
    assert choose_backend("auto", rows).name == "jax"


def test_a_table_too_large_for_the_accelerator_stays_on_the_host(monkeypatch):
    device = types.SimpleNamespace(memory_stats=lambda: {"bytes_limit": 16e9})
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "devices", lambda: [device])
    tables = (np.broadcast_to(np.float32(0), (rows, 100)) for rows in (10**7, 10**8))
    assert [choose_backend("auto", X).name for X in tables] == ["jax", "numpy"]


def test_the_estimator_sends_a_large_table_to_the_device_once(monkeypatch):
    seen, solve = [], rj.solvers.solve_examples

    def spy(task, examples, *others):
        seen.append(examples.X)
        return solve(task, examples, *others)

    monkeypatch.setattr("radojax._inference._rows.SMALL_TABLE", 0)
    monkeypatch.setattr("radojax._inference._rows.solve_examples", spy)
    X = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
    RadoClassifier(multi_class="ovr", backend="jax").fit(X, X.argmax(1))
    assert len(seen) == 3 and isinstance(seen[0], jax.Array) and all(X is seen[0] for X in seen)


def test_a_remembered_result_belongs_to_one_node_and_one_array():
    @dataclasses.dataclass(frozen=True)
    class Scaled:
        factor: float

        @remembered
        def times(self, array):
            return self.factor * array

    double, array = Scaled(2.0), np.ones(3)
    with NUMPY.activated():
        assert double.times(array) is double.times(array)
        assert replace(double, factor=3.0).times(array).tolist() == [3, 3, 3]
        assert double.times(array + 1).tolist() == [4, 4, 4]
