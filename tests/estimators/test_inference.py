"""Standard errors and `summary()` after `fit`, against statsmodels and against simulation."""

import matplotlib.figure
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

import radojax as rj
from radojax.estimators import RadoClassifier
from tests import oracles, tables
from tests.helpers import examples

X, Y = examples(400, 3, float)
WITH_ONES = sm.add_constant(X, prepend=False)


def plain(**options):
    return RadoClassifier(regularizer=None, **options)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
@pytest.mark.parametrize("loss", ["logistic", "square"])
def test_the_table_is_that_of_statsmodels(loss, cov_type, dtype):
    table = plain(loss=loss, cov_type=cov_type).fit(X.astype(dtype), Y).summary(level=0.9)
    if loss == "logistic":
        theirs = sm.Logit(Y > 0, WITH_ONES).fit(disp=0, cov_type=cov_type)
        np.testing.assert_allclose(table.odds_ratio, np.exp(theirs.params), rtol=1e-4)
    else:
        theirs = sm.OLS(Y, WITH_ONES).fit(cov_type=cov_type)
    np.testing.assert_allclose(table.stderr, theirs.bse, rtol=1e-3)
    np.testing.assert_allclose(table.z, theirs.tvalues, atol=5e-3)
    np.testing.assert_allclose(table.p_value, theirs.pvalues, rtol=0.05)
    np.testing.assert_allclose(table.interval, theirs.conf_int(0.1), atol=1e-3)
    assert (table.log_likelihood, table.aic) == pytest.approx((theirs.llf, theirs.aic), rel=1e-5)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_the_multinomial_table_is_against_the_first_class(cov_type):
    labels = np.digitize(X[:, 0] + np.random.default_rng(0).logistic(size=400), [-1, 1])
    table = plain(multi_class="multinomial", cov_type=cov_type).fit(X, labels).summary()
    theirs = sm.MNLogit(labels, WITH_ONES).fit(disp=0, cov_type=cov_type)
    np.testing.assert_allclose(table.coef, theirs.params.T, atol=1e-5)
    np.testing.assert_allclose(table.stderr, theirs.bse.T, rtol=1e-3)
    assert table.aic == pytest.approx(theirs.aic) and table.outcomes == (1, 2)
    assert table.to_frame().loc[(2, "x0"), "coef"] == table.coef[1, 0]


@pytest.mark.parametrize("weights", ["none", "sample", "class"])
def test_intervals_cover_the_truth_95_times_in_100(weights):
    rng, truth, covered = np.random.default_rng(0), np.array([0.7, -0.3, 0, 0]), []
    patterns = rng.normal(size=(100, 4))
    for _ in range(300):
        X = patterns[rng.integers(100, size=2000)]
        y, counts = rng.random(2000) < expit(X @ truth - 2.3), None
        if weights == "sample":  # Equal rows are merged, and their number is the weight.
            merged, counts = np.unique(np.column_stack([X, y]), axis=0, return_counts=True)
            X, y = merged[:, :-1], merged[:, -1]
        model = plain(class_weight="balanced" if weights == "class" else None)
        low, high = model.fit(X, y, sample_weight=counts).summary().interval[:-1].T
        covered += list((low < truth) & (truth < high))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)  # Three deviations.


def test_class_weights_do_not_make_noise_significant():
    found = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        model = plain(class_weight="balanced")
        model.fit(rng.normal(size=(2000, 20)), rng.random(2000) < 0.04)
        found += list(np.abs(model.coef_ / model.coef_stderr_)[0] > 1.96)
    assert 0.02 < np.mean(found) < 0.1


def test_names_stay_text_and_the_table_converts_and_plots():
    names = ["<script>alert(1)</script>", "a & b", "$x_1$"]
    table = plain().fit(pd.DataFrame(X, columns=names), Y).summary()
    assert "<script>" not in table._repr_html_() and "a &amp; b" in table._repr_html_()
    lines = str(table).splitlines()
    assert len({len(line) for line in lines[3:]}) == 1 and "400 rows used" in lines[1]
    frame = table.to_frame()
    assert frame.index.tolist() == [*names, "intercept"]
    np.testing.assert_array_equal(frame[["low", "high"]], table.interval)
    ax = matplotlib.figure.Figure().subplots()
    table.plot(ax=ax)
    drawn = np.concatenate([line.get_xdata() for line in ax.lines])
    assert ax.get_xscale() == "log" and np.isin(table.odds_ratio[:3], drawn).all()
    ticks = [label.get_text() for label in ax.get_xticklabels(which="both")]
    assert "1" in ticks and not any("10^" in tick for tick in ticks)


def test_a_penalised_fit_lists_its_coefficients_and_says_why_there_is_no_more():
    model = RadoClassifier().fit(X, Y)
    table = model.summary()
    np.testing.assert_array_equal(table.coef, np.append(model.coef_, model.intercept_))
    assert np.isnan(table.p_value).all() and "penalty biases" in str(table)


def test_separation_is_named_by_its_column():
    rows, y = tables.flag()
    with pytest.warns(ConvergenceWarning, match="separated by column 3 .'flag'"):
        table = plain().fit(pd.DataFrame(rows, columns=["a", "b", "c", "flag"]), y).summary()
    assert np.isnan(table.stderr).tolist() == [0, 0, 0, 1, 0] and "'flag'" in table.notes[0]


