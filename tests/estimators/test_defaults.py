"""With default settings, the estimators give a useful model on awkward tables."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

import radojax as rj
from radojax.estimators import LqMarginClassifier, RadoBoostClassifier, RadoClassifier
from tests import oracles, tables
from tests.helpers import holders_of


def logistic_regression(X, y, weights=None, C=1.0, **options):
    """scikit-learn's, on standardised columns: a function from rows to scores."""
    scaler = StandardScaler().fit(X, sample_weight=weights)
    model = LogisticRegression(C=C, max_iter=2000, **options).fit(scaler.transform(X), y, weights)
    return lambda rows: model.decision_function(scaler.transform(rows))


def losses(y, scores):
    return np.logaddexp(0, np.where(y, -scores, scores))


def rare_and_normal():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(8000, 4))
    return X, ~(X @ [0.8, -0.5, 0, 0] - 3.5 + rng.logistic(size=8000) > 0)


@pytest.mark.parametrize("table", [tables.skewed_rare_class, rare_and_normal])
@pytest.mark.parametrize("kind", ["margin", "sparse margin", "hinge", "lasso hinge", "holders"])
def test_a_hinge_loss_ranks_a_rare_class_and_errs_no_more_than_a_constant(table, kind):
    X, y = table()
    train, test = np.s_[:4000], np.s_[4000:]
    if kind == "holders":
        model = RadoClassifier(loss="hinge").fit_holders(holders_of(X[train], y[train]))
    else:
        model = {
            "margin": LqMarginClassifier(),
            "sparse margin": LqMarginClassifier(p=np.inf),
            "hinge": RadoClassifier(loss="hinge"),
            "lasso hinge": RadoClassifier(loss="hinge", regularizer="lasso", omega="auto"),
        }[kind].fit(X[train], y[train])
    expected = roc_auc_score(y[test], logistic_regression(X[train], y[train])(X[test]))
    assert roc_auc_score(y[test], model.decision_function(X[test])) > expected - 0.015 > 0.7
    assert (model.predict(X[test]) != y[test]).sum() <= np.bincount(y[test]).min()
    assert "margin" in kind or "logistic" in model.summary().notes[-1]


@pytest.mark.parametrize("copies", [1, 2], ids=["seen once", "seen twice"])
def test_held_out_losses_with_rare_levels_are_those_of_refits(copies):
    X, y = tables.levels_seen_once()
    X[10:20, 20:] += (copies - 1) * np.eye(10)
    model = RadoClassifier(regularizer="lasso", omega="auto").fit(X[:200], y[:200])
    scaled, best = StandardScaler().fit_transform(X[:200]), model.omega_losses_.argmin()
    for k in (best, -1):
        lasso = LogisticRegression(
            C=1 / model.omegas_[k], l1_ratio=1, solver="liblinear", intercept_scaling=100
        )
        refits = (lasso.fit(np.delete(scaled, i, 0), np.delete(y[:200], i)) for i in range(200))
        scores = np.array([fit.decision_function(scaled[[i]])[0] for i, fit in enumerate(refits)])
        assert model.omega_losses_[k] == pytest.approx(losses(y[:200], scores).mean(), rel=0.04)
    assert log_loss(y[200:], model.predict_proba(X[200:])) < 0.53


def test_a_weighted_row_is_held_out_whole():
    X, y = tables.weak_signal()
    uneven = np.random.default_rng(0).lognormal(size=200)
    plain, heavy, mixed = (
        RadoClassifier(omega="auto").fit(X[:200], y[:200], weights)
        for weights in (None, np.full(200, 100), uneven / uneven.mean())
    )
    np.testing.assert_allclose(heavy.omega_losses_, plain.omega_losses_, rtol=1e-3)
    assert log_loss(y[200:], heavy.predict_proba(X[200:])) == pytest.approx(0.67, abs=0.01)
    found = log_loss(y[200:], mixed.predict_proba(X[200:]))
    assert found < 0.72 and mixed.omega_losses_.min() == pytest.approx(found, abs=0.07)


