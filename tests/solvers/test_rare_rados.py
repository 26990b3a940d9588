"""Models from a sample of rados, where a class is rare or the rados are few."""

import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import radojax as rj
from radojax.estimators import RadoBoostClassifier
from tests import tables
from tests.helpers import KEY, paper_data

RIDGE = rj.FreeIntercept(rj.Ridge(0.5))


def log_loss(scores, y):
    return np.logaddexp(0, np.where(y, -scores, scores)).mean()


def fitted(rados, regularizer=RIDGE):
    fit = rj.fit_rados(rados, rj.LOG_EXP, regularizer=regularizer, backend="numpy")
    assert fit.converged
    return fit.theta


def losses(theta, X, y, m=5000):
    """The test log losses of θ, of scikit-learn on the rows, and of a constant."""
    peer = LogisticRegression(max_iter=500).fit(X[:m, :-1], y[:m]).decision_function(X[m:, :-1])
    constant = np.full(len(peer), np.log(y[:m].mean() / (1 - y[:m].mean())))
    return [log_loss(scores, y[m:]) for scores in (X[m:] @ theta, peer, constant)]


def without_notes(rados):
    return rj.Rados(rados.center, rados.offsets, rados.num_examples)


@pytest.mark.parametrize(
    ("table", "n", "allowed"),
    [
        ((), 1024, 0.005),
        ((0.05, 50), 1024, 0.01),
        ((0.01, 10, True), 1024, 0.01),
        ((0.01, 10, True), None, 0.01),
        *(((0.5,), n, 0.02) for n in (2, 13, 32)),
    ],
)
def test_it_is_near_the_fit_to_the_rows(table, n, allowed):
    X, y = tables.rare_positives(*table)
    train = X[:5000], y[:5000]
    rados = rj.sample_rados(KEY, *train, n) if n else rj.rado_moments(*train)
    ours, rows, _ = losses(fitted(rados), X, y)
    assert ours < rows + allowed


def test_ten_positives_are_ranked_when_fitted_or_boosted():
    X, y = tables.rare_positives(0.002)
    rados = rj.sample_rados(KEY, X[:5000], y[:5000], 1024)
    for theta in (fitted(rados), rj.boost(rados).theta):
        assert roc_auc_score(y[5000:], X[5000:] @ theta) > 0.83


def test_marketing_with_few_positives_beats_a_constant():
    (X, y), rng = paper_data("marketing"), np.random.default_rng(0)
    kept = rng.permutation(np.flatnonzero((y < 0) | (rng.random(len(y)) < 0.06)))
    X, y = X[kept].astype(np.float32), y[kept] > 0
    theta = fitted(rj.sample_rados(KEY, X[:30_000], y[:30_000], 1024))
    ours, _, constant = losses(theta, X, y, 30_000)
    assert ours < 0.95 * constant


@pytest.mark.parametrize("seed", range(1000, 1016))
def test_no_fit_is_much_worse_than_a_constant(seed):
    X, y, n = tables.rare_table(seed)
    rados = rj.sample_rados(jax.random.key(seed), X[:5000], y[:5000], n)
    thetas = [fitted(rados)]
    try:
        thetas.append(fitted(without_notes(rados)))
    except ValueError as error:
        assert "no notes" in str(error)
    for theta in thetas:
        ours, rows, constant = losses(theta, X, y)
        assert ours < 1.05 * constant or rows > constant


@pytest.mark.parametrize(("share", "n"), [(0.01, 1024), (0.5, 2)])
def test_rados_without_notes_are_refused_where_noise_would_swamp_them(share, n):
    X, y = tables.rare_positives(share)
    bare = without_notes(rj.sample_rados(KEY, X[:5000], y[:5000], n))
    for call in (
        fitted,
        lambda rados: rj.boost(rados, regularizer=RIDGE),
        lambda rados: rj.rado_objective(X[0], rados, rj.LOG_EXP, over="all", regularizer=RIDGE),
    ):
        with pytest.raises(ValueError, match=r"no notes on the classes.*Sample again"):
            call(bare)
    traced = jax.jit(lambda rados: rj.fit_rados(rados, rj.LOG_EXP, regularizer=RIDGE))(bare)
    assert traced.status == rj.Status.NON_FINITE


def test_held_out_rados_choose_the_omega_that_held_out_rows_do():
    X, y = tables.rare_positives(0.3, 50)
    train, held = (
        rj.sample_rados(KEY, X[own], y[own], 1024) for own in (np.s_[:200], np.s_[200:5200])
    )
    thetas = [fitted(train, RIDGE.with_omega(omega)) for omega in 4.0 ** np.arange(-3, 5)]
    by_rados = [rj.rado_objective(theta, held, rj.LOG_EXP, over="all") for theta in thetas]
    by_rows = [log_loss(X[200:5200] @ theta, y[200:5200]) for theta in thetas]
    assert np.argmin(by_rados) == np.argmin(by_rows) > 0


@pytest.mark.parametrize("options", [{}, {"keep_best": True}, {"fit_intercept": False}], ids=str)
def test_the_boosters_probabilities_are_calibrated(options):
    X, y = tables.rare_positives(0.1 if options.get("fit_intercept", True) else 0.5)
    model = RadoBoostClassifier(num_rounds=200, random_state=0, **options).fit(
        X[:5000, :-1], y[:5000]
    )
    p = model.predict_proba(X[5000:, :-1])
    check = LogisticRegression(C=1e4).fit(np.log(p[:, 1:] / p[:, :1]), y[5000:])
    assert check.coef_.item() == pytest.approx(1, abs=0.15)
    assert p[:, 1].mean() == pytest.approx(y.mean(), abs=0.02)
