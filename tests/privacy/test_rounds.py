"""Private logistic fits from bounds alone. Each limit is five deviations of the noise or more."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import radojax as rj
from radojax.estimators import RadoClassifier
from radojax.privacy import Budget
from tests import tables
from tests.helpers import examples, groups

SCHEMA, FRAME = rj.Schema(**tables.PATIENTS), tables.patients(30_000).dropna()


def holder_of(X, y, bounds):
    frame = pd.DataFrame(X).add_prefix("x")
    schema = rj.Schema(
        numbers=list(frame), classes=[0, 1], bounds=dict(zip(frame, bounds, strict=True))
    )
    return rj.Holder(frame, 1 * (y > 0), schema=schema)


def test_a_factor_that_one_row_in_a_hundred_has():
    holder = holder_of(*tables.rare_factor(200_000, 0.01, 0.8), [(-5, 5), (0, 1)])
    fits = [RadoClassifier().fit_holders([holder], privacy=Budget(1.0, 1e-6)) for _ in range(3)]
    np.testing.assert_allclose(np.mean([fit.coef_[0] for fit in fits], 0), [0.5, 0.8], atol=0.25)


@pytest.mark.parametrize("regularizer", [None, "ridge", "lasso", "elastic_net", "slope"])
def test_masked_sites_come_near_the_pooled_fit(regularizer):
    policy = rj.Policy(epsilon=3.0, delta=1e-6)
    holders = [
        rj.Holder(FRAME[k::3], "outcome", schema=SCHEMA, policy=policy, secure=group)
        for k, group in enumerate(groups(3))
    ]
    model = RadoClassifier(regularizer=regularizer).fit_holders(holders, privacy=Budget(3.0, 1e-6))
    X, y = SCHEMA.encode(FRAME), FRAME["outcome"]
    best = log_loss(y, LogisticRegression(solver="newton-cholesky").fit(X, y).predict_proba(X))
    assert log_loss(y, model.predict_proba(FRAME)) < best + 0.003
    table = model.summary()
    assert "ε = 3, δ = 1e-06" in str(table) and np.isnan(table.p_value).all()


def test_the_lasso_gives_exact_zeros():
    X, y = examples(20_000, 2, float)
    X = np.column_stack([X, np.random.default_rng(1).normal(size=(20_000, 3))])
    model = RadoClassifier(regularizer="lasso", omega=300.0)
    model.fit_holders([holder_of(X, y, [(-6, 6)] * 5)], privacy=Budget(3.0, 1e-6))
    assert model.coef_[0, :2].any() and not model.coef_[0, 2:].any()


@pytest.mark.parametrize("loss", ["logistic", "square"])
def test_bounds_a_thousand_times_too_wide_cost_little(loss):
    X, y = examples(30_000, 3, float)
    holder = holder_of(X + 200, y, [(-1000, 5000)] * 3)
    model = RadoClassifier(loss=loss).fit_holders([holder], privacy=Budget(1.0, 1e-6))
    frame = pd.DataFrame(X + 200).add_prefix("x")
    assert model.score(frame, 1 * (y > 0)) > LogisticRegression().fit(X, y).score(X, y) - 0.01


def test_drowned_data_gives_a_warning():
    holder = holder_of(*examples(200, 150, float), [(-7, 7)] * 150)
    with pytest.warns(UserWarning, match="noise drowns"):
        model = RadoClassifier().fit_holders([holder], privacy=Budget(0.1, 1e-6))
    assert "noise drowns" in model.summary().notes[-1]


def test_a_mistake_in_the_call_spends_nothing():
    holder, bare = rj.Holder(FRAME, "outcome", schema=SCHEMA), rj.Holder(*examples(50, 2))
    for options, holders, message in (
        ({"omega": "auto"}, [holder], "a number for omega"),
        ({"omega": -1.0}, [holder], "omega"),
        ({"loss": "hinge"}, [holder], "logistic or the square"),
        ({"class_weight": "balanced"}, [holder], "class_weight=None"),
        ({}, [bare], "no public bounds"),
    ):
        with pytest.raises(ValueError, match=message):
            RadoClassifier(**options).fit_holders(holders, privacy=Budget(1.0, 1e-6))
    assert holder.spent == bare.spent == (0, 0)
