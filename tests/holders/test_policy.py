"""A site's rules hold, whatever is asked."""

import dataclasses
import re

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import radojax as rj
from radojax.estimators import RadoClassifier
from tests import tables
from tests.helpers import Spy, examples

X, Y = examples(90, 3, float)
ROWS = np.arange(90)
POLICY = rj.Policy()
SCHEMA, FRAME = rj.Schema(**tables.PATIENTS), tables.patients(300).dropna()


def with_flag(flag):
    return np.column_stack([X, flag])


def with_pain(level):
    """Two rows have this level, and the others never have it."""
    pain = FRAME["pain"].replace(level, 2).mask(np.arange(len(FRAME)) < 2, level)
    return rj.Holder(FRAME.assign(pain=pain), "outcome", schema=SCHEMA, policy=POLICY)


def guarded(X=X, y=Y, **options):
    return rj.Holder(X, y, policy=POLICY, **options)


@pytest.mark.parametrize(
    ("holder", "rule"),
    [
        (guarded(X[:9], Y[:9]), "min_examples"),
        (guarded(sample_weight=1 + 1e4 * (ROWS == 0)), "min_examples"),
        (guarded(y=ROWS < 2), "min_cell"),
        (guarded(with_flag(ROWS < 2)), "min_cell"),
        (guarded(with_flag(7.5 + 3 * (ROWS > 0))), "min_cell"),
        (guarded(with_flag(ROWS < 5), sample_weight=1e-6 + (ROWS > 3)), "min_cell"),
        (with_pain(4), "min_cell"),
        (with_pain(1), "min_cell"),
        (guarded(*examples(90, 30)), "max_parameter_share"),
        (rj.Holder(X, Y, policy=rj.Policy(epsilon=1, delta=1e-6)), "epsilon"),
    ],
)
def test_a_refusal_names_its_rule_and_no_number(holder, rule):
    for use in (
        lambda: RadoClassifier().fit_holders([holder]),
        lambda: RadoClassifier(loss="square").fit_holders([holder]),
        holder.release,
    ):
        with pytest.raises(ValueError, match=f"rule {rule} refuses") as error:
            use()
        assert not re.search(r"(?<!column )\d", str(error.value).split("rule")[1])


def test_an_empty_cell_is_fine_and_a_policy_changes_no_fit():
    rows = with_flag(ROWS > 59)
    holders = [guarded(rows[:30], np.ones(30)), guarded(rows[30:], Y[30:])]
    expected = RadoClassifier().fit(rows, np.append(np.ones(30), Y[30:]))
    np.testing.assert_allclose(
        RadoClassifier().fit_holders(holders).coef_, expected.coef_, atol=1e-3
    )


def test_a_sub_model_is_held_only_to_its_own_columns():
    model = RadoClassifier().fit_holders([with_pain(4)], columns=["age", "ward"])
    assert model.coef_.shape == (1, 3)


def requests_of(use):
    use([spy := Spy(rj.Holder(X, ROWS < 5))])
    return {str(request["kind"]): request for request in spy.requests}


def test_class_weights_and_folds_cannot_single_rows_out():
    request, holder = requests_of(RadoClassifier().fit_holders)["step"], guarded(y=ROWS < 5)
    assert "loss" in holder.answer(request)
    for field in ({"class_weights": [1e-9, 1.0]}, {"fold": [0, 1]}, {"fold": [0, 0]}):
        with pytest.raises(ValueError, match="refuses"):
            holder.answer(request | {name: np.array(value) for name, value in field.items()})


def test_bins_of_scores_never_hold_a_small_cell():
    model = RadoClassifier().fit(X, Y)
    scores = model.score_holders([spy := Spy(guarded())])
    bins = spy.replies[-1]["bins"]
    assert bins[bins > 0].min() >= 3 and bins.sum() == 90
    assert scores.auc == pytest.approx(model.score_holders([rj.Holder(X, Y)]).auc, abs=0.01)


@pytest.mark.parametrize(
    "rules",
    [{"min_cell": 0}, {"epsilon": 1.0}, {"max_parameter_share": -1}, {"epsilon": 1, "delta": 1}],
)
def test_bad_rules(rules):
    with pytest.raises(ValueError):
        dataclasses.replace(POLICY, **rules)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("rare_is_positive", [True, False])
def test_a_policy_neither_inflates_the_auc_nor_invents_a_bin(seed, rare_is_positive):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(4000, 3))
    y = (1.5 * X[:, 0] - 4.5 + rng.logistic(size=4000) > 0) == rare_is_positive
    model, policy = RadoClassifier().fit(X, y), rj.Policy(min_cell=10)
    scores = model.score_holders([rj.Holder(X[k::5], y[k::5], policy=policy) for k in range(5)])
    p = model.predict_proba(X)[:, 1]
    assert scores.auc == pytest.approx(roc_auc_score(y, p), abs=0.005)
    for tenth, observed in enumerate(scores.calibration.observed):
        assert np.isnan(observed) or observed == pytest.approx(y[(10 * p) // 1 == tenth].mean())


def test_tenths_with_enough_rows_keep_their_calibration_under_a_policy():
    X, y = examples(6000, 3, float, noise=2.0)
    model = RadoClassifier().fit(X, y)
    coarse, exact = (model.score_holders([h]).calibration for h in (guarded(X, y), rj.Holder(X, y)))
    np.testing.assert_allclose(coarse.observed[2:8], exact.observed[2:8])
