import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from radojax.estimators import LqMarginClassifier, RadoBoostClassifier, RadoClassifier

X, Y = load_breast_cancer(return_X_y=True)
MODELS = {
    "logistic": RadoClassifier(random_state=0),
    "square": RadoClassifier(loss="square", random_state=0),
    "hinge": RadoClassifier(loss="hinge"),
    "boost": RadoBoostClassifier(random_state=0),
    "margin": LqMarginClassifier(),
}
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def test_the_default_is_scaled_logistic_regression_in_the_users_units():
    ours = RadoClassifier(random_state=0).fit(X, Y)
    theirs = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10)).fit(X, Y)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=2e-3)
    np.testing.assert_allclose(ours.coef_ * X.std(0), theirs[-1].coef_, atol=5e-3)
    assert ours.n_iter_.shape == (1,)


@each_model
def test_frames_string_classes_and_pickles(model):
    frame, classes = load_wine(return_X_y=True, as_frame=True)
    labels = pd.Series(np.array(["x", "y", "z"])[classes], dtype="category")
    fitted = clone(model).fit(frame, labels)
    assert fitted.score(frame, labels) > 0.85 and fitted.coef_.shape == (3, 13)
    scores = frame.to_numpy() @ fitted.coef_.T + fitted.intercept_
    np.testing.assert_allclose(fitted.decision_function(frame), scores)
    assert (pickle.loads(pickle.dumps(fitted)).predict(frame) == fitted.predict(frame)).all()
    assert (clone(model).fit(frame, labels).coef_ == fitted.coef_).all()
    assert hasattr(fitted, "predict_proba") == (model in (MODELS["logistic"], MODELS["boost"]))
    with pytest.raises(ValueError, match="same order"):
        fitted.predict(frame[frame.columns[::-1]])
    for bad in (np.nan, np.inf, "text"):
        with pytest.raises(ValueError, match=r"column 2 \('ash'\)"):
            clone(model).fit(frame.assign(ash=bad), labels)


def test_grid_search_in_two_processes():
    pipeline = make_pipeline(StandardScaler(), RadoClassifier(random_state=0))
    search = GridSearchCV(pipeline, {"radoclassifier__omega": [0.5, 1e5]}, cv=2, n_jobs=2)
    assert search.fit(X, Y).best_params_ == {"radoclassifier__omega": 0.5}
    assert search.best_score_ > 0.96


@pytest.mark.parametrize("model", [RadoClassifier, LqMarginClassifier])
def test_too_few_steps_warn(model):
    with pytest.warns(ConvergenceWarning, match="MAX_STEPS"):
        model(max_steps=2).fit(X, Y)


def test_staged_predictions_and_the_best_iterate():
    last = RadoBoostClassifier(random_state=0).fit(X, Y)
    stages = list(last.staged_predict(X))
    assert len(stages) == 1000 and (stages[-1] == last.predict(X)).all()
    errors = np.array([(stage != Y).sum() for stage in stages])
    best = RadoBoostClassifier(random_state=0, keep_best=True).fit(X, Y)
    assert best.best_round_[0] == np.flatnonzero(errors == errors.min())[-1] + 1
    assert (best.predict(X) == stages[best.best_round_[0] - 1]).all()


def test_options():
    sparse = RadoClassifier(regularizer="lasso", omega=10, fit_intercept=False, random_state=0)
    sparse.fit(X.astype(np.float32), Y)
    assert 0 < np.count_nonzero(sparse.coef_) < 15 and not sparse.intercept_.any()
    for options in ({"loss": "huber"}, {"regularizer": "l2"}, {"omega": -1}, {"n_rados": 0}):
        with pytest.raises(ValueError, match=next(iter(options))):
            RadoClassifier(**options).fit(X, Y)