@pytest.mark.parametrize("estimator", [RadoClassifier, LqMarginClassifier, RadoBoostClassifier])
def test_classes_come_from_all_of_y_and_one_weight_serves_every_row(estimator):
    X = np.random.default_rng(0).normal(size=(200, 3))
    y = np.argsort(np.argsort(-X[:, 0])) < 3
    options = {"random_state": 0} if estimator is RadoBoostClassifier else {}
    bag = BaggingClassifier(estimator(**options), 30, random_state=0).fit(X, y)
    assert any(not y[rows].any() for rows in bag.estimators_samples_)
    assert roc_auc_score(y, bag.decision_function(X)) > 0.95
    three = np.where(y, "a", np.where(X[:, 1] > 0, "b", "c"))
    model, two = estimator(**options).fit(X, three, ~y), estimator(**options).fit(X[~y], three[~y])
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert model.predict(X).tolist() == two.predict(X).tolist()
    if estimator is RadoClassifier:
        np.testing.assert_allclose(model.predict_proba(X)[:, 1:], two.predict_proba(X), atol=1e-12)
        scores = estimator().fit(X, y, 2.5).decision_function(X)
        np.testing.assert_allclose(scores, logistic_regression(X, y, C=2.5)(X), atol=0.05)


def test_rows_in_another_order_are_refused_and_other_indexes_pair_by_position():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.normal(55, 12, 2000), "pressure": rng.normal(120, 15, 2000)})
    y, X = (0.08 * (frame["age"] - 55) + rng.logistic(size=2000) > 0) * 1, frame.sort_values("age")
    model = RadoClassifier().fit(X, y.loc[X.index])
    assert model.coef_[0, 0] == pytest.approx(0.08, abs=0.01)
    for call in (
        lambda y: RadoClassifier().fit(X, y).coef_,
        lambda y: model.score(X, y),
        lambda y: rj.batch_loss(None, X["age"] / 100, y),
        lambda y: rj.binary_loss(X["age"] / 100, y),
        lambda y: rj.fit_examples(X, y, rj.LOG_EXP).theta,
        lambda y: rj.stream_moments([(X, y)]).center,
        lambda y: rj.Holder(X, y).release()["label_products"],
    ):
        with pytest.raises(ValueError, match=r"another order.*\.loc\[.*to_numpy"):
            call(y)
        np.testing.assert_array_equal(call(y.set_axis(y.index + 1)), call(y.to_numpy()))
    with pytest.raises(ValueError, match="y and sample_weight"):
        RadoClassifier().fit(X.to_numpy(), y, X["age"])


def test_every_estimator_ranks_like_logistic_regression_on_awkward_tables():
    models = [RadoClassifier(loss=loss) for loss in ("logistic", "square", "hinge")]
    models += [LqMarginClassifier(), RadoBoostClassifier(random_state=0)]
    areas = []
    for X, y, weights, X_test, y_test in map(tables.awkward, range(200)):
        scorers = [logistic_regression(X, y, weights)]
        scorers += [model.fit(X, y, weights).decision_function for model in models]
        areas.append([roc_auc_score(y_test, score(X_test)) for score in scorers])
    areas = np.array(areas)
    assert (areas.mean(0) > areas[:, 0].mean() - 0.05).all()
    assert areas[areas[:, 0] >= 0.65].min() > 0.5


def test_the_automatic_omega_is_as_good_as_five_folds_on_awkward_tables():
    ratios = []
    for X, y, weights, X_test, y_test in map(tables.awkward, range(200)):
        scaler = StandardScaler().fit(X, sample_weight=weights)
        rows = np.c_[scaler.transform(X), np.ones(len(X))]
        grid, held_out = weights.mean() * np.geomspace(300, 0.03, 9), np.zeros(9)
        for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
            thetas = oracles.ridge_path(rows[train], y[train], weights[train], grid)
            held_out += losses(y[test], thetas @ rows[test].T) @ weights[test]
        searched = logistic_regression(X, y, weights, 1 / (2 * grid[held_out.argmin()]))
        automatic = RadoClassifier(omega="auto").fit(X, y, weights).decision_function
        ratios.append(np.divide(*(losses(y_test, f(X_test)).mean() for f in (automatic, searched))))
    assert np.mean(np.array(ratios) < 1.1) >= 0.95