def test_one_temperature_in_two_units_converges_and_both_columns_are_named():
    rng = np.random.default_rng(0)
    celsius, other = rng.normal(37, 0.8, 500), rng.normal(size=500)
    y = rng.random(500) < expit(celsius - 37 + other)
    rows = np.column_stack([celsius, 1.8 * celsius + 32, other])
    with pytest.warns(UserWarning, match="column 0, column 1 repeat each other") as caught:
        model = plain().fit(rows, y)
    assert len(caught) == 1
    expected = sm.Logit(y, sm.add_constant(rows[:, ::2])).fit(disp=0).predict()
    np.testing.assert_allclose(model.predict_proba(rows)[:, 1], expected, atol=1e-5)
    errors = sm.Logit(y, sm.add_constant(rows[:, ::2])).fit(disp=0).bse
    np.testing.assert_allclose(model.coef_stderr_[0], [np.nan, np.nan, errors[2]], rtol=1e-4)


@pytest.mark.parametrize("outlier", [1e5, 1e7, 999_999_999])
def test_one_far_outlier_in_float32_does_not_stop_an_unpenalised_fit(outlier):
    rows, y = tables.logistic(slopes=[3.0])
    rows[y.argmax(), 0] = outlier
    rows = rows.astype(np.float32)
    model = plain().fit(rows[:, :-1], y)
    best = oracles.logistic_optimum(rows, y, np.zeros(8))[1]
    np.testing.assert_allclose(np.append(model.coef_, model.intercept_), best, atol=3e-3)


def test_advice_is_about_the_estimators_own_options():
    with pytest.warns(ConvergenceWarning, match="Raise max_steps") as caught:
        plain(max_steps=1).fit(X, Y)
    assert "tandardi" not in str(caught[0].message) and "float64" not in str(caught[0].message)


@pytest.mark.parametrize("how", ["float32", "float64", "holders", "reference", "HC0"])
def test_a_centre_with_no_events_leaves_the_treatment_its_error(how):
    rng = np.random.default_rng(0)
    treated, centre = rng.integers(0, 2, 600), np.repeat([0, 1, 2], [300, 297, 3])
    ill = (rng.random(600) < expit(-1.4 - 0.7 * treated)) & (centre != 2)
    rows = 1.0 * np.column_stack([treated, centre == 1, centre == (0 if how == "reference" else 2)])
    cov_type = "HC0" if how == "HC0" else "nonrobust"
    kept = sm.add_constant(rows[:597, :2], prepend=False)
    theirs, model = (
        sm.Logit(ill[:597], kept).fit(disp=0, cov_type=cov_type),
        plain(cov_type=cov_type),
    )
    with pytest.warns(ConvergenceWarning, match="separated"):
        if how == "holders":
            model.fit_holders([rj.Holder(rows[k::2], ill[k::2], policy=None) for k in (0, 1)])
        else:
            model.fit(rows.astype(np.float32 if how == "float32" else float), ill)
    table, expected = model.summary(), np.insert(theirs.bse, 2, np.nan)
    expected[1:] *= np.nan if how == "reference" else 1
    np.testing.assert_allclose(table.stderr, expected, rtol=1e-4)
    assert table.coef[0] == pytest.approx(theirs.params[0], abs=1e-5)
    assert table.log_likelihood == pytest.approx(theirs.llf, abs=1e-4)
    assert "column 2" in table.notes[0] and "column 0" not in table.notes[0]


def test_a_complete_separation_leaves_no_error():
    with pytest.warns(ConvergenceWarning, match="separated"):
        assert np.isnan(plain().fit(X, X[:, 0] > X[:, 1]).summary().stderr).all()


def test_a_likelihood_ratio_needs_the_same_weights():
    weights = 1.0 + (X[:, 0] > 0)
    reversed_in_class = weights.copy()
    reversed_in_class[Y > 0] = weights[Y > 0][::-1]
    full = plain().fit(X, Y, weights).summary()
    assert full.likelihood_ratio_test(plain().fit(X[:, :2], Y, weights).summary()).df == 1
    for other in (None, 2 * weights, reversed_in_class):
        with pytest.raises(ValueError, match="other weights"):
            full.likelihood_ratio_test(plain().fit(X[:, :2], Y, other).summary())


@pytest.mark.parametrize("across", [False, True], ids=["pooled", "holders"])
def test_a_likelihood_ratio_on_a_million_float32_rows(across):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((10**6, 2), np.float32)
    y = rng.random(10**6) < expit(rows[:, 0])

    def statistic(rows):
        parts = (rows, rows[:, :1])
        fits = (
            plain().fit_holders([rj.Holder(v, y)]) if across else plain().fit(v, y) for v in parts
        )
        full, small = (model.summary() for model in fits)
        return full.likelihood_ratio_test(small).statistic

    full, small = (
        sm.Logit(y, sm.add_constant(v.astype(float))).fit(disp=0) for v in (rows, rows[:, :1])
    )
    assert statistic(rows) == pytest.approx(2 * (full.llf - small.llf), abs=2e-3)
