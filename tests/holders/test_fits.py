"""Fits across holders against oracles that see the pooled rows."""

import re
import threading
import warnings

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.sparse
import statsmodels.api as sm
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import balanced_accuracy_score, log_loss, roc_auc_score

import radojax as rj
from radojax.estimators import RadoClassifier
from tests import oracles
from tests.helpers import (
    KEY,
    ROOT,
    Spy,
    each_data_set,
    examples,
    holders_of,
    paper_data,
    regularizer,
    run_python,
    uses_cvxpy,
)

X, Y = examples(200, 5, float)
FREE_RIDGE = rj.FreeIntercept(rj.Ridge(0.5))


def by_class(name):
    """Standardised rows sorted by label, so that the first and the last holder have one class."""
    X, y = paper_data(name)
    order = np.argsort(y, kind="stable")
    return X[order], y[order]


@uses_cvxpy
@each_data_set
def test_ridge_and_the_svm_on_the_papers_data(name):
    X, y = by_class(name)
    holders, ridge = (
        holders_of(X, y, (0.1, 0.9), policy=None),
        np.append(np.full(X.shape[1] - 1, 0.5), 0),
    )
    fit = rj.fit_holders(holders, rj.LOG_EXP, regularizer=FREE_RIDGE)
    value = oracles.logistic_loss(X, y, fit.theta) + ridge @ fit.theta**2
    assert fit.converged and value < oracles.logistic_optimum(X, y, ridge)[0] * (1 + 1e-9)
    assert fit.num_steps <= 10 and fit.num_exchanges <= 20

    fit = rj.fit_holders(holders, rj.HINGE_MAX, margin=1.0, regularizer=FREE_RIDGE)
    value = np.maximum(0, 1 - y * (X @ fit.theta)).sum() + ridge @ fit.theta**2
    assert fit.converged and fit.num_steps <= 50
    bound = oracles.svm_lower_bound(X, y, lambda x: cp.sum_squares(x[:-1]) / 2, near=fit.theta)
    assert value == pytest.approx(bound, rel=1e-4)


@pytest.mark.filterwarnings("ignore:::statsmodels")
@each_data_set
def test_standard_errors_match_statsmodels_or_there_is_no_unique_optimum(name):
    X, y = by_class(name)
    X[:, :-1] = 3 * X[:, :-1] + 1
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = RadoClassifier(regularizer=None).fit_holders(
            holders_of(X[:, :-1], y, (0.1, 0.9), policy=None)
        )
    if np.linalg.matrix_rank(X) < X.shape[1] or (
        len(y) < 5000 and oracles.separates_some(X * y[:, None])
    ):
        assert re.search("repeat each other|separated by", str(caught[0].message))
        errors = model.summary().stderr
        assert np.isnan(errors).any()
        if "repeat" in str(caught[0].message):
            p = model.predict_proba(X[:, :-1])[:, 1]
            expected = np.linalg.pinv(X.T * (p * (1 - p)) @ X, 1e-11).diagonal() ** 0.5
            triangle = np.linalg.qr(X, "r")  # X's own null space would take an m×m matrix.
            is_open = np.abs(scipy.linalg.null_space(triangle, 1e-9)).max(1) > 1e-6
            np.testing.assert_allclose(errors, np.where(is_open, np.nan, expected), rtol=1e-3)
        return
    best = oracles.logistic_optimum(X, y, np.zeros(X.shape[1]))[1]
    expected = sm.Logit(y > 0, X).fit(best, maxiter=5, disp=0, ridge_factor=0).bse
    np.testing.assert_allclose(
        np.append(model.coef_stderr_, model.intercept_stderr_), expected, rtol=1e-3
    )


def test_one_message_ranks_marketing_as_well_as_ridge_classifier(tmp_path):
    X, y = by_class("marketing")
    X, paths = X[:, :-1], [tmp_path / name for name in "abc"]
    for holder, path in zip(holders_of(X, y), paths, strict=True):
        holder.publish(path)
    models = RadoClassifier(loss="square").fit_holders(paths), RidgeClassifier().fit(X, y)
    ours, theirs = (roc_auc_score(y, model.decision_function(X)) for model in models)
    assert ours == pytest.approx(theirs, abs=0.002)


