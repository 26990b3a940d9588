"""The estimator with K classes, and with a `Regularizer` of the user's own."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.svm import LinearSVC

import radojax as rj
from radojax.estimators import RadoClassifier

RNG = np.random.default_rng(0)
Y = RNG.integers(5, size=1000)
X = np.column_stack([Y + 0.25 * RNG.normal(size=1000), RNG.normal(size=(1000, 2))])


def sites():
    frame, schema = (
        pd.DataFrame(X).rename(columns=str),
        rj.Schema(numbers=list("012"), classes=range(5)),
    )
    return [rj.Holder(frame[rows], Y[rows], schema=schema) for rows in (np.s_[:500], np.s_[500:])]


def test_classes_on_a_line_are_fitted_together_by_default():
    expected = LogisticRegression(tol=1e-10, solver="newton-cg").fit(X, Y).predict_proba(X)
    model = RadoClassifier(standardize=False, tol=1e-7)
    for fitted in (clone(model).fit(X, Y), clone(model).fit_holders(sites())):
        np.testing.assert_allclose(fitted.predict_proba(X), expected, atol=1e-5)
    assert (
        model.set_params(multi_class="ovr").fit(X, Y).score(X, Y) < (expected.argmax(1) == Y).mean()
    )


def test_the_square_loss_over_all_classes_is_the_ridge_classifier():
    ours = RadoClassifier(loss="square", multi_class="multinomial", omega=5.0, standardize=False)
    np.testing.assert_allclose(
        2 * ours.fit(X, Y).coef_, RidgeClassifier(4.0).fit(X, Y).coef_, atol=1e-6
    )


def test_the_hinge_over_all_classes_is_crammer_and_singers_machine():
    ours = RadoClassifier(
        loss="hinge", multi_class="multinomial", standardize=False, fit_intercept=False
    )
    theirs = LinearSVC(
        multi_class="crammer_singer", fit_intercept=False, tol=1e-7, max_iter=10**6, random_state=0
    )
    np.testing.assert_allclose(
        ours.fit(X[:200], Y[:200]).coef_, theirs.fit(X[:200], Y[:200]).coef_, atol=2e-3
    )


@pytest.mark.parametrize("loss", ["square", "hinge"])
@pytest.mark.parametrize("options", [{"omega": "auto"}, {"regularizer": None}])
def test_the_other_losses_over_all_classes_are_for_local_tables(loss, options):
    model = RadoClassifier(loss=loss, multi_class="multinomial", **options).fit(X[:200], Y[:200])
    assert np.isnan(model.summary().stderr).all() and model.score(X, Y) > 0.35
    for call in (model.score_holders, model.fit_holders):
        with pytest.raises(ValueError, match="multi_class='ovr'"):
            call(sites())


@pytest.mark.parametrize("y", [Y, Y > 2], ids=["five classes", "two"])
def test_a_regularizer_brings_its_omega_and_its_factors_by_name(y):
    frame = pd.DataFrame(X, columns=list("abc"))
    named = RadoClassifier(regularizer="lasso", omega=3.0).fit(frame, y)
    own = clone(RadoClassifier(regularizer=rj.Lasso(3.0))).fit(frame, y)
    assert own.omega_ == 3 and own.penalty == "l1"
    np.testing.assert_array_equal(own.coef_, named.coef_)
    factors = pd.Series({"c": 0.01, "a": 1.0, "b": 1e4})
    coef = RadoClassifier(regularizer=rj.Lasso(1.0, factors), omega="auto").fit(frame, y).coef_
    assert coef.any(0).tolist() == [True, False, True]
    with pytest.raises(ValueError, match="unpenalized"):
        RadoClassifier(regularizer=rj.FreeIntercept(rj.Lasso(1.0))).fit(X, y)
