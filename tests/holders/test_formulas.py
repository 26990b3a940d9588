"""Formulas and descriptions over secure sites with policies, against statsmodels and pandas."""

import dataclasses
import re

import matplotlib.figure
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit

import radojax as rj
from radojax.estimators import RadoClassifier
from radojax.privacy import Budget
from radojax.site._settings import Settings
from radojax.site._table import load_holder
from tests import tables
from tests.helpers import Spy, groups

SCHEMA, FRAME = rj.Schema(**tables.PATIENTS), tables.patients(3000)
FORMULA = "rcs(age, [45, 60, 75]) + ward * log(dose) + cut(dose, [25, 50])"


def cube(x, knot):
    return np.maximum(x - knot, 0) ** 3


POOLED = FRAME.dropna().assign(
    died=lambda f: 1 * (f["outcome"] == "died"),
    bend=lambda f: (cube(f["age"], 45) - 2 * cube(f["age"], 60) + cube(f["age"], 75)) / 900,
    band=lambda f: pd.cut(f["dose"], [0, 25, 50, 999], labels=False),
)


def sites(frame=FRAME, schema=SCHEMA, **rules):
    options = {"schema": schema, "policy": rj.Policy(**rules)}
    return [rj.Holder(frame[k::3], "outcome", secure=g, **options) for k, g in enumerate(groups(3))]


def plain(**options):
    return RadoClassifier(regularizer=None, **options)


def test_a_spline_an_interaction_and_a_cut_match_statsmodels():
    model = plain().fit_holders(holders := list(map(Spy, sites())), formula=FORMULA)
    table, exchanges = model.summary(), len(holders[0].requests)
    theirs = smf.logit("died ~ age + bend + ward * np.log(dose) + C(band)", POOLED).fit(disp=0)
    wards = ["ward[north]", "ward[west]"]
    names = ["age", "age'", *wards, "log(dose)", *(f"{ward}:log(dose)" for ward in wards)]
    assert table.names == (*names, "dose(25,50]", "dose(50,inf]", "intercept")
    order = [n.replace("[", "[T.").replace("log", "np.log").replace("age'", "bend") for n in names]
    order += ["C(band)[T.1]", "C(band)[T.2]", "Intercept"]
    assert np.abs((table.coef - theirs.params[order]) / theirs.bse[order]).max() < 1e-3
    np.testing.assert_allclose(table.covariance, theirs.cov_params().loc[order, order], 1e-3, 1e-7)
    np.testing.assert_allclose(
        model.predict_proba(pl.from_pandas(POOLED))[:, 0], theirs.predict(), atol=1e-5
    )
    assert model.score_holders(holders).loss == pytest.approx(-theirs.llf / len(POOLED))

    weights = pd.DataFrame(0.0, [0], theirs.params.index)
    weights[["ward[T.west]", "ward[T.west]:np.log(dose)"]] = [1, np.log(30)]
    expected = theirs.t_test(weights.to_numpy())
    contrast = table.contrast({"ward[west]": 1, "ward[west]:log(dose)": np.log(30)})
    effect = table.effect("ward", ["west"], "east", at={"dose": 30})
    for found in (contrast, effect):
        np.testing.assert_allclose(found.interval.ravel(), expected.conf_int()[0], atol=1e-4)
    assert contrast.p_value == pytest.approx(expected.pvalue, rel=1e-2)
    for tested, hypothesis in ((["age'"], "bend = 0"), (["age", "age'"], "age = 0, bend = 0")):
        test = theirs.wald_test(hypothesis, scalar=True)
        assert table.wald_test(tested) == pytest.approx(
            (test.statistic, len(tested), test.pvalue), rel=1e-3, abs=1e-6
        )

    ax = table.plot_effect(
        "age", values=[50, 60], reference=50, ax=matplotlib.figure.Figure().subplots()
    )
    gain = theirs.params[["age", "bend"]] @ [10, (15**3 - 5**3) / 900]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [1, np.exp(gain)], rtol=1e-4)

    ready = pd.DataFrame(theirs.model.exog[:, 1:])
    by_hand = [
        Spy(rj.Holder(ready[k::3], theirs.model.endog[k::3], secure=g))
        for k, g in enumerate(groups(3))
    ]
    plain().fit_holders(by_hand)
    assert exchanges == len(by_hand[0].requests)


