"""With default settings, the functions give the right answer or refuse."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm
from jax.experimental.sparse import BCOO
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import hinge_loss
from sklearn.preprocessing import scale
from sklearn.svm import LinearSVC

import radojax as rj
from tests import tables
from tests.helpers import KEY, each_pair, examples, holders_of, run_python

X, Y = examples(200, 3, np.float64)


@each_pair
def test_each_pair_with_only_a_ridge_is_useful(pair):
    X, y = load_breast_cancer(return_X_y=True)
    X, ridge = scale(X), rj.Ridge(1.0)
    for fit in (
        rj.fit_examples(X[::2], y[::2], pair, regularizer=ridge),
        rj.fit_rados(rj.sample_rados(KEY, X[::2], y[::2], 1024), pair, regularizer=ridge),
    ):
        assert fit.converged and np.mean((X[1::2] @ fit.theta > 0) == y[1::2]) > 0.9


def test_the_hinge_has_a_margin_of_one_wherever_it_trains_or_scores():
    peer = LinearSVC(loss="hinge", C=0.5, fit_intercept=False, tol=1e-9, max_iter=10**6)
    expected, ridge, sites = peer.fit(X, Y).coef_[0], rj.Ridge(1.0), holders_of(X, Y)
    for theta in (
        rj.fit_examples(X, Y, rj.HINGE_MAX, regularizer=ridge).theta,
        rj.fit_path(X, Y, rj.HINGE_MAX, ridge, [1.0]).theta[0],
        rj.fit_holders(sites, rj.HINGE_MAX, regularizer=ridge).theta,
    ):
        np.testing.assert_allclose(theta, expected, atol=0.02)
    for loss in (
        rj.batch_loss(None, X @ expected, Y, pair=rj.HINGE_MAX),
        rj.score_holders(sites, expected, rj.HINGE_MAX).loss,
    ):
        assert loss == pytest.approx(hinge_loss(Y, X @ expected), rel=1e-5)
    assert rj.example_objective(0 * expected, X, Y, rj.HINGE_MAX) == 0


def test_float64_is_fitted_in_float64_on_the_host():
    X, y = tables.raw_seconds()
    for fit in (
        rj.fit_examples(X, y, rj.LOG_EXP),
        rj.fit_examples(pd.DataFrame(X), y, rj.LOG_EXP),
        rj.fit_multinomial(X, y, 2),
    ):
        scores = X @ (fit.theta if fit.theta.ndim == 1 else fit.theta[1] - fit.theta[0])
        assert fit.converged and fit.theta.dtype == np.float64
        assert np.logaddexp(0, np.where(y, -scores, scores)).sum() == pytest.approx(592.5, abs=0.05)
        assert fit.objective == pytest.approx(592.5, abs=0.05)


def test_a_cast_that_erases_a_column_is_refused():
    X, y = tables.raw_seconds()
    with_code = np.where(np.arange(2000)[:, None] % 31 == 0, [-1, 1], X)
    for call in (
        lambda: rj.fit_examples(X, y, rj.LOG_EXP, backend="jax"),
        lambda: jax.jit(lambda w: rj.fit_examples(X, y, rj.LOG_EXP, regularizer=rj.Ridge(w)))(1.0),
        lambda: rj.fit_examples(X.astype(int), y, rj.LOG_EXP),
        lambda: rj.sample_rados(KEY, with_code, y, 8),
        lambda: rj.rado_moments(scipy.sparse.csr_array(X), y),
        lambda: rj.stream_moments([(X, y)]),
    ):
        with pytest.raises(ValueError, match="erase the spread of column 0"):
            call()
    harmless = np.c_[X[:, 0] - 1.7e9, X[:, 0] * 1e3 % 1e9, 0.1 * y + 0.2 - 0.1 * y]
    assert rj.rado_moments(harmless, y).total_weight == 2000


def test_standard_errors_need_tilted_moments():
    for uniform in (rj.rado_moments(X, Y), rj.stream_moments([(X, Y)])):
        with pytest.raises(ValueError, match=r"theta=fit\.theta"):
            rj.standard_errors(uniform)
    tilted = rj.rado_moments(X, Y, theta=rj.fit_examples(X, Y, rj.LOG_EXP).theta)
    np.testing.assert_allclose(rj.standard_errors(tilted), sm.Logit(Y > 0, X).fit(disp=0).bse, 1e-4)


@pytest.mark.parametrize("shape", [(6,), (2, 3)], ids=["two classes", "several questions"])
def test_batch_loss_and_its_gradient_in_soft_labels_are_optaxs(shape, dtype):
    scores = np.linspace(-2, 3, 6, dtype=dtype).reshape(shape)

    def theirs(labels):
        return optax.sigmoid_binary_cross_entropy(scores, labels).sum() / shape[0]

    def ours(labels):
        return rj.batch_loss(None, scores, labels, pair=rj.LOG_EXP)

    for labels in ([0.2, 0.9, 0.5, 0, 1, 0.3], [1, 1, 0, 0, 0, 0]):
        labels = np.array(labels, dtype).reshape(shape)
        found, expected = (jax.jit(jax.value_and_grad(f))(labels) for f in (ours, theirs))
        np.testing.assert_allclose(*(np.append(*own) for own in (found, expected)), atol=1e-6)
        assert ours(labels) == pytest.approx(float(expected[0]), rel=1e-6)


@pytest.mark.parametrize(
    ("pair", "value", "slope"), [(rj.LOG_EXP, np.log(2), -0.5), (rj.HINGE_MAX, 1, -1)]
)
def test_an_infinite_score_gives_the_limit_if_that_is_finite(pair, value, slope):
    loss = jax.value_and_grad(lambda s, y: rj.batch_loss(None, s, y, pair=pair))
    for scores, labels, size in (
        ([[0.0, -np.inf, -np.inf]], [0], 1),
        ([0.0, np.inf, -np.inf], [1, 1, 0], 3),
        ([0.0, np.inf, -np.inf], [1.0, 1.0, 0.0], 3),
    ):
        found, gradient = loss(jnp.array(scores), jnp.array(labels))
        assert found == pytest.approx(value / size)
        np.testing.assert_allclose(gradient.ravel(), [slope / size, 0, 0])
    found, gradient = jax.jit(loss)(jnp.array([0.0, np.inf]), jnp.array([1, 0]))
    assert np.isnan(found) and np.isnan(gradient[1])
    with pytest.raises(ValueError, match="scores must be finite"):
        rj.batch_loss(None, [0.0, np.inf], [1, 0], pair=pair)


def test_requests_past_the_size_limit_are_refused_before_any_large_array():
    code = """
