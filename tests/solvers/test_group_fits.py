"""Fits to rados of groups, by the functions and by the estimator."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import radojax as rj
from radojax.estimators import RadoClassifier
from tests import tables
from tests.helpers import KEY, each_pair, each_penalty, paper_data, regularizer

RIDGE = rj.FreeIntercept(rj.Ridge(0.5))


@functools.cache
def blobs(count, dtype=np.float32, m=3000):
    rng = np.random.default_rng(0)
    labels = rng.integers(count, size=m)
    X = rng.normal(size=(m, 3)) + 0.5 * rng.normal(size=(m, 1)) + 1.5 * np.eye(3)[labels % 3]
    X = np.c_[X, np.ones(m)].astype(dtype)
    return X, labels, rj.sample_group_rados(KEY, X, labels, 2048, num_classes=count)


def fit_rows(X, labels, count, pair, **options):
    if count == 2:
        return rj.fit_examples(X, labels, pair, **options)
    return rj.fit_multinomial(X, labels, count, pair=pair, **options)


@each_pair
@pytest.mark.parametrize("count", [2, 3])
def test_every_pair_is_near_its_fit_to_the_rows(pair, count, dtype):
    X, labels, rados = blobs(count, dtype)
    options = {"regularizer": rj.Ridge(20.0), "backend": "numpy"}
    fit, exact = rj.fit_rados(rados, pair, **options), fit_rows(X, labels, count, pair, **options)
    assert fit.converged and fit.is_estimate and fit.theta.dtype == dtype
    assert np.linalg.norm(fit.theta - exact.theta) < 0.06 * np.linalg.norm(exact.theta)
    value = rj.rado_objective(fit.theta, rados, pair, over="all", regularizer=rj.Ridge(20.0))
    assert value == pytest.approx(fit.objective, rel=1e-4)
    assert value == pytest.approx(exact.objective, rel=0.05)


@each_penalty
def test_every_regularizer(name):
    (X, labels, rados), own = blobs(2), regularizer(name, 30.0, 4)[0]
    fit, exact = (
        rj.fit_rados(rados, rj.LOG_EXP, regularizer=own),
        rj.fit_examples(X, labels, rj.LOG_EXP, regularizer=own),
    )
    np.testing.assert_allclose(fit.theta, exact.theta, atol=0.06)


def test_an_own_pair_boosting_and_refusals():
    X, labels, rados = blobs(2)
    own = rj.LossPair.from_margins(lambda z: jnp.logaddexp(0, -z))
    theta = rj.fit_rados(rados, rj.LOG_EXP).theta
    np.testing.assert_allclose(rj.fit_rados(rados, own).theta, theta, atol=1e-3)
    assert (
        roc_auc_score(labels, X @ rj.boost(rados).theta) > roc_auc_score(labels, X @ theta) - 0.02
    )
    few = rj.sample_group_rados(KEY, X, labels, 32)
    for call, message in (
        (lambda: rj.fit_rados(few, rj.LOG_EXP), "too few for 4 columns"),
        (lambda: rj.fit_rados(rados, rj.LOG_EXP, over="given"), "over='all'"),
        (lambda: rj.boost(blobs(3)[2]), "two classes"),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_derivatives_in_omega_and_mu(x64):
    rados = blobs(3, np.float64)[2]

    @jax.jit
    @jax.value_and_grad
    def both(t):
        return rj.fit_rados(rados, rj.LOG_EXP, regularizer=rj.Ridge(t[0]), mu=t[1]).theta[0, 0]

    t = np.array([30.0, 1.5])
    slopes = [(both(t + step)[0] - both(t - step)[0]) / 2e-3 for step in 1e-3 * np.eye(2)]
    np.testing.assert_allclose(both(t)[1], slopes, rtol=1e-3)


@pytest.mark.parametrize("seed", range(1000, 1008))
@pytest.mark.parametrize("per_column", [2, 8])
def test_few_rados_give_a_sound_model_or_a_refusal(seed, per_column):
    X, y, _ = tables.rare_table(seed)
    rados = rj.sample_group_rados(KEY, X[:5000], y[:5000], max(per_column * X.shape[1], 64))
    try:
        theta = rj.fit_rados(rados, rj.LOG_EXP, regularizer=RIDGE, backend="numpy").theta
    except ValueError as error:
        assert per_column == 2 and "too few" in str(error)
    else:
        constant = log_loss(y[5000:], np.full(20_000, y[:5000].mean()))
        assert log_loss(y[5000:], jax.nn.sigmoid(X[5000:] @ theta)) < 1.05 * constant


@pytest.mark.parametrize("sample", [rj.sample_group_rados, rj.sample_rados])
def test_the_guides_recipe_beats_a_constant_on_marketing_with_few_positives(sample):
    (X, y), rng = paper_data("marketing", standardise=False), np.random.default_rng(0)
    kept = rng.permutation(np.flatnonzero((y < 0) | (rng.random(len(y)) < 0.06)))
    X, y, m = X[kept, :-1], y[kept], 30_000
    model = RadoClassifier().fit_rados(sample(KEY, X[:m], y[:m], 1024))
    constant = log_loss(y[m:], np.full(len(y) - m, np.mean(y[:m] > 0)))
    assert model.classes_.tolist() == [-1, 1]
    assert log_loss(y[m:], model.predict_proba(X[m:])) < 0.95 * constant


def test_sites_with_one_class_each_give_the_pooled_model():
    X, y = load_digits(return_X_y=True)
    (train, test), keys = (np.s_[:1400], np.s_[1400:]), jax.random.split(KEY, 10)
    draw = functools.partial(rj.sample_group_rados, X=X[train], labels=y[train], num_classes=11)
    sites = [draw(key, n=200, mask=y[train] == k) for k, key in enumerate(keys)]
    rows = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[train], y[train])
    for rados in (sites, draw(KEY, n=2000)):
        model = RadoClassifier().fit_rados(rados)
        assert model.score(X[test], y[test]) > rows.score(X[test], y[test]) - 0.02
        assert model.predict_proba(X[test])[:, 10].max() < 1e-20  # That class has no rows.
    with pytest.raises(ValueError, match="other sets have every class"):
        RadoClassifier(omega="auto").fit_rados(sites)
    with pytest.raises(ValueError, match="no summary"):
        model.summary()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"loss": "square", "class_weight": "balanced"},
        {"loss": "hinge", "omega": 20.0},
        {"regularizer": "lasso", "omega": 30.0, "standardize": False, "fit_intercept": False},
    ],
    ids=str,
)
def test_the_estimator_gives_the_model_that_it_fits_to_the_rows(options):
    X, labels, _ = blobs(3)
    X = pd.DataFrame(X[:, :3] * [1, 10, 0.5] + [0, 3, -1], columns=list("abc"))
    names, half = np.array(["red", "green", "blue"]), np.arange(3000) < 1000
    sets = [
        rj.sample_group_rados(KEY, own[rows], labels[rows], 2048, num_classes=3)
        for own, rows in ((X, half), (X[list("cba")], ~half))
    ]
    model = RadoClassifier(**options).fit_rados(sets, classes=names)
    exact = RadoClassifier(**options).fit(X, names[labels])
    gaps = model.decision_function(X) - exact.decision_function(X)
    assert np.std(gaps) < 0.06 * np.std(exact.decision_function(X))
    assert np.mean(model.predict(X) == exact.predict(X)) > 0.97


@pytest.mark.parametrize("kinds", ["uu", "ug", "gg"])
def test_a_list_of_either_kind_chooses_omega(kinds):
    X, y = load_breast_cancer(return_X_y=True)
    samplers = {"u": rj.sample_rados, "g": rj.sample_group_rados}
    sets = [samplers[kind](KEY, X[k::4], y[k::4], 512 + 64 * k) for k, kind in enumerate(kinds)]
    model = RadoClassifier(omega="auto").fit_rados(sets)
    losses = [
        log_loss(y[2::4], own.predict_proba(X[2::4]))
        for own in (model, RadoClassifier(omega=1e3).fit_rados(sets))
    ]
    assert model.omega_ in model.omegas_[1:] and losses[0] < 0.15 < losses[1]
    with pytest.raises(ValueError, match="needs a list"):
        model.fit_rados(sets[0])
    assert model.score(X[2::4], y[2::4]) > 0.94