@pytest.mark.parametrize("formula", ["1", "ward:age", "ward + ward:pain", "(age + ward) * dose"])
def test_the_coding_of_terms_is_that_of_r(formula):
    model = plain().fit_holders(holders := sites(), formula=formula)
    theirs = smf.logit(f"died ~ {formula.replace('pain', 'C(pain)')}", POOLED).fit(disp=0)
    np.testing.assert_allclose(model.predict_proba(POOLED)[:, 0], theirs.predict(), atol=1e-5)
    assert model.summary().aic == pytest.approx(theirs.aic)
    assert model.score_holders(holders).loss == pytest.approx(-theirs.llf / len(POOLED))
    if formula != "1":
        null = plain().fit_holders(holders, formula="1").summary()
        assert model.summary().likelihood_ratio_test(null).statistic == pytest.approx(theirs.llr)


def test_awkward_names_and_holders_with_no_schema():
    frame = pd.DataFrame({"lambda": POOLED["dose"], "age.y": POOLED["age"], "a: b": POOLED["pain"]})
    model = plain().fit_holders(
        [rj.Holder(frame, POOLED["died"])], formula="log(lambda) + age.y:`a: b`"
    )
    theirs = smf.logit("died ~ np.log(dose) + age:pain", POOLED).fit(disp=0)
    np.testing.assert_allclose(model.predict_proba(frame)[:, 1], theirs.predict(), atol=1e-5)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("age + height", r"no columns \['height'\]"),
        ("sqrt(age)", "knows log, rcs, cut"),
        ("__import__('os').getcwd()", "Cannot read"),
        ("died ~ age", "no left side"),
        ("age ** 2", "Cannot read"),
        ("age - 1", "Cannot read"),
        ("rcs(age, [60, 50, 70])", "increasing"),
        ("log(ward)", "categorical"),
        ("log(dose)", "needs positive values"),
        ("age + rcs(age, [45, 60, 75])", "more than once"),
        (f"cut(age, {list(range(30))}) * cut(dose, {list(range(30))})", "too many columns"),
    ],
    ids=range(11),
)
def test_a_bad_formula_gets_a_clear_error_that_quotes_no_cell(formula, message):
    frame = FRAME.assign(dose=FRAME["dose"].mask(FRAME.index < 9, -7.25))
    holder = rj.Holder(frame, "outcome", schema=dataclasses.replace(SCHEMA, bounds=None))
    with pytest.raises(ValueError, match=message) as error:
        plain().fit_holders([holder], formula=formula)
    assert "7.25" not in str(error.value)


def test_a_policy_holds_for_the_cells_that_terms_make():
    frame = POOLED.assign(
        pain=POOLED["pain"].mask((POOLED["ward"] == "west") & (POOLED["pain"] == 4), 3)
    )
    frame.loc[frame.index[frame["ward"] == "west"][0], "pain"] = 4
    holder, past = (
        rj.Holder(frame, "outcome", schema=SCHEMA, policy=rj.Policy()),
        np.sort(frame["age"])[-2],
    )
    plain().fit_holders([holder], formula="ward + pain")
    for formula in (f"cut(age, [{past}])", f"rcs(age, [50, 60, {past}])", "ward * pain"):
        with pytest.raises(rj.HolderError, match="min_cell"):
            plain().fit_holders([holder], formula=formula)
    plain().fit_holders(closed := sites(allow_terms=False), formula="age + ward")
    with pytest.raises(rj.HolderError, match="allow_terms"):
        plain().fit_holders(closed, formula="age * ward")


@pytest.mark.filterwarnings("ignore:.*mostly privacy noise")
def test_a_private_fit_takes_the_terms_that_have_bounds_whatever_the_rows_hold():
    schema = dataclasses.replace(SCHEMA, bounds={"age": (20, 100), "dose": (0, 200)})
    frame = FRAME.assign(age=FRAME["age"].mask(FRAME.index < 1, -5.0))
    holders, budget = sites(frame, schema, epsilon=100.0, delta=1e-6), Budget(50.0, 1e-6)
    with pytest.raises(rj.HolderError, match=r"no bounds.*\['log\(dose\)'\]"):
        plain().fit_holders(holders, formula="age + log(dose)", privacy=budget)
    with pytest.raises(rj.HolderError, match="private answers only"):
        plain().fit_holders(holders, formula="log(age)")
    assert holders[0].spent == (0, 0)
    formula = "log(age) + rcs(dose, [10, 40, 90]) + ward + ward:cut(dose, [40])"
    model, exact = (
        plain().fit_holders(holders, formula=formula, privacy=budget),
        plain().fit_holders(sites(), formula=formula),
    )
    assert np.abs(model.predict_proba(POOLED) - exact.predict_proba(POOLED)).mean() < 0.02