@uses_cvxpy
@pytest.mark.parametrize("name", ["ridge-full", "free-lasso", "slope", "groups"])
def test_regularizers_weights_and_mu(name):
    (reg, penalty), weights = regularizer(name, 4.0, 5), np.arange(200) % 3 / 2
    holders = [rj.Holder(X[k::2], Y[k::2], sample_weight=weights[k::2]) for k in (0, 1)]
    losses = {
        rj.LOG_EXP: lambda u: cp.logistic(-u),
        rj.SQUARE_MEAN_VARIANCE: lambda u: (1 - u) ** 2,
    }
    for pair, loss in losses.items():
        fit, x = rj.fit_holders(holders, pair, regularizer=reg, mu=2.0), cp.Variable(5)
        terms = loss((X * Y[:, None]) @ x / 2)
        best = oracles.minimise(weights @ terms + 4 * penalty.expression(x))
        assert fit.converged and fit.objective == pytest.approx(best, rel=1e-7)
        np.testing.assert_allclose(fit.theta, x.value, atol=1e-4)
    assert fit.num_exchanges == 1


def test_one_message_survives_a_timestamp_and_keeps_float64(tmp_path):
    rows = np.column_stack([X[:, :2] + [1.7e9, 0], np.ones(200)])
    rj.Holder(rows, Y).publish(tmp_path / "site")
    fit = rj.fit_holders([tmp_path / "site"], rj.SQUARE_MEAN_VARIANCE)
    expected = np.linalg.lstsq(rows - [1.7e9, 0, 0], Y)[0]
    assert fit.converged and fit.theta.dtype == np.float64
    np.testing.assert_allclose(fit.theta[:2], expected[:2], rtol=1e-6)


def test_the_version_1_summary_opens():
    rows, y = np.array([[1, 2], [3, -4], [0.5, 8]]), np.array([1, -1, 1])
    fit = rj.fit_holders([ROOT / "tests/fixtures/summary-v1.npz"], rj.SQUARE_MEAN_VARIANCE)
    np.testing.assert_allclose(fit.theta, np.linalg.lstsq(rows, y)[0], rtol=1e-7)
    assert fit.feature_names == ("dose", "age")


def test_sampled_rounds_send_no_covariance_and_ask_all_the_holders_at_once():
    barrier = threading.Barrier(3)
    spies = [Spy(holder, barrier) for holder in holders_of(X, Y)]
    fit = rj.fit_holders(spies, rj.LOG_EXP, regularizer=rj.Ridge(0.5), n=256, key=KEY)
    np.testing.assert_allclose(
        fit.theta, oracles.logistic_optimum(X, Y, np.full(5, 0.5))[1], atol=1e-5
    )
    assert fit.converged and fit.num_exchanges == len(spies[0].replies)
    arrays = [array for reply in spies[0].replies for array in reply.values()]
    assert all(type(array) is np.ndarray and not array.dtype.hasobject for array in arrays)
    assert not any(array.shape[-2:] == (5, 5) for array in arrays)
    # Nor is the covariance hidden in the rados: theirs is only as near it as 256 draws can come.
    first = next(reply for reply in spies[0].replies if "offsets" in reply)["offsets"]
    sampled, exact = first.T @ first / 256, X[:30].T @ X[:30]
    shapes = [matrix / np.sqrt(np.outer(*[np.diag(matrix)] * 2)) for matrix in (sampled, exact)]
    assert 0.01 < np.abs(shapes[0] - shapes[1]).max() < 0.25
    exact_spy = Spy(rj.Holder(X, Y))
    rj.fit_holders([exact_spy], rj.LOG_EXP)
    assert any(reply.get("covariance", X).shape == (5, 5) for reply in exact_spy.replies)


