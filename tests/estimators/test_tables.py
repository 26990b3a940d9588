"""The estimators on the kinds of table that users have: weighted, sparse, unbalanced or faulty."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from radojax.estimators import LqMarginClassifier, RadoBoostClassifier, RadoClassifier
from tests import tables
from tests.helpers import examples

X, Y = load_breast_cancer(return_X_y=True)
TIGHT = LogisticRegression(solver="newton-cg", tol=1e-10)


def auc(model, X, y):
    return roc_auc_score(y, model.fit(X, y).decision_function(X))


@pytest.mark.optimised
@pytest.mark.parametrize("multi_class", ["multinomial", "ovr"])
def test_probabilities_on_digits_agree_with_scikit_learn(multi_class):
    X, y = load_digits(return_X_y=True)
    ours = RadoClassifier(multi_class=multi_class, tol=1e-6).fit(X, y)
    theirs = make_pipeline(
        StandardScaler(), TIGHT if multi_class == "multinomial" else OneVsRestClassifier(TIGHT)
    )
    np.testing.assert_allclose(ours.predict_proba(X), theirs.fit(X, y).predict_proba(X), atol=1e-4)


def test_a_small_weighted_multinomial_and_one_with_no_minimiser():
    X, weights = examples(150, 4, float)[0], np.arange(150) % 4 / 2
    y = np.digitize(X[:, 0] + X[::-1, 1], [-1, 1])
    ours = RadoClassifier(multi_class="multinomial", standardize=False, tol=1e-7).fit(X, y, weights)
    np.testing.assert_allclose(ours.coef_, TIGHT.fit(X, y, weights).coef_, atol=1e-6)
    with pytest.warns(ConvergenceWarning, match="UNBOUNDED.*column 0"):
        ours.set_params(regularizer=None).fit(X, np.digitize(X[:, 0], [-1, 1]))


def test_the_square_and_hinge_losses_and_class_weights():
    Z, options = StandardScaler().fit_transform(X), {"class_weight": {0: 3.0}}
    for loss, peer, close in (
        ("square", RidgeClassifier(0.5, **options), 1e-4),
        ("hinge", SVC(kernel="linear", tol=1e-8, **options), 0.05),
    ):
        ours = RadoClassifier(loss=loss, standardize=False, **options).fit(Z, Y)
        np.testing.assert_allclose(ours.coef_.ravel(), peer.fit(Z, Y).coef_.ravel(), atol=close)
    ours = RadoClassifier(class_weight="balanced", standardize=False).fit(Z, Y)
    peer = LogisticRegression(class_weight="balanced", tol=1e-10, max_iter=999).fit(Z, Y)
    np.testing.assert_allclose(ours.coef_, peer.coef_, atol=2e-3)


@pytest.mark.parametrize("shape", [(500, 300), (60, 400)], ids=["squarish", "wide"])
def test_many_features(shape):
    X, y = examples(*shape, float)
    expected = make_pipeline(StandardScaler(), TIGHT).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(RadoClassifier().fit(X, y).predict_proba(X), expected, atol=1e-3)


def test_sampled_rados_and_a_warm_start():
    model = RadoClassifier(warm_start=True).fit(X, Y)
    sampled = RadoClassifier(n_rados=256, random_state=0).fit(X, Y)
    np.testing.assert_allclose(sampled.predict_proba(X), model.predict_proba(X), atol=1e-3)
    assert model.n_iter_[0] > 3 and model.fit(X, Y).n_iter_[0] == 0
    assert model.fit(X[:, :29], Y).n_iter_[0] > 3


@pytest.mark.parametrize(
    "model",
    [RadoClassifier(tol=1e-7), RadoBoostClassifier(random_state=0, num_rounds=50)],
    ids=["logistic", "boost"],
)
def test_pipelines_from_text_and_categories(model, monkeypatch):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=300)
    words = rng.integers(12, size=(300, 8)) + 4 * y[:, None]
    texts = [" ".join(f"word{k}" for k in row) for row in words]
    for encoder, data in ((TfidfVectorizer(), texts), (OneHotEncoder(), words)):
        dense = encoder.fit_transform(data).toarray()
        expected = model.fit(dense, y).decision_function(dense)
        with monkeypatch.context() as patch:
            for kind in (scipy.sparse.csr_array, scipy.sparse.csr_matrix):
                patch.setattr(kind, "toarray", None)
            scores = make_pipeline(encoder, model).fit(data, y).decision_function(data)
        np.testing.assert_allclose(scores, expected, atol=1e-3)
        assert roc_auc_score(y, scores) > 0.85


@pytest.mark.parametrize("seed", range(3))
def test_boosting_learns_rare_and_many_classes(seed):
    model = RadoBoostClassifier(random_state=seed)
    assert auc(model, *tables.rare_class(0.15)) > 0.8
    X, y = load_digits(return_X_y=True)
    assert model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.8


def test_the_square_loss_ranks_a_rare_class_or_warns():
    X, y = tables.rare_class(0.01)
    assert auc(RadoClassifier(loss="square"), X, y) == pytest.approx(
        auc(RidgeClassifier(), X, y), abs=1e-4
    )
    with pytest.warns(UserWarning, match="too few for a class as rare as 1.0%"):
        RadoClassifier(loss="square", n_rados=2048, random_state=0).fit(X, y)


def test_balanced_margins_rank_a_rare_class():
    X, y = tables.rare_class(0.09)
    assert auc(LqMarginClassifier(class_weight="balanced"), X[::10], y[::10]) > 0.8


@pytest.mark.parametrize("n_rados", [None, 256])
def test_a_flag_in_one_class_warns_and_is_named(n_rados):
    X, y = tables.flag()
    for seed in range(5):
        model = RadoClassifier(regularizer=None, n_rados=n_rados, random_state=seed)
        with pytest.warns(ConvergenceWarning, match=r"UNBOUNDED.* by column 3 \('d'\)\."):
            model.fit(pd.DataFrame(X, columns=list("abcd")), y)
        assert np.isnan(model.coef_stderr_).tolist() == [[False, False, False, True]]


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
def test_a_constant_column_gets_no_weight(kind, standardize):
    X, y = tables.logistic()
    model = RadoClassifier(regularizer=None, standardize=standardize).fit(
        kind(X * [*[1] * 7, 0.1]), y
    )
    assert model.coef_[0, -1] == 0 and np.isnan(model.coef_stderr_[0]).tolist() == [False] * 7 + [
        True
    ]


def test_a_refit_that_raises_leaves_the_earlier_fit_whole():
    model = RadoClassifier().fit(X, Y)
    expected = model.decision_function(X)
    with pytest.raises(ValueError, match="omega"):
        model.set_params(omega=-1).fit(100 * X[:, :5], Y + 1)
    assert (model.decision_function(X) == expected).all() and model.classes_.tolist() == [0, 1]


def test_select_from_model_keeps_what_the_lasso_keeps():
    selector = SelectFromModel(RadoClassifier(regularizer="lasso", omega=3.0)).fit(X, Y)
    kept = selector.estimator_.coef_[0] != 0
    assert 3 < kept.sum() < 25 and (selector.get_support() == kept).all()


@pytest.mark.parametrize("labels", [Y, Y == 1, 3.0 * Y - 1, np.arange(len(Y)) % 3])
def test_clean_arrays_give_the_result_of_lists_even_after_a_frame(labels):
    rows, weights = X[:, :5], np.arange(len(Y)) % 4
    expected = RadoClassifier(omega=1.0).fit(rows.tolist(), labels.tolist(), weights)
    model = RadoClassifier(omega=1.0).fit(pd.DataFrame(X[:, :3], columns=list("abc")), Y)
    model.fit(rows, labels, weights)
    assert model.n_features_in_ == 5 and not hasattr(model, "feature_names_in_")
    np.testing.assert_array_equal(model.classes_, expected.classes_, strict=True)
    np.testing.assert_allclose(model.predict_proba(rows), expected.predict_proba(rows.tolist()))
    with pytest.raises(ValueError, match="features"):
        model.predict(X)