@pytest.mark.parametrize("min_cell", [1, 3])
def test_the_description_is_that_of_pandas(min_cell):
    levels = SCHEMA.categories | {"ward": ["east", "north", "west", None]}
    schema = dataclasses.replace(SCHEMA, categories=levels, classes=["c", "a", "b"], bounds=None)
    frame = tables.patients(6000).assign(
        outcome=lambda f: f["stage"], dose=lambda f: f["dose"] ** 3, age=lambda f: f["age"].round()
    )
    spies = list(map(Spy, sites(frame, schema, min_cell=min_cell)))
    one, used = rj.describe_holders(spies), frame.dropna(subset="dose").fillna({"ward": "zz"})
    assert sum(request["kind"] != "describe" for request in spies[0].requests) == 3
    by_class, order = used.groupby("outcome"), ["c", "a", "b"]
    assert one.num_rows.tolist() == by_class.size()[order].tolist()
    for name in ("age", "dose"):
        theirs = by_class[name].describe().loc[order]
        np.testing.assert_allclose([one.mean[name], one.sd[name]], theirs[["mean", "std"]].T)
        errors = (one.quartiles[name] - theirs[["25%", "50%", "75%"]]).div(theirs["std"], axis=0)
        assert np.abs(errors).max().max() < (1e-3 if min_cell == 1 else 0.1)
    for name in levels:
        np.testing.assert_array_equal(
            one.counts[name], pd.crosstab(used[name], used["outcome"])[order]
        )
    assert one.missing == frame[list(schema.columns)].isna().sum().to_dict()
    assert re.search(r"ward = None +\d+ \(\d\.\d\)", str(one)) and "<td>" in one._repr_html_()
    assert one.to_frame().loc["n", "a"] == f"{one.num_rows[1]:,}"


def test_a_description_never_shows_a_small_cell():
    frame = FRAME.assign(
        pain=FRAME["pain"].mask((FRAME["pain"] == 4) & (FRAME["outcome"] == "died"), 3)
    )
    frame.loc[POOLED.index[POOLED["died"] == 1][0], "pain"] = 4
    with pytest.raises(rj.HolderError, match="min_cell"):
        rj.describe_holders(sites(frame))
    assert list(rj.describe_holders(sites(frame), ["ward", "age"]).missing) == ["age", "ward"]


def case_control(rng):
    X = rng.normal(size=(20_000, 2))
    y = rng.random(20_000) < expit(X @ [0.7, 0] - 3.5)
    weights = np.where(y, 1.0, 20.0)
    kept = rng.random(20_000) < 1 / weights
    return X[kept], y[kept], weights[kept]


def test_sampling_errors_cover_the_truth_in_case_control_samples():
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        low, high = plain(cov_type="sampling").fit(*case_control(rng)).summary().interval.T
        covered.append((low < [0.7, 0, -3.5]) & (high > [0.7, 0, -3.5]))
    assert (np.abs(np.mean(covered, axis=0) - 0.95) < 0.02).all()


def test_a_sites_column_of_weights_gives_the_same_sandwich(tmp_path):
    X, y, weights = case_control(np.random.default_rng(1))
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "w": weights}).to_csv(tmp_path / "rows.csv")
    text = (
        'table="rows.csv"\nlabel="y"\nweights="w"\nschema={numbers=["a","b"],classes=[false,true]}'
    )
    (tmp_path / "site.toml").write_text(text)
    holders = [load_holder(Settings.read(tmp_path / "site.toml"), with_ledger=False)]
    table, rows = (
        plain(cov_type="sampling").fit_holders(holders).summary(),
        sm.add_constant(X, prepend=False),
    )
    p = expit(rows @ table.coef)
    bread, scores = np.linalg.inv(rows.T * weights * p * (1 - p) @ rows), rows.T * weights * (y - p)
    np.testing.assert_allclose(table.covariance, bread @ scores @ scores.T @ bread, rtol=1e-3)
    assert "inverse probabilities" in table.notes[0] and np.isnan(table.aic)
    assert "counts of rows" in plain().fit_holders(holders).summary().notes[0]


def test_unpenalized_terms_are_left_free():
    model = RadoClassifier(regularizer="lasso", omega=1e4, unpenalized=["ward"]).fit_holders(
        sites()
    )
    theirs = smf.logit("died ~ ward", POOLED).fit(disp=0).params
    np.testing.assert_allclose(
        model.summary().coef, [0] * 5 + [*theirs[1:], theirs.iloc[0]], atol=1e-3
    )
    with pytest.raises(ValueError, match="unpenalized lists 'height'"):
        RadoClassifier(unpenalized=["height"]).fit_holders(sites())