import resource, tracemalloc, numpy as np, radojax as rj
from radojax.estimators import LqMarginClassifier, RadoClassifier
wide, tall, many = np.ones((2, 100_000), "f4"), np.ones((100_000, 2), "f4"), np.arange(100_000) // 2
pair, lasso, y = rj.LOG_EXP, rj.Lasso(1.0), [0, 1]
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**30,) * 2)
tracemalloc.start()
for call in (
    lambda: rj.fit_path(wide, y, pair, lasso, np.ones(20_000)),
    lambda: rj.fit_path(wide, y, pair, lasso, np.ones(200), keep_path=True, max_steps=100),
    lambda: rj.fit_multinomial(tall, many, 50_000),
    lambda: RadoClassifier().fit(tall, many),
    lambda: LqMarginClassifier().fit(tall, many),
    lambda: rj.fit_examples(tall[:2], y, pair, max_steps=10**9),
    lambda: rj.margins.soft_margin(tall[:2], y, 2, max_steps=10**9),
    lambda: RadoClassifier(max_steps=10**9).fit(tall[:2], y),
):
    try:
        call()
    except ValueError as error:
        print("past the limit" in str(error))
print(tracemalloc.get_traced_memory()[1] < 2**26)
"""
    assert run_python("-c", code).split() == ["True"] * 9


@pytest.mark.parametrize("factor", [1.0, 1e-20])
def test_an_equivalence_is_judged_by_the_size_of_its_terms_and_at_two_sizes(factor):
    def square(constant):
        return rj.LossPair(
            "square",
            lambda z, mu: factor * ((1 - z / mu) ** 2).sum(),
            lambda s, mu: (s / mu).var() - (s / mu).mean(),
            lambda value, m: factor * (constant(m) + 4 * value),
        )

    centred = rj.LossPair(
        "logistic less log 2",
        lambda z, mu: factor * (jax.nn.softplus(-z / mu) - np.log(2)).sum(),
        lambda s, mu: jax.nn.logsumexp(-s / mu) - np.log(len(s)),
        lambda value, m: factor * value,
        smooth=True,
    )
    assert rj.verify.equivalence(KEY, centred).ok
    assert rj.verify.equivalence(KEY, square(lambda m: 12)).worst_input["m"] != 12
    assert not rj.verify.equivalence(KEY, square(lambda m: 5), num_examples=5).ok


def test_boosting_is_drawn_as_an_objective_only_where_it_is_one():
    rados = rj.sample_rados(KEY, X, Y, 64)
    run, fit = rj.boost(rados, num_rounds=5), rj.fit_examples(X, Y, rj.LOG_EXP)
    drawn = rj.plot.convergence({"boost": run, "fit": fit}).lines[0].get_ydata()
    margins = np.asarray(rados.values, float) @ run.theta
    assert drawn[-1] == pytest.approx(200 * np.log(2) + np.log(np.exp(-margins).mean()), rel=1e-5)
    on_edges = rj.boost(rj.edges(X, Y), num_rounds=5)
    for runs, m in (({"a": on_edges}, 200), ({"a": on_edges, "b": fit}, None), ({"a": run}, 20)):
        with pytest.raises(ValueError, match=r"plain array|sum 200 examples"):
            rj.plot.convergence(runs, num_examples=m)
    plt.close("all")


def test_advice_works_and_so_do_plots_of_paths_and_moments():
    values, labels = [1.0, 2.0, 3.0], pd.DataFrame({"y": Y[:6] > 0})
    with pytest.raises(ValueError, match=r"jnp.asarray\(values\).*Ridge\(1.0, gamma=values\)"):
        rj.Ridge(values)
    assert rj.Ridge(1.0, gamma=values)(np.ones(3)) == 6
    assert jax.vmap(lambda omega: rj.Ridge(omega)(np.ones(1)))(jnp.asarray(values)).sum() == 6
    with pytest.raises(TypeError, match=r"X\.todense\(\)"):
        rj.fit_examples(BCOO.fromdense(X), Y, rj.LOG_EXP)
    for call in (
        lambda y: rj.fit_examples(X[:6], y, rj.SQUARE_MEAN_VARIANCE).objective,
        lambda y: rj.fit_multinomial(X[:6], y, 2, regularizer=rj.Ridge(1.0)).objective,
        lambda y: rj.batch_loss(None, X[:6], y),
        lambda y: rj.binary_loss(X[:6, 0], y).sum(),
    ):
        with pytest.raises(ValueError, match=r"Pass np\.ravel"):
            call(labels)
        assert call(np.ravel(labels)) > 0
    path = rj.fit_path(X, Y, rj.LOG_EXP, rj.Lasso(1.0), values)
    lines = rj.plot.coefficient_paths(path, omegas=values).lines
    assert sorted(line.get_ydata()[1] for line in lines) == pytest.approx(sorted(path.theta[1]))
    square, moments = rj.SQUARE_MEAN_VARIANCE, rj.rado_moments(X, Y)
    drawn = rj.plot.loss_curve(values, X, Y, square, rados=moments).lines[1].get_ydata()
    assert drawn[-1] == pytest.approx(np.square(1 - 2 * Y * (X @ values)).sum(), rel=1e-5)
    plt.close("all")
