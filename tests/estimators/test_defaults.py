"""With default settings, the estimators give a useful model on awkward tables."""

import os

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import radojax as rj
from radojax.estimators import LqMarginClassifier, RadoBoostClassifier, RadoClassifier
from tests import oracles, tables
from tests.helpers import holders_of, run_python, unruled, uses_cvxpy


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
    if "margin" in kind and table is tables.skewed_rare_class:
        assert model.class_weight_ * np.bincount(y[train]) == pytest.approx(2000)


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


def hinge_objective(model, X, y, weights):
    spreads = np.sqrt(np.average((X - np.average(X, 0, weights)) ** 2, 0, weights))
    margins = np.where(y, 1, -1) * model.decision_function(X)
    return weights @ np.maximum(1 - margins, 0) + 0.5 * np.sum((model.coef_ * spreads) ** 2)


@uses_cvxpy
@pytest.mark.parametrize("seed", range(0, 200, 1 if os.environ.get("RADOJAX_EVERY_SEED") else 10))
def test_the_hinge_estimator_reaches_cvxpys_objective_on_awkward_tables(seed):
    X, y, weights, *_ = tables.awkward(seed)
    rows = StandardScaler().fit_transform(X, sample_weight=weights)
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    loss = weights @ cp.pos(1 - cp.multiply(np.where(y, 1, -1), rows @ w + b))
    least = cp.Problem(cp.Minimize(loss + 0.5 * cp.sum_squares(w))).solve(cp.CLARABEL)
    model = RadoClassifier(loss="hinge").fit(X, y, weights)
    assert hinge_objective(model, X, y, weights) == pytest.approx(least, rel=model.tol)


def test_the_hinge_estimator_is_the_support_vector_machine_on_one_telling_flag():
    rng = np.random.default_rng(0)
    X = (rng.random((2000, 10)) < 0.3) * 1.0
    model = RadoClassifier(loss="hinge").fit(X, (X[:, 0] > 0) ^ (rng.random(2000) < 0.02))
    np.testing.assert_allclose(model.coef_[0], 2 * np.eye(10)[0], atol=2e-3)
    assert "constant" not in "".join(model.summary().notes)


@pytest.mark.parametrize("multi_class", ["ovr", "multinomial"])
def test_a_constant_machine_breaks_ties_within_its_tolerance(multi_class):
    X, y = rare_and_normal()
    classes = np.where(y, 0, 1 + (X[:, 2] > 0)) if multi_class == "multinomial" else y
    model = RadoClassifier(loss="hinge", multi_class=multi_class).fit(X, classes)
    assert np.abs(model.coef_).max() < 0.02 and "break ties" in model.summary().notes[-1]
    scores = model.decision_function(X)
    assert roc_auc_score(y, scores if scores.ndim == 1 else scores[:, 0]) > 0.7
    if multi_class == "ovr":
        assert hinge_objective(model, X, y, np.ones(8000)) == pytest.approx(
            2 * (~y).sum(), rel=1e-4
        )


@pytest.mark.parametrize("options", [{}, {"loss": "hinge"}, {"regularizer": "lasso"}], ids=str)
def test_copies_of_a_row_are_held_out_together(options):
    X, y = tables.weak_signal()
    rows, model = np.tile(np.arange(150), 3), RadoClassifier(omega="auto", **options)
    weighted = clone(model).fit(X[:150], y[:150], np.full(150, 3))
    expected = losses(y[150:], weighted.decision_function(X[150:])).mean()
    copied = clone(model).fit(X[rows], y[rows])
    across = clone(model).fit_holders([unruled(X[rows], y[rows])])
    for own in (copied, across):
        assert losses(y[150:], own.decision_function(X[150:])).mean() < expected + 0.03


def test_equal_rows_of_a_few_discrete_columns_are_not_copies():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(2000, 3)) * 1.0
    y = X @ [2, -2, 1] + rng.logistic(size=2000) > 0
    model = RadoClassifier(omega="auto").fit(X, y)
    assert model.omega_losses_.min() == pytest.approx(log_loss(y, model.predict_proba(X)), rel=0.01)


def test_groups_are_held_out_together_also_by_metadata_routing():
    X, y = tables.weak_signal()
    groups = np.tile(np.arange(150), 3)
    near = X[groups] + 0.01 * np.random.default_rng(0).normal(size=(450, X.shape[1]))
    model, names = RadoClassifier(omega="auto"), np.char.add("patient ", groups.astype(str))
    direct = clone(model).fit(near, y[groups], groups=names)
    assert log_loss(y[150:], direct.predict_proba(X[150:])) < 0.7
    assert log_loss(y[150:], clone(model).fit(near, y[groups]).predict_proba(X[150:])) > 0.9
    with sklearn.config_context(enable_metadata_routing=True):
        routed = make_pipeline(model.set_fit_request(groups=True)).fit(
            near, y[groups], groups=names
        )
    assert routed[-1].omega_ == direct.omega_
    for bad, message in ((groups[1:], "shape"), (groups * np.nan, "gaps"), (y[groups], "finer")):
        with pytest.raises(ValueError, match=message):
            clone(model).fit(near, y[groups], groups=bad)


def test_fit_and_score_both_drop_gaps():
    X, y = rare_and_normal()
    frame = pd.DataFrame(X[:600], columns=list("abcd"))
    frame.loc[::7, "b"] = np.nan
    schema = rj.Schema(numbers=list("abcd"), classes=[False, True], missing="drop")
    folds = [(np.arange(400), np.arange(400, 600))]
    (found,) = cross_val_score(
        RadoClassifier(), frame, y[:600], cv=folds, params={"schema": schema}
    )
    train, test = frame[:400].dropna(), frame[400:].dropna()
    assert found == RadoClassifier().fit(train, y[train.index]).score(test, y[test.index])


THREADS = """
import threading, numpy as np, scipy.sparse, threadpoolctl
from radojax.estimators import RadoClassifier
rng, started, start = np.random.default_rng(0), [], threading.Thread.start
X = rng.normal(size=(40_000, 30))
def fit():
    return [RadoClassifier().fit(own, X[:, 0] > 0) for own in (X, scipy.sparse.csr_array(X))]
threading.Thread.start = lambda thread: (started.append(thread), start(thread))
with threadpoolctl.threadpool_limits(1):
    fit()
print(len(started))
def late():
    threading.main_thread().join()
    print(len(fit()))
threadpoolctl.threadpool_limits(2)
threading.Thread(target=late).start()
"""


def test_a_large_fit_keeps_to_the_limit_on_threads_and_may_outlive_the_main_one():
    assert run_python("-c", THREADS).split() == ["0", "2"]


FITS_AFTER_A_FORK = """
import os, signal
import numpy as np
from radojax.estimators import RadoClassifier

X = np.random.default_rng(0).normal(size=(20_000, 60))  # Large enough to be read on two threads.
y = np.arange(20_000) % 2

def fit():
    return RadoClassifier().fit(X, y).coef_

theta = fit()
if os.fork() == 0:
    signal.alarm(60)
    os._exit(int(not np.allclose(fit(), theta)))
print(os.wait()[1])
"""


def test_a_forked_process_does_not_wait_on_the_threads_of_its_parent():
    assert run_python("-c", FITS_AFTER_A_FORK) == "0\n"