def test_sampled_uniform_rados_with_and_without_a_key():
    def fit(**options):
        return rj.fit_holders(holders_of(X, Y), rj.SQUARE_MEAN_VARIANCE, n=4096, **options).theta

    np.testing.assert_allclose(fit(key=KEY), np.linalg.lstsq(X, Y)[0], atol=0.06)
    assert (fit(key=KEY) == fit(key=KEY)).all() and (fit() != fit()).any()


def test_scores_choose_omega_and_align_columns():
    frame = pd.DataFrame(X, columns=list("abcde"))
    training = [rj.Holder(frame[:60], Y[:60]), rj.Holder(frame[60:120][list("edcba")], Y[60:120])]
    validation = [rj.Holder(frame[120:][list("badce")], Y[120:])]
    fits = [rj.fit_holders(training, rj.LOG_EXP, regularizer=rj.Ridge(omega)) for omega in (1, 1e3)]
    np.testing.assert_allclose(
        fits[0].theta, oracles.logistic_optimum(X[:120], Y[:120], np.ones(5))[1], atol=1e-6
    )
    scores = rj.score_holders(validation, fits, rj.LOG_EXP, intercept=0.3)
    for i, fit in enumerate(fits):
        z = X[120:] @ fit.theta + 0.3
        assert scores.loss[i] == pytest.approx(log_loss(Y[120:], 1 / (1 + np.exp(-z))))
        assert scores.error[i] == pytest.approx(np.mean(np.sign(z) != Y[120:]))
        assert scores.balanced_error[i] == pytest.approx(
            1 - balanced_accuracy_score(Y[120:], np.sign(z))
        )


@pytest.mark.parametrize("options", [{}, {"loss": "square"}, {"class_weight": "balanced"}], ids=str)
def test_the_estimator_is_the_one_that_the_pooled_rows_give(options):
    frame, y = (
        pd.DataFrame(X * [1, 50, 1, 1, 0] + 7, columns=list("abcde")),
        (X[:, 0] + Y > 0.5) * 1,
    )
    holders = [rj.Holder(frame[:50], y[:50]), rj.Holder(frame[50:][list("cdeab")], y[50:])]
    model, pooled = (
        RadoClassifier(**options).fit_holders(holders),
        RadoClassifier(**options).fit(frame, y),
    )
    np.testing.assert_allclose(
        model.decision_function(frame), pooled.decision_function(frame), atol=1e-3
    )
    assert model.feature_names_in_.tolist() == list("abcde") and model.classes_.tolist() == [0, 1]
    assert model.score_holders(holders).error == pytest.approx(1 - model.score(frame, y))
    with pytest.raises(AttributeError, match="regularizer=None"):
        _ = model.coef_stderr_


def test_three_holder_processes_exchange_only_bytes(tmp_path):
    paths = [tmp_path / f"{part}.npz" for part in range(3)]
    for part, path in enumerate(paths):
        np.savez(path, X=X[part::3], y=Y[part::3])
    theta = np.array(run_python(ROOT / "tests/holders/three_processes.py", *paths).split(), float)
    np.testing.assert_allclose(theta, oracles.logistic_optimum(X, Y, np.full(5, 0.5))[1], atol=1e-6)


@pytest.mark.parametrize("offset", [2e7, 1.7e9])
def test_sparse_columns_with_large_offsets_give_the_dense_summary(offset):
    rows = X + np.array([0, offset, offset, 0, 0])
    model = RadoClassifier(loss="square", regularizer=None)
    model.fit_holders([rj.Holder(scipy.sparse.csr_array(rows), Y).release()])
    expected = np.linalg.lstsq(rows - rows.mean(0), Y - Y.mean())[0]
    np.testing.assert_allclose(model.coef_[0], expected, atol=1e-6)


def test_classes_are_given_as_negative_then_positive():
    model = RadoClassifier().fit_holders(holders_of(X, Y), classes=["survived", "died"])
    pooled = RadoClassifier().fit(X, np.where(Y > 0, "died", "survived"))
    assert model.classes_.tolist() == ["died", "survived"]
    np.testing.assert_allclose(model.predict_proba(X), pooled.predict_proba(X), atol=1e-4)
    assert (model.predict(X) == pooled.predict(X)).all()
